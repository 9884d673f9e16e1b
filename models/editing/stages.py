"""The stages that gather evidence: learn to score reads, count them at every site, and model the sites."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from models.editing.cnn_calls import CurrentScorer
from models.editing.kind import EditingParameters
from models.editing.method import Scorer, SiteModel, scorer_type, site_model_type
from models.editing.pools import Pool, list_pools
from models.editing.read_rows import note_reads
from models.editing.saved import load, save
from models.editing.survey import Survey
from models.errors import InputError
from models.formats.bases import C
from models.formats.inputs import ReadShard, open_inputs
from models.job import Job
from models.pileup.columns import CALLS
from models.pileup.counts import count_batches, count_substitutions
from models.pileup.partial import KeyRange, Partials, PartialWriter, pass_step, plan_sums
from models.pileup.sites import SiteCounts
from models.pileup.store import counts_at, load_sites, save_sites, stored_site_count
from models.pileup.stream import Batch, Pileup

EditingJob = Job[EditingParameters]

# Sites this deep teach the model even where `min_depth` keeps them out of the table.
_TEACHING_DEPTH = 10
_SITES_PER_SHARD = 500_000
_MAX_FITTED_SITES = 200_000
_SCORER_FILE, _MODEL_FILE = "scorer.safetensors", "model.safetensors"


def plan_pools(job: EditingJob) -> list[int]:
    return [pool.number for pool in list_pools(job)]


def plan_learning(job: EditingJob) -> list[int]:
    open_inputs(job).require_qualities()
    return [] if job.params.method == "cnn" else plan_pools(job)


def plan_sites(job: EditingJob) -> list[KeyRange]:
    return plan_sums(job, _SITES_PER_SHARD)


def learn(job: EditingJob, number: int) -> None:
    inputs, pool = open_inputs(job, need_qualities=True), list_pools(job)[number]

    def survey(pool: Pool) -> Survey:
        return Survey(pool.name, pool.bams(inputs), inputs.reference, job.params.min_mapping_quality)

    def learn_with(control: Survey | None) -> None:
        scorer = scorer_type(job.params.method).learn(survey(pool), control, job.params.seed)
        save(job.folder / _SCORER_FILE, scorer)

    # A control that is too shallow to learn from borrows what its sample learns alone.
    try:
        learn_with(survey(pool.control) if pool.control else None)
    except InputError:
        if pool.control:
            learn_with(None)
        elif not pool.is_control:
            raise


def count_reads(job: EditingJob, shard: ReadShard) -> None:
    quality = job.params.min_mapping_quality
    with pass_step(job, shard) as (reads, kept):
        for pool in list_pools(job):
            names = [sample.name for sample in pool.samples]
            if any(map(reads.holds, names)):
                pileup = Pileup(reads.records(names), reads.reference, [C], quality, need_qualities=True)
                _count_pool(job, pool, pileup, kept)


def sum_counts(job: EditingJob, keys: KeyRange) -> None:
    partials = Partials(job, keys)
    for pool in list_pools(job):
        save_sites(_counts_path(job.folder, pool), partials.total(str(pool.number), _kept_depth(job)))


def calibrate(job: EditingJob, number: int) -> None:
    pool = list_pools(job)[number]
    if not pool.is_control:
        _calibrate(job, pool)
    elif job.params.method == "cnn" or _scorer_path(job, pool).exists():
        with suppress(InputError):
            _calibrate(job, pool)


def _calibrate(job: EditingJob, pool: Pool) -> None:
    folders = job.shard_folders("count")
    total = sum(stored_site_count(_counts_path(folder, pool)) for folder in folders)
    if not total:
        raise InputError(
            f"No reference C has {_kept_depth(job)} reads of {pool.name} on one strand; give more reads, or "
            "lower min_depth."
        )
    step = -(-total // _MAX_FITTED_SITES)
    parts, control_parts = [], []
    for folder in folders:
        sites = load_counts(folder, pool)
        parts.append(sites.select(np.arange(0, len(sites), step)))
        if pool.control:
            control_parts.append(counts_at(load_counts(folder, pool.control), parts[-1]))
    control = SiteCounts.join(control_parts) if pool.control else None
    fit = site_model_type(job.params.method).fit
    save(
        job.folder / _MODEL_FILE,
        fit(pool.name, load_scorer(job, pool), SiteCounts.join(parts), control, job.params.max_fdr),
    )


def notes_path(folder: Path, pool: Pool) -> Path:
    return folder / f"{pool.number}.reads"


def load_scorer(job: EditingJob, pool: Pool) -> Scorer:
    if job.params.method == "cnn":
        return CurrentScorer.of(job, pool)
    if not _scorer_path(job, pool).exists():
        pool = next(sample for sample in list_pools(job) if sample.control == pool)
    return load(_scorer_path(job, pool), scorer_type(job.params.method))


def _scorer_path(job: EditingJob, pool: Pool) -> Path:
    return job.shard_folders("learn")[pool.number] / _SCORER_FILE


def has_model(job: EditingJob, pool: Pool) -> bool:
    """Only a shallow control has none. Its reads are judged by the model of the sample that it serves."""
    return (job.shard_folders("calibrate")[pool.number] / _MODEL_FILE).exists()


def load_model(job: EditingJob, pool: Pool) -> SiteModel:
    return load(job.shard_folders("calibrate")[pool.number] / _MODEL_FILE, site_model_type(job.params.method))


def load_counts(folder: Path, pool: Pool) -> SiteCounts:
    return load_sites(_counts_path(folder, pool))


def _counts_path(folder: Path, pool: Pool) -> Path:
    return folder / f"{pool.number}.sites"


def _kept_depth(job: EditingJob) -> int:
    return min(job.params.min_depth, _TEACHING_DEPTH)


def _count_pool(job: EditingJob, pool: Pool, pileup: Pileup, kept: PartialWriter) -> None:
    scorer, substitutions = load_scorer(job, pool), np.zeros((CALLS, CALLS), np.int64)

    with notes_path(job.folder, pool).open("wb") as notes:

        def add_evidence(batch: Batch, counts: np.ndarray) -> None:
            substitutions[:] += count_substitutions(batch)
            classes = scorer.add_evidence(batch, counts)
            if job.params.reads != "none" and not pool.is_control:
                note_reads(notes, batch, classes)

        for sites in count_batches(pileup, 0, scorer.extra_columns, add_evidence):
            kept.add(str(pool.number), sites)
    kept.tallies[str(pool.number)] = {**pileup.tally, "substitutions": substitutions.tolist()}
