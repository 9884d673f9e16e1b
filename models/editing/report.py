"""The last stage: differences between conditions, the exported files, and the summary."""

import json
from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from models.editing.calling import CALLED_ROWS_FILE, CALLS_FILE
from models.editing.export import write_site_files
from models.editing.pools import Pool, list_pools
from models.editing.stages import EditingJob, has_model, load_model
from models.editing.truth import evaluate
from models.errors import InputError
from models.formats.bases import N
from models.formats.inputs import open_inputs
from models.parts import scan_parts
from models.pileup.columns import DELETION
from models.pileup.partial import total_tallies
from models.sites.declarations import ANNOTATION_COLUMNS
from models.sites.exclude import exclusion_summary
from models.stats.conditions import check_baseline

_FEW_SITES = 100


def report(job: EditingJob) -> None:
    reference, pools = open_inputs(job, need_qualities=True).reference, list_pools(job)
    tallies = total_tallies(job)
    reads = {pool.name: _describe_reads(job, pool, tallies[str(pool.number)]) for pool in pools}
    samples = {
        pool.name: _describe_sample(job, pool, reads[pool.name]) for pool in pools if not pool.is_control
    }
    paths = [folder / CALLED_ROWS_FILE for folder in job.shard_folders("call")]
    called = pl.concat(pl.read_parquet(path, glob=False) for path in paths if path.exists())
    write_site_files(job, reference, called)
    parts = (scan_parts(part).collect() for part in job.written_parts("sites"))
    summary = {
        "method": job.params.method,
        "called_sites": called.select("chrom", "position").n_unique(),
        "samples": samples,
        "controls": {pool.name: reads[pool.name] for pool in pools if pool.is_control},
        "differences": _write_differences(job, called),
        "exclude": exclusion_summary(job),
        "truth": evaluate(job, reference, parts),
    }
    job.write_summary({key: value for key, value in summary.items() if value not in (None, [], {})})


def _describe_reads(job: EditingJob, pool: Pool, tally: dict[str, Any]) -> dict[str, Any]:
    pairs = np.array(tally.pop("substitutions"))[:N]
    calls = pairs[:, :N].sum(axis=1).clip(1)
    return {
        "reads": tally,
        "mismatch_rate": 1 - pairs.trace() / calls.sum(),
        "deletion_rate": pairs[:, DELETION].sum() / max(pairs.sum(), 1),
        "substitution_spectrum": {
            f"{was}>{now}": {"count": pairs[i, j], "rate": pairs[i, j] / calls[i]}
            for i, was in enumerate("ACGU")
            for j, now in enumerate("ACGU")
            if i != j
        },
        "model": load_model(job, pool).describe() if has_model(job, pool) else None,
    }


def _describe_sample(job: EditingJob, pool: Pool, reads: dict[str, Any]) -> dict[str, Any]:
    sites: Counter[str] = Counter()
    for folder in job.shard_folders("call"):
        sites.update(json.loads((folder / CALLS_FILE).read_text())[pool.name])
    if not sites["sites"]:
        raise InputError(
            f"No reference C has {job.params.min_depth} reads of {pool.name} on one strand; lower min_depth."
        )
    warnings = []
    if sites["sites"] < _FEW_SITES:
        warnings.append(f"Only {sites['sites']} sites are covered, so the errors are learned from few.")
    if pool.control and not has_model(job, pool.control):
        warnings.append(
            f"The control {pool.control.name} is too shallow to learn its own errors from, so it is judged "
            "by this sample's; calls whose control_status is no_coverage may be variants."
        )
    metrics = {
        "sites": sites["sites"],
        "called_sites": sites["called"],
        "mismatch_rate": reads["mismatch_rate"],
    }
    job.write_quality(pool.name, metrics, warnings)
    return {**sites, **reads}


def _write_differences(job: EditingJob, called: pl.DataFrame) -> list[dict[str, Any]]:
    samples = job.samples_with_role("sample")
    replicates = Counter(sample.condition for sample in samples if sample.condition)
    if len(replicates) < 2:
        return []
    from models.stats.condition_table import compare_conditions  # scipy is slow to import

    baseline = check_baseline(samples, job.params.baseline_condition)
    keys = ["chrom", "position", "strand", *(c.name for c in ANNOTATION_COLUMNS if c.name in called)]
    comparisons: dict[str, dict[str, Any]] = {
        condition: {
            "baseline": baseline,
            "condition": condition,
            # Without replicates, the test compares two samples and says nothing of their conditions.
            "replicated": count > 1 or replicates[str(baseline)] > 1,
            "sites": 0,
            "below_5_percent_fdr": 0,
        }
        for condition, count in replicates.items()
        if condition != baseline
    }
    for rows in compare_conditions(called, keys, "level", baseline):
        job.write_rows("differences", rows)
        if len(rows):
            found = {"sites": len(rows), "below_5_percent_fdr": (rows["fdr"] < 0.05).sum()}
            comparisons[rows["condition"][0]] |= found
    return list(comparisons.values())
