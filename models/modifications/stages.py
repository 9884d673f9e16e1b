"""The stages after the count: learn each sample's background, estimate by region, then compare and export."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from models.errors import InputError
from models.formats.inputs import job_reference, open_inputs
from models.formats.modification_beds import write_bed_files
from models.formats.modification_declarations import MODIFICATIONS, Modification
from models.job import Job
from models.modifications.count import checked_tallies, load_calls, modifications_of
from models.modifications.kind import BACKGROUND, COUNT, ESTIMATE, ModificationParameters
from models.modifications.occupancy import Background, Calls, estimate_sites, learn_background
from models.parts import scan_parts
from models.pileup.columns import DELETION
from models.pileup.sites import SiteCounts, find_keys
from models.pileup.store import counts_at, place_columns
from models.samples import Sample
from models.sites.annotate import annotate
from models.sites.exclude import excluded_by
from models.stats.background import MAX_BACKGROUND
from models.stats.conditions import check_baseline, controls_of
from models.stats.miscalls import MiscallRates

_KEYS = ("chrom", "position", "strand", "modification")
_FILTERS = (None, "miscalls_only", "control_is_modified")
_DECIMALS = 6  # the estimate is no more exact, and further digits would be a third of the table


def learn_backgrounds(job: Job[ModificationParameters]) -> None:
    tallies, powers = checked_tallies(job), {}

    def calls(samples: Sequence[Sample], modification: Modification) -> Iterator[Calls]:
        return (load_calls(job, folder, samples, modification) for folder in job.shard_folders(COUNT.name))

    for number, sample in enumerate(job.samples):
        controls = controls_of(sample, job.samples)
        own = modifications_of(job, [sample]) if sample.role == "sample" else []
        if own and controls and not set(own) & set(modifications_of(job, controls)):
            raise InputError(
                f"The control has calls for none of the modifications of {sample.name}; basecall both alike."
            )
        for modification in own:
            found = learn_background(
                partial(calls, [sample], modification), partial(calls, controls, modification)
            )
            np.savez(
                job.folder / f"{number}-{modification.name}.npz", power=found.power, **vars(found.miscalls)
            )
            powers[f"{sample.name} {modification.name}"] = found.power
    unknown = [name for name, tally in tallies.items() if tally.pop("shards_with_unknown_codes", 0)]
    warnings = [f"{name} also has calls that epipore does not read." for name in unknown]
    job.write_summary(
        {"reads": tallies, "records": open_inputs(job).tallies(), "odds_power": powers, "warnings": warnings}
    )


def _background(job: Job[ModificationParameters], sample: Sample, modification: Modification) -> Background:
    with np.load(
        job.stage_folder(BACKGROUND.name) / f"{job.samples.index(sample)}-{modification.name}.npz"
    ) as stored:
        rates = MiscallRates(stored["found"], stored["seen"], stored["wider"], float(stored["shape"]))
        return Background(float(stored["power"]), rates)


def plan_estimate(job: Job[ModificationParameters]) -> list[int]:
    return list(range(len(job.shard_folders(COUNT.name))))


def estimate(job: Job[ModificationParameters], shard: int) -> None:
    folder, counts = job.shard_folders(COUNT.name)[shard], {}
    for sample in job.samples_with_role("sample"):
        found = [load_calls(job, folder, [sample], each) for each in modifications_of(job, [sample])]
        if any(len(calls.sites) for calls in found):
            rows = _rows(job, folder, sample, [calls for calls in found if len(calls.sites)])
            job.write_rows("occupancy", annotate(job, rows))
            counts[sample.name] = rows.group_by("modification").agg(pl.len(), pl.sum("called")).rows()
    (job.folder / "counts.json").write_text(json.dumps(counts))


def _rows(
    job: Job[ModificationParameters], folder: Path, sample: Sample, found: Sequence[Calls]
) -> pl.DataFrame:
    """In the order of the reference."""
    reference = job_reference(job)
    assert reference
    places = SiteCounts.join([replace(calls.sites, counts=calls.sites.counts[:, :0]) for calls in found])
    order = np.argsort(places.key, kind="stable")
    parts = [_columns(job, folder, sample, calls, found) for calls in found]
    rows = place_columns(places.select(order), reference).hstack(
        pl.DataFrame({name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]})
    )
    filters = excluded_by(job, rows).fill_null(pl.Series(_FILTERS).gather(rows["filter"]))
    return rows.with_columns(
        pl.col(pl.Float64).round(_DECIMALS),
        sample=pl.lit(sample.name),
        condition=pl.lit(sample.condition, pl.String),
        modification=pl.Series([each.name for each in MODIFICATIONS]).gather(rows["modification"]),
        filter=filters,
        called=pl.col("called") & filters.is_null(),
    )


def _columns(
    job: Job[ModificationParameters], folder: Path, sample: Sample, calls: Calls, others: Sequence[Calls]
) -> dict[str, np.ndarray]:
    """`modification` and `filter` are numbers here."""
    modification, sites = calls.modification, calls.sites
    control = None
    if controls := controls_of(sample, job.samples):
        control = Calls(modification, counts_at(load_calls(job, folder, controls, modification).sites, sites))
    found = estimate_sites(calls, control, _background(job, sample, modification), job.params.min_depth)
    of_rivals = np.zeros(len(sites), np.int64)
    for other in others:
        if other is not calls and other.modification.base == modification.base:
            index = find_keys(other.sites.key, sites.key)
            of_rivals += other.modified[index] * (index >= 0)
    right_base = calls.of_base(modification.base)
    return {
        "modification": np.full(len(sites), MODIFICATIONS.index(modification), np.uint32),
        "reads": calls.reads,
        "occupancy": found.occupancy.value,
        "low": found.occupancy.low,
        "high": found.occupancy.high,
        "effective_reads": found.occupancy.effective_reads,
        "apparent_occupancy": found.apparent,
        **({"control_occupancy": found.control, "control_reads": control.reads} if control else {}),
        "called": found.occupancy.low > job.params.min_occupancy,
        "filter": np.where(found.control > MAX_BACKGROUND, 2, found.miscalls_only),
        "modified_reads": calls.modified,
        "other_modification_reads": of_rivals,
        "miscalled_reads": calls.miscalled,
        "other_base_reads": sites.depth - right_base - calls.miscalled,
        "deleted_reads": sites.counts[:, DELETION],
        "no_call_reads": right_base - calls.scored,
    }


def merge(job: Job[ModificationParameters]) -> None:
    samples, parts = job.samples_with_role("sample"), job.written_parts("occupancy")
    if not parts:
        raise InputError(
            f"No site has {job.params.min_depth} reads with calls; lower min_depth or add reads."
        )
    totals: dict[str, dict[str, dict[str, int]]] = {sample.name: {} for sample in samples}
    parts_of: dict[str, list[Path]] = {sample.name: [] for sample in samples}
    unclaimed = iter(parts)
    for folder in job.shard_folders(ESTIMATE.name):
        for name, counts in json.loads((folder / "counts.json").read_text()).items():
            parts_of[name].append(next(unclaimed))
            for modification, listed, called in sorted(counts):
                total = totals[name].setdefault(modification, {"listed": 0, "called": 0})
                total["listed"] += listed
                total["called"] += called
    job.write_summary({"sites": totals})
    present = {each for sample in samples for each in modifications_of(job, [sample])}
    write_bed_files(
        job,
        job.params,
        [each for each in MODIFICATIONS if each in present],
        list(totals),
        lambda name: map(_bed_rows, parts_of[name]),
    )
    if len({sample.condition for sample in samples} - {None}) > 1:
        _compare(job, parts, check_baseline(samples, job.params.baseline_condition))


def _bed_rows(part: Path) -> pl.DataFrame:
    scored = pl.col("reads") - pl.col("miscalled_reads")
    return scan_parts(part).select(
        *_KEYS, "reads", "occupancy", "low", "high",
        listed="called",
        modified="modified_reads",
        canonical=(scored - pl.col("modified_reads") - pl.col("other_modification_reads")).clip(0),
        other_modification="other_modification_reads",
        deleted="deleted_reads",
        different=pl.col("miscalled_reads") + pl.col("other_base_reads"),
        no_call="no_call_reads",
    ).collect()  # fmt: skip


def _compare(job: Job[ModificationParameters], parts: Sequence[Path], baseline: str | None) -> None:
    from models.stats.condition_table import compare_conditions  # scipy.special is slow to import

    scans = list(map(scan_parts, parts))
    called = pl.concat(scan.filter("called").select(_KEYS).collect() for scan in scans).unique().lazy()
    columns = [*_KEYS, "sample", "condition", "occupancy", "effective_reads"]
    rows = pl.concat(
        scan.select(columns).join(called, _KEYS, "semi", maintain_order="left").collect() for scan in scans
    )
    for differences in compare_conditions(rows, _KEYS, "occupancy", baseline):
        job.write_rows("differences", differences)
