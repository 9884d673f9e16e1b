"""The stages of `psi-detect`: count bases by site, then learn the background and test every site."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from models.errors import InputError
from models.formats.bases import C, T
from models.formats.inputs import Inputs, ReadShard, open_inputs
from models.job import Job
from models.pileup.counts import count_batches, sum_sites
from models.pileup.partial import KeyRange, Partials, pass_step, plan_sums, total_tallies
from models.pileup.sites import SiteCounts
from models.pileup.store import counts_at, load_sites, place_columns, save_sites
from models.pileup.stream import Pileup
from models.psi.detect.kind import COUNT, DetectParameters
from models.psi.detect.mismatch import Mismatches, MismatchTest, Tested
from models.samples import Sample
from models.sites.annotate import annotate
from models.sites.exclude import excluded_by
from models.stats.conditions import controls_of, file_stem, pooled_controls
from models.stats.miscalls import context_codes, learn_from_parts

_SITES_PER_SHARD = 250_000
_LETTERS = "ACGUN"
_CONTEXT_NAMES = pl.Series(
    [f"{a}{b}U{c}{d}" for a in _LETTERS for b in _LETTERS for c in _LETTERS for d in _LETTERS]
)


def count_reads(job: Job[DetectParameters], shard: ReadShard) -> None:
    with pass_step(job, shard) as (reads, kept):
        for number, sample in enumerate(job.samples):
            if not reads.holds(sample.name):
                continue
            pileup = Pileup(
                reads.records([sample.name]),
                reads.reference,
                (T,),
                job.params.min_mapping_quality,
                with_supplementary=True,  # other bases of a read, and often another molecule
            )
            for sites in count_batches(pileup, job.params.min_base_quality):
                kept.add(str(number), sites)
            kept.tallies[sample.name] = pileup.tally


def plan_count(job: Job[DetectParameters]) -> list[KeyRange]:
    return plan_sums(job, _SITES_PER_SHARD)


def sum_counts(job: Job[DetectParameters], keys: KeyRange) -> None:
    partials = Partials(job, keys)
    for number, sample in enumerate(job.samples):
        least = job.params.min_depth if sample.role == "sample" else 1
        sites = partials.total(str(number), least)
        save_sites(_path(job, job.folder, [sample]), sites.select(_mismatches(sites).depth >= least))
    for controls in pooled_controls(job.samples):
        summed = sum_sites(_load(job, job.folder, [each]) for each in controls)
        save_sites(_path(job, job.folder, controls), summed)


def test(job: Job[DetectParameters]) -> None:
    inputs, tallies = open_inputs(job), total_tallies(job)
    for name, tally in tallies.items():
        if not tally.get("used"):
            raise InputError(
                f"No read of {name} is usable; lower min_mapping_quality or check the alignments."
            )
    samples = {sample.name: _test_sample(job, inputs, sample) for sample in job.samples_with_role("sample")}
    job.write_summary(
        {"method": job.params.method, "samples": samples, "reads": tallies, "records": inputs.tallies()}
    )


def _test_sample(job: Job[DetectParameters], inputs: Inputs, sample: Sample) -> dict[str, Any]:
    """Two passes, since a site's FDR depends on all the others."""
    folders, controls = job.shard_folders(COUNT.name), controls_of(sample, job.samples)

    def unmodified() -> Iterator[Mismatches]:
        return (_mismatches(_load(job, folder, controls or [sample])) for folder in folders)

    rates = learn_from_parts(unmodified())
    is_paper = job.params.method == "psinanopore"
    mismatch_test = MismatchTest(
        job.params, rates, np.sum([part.pooled() for part in unmodified() if is_paper], axis=0)
    )
    candidates, tests = [], 0
    for number, folder in enumerate(folders):
        sites, control = _listed_sites(job, folder, sample)
        tested = mismatch_test.run(_mismatches(sites), control)
        if job.files("exclude"):
            tested.callable[
                excluded_by(job, place_columns(sites, inputs.reference)).is_not_null().to_numpy()
            ] = False
        np.save(job.folder / f"{number}.npy", np.array(tested))
        candidates.append(tested.p_value[tested.callable])
        tests += int(np.sum(_mismatches(sites).depth >= job.params.min_called_depth))
    fdr, called = mismatch_test.call(np.concatenate(candidates), tests)
    borders = np.cumsum([0, *map(len, candidates)])
    for number, folder in enumerate(folders):
        expected, p_value, is_callable = np.load(job.folder / f"{number}.npy")
        own = slice(*borders[number : number + 2])
        tested = Tested(expected, p_value, is_callable > 0)
        _write(job, inputs, sample, *_listed_sites(job, folder, sample), tested, fdr[own], called[own])
    background = "control" if controls else "sample"
    return {
        "sites_tested": tests,
        "sites_called": called.sum(),
        "background": background,
    }


def _write(
    job: Job[DetectParameters],
    inputs: Inputs,
    sample: Sample,
    sites: SiteCounts,
    control: Mismatches | None,
    tested: Tested,
    candidates_fdr: np.ndarray,
    candidates_called: np.ndarray,
) -> None:
    own, fdr, called = _mismatches(sites), np.ones(len(sites)), np.zeros(len(sites), bool)
    fdr[tested.callable], called[tested.callable] = candidates_fdr, candidates_called
    columns = {
        "context": _CONTEXT_NAMES.gather(own.contexts),
        "depth": own.depth,
        **{f"{base}_reads": sites.counts[:, column] for column, base in enumerate("acgu")},
        "mismatch": own.rate,
        "expected": tested.expected,
        "excess": own.rate - tested.expected,
        "p_value": tested.p_value,
        "fdr": fdr,
        "called": called,
    }
    if control:
        columns |= {"control_depth": control.depth, "control_mismatch": control.rate}
    rows = place_columns(sites, inputs.reference).hstack(pl.DataFrame(columns))
    rows = rows.with_columns(
        sample=pl.lit(sample.name),
        condition=pl.lit(sample.condition, pl.String),
        filter=excluded_by(job, rows),
    )
    job.write_rows("sites", annotate(job, rows))


def _load(job: Job[DetectParameters], folder: Path, samples: list[Sample]) -> SiteCounts:
    return load_sites(_path(job, folder, samples))


def _path(job: Job[DetectParameters], folder: Path, samples: list[Sample]) -> Path:
    return folder / f"{file_stem(samples, job.samples)}.sites"


def _listed_sites(
    job: Job[DetectParameters], folder: Path, sample: Sample
) -> tuple[SiteCounts, Mismatches | None]:
    sites, controls = _load(job, folder, [sample]), controls_of(sample, job.samples)
    # Most of a transcriptome's sites are too shallow to call, and without a C they say nothing.
    own = _mismatches(sites)
    sites = sites.select((own.c_reads > 0) | (own.depth >= job.params.min_called_depth))
    return sites, _mismatches(counts_at(_load(job, folder, controls), sites)) if controls else None


def _mismatches(sites: SiteCounts) -> Mismatches:
    return Mismatches(
        context_codes(sites.context), sites.counts[:, C], sites.counts[:, C] + sites.counts[:, T]
    )
