"""The last stages of `kinetics`: the rows of each sample and of each condition's replicates together."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from models.errors import InputError
from models.job import Job
from models.kinetics.decay import LN_2, Pulse
from models.kinetics.design import load_design
from models.kinetics.evidence import Evidence
from models.kinetics.fit import UNITS, feature_ids, load_evidence, load_report, write_sample_reports
from models.kinetics.kind import KineticsParameters
from models.kinetics.posterior import estimate_half_lives, half_life_grid
from models.stats.mixture import Z_95, widen_interval


def plan_conditions(job: Job[KineticsParameters]) -> list[list[int]]:
    replicates: dict[str | None, list[int]] = {}
    for number, sample in enumerate(load_design(job)):
        replicates.setdefault(sample.condition, []).append(number)
    shards = []
    for numbers in replicates.values():
        shards += [numbers] + [[number] for number in numbers if len(numbers) > 1]
    return shards


def write_rates(job: Job[KineticsParameters], numbers: list[int]) -> None:
    design = load_design(job)
    first, pulses = design[numbers[0]], [design[number].pulse for number in numbers]
    reports = [load_report(job, number) for number in numbers]
    depths = np.array([report["reads"]["used"] for report in reports])
    naming = {"sample": first.name if len(numbers) == 1 else None, "condition": first.condition}
    pooled = len(numbers) == sum(sample.condition == first.condition for sample in design)
    fits = []
    for unit in UNITS:
        samples = [load_evidence(job, number, unit) for number in numbers]
        reads = np.sum([sample.reads for sample in samples], axis=0)
        features = np.flatnonzero(reads.round() >= job.params.min_reads)
        if not len(features):
            continue
        if job.params.method == "paper":
            fractions, half_lives, turnover = _count_calls(samples, pulses, features)
            fit: dict[str, Any] = {}
        else:
            fractions, half_lives, turnover, fit = _fit_mixture(samples, pulses, features, reports)
        fits.append(
            {
                **naming,
                "unit": unit,
                "features": len(features),
                "median_half_life": np.median(half_lives[0]),
                **fit,
            }
        )

        abundance = 1e6 * reads[features] / depths.sum()
        synthesis = abundance * turnover[0]
        with np.errstate(divide="ignore", invalid="ignore"):
            reach = np.hypot(
                np.log(turnover[1:] / turnover[0]), Z_95 * _abundance_sd(samples, depths, features)
            )
            columns = {
                "reads": reads[features].round().astype(np.int64),
                "abundance": abundance,
                "new_fraction": fractions,
                "half_life": half_lives[0],
                "low": half_lives[1],
                "high": half_lives[2],
                "degradation_rate": np.where(np.isfinite(half_lives[0]), LN_2 / half_lives[0], np.nan),
                "synthesis_rate": synthesis,
                "synthesis_low": synthesis * np.exp(-reach[1]),
                "synthesis_high": synthesis * np.exp(reach[0]),
                "tail_length": tail_lengths(samples)[features],
            }
        constants = {name: [value] * len(features) for name, value in {**naming, "pooled": pooled}.items()}
        job.write_rows("rates", {**feature_ids(job, unit)[features].to_dict(), **columns, **constants})
    (job.folder / "fits.json").write_text(json.dumps(fits))


def summarise(job: Job[KineticsParameters]) -> None:
    fits = [
        fit for folder in job.shard_folders("rates") for fit in json.loads((folder / "fits.json").read_text())
    ]
    if not fits:
        raise InputError(f"No isoform or gene has {job.params.min_reads:,} reads; lower min_reads.")
    write_sample_reports(job, method=job.params.method, half_lives=fits)


def tail_lengths(samples: Sequence[Evidence]) -> np.ndarray:
    reads = np.sum([sample.tail_reads for sample in samples], axis=0)
    return np.exp(
        np.sum([sample.log_tail_sum for sample in samples], axis=0) / np.where(reads >= 0.5, reads, np.nan)
    )


def _fit_mixture(
    samples: Sequence[Evidence],
    pulses: Sequence[Pulse],
    features: np.ndarray,
    reports: Sequence[dict[str, Any]],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
    """Half-lives and turnover rates have three rows: the value, and those at the half-life's low and high."""
    fit = estimate_half_lives(samples, pulses, features)
    pulse = Pulse(float(np.median([pulse.minutes for pulse in pulses])), pulses[0].cell_cycle_minutes)
    fractions = pulse.new_fraction(np.array([fit.value, fit.high, fit.low]))
    # Replicates share their control, so its error does not average out.
    old_sd, new_sd = (np.mean([report[name] for report in reports]) for name in ("old_sd", "new_sd"))
    ends = pulse.half_life(
        pulse.turnover_rate(
            np.array(widen_interval(fractions[0], fractions[1], fractions[2], old_sd, new_sd))
        )
    )
    high, low = ends.clip(*np.exp(half_life_grid(pulses)[[0, -1]]))
    half_lives = np.array([fit.value, np.minimum(low, fit.low), np.maximum(high, fit.high)])
    prior = {"prior_median": fit.prior_median, "prior_sd": fit.prior_sd, "replicate_sd": fit.replicate_sd}
    new_fraction = fractions[0] if len(set(pulses)) == 1 else np.full(len(features), np.nan)
    return new_fraction, half_lives, LN_2 / half_lives + pulse.growth_rate, prior


def _count_calls(
    samples: Sequence[Evidence], pulses: Sequence[Pulse], features: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The paper's formula, with Wilson's interval."""
    if len(set(pulses)) > 1:
        raise InputError(
            "The paper's method cannot pool pulses of different lengths; give each its own condition."
        )
    reads = np.sum([sample.reads[features] for sample in samples], axis=0)
    fraction = np.clip(np.sum([sample.called_reads[features] for sample in samples], axis=0) / reads, 0, 1)
    spread = Z_95**2 / reads
    reach = np.sqrt(spread * fraction * (1 - fraction) + spread**2 / 4)
    ends = np.clip((fraction + spread / 2 + np.array([reach, -reach])) / (1 + spread), 0, 1)
    turnover = pulses[0].turnover_rate(np.vstack([fraction, ends]))
    return fraction, pulses[0].half_life(turnover), turnover


def _abundance_sd(samples: Sequence[Evidence], depths: np.ndarray, features: np.ndarray) -> np.ndarray:
    """On the log scale: the sampling of reads, and the scatter between replicates that deep features show."""
    counted = np.array([sample.counted_reads[features] for sample in samples])
    deep = counted.min(axis=0) >= 10
    between = 0.0
    if len(samples) > 1 and deep.any():
        logs = np.log([sample.reads[features[deep]] for sample in samples] / depths[:, None])
        between = max(np.mean(logs.var(axis=0, ddof=1)) - np.mean(1 / counted[:, deep]), 0)
    return np.sqrt(1 / (counted.sum(axis=0) + 0.25) + between * np.sum(depths**2.0) / depths.sum() ** 2.0)
