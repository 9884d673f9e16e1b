"""Measure calls and levels against a list of known sites."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from models.analysis import Parameters
from models.editing.workflow_declarations import TRUTH
from models.formats.inputs import job_reference
from models.formats.reference import Reference
from models.job import Job
from models.sites.known import read_known_sites
from models.sites.placing import site_places

TRUTH_PART = "truth.parquet"  # place, reverse, edited, level


def read_truth(job: Job[Parameters], _: int) -> None:
    reference = job_reference(job)
    assert reference
    sites, tally = read_known_sites(job.file(TRUTH.name), reference)
    sites.write_parquet(job.folder / TRUTH_PART)
    job.write_summary({"truth_list": tally})


def evaluate(
    job: Job[Parameters], reference: Reference, sites: Iterable[pl.DataFrame]
) -> dict[str, Any] | None:
    """Each sample's figures over the sites that it lists, or None if the job has no truth.

    `sites` yields parts of that table, and is not touched without a truth.
    """
    folders = [*job.shard_folders("truth-list"), *job.shard_folders("truth")]
    if not folders:
        return None
    truth = pl.concat(pl.read_parquet(folder / TRUTH_PART, glob=False) for folder in folders)
    if job.shard_folders("truth"):
        _export(job, reference, truth)
    edited_count = int(truth["edited"].sum())
    # A list of edited sites alone can only mean that the rest is unedited.
    lists_unedited = edited_count < truth.height or not job.files(TRUTH.name)
    truth = truth.select("place", "reverse", "edited", true_level="level")

    outcomes: Counter[tuple[str, bool, bool]] = Counter()
    at_edited = []
    for part in sites:
        rows = part.with_columns(place=site_places(part, reference), reverse=pl.col("strand") == "-")
        rows = rows.join(truth, ["place", "reverse"], "inner" if lists_unedited else "left")
        rows = rows.with_columns(pl.col("edited", "called").fill_null(False))
        for sample, edited, called, count in rows.group_by("sample", "edited", "called").len().iter_rows():
            outcomes[sample, edited, called] += count
        at_edited.append(rows.filter("edited").select("sample", "level", "true_level", "control_status"))

    samples = {}
    for sample in dict.fromkeys(sample.name for sample in job.samples_with_role("sample")):
        found, missed = outcomes[sample, True, True], outcomes[sample, True, False]
        figures = _metrics(found, missed, outcomes[sample, False, True], outcomes[sample, False, False])
        figures["edited_not_covered"] = edited_count - found - missed
        if at_edited:
            own = pl.concat(at_edited).filter(pl.col("sample") == sample)
            figures |= _level_agreement(own.select("level", "true_level").fill_nan(None).drop_nulls())
            if job.samples_with_role("control"):
                in_control = (
                    int((own["control_status"] == status).sum()) for status in ("edited", "unedited")
                )
                figures["against_control"] = _metrics(found, missed, *in_control)
        samples[sample] = figures
    return {
        "edited_sites": edited_count,
        "unedited_sites": truth.height - edited_count,
        "negatives": "listed" if lists_unedited else "all other sites",
        "samples": samples,
    }


def _metrics(found: int, missed: int, false: int, clean: int) -> dict[str, Any]:
    def share(part: int, whole: int) -> float | None:
        return part / whole if whole else None

    return {
        "true_positives": found,
        "false_negatives": missed,
        "false_positives": false,
        "true_negatives": clean,
        "accuracy": share(found + clean, found + missed + false + clean),
        "precision": share(found, found + false),
        "recall": share(found, found + missed),
        "f1": share(2 * found, 2 * found + missed + false),
        "specificity": share(clean, clean + false),
    }


def _level_agreement(levels: pl.DataFrame) -> dict[str, float | None]:
    """At the truly edited sites, called or not."""
    enough = levels.height >= 3
    figures = levels.select(
        level_pearson=pl.corr("level", "true_level"),
        level_spearman=pl.corr("level", "true_level", method="spearman"),
        level_ratio=pl.col("level").sum() / pl.col("true_level").sum(),
    )
    return {
        name: value if enough else None for name, value in figures.fill_nan(None).row(0, named=True).items()
    }


def _export(job: Job[Parameters], reference: Reference, truth: pl.DataFrame) -> None:
    places = truth["place"].to_numpy()
    contigs = reference.origins.searchsorted(places, "right") - 1
    columns = {
        "chrom": pl.Series(reference.names).gather(contigs),
        "position": places - reference.origins[contigs] + 1,
        "strand": pl.Series(["+", "-"]).gather(truth["reverse"].to_numpy().astype(np.int64)),
        "edited": truth["edited"],
        "level": truth["level"],
    }
    pl.DataFrame(columns).write_csv(job.output_path("truth.tsv"), separator="\t")
