"""Join one partition of the reads, and sort what the tests need of them by gene and by site.

A molecule's `group` is the set of isoforms that it fits.
"""

import json
from collections import Counter
from collections.abc import Mapping

import polars as pl

from models.kinetics.read_tables import ASSIGNMENTS, LABELS, TAILS
from models.molecules.design import NO_GENE, load_design, scan_list, source_folders
from models.molecules.gather import BUCKETS, MARK_SOURCES, SPANS, VALUES, MoleculeJob
from models.molecules.kind import JOIN, QUALITIES
from models.molecules.spill import scan_range, write_sorted

TALLY_FILE = "tally.json"

_TYPES = {"read": pl.UInt64, "place": pl.UInt64, "position": pl.Int64, "end": pl.Int64} | dict.fromkeys(
    ("read_id", "isoform_id", "gene_id", "chrom", "strand"), pl.String
)
_DRAWS = 1 << 24
_TRAITS = ("group", "label", "tail_length", "read_quality")


def plan(job: MoleculeJob) -> list[list[int]]:
    return load_design(job).partitions


def scan_joined(job: MoleculeJob, name: str, key: str, start: int, end: int) -> pl.LazyFrame:
    return scan_range(
        (folder / f"{name}.parquet" for folder in job.shard_folders(JOIN.name)), key, start, end
    )


def join_partition(job: MoleculeJob, buckets: list[int]) -> None:
    tables = _load(job, buckets)
    reads = {source: rows.select("read", "read_id").unique("read") for source, rows in tables.items()}
    molecules = pl.concat(reads.values()).group_by("read").agg(pl.first("read_id"), inputs=pl.len())
    alone = molecules.filter(pl.col("inputs") == 1)["read"].implode()
    tally = {
        source: Counter(
            rows=len(tables[source]), reads=len(own), in_no_other_input=int(own["read"].is_in(alone).sum())
        )
        for source, own in reads.items()
    }

    def usable(source: str, *keys: str) -> pl.DataFrame:
        """Of a read's repeated rows, the first counts."""
        scored = tables[source].drop("read_id").drop_nulls(VALUES[source][0])
        kept = scored.unique(["read", *keys], keep="first")
        tally[source].update(no_value=len(tables[source]) - len(scored), repeated=len(scored) - len(kept))
        return kept

    genes = scan_list(job, "genes").select("gene_id", "gene", "share").collect()
    groups, members = _groups(tables[ASSIGNMENTS], usable(ASSIGNMENTS, "isoform_id"), genes)
    listed_quality = usable(QUALITIES).rename({"read_quality": "listed_quality"})
    for traits in (groups, usable(LABELS), usable(TAILS), usable(SPANS), listed_quality):
        molecules = molecules.join(traits, on="read", how="left")
    molecules = molecules.with_columns(
        pl.col("gene").fill_null(NO_GENE),
        pl.col("group").fill_null(0),
        read_quality=pl.coalesce("read_quality", "listed_quality"),
    ).drop("inputs", "listed_quality")
    sites = scan_list(job, "sites").select("place", "site", "share")
    marks = pl.concat(usable(source, "place") for source in MARK_SOURCES)
    marks = marks.lazy().join(sites, on="place").drop("place").collect()

    # One draw per read, so that two deep sites are thinned to the same molecules.
    is_drawn = pl.col("read") // BUCKETS % _DRAWS < pl.col("share") * _DRAWS
    by_gene = molecules.select("read", "gene", *_TRAITS).join(genes.drop("gene_id"), on="gene")
    by_site = marks.filter(is_drawn).join(molecules.select("read", *_TRAITS), on="read")
    write_sorted(by_gene.filter(is_drawn).drop("share"), "gene", job.folder / "by_gene.parquet")
    write_sorted(by_site.drop("share"), "site", job.folder / "by_site.parquet")
    write_sorted(members, "gene", job.folder / "members.parquet")
    molecules.write_ipc(job.folder / "molecules.arrow", compression="lz4")
    marks.drop("share").write_ipc(job.folder / "marks.arrow", compression="lz4")
    counts = {"molecules": len(molecules)} | {
        name: molecules[column].count()
        for name, column in (("label", "label"), ("tail", "tail_length"), ("quality", "read_quality"))
    }
    counts |= {"isoform": int((molecules["isoforms"] > 0).sum()), "sites": marks["read"].n_unique()}
    (job.folder / TALLY_FILE).write_text(json.dumps({"": counts, **tally}))


def _load(job: MoleculeJob, buckets: list[int]) -> Mapping[str, pl.DataFrame]:
    parts = {
        kind: [
            pl.DataFrame(schema={name: _TYPES.get(name, pl.Float64) for name in ("read", "read_id", *names)})
        ]
        for kind, names in VALUES.items()
    }
    for source, folder in zip(load_design(job).sources, source_folders(job), strict=True):
        rows = scan_range(sorted(folder.glob("*.parquet")), "bucket", *buckets)
        rows = rows if source.sample is None else rows.filter(pl.col("sample") == source.sample)
        parts[source.kind].append(rows.select(parts[source.kind][0].columns).collect())
    return {kind: pl.concat(frames, rechunk=True) for kind, frames in parts.items()}


def _groups(
    assignments: pl.DataFrame, fits: pl.DataFrame, genes: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each read's gene and group, and each group's isoforms and reads. A read of two genes has neither."""
    numbered = assignments.select("read", "gene_id").join(genes.select("gene_id", "gene"), on="gene_id")
    of_read = numbered.group_by("read").agg(pl.min("gene"), last=pl.max("gene"))
    sets = fits.with_columns(code=pl.col("isoform_id").hash()).group_by("read")
    of_read = of_read.join(sets.agg(pl.col("code").bitwise_xor(), isoforms=pl.len()), on="read", how="left")
    has_one_gene = pl.col("gene") == pl.col("last")
    groups = of_read.select(
        "read",
        "isoforms",
        gene=pl.when(has_one_gene).then("gene"),
        group=pl.when(has_one_gene).then(pl.col("code").fill_null(0) ^ pl.col("gene").hash(1)),
    )
    sizes = groups.drop_nulls("group").group_by("gene", "group").agg(pl.first("read"), reads=pl.len())
    members = sizes.join(fits.select("read", "isoform_id"), on="read", how="left")
    return groups, members.drop("read")
