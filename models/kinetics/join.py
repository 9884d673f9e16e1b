"""The third stage: join one partition's labels, assignments and tails, and keep only counts.

A group is a set of features that reads fit. A bin is a range of scores within a stratum of read length.
"""

from collections.abc import Sequence

import polars as pl

from models.job import Job
from models.kinetics.design import PulsedSample, Source, load_design
from models.kinetics.kind import CONTROL, PulseParameters
from models.kinetics.partition import LARGEST_SCORE, partition_count, read_partition, table_folders
from models.kinetics.read_tables import ASSIGNMENTS, LABELS, TAILS

_BIN_WIDTH = 0.25
BINS_PER_STRATUM = int(2 * LARGEST_SCORE / _BIN_WIDTH) + 1

# The columns that identify a row of each part. The others add up over partitions.
_KEYS = {
    "counts": ["group", "bin"],
    "members": ["group", "feature"],
    "bins": ["bin", "control"],
    "tails": ["group"],
    "tally": ["fate"],
}


def plan_partitions(job: Job[PulseParameters]) -> list[int]:
    return list(range(partition_count(job)))


def join_partition(job: Job[PulseParameters], partition: int) -> None:
    folders, partitions = table_folders(job), partition_count(job)

    def rows(sources: Sequence[Source]) -> pl.DataFrame:
        return pl.concat(
            part
            for number, kept in sources
            for part in read_partition(folders[number], partition, partitions, kept)
        )

    for number, sample in enumerate(load_design(job)):
        tables = {column: rows(sources) for column, sources in sample.sources.items() if sources}
        for name, part in _count(sample, tables).items():
            part.write_ipc(job.folder / f"{number}.{name}.arrow")


def load_part(job: Job[PulseParameters], sample_number: int, name: str) -> pl.DataFrame:
    """Summed over partitions as it is read, so that memory follows the groups and not the reads."""
    held: list[pl.DataFrame] = []

    def summed() -> pl.DataFrame:
        return pl.concat(held).group_by(_KEYS[name]).sum()

    for folder in job.shard_folders("join"):
        held.append(pl.read_ipc(folder / f"{sample_number}.{name}.arrow", memory_map=False))
        if sum(map(len, held[1:])) > max(len(held[0]) // 2, 1 << 20):
            held = [summed()]
    return summed().sort(_KEYS[name])


def _count(sample: PulsedSample, tables: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    scored = tables[LABELS].drop_nulls("score")
    labels = _binned(sample, scored.unique("read", keep="first", maintain_order=True))
    fits = tables[ASSIGNMENTS].select("read", "feature").drop_nulls().unique()
    groups = fits.group_by("read").agg(group=pl.col("feature").sum())
    joined = labels.join(groups, on="read", maintain_order="left")
    members = groups.unique("group").join(fits, on="read").select("group", "feature")

    tails = pl.DataFrame(schema={"read": pl.UInt64, "log_tail": pl.Float32})
    tails = tables.get(TAILS, tails).drop_nulls("log_tail").unique("read", keep="first", maintain_order=True)
    tails = joined.join(tails, on="read", maintain_order="left")
    binned = [joined.select("bin", "score", control=False)]
    if CONTROL in tables:
        control = _binned(sample, tables[CONTROL].drop_nulls("score"))
        binned.append(control.select("bin", "score", control=True))
    tally = {
        "used": len(joined),
        "no_probability": len(tables[LABELS]) - len(scored),
        "repeated": len(scored) - len(labels),
        "unassigned": len(labels) - len(joined),
        "assigned_without_label": len(groups) - len(joined),
        "with_tail": len(tails),
    }
    return {
        "counts": joined.group_by("group", "bin").len(),
        "members": members,
        "bins": pl.concat(binned).group_by("bin", "control").agg(pl.len(), pl.col("score").sum()),
        "tails": tails.group_by("group").agg(pl.len(), pl.col("log_tail").cast(pl.Float64).sum()),
        "tally": pl.DataFrame({"fate": list(tally), "len": list(tally.values())}),
    }


def _binned(sample: PulsedSample, labels: pl.DataFrame) -> pl.DataFrame:
    """Scores lose the floor that impure training runs gave them: ratio = purity × true ratio + 1 − purity."""
    score = pl.col("score").cast(pl.Float64)
    if sample.training_purity < 1:
        # The floor itself is known only to about half a percent.
        ratio = (score.exp() - 1) / sample.training_purity + 1
        score = ratio.clip(0.002, None).log().clip(None, LARGEST_SCORE)
    stratum = pl.sum_horizontal(pl.lit(0), *(pl.col("length") >= edge for edge in sample.length_edges))
    place = ((score + LARGEST_SCORE) / _BIN_WIDTH).floor() + stratum * BINS_PER_STRATUM
    return labels.select("read", score=score, bin=place.cast(pl.UInt16))
