"""The last stage of `kinetics-compare`: each condition against the baseline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from models.errors import InputError
from models.job import Job
from models.kinetics.check import baseline_of
from models.kinetics.contrasts import Amounts, Change, compare_response, responses
from models.kinetics.design import load_design
from models.kinetics.evidence import NODE_RATIOS, Evidence
from models.kinetics.fit import UNITS, feature_ids, load_evidence, load_report, write_sample_reports
from models.kinetics.kind import PULSED, CompareParameters
from models.kinetics.rates import tail_lengths
from models.stats.fdr import benjamini_hochberg
from models.stats.mixture import estimate_binned
from models.stats.ranks import correlation_p_value, spearman
from models.stats.scaling import median_ratios

# No calibration is trusted further, or a strongly induced RNA would seem to lose or gain its few old reads.
_MIN_CALIBRATION_SD = 0.01
_MIN_SCALE_READS, _MIN_SCALE_FEATURES, _AMPLE_SCALE_FEATURES = 3, 10, 100
_MEASURES = ("synthesis", "stability")


def compare_conditions(job: Job[CompareParameters]) -> None:
    design = load_design(job)
    conditions = np.array([sample.condition for sample in design])
    baseline = baseline_of(job.samples_with_role(PULSED), job.params)
    comparisons: list[dict[str, Any]] = []
    for unit in UNITS:
        ids = feature_ids(job, unit)
        samples = [load_evidence(job, number, unit) for number in range(len(design))]
        reads = np.column_stack([sample.reads for sample in samples])
        new_reads = reads * np.column_stack([_new_fractions(sample) for sample in samples])
        spiked = ids["feature_id"].str.starts_with(job.params.spike_in or "\0").to_numpy()
        for condition in dict.fromkeys(conditions[conditions != baseline].tolist()):
            numbers = np.flatnonzero(np.isin(conditions, [baseline, condition]))
            tested = (reads[:, numbers].mean(axis=1) >= job.params.min_reads) & ~spiked
            if not tested.any():
                continue
            chosen = [samples[number] for number in numbers]
            amounts = _amounts(
                job, numbers, chosen, new_reads[:, numbers], spiked, conditions[numbers] == condition
            )
            named = ids.with_columns(baseline=pl.lit(baseline), condition=pl.lit(condition))
            rows = _differences(job, named, amounts, chosen, tested)
            _correlate_tails(job, rows, with_baseline=not any(each["unit"] == unit for each in comparisons))
            job.write_rows("differences", rows.select(job.kind.table("differences").column_names))
            if unit == "isoform":
                _write_departures(job, named, amounts, tested)
            comparisons.append(
                {
                    "condition": condition,
                    "unit": unit,
                    "tested": len(rows),
                    **{f"{measure}_changed": rows[f"{measure}_called"].sum() for measure in _MEASURES},
                    "size_factors": dict(
                        zip((design[number].name for number in numbers), amounts.sizes, strict=True)
                    ),
                }
            )
    if not comparisons:
        raise InputError(
            f"No isoform or gene has {job.params.min_reads:,} reads per sample; lower min_reads."
        )
    write_sample_reports(job, baseline=baseline, comparisons=comparisons)


def _new_fractions(sample: Evidence) -> np.ndarray:
    fractions = np.zeros(len(sample.reads))
    seen = np.flatnonzero(sample.reads)
    for start in range(0, len(seen), 8192):
        rows = seen[start : start + 8192]
        fractions[rows] = np.nan_to_num(estimate_binned(sample.histogram[rows], NODE_RATIOS, 1).value)
    return fractions


def _amounts(
    job: Job[CompareParameters],
    numbers: np.ndarray,
    samples: Sequence[Evidence],
    new_reads: np.ndarray,
    spiked: np.ndarray,
    in_second: np.ndarray,
) -> Amounts:
    reads = np.column_stack([sample.reads for sample in samples])
    counted = np.column_stack([sample.counted_reads for sample in samples])
    reports = [load_report(job, number) for number in numbers]
    return Amounts(
        reads,
        new_reads,
        np.maximum(reads**2 / (counted + 0.25) - reads, 0),
        _size_factors(job.params, reads, new_reads, spiked),
        np.array([sample.noise for sample in samples]),
        np.array([[report["old_sd"], report["new_sd"]] for report in reports]).clip(_MIN_CALIBRATION_SD),
        in_second,
    )


def _size_factors(
    params: CompareParameters, reads: np.ndarray, new_reads: np.ndarray, spiked: np.ndarray
) -> np.ndarray:
    """With no spike-ins, most RNAs are taken to keep their decay or, at steady state, their abundance."""
    if params.spike_in:
        sizes = reads[spiked].sum(axis=0)
        if sizes.min() < 100:
            raise InputError(
                f"A sample has fewer than 100 reads of ids like '{params.spike_in}...'; correct spike_in."
            )
    else:
        anchors = reads if params.steady_state else reads - new_reads
        anchors = anchors[anchors.min(axis=1) >= _MIN_SCALE_READS]
        if len(anchors) < _MIN_SCALE_FEATURES:
            raise InputError(
                f"Fewer than {_MIN_SCALE_FEATURES} RNAs are well covered in every sample, too few to put "
                "the samples on one scale; give all reads, or name a spike_in."
            )
        # The deeper half, as medians of small counts are coarse, unless that leaves few.
        deepest = np.argsort(-np.log(anchors).mean(axis=1), kind="stable")
        sizes = median_ratios(anchors[deepest[: max(len(anchors) // 2, _AMPLE_SCALE_FEATURES)]].T)
    return sizes / np.exp(np.log(sizes).mean())


def _subset(amounts: Amounts, rows: np.ndarray) -> Amounts:
    return replace(
        amounts,
        reads=amounts.reads[rows],
        new_reads=amounts.new_reads[rows],
        shared_variance=amounts.shared_variance[rows],
    )


def _test_columns(params: CompareParameters, synthesis: Change, stability: Change) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for measure, change in zip(_MEASURES, (synthesis, stability), strict=True):
        fdr = benjamini_hochberg(change.p_value)
        called = (fdr <= params.fdr) & (np.abs(change.log2_fold_change) >= np.log2(params.min_fold_change))
        columns |= {
            f"{measure}_{name}": values
            for name, values in {**change._asdict(), "fdr": fdr, "called": called}.items()
        }
    return columns


def _differences(
    job: Job[CompareParameters],
    named: pl.DataFrame,
    amounts: Amounts,
    samples: Sequence[Evidence],
    tested: np.ndarray,
) -> pl.DataFrame:
    pulse, in_second = load_design(job)[0].pulse, amounts.in_second
    found = responses(_subset(amounts, tested), job.params.steady_state)
    before, after = (pulse.half_life(turnover[:, 0] / pulse.minutes) for turnover in found.turnover)
    tail_before, tail_after = (
        tail_lengths([samples[place] for place in np.flatnonzero(side).tolist()])[tested]
        for side in (~in_second, in_second)
    )
    synthesis, stability = (
        compare_response(found.synthesis, in_second),
        compare_response(found.stability, in_second),
    )
    return named.filter(tested).with_columns(
        reads=amounts.reads[tested].sum(axis=1).round().astype(np.int64),
        baseline_half_life=before,
        half_life=after,
        baseline_tail=tail_before,
        tail=tail_after,
        tail_log2_fold_change=np.log2(tail_after / tail_before),
        **_test_columns(job.params, synthesis, stability.times(found.sign)),
    )


def _write_departures(
    job: Job[CompareParameters], named: pl.DataFrame, amounts: Amounts, tested: np.ndarray
) -> None:
    genes = named["gene_id"].rank("dense").fill_null(0).to_numpy()

    def of_others(values: np.ndarray) -> np.ndarray:
        totals = np.column_stack([np.bincount(genes, column)[genes] for column in values.T])
        return np.maximum(totals - values, 0)

    others = replace(amounts, reads=of_others(amounts.reads), new_reads=of_others(amounts.new_reads))
    tested = tested & (genes > 0) & (others.reads.mean(axis=1) >= job.params.min_reads)
    if not tested.any():
        return
    own, rest = (responses(_subset(each, tested), job.params.steady_state) for each in (amounts, others))
    synthesis = compare_response(own.synthesis, amounts.in_second, rest.synthesis)
    stability = compare_response(own.stability, amounts.in_second, rest.stability).times(own.sign)
    rows = named.filter(tested).drop("unit").rename({"feature_id": "isoform_id"})
    job.write_rows("departures", rows.with_columns(**_test_columns(job.params, synthesis, stability)))


def _correlate_tails(job: Job[CompareParameters], rows: pl.DataFrame, with_baseline: bool) -> None:
    baseline, condition, unit = rows.select("baseline", "condition", "unit").row(0)
    pairs = [
        (None, baseline, "baseline_tail", "baseline_half_life"),
        (None, condition, "tail", "half_life"),
        (baseline, condition, "tail_log2_fold_change", "stability_log2_fold_change"),
    ]
    for relative_to, name, tail, half_life in pairs[not with_baseline :]:
        lengths, half_lives = rows.select(tail, half_life).drop_nans().to_numpy().T
        if len(lengths) > 3:
            correlation = spearman(lengths[:, None], half_lives)
            naming = {
                "baseline": [relative_to],
                "condition": [name],
                "unit": [unit],
                "features": [len(lengths)],
            }
            p_value = correlation_p_value(correlation, len(lengths) - 2)
            job.write_rows("tail_correlations", {**naming, "spearman": correlation, "p_value": p_value})
