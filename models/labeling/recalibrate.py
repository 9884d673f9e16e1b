"""The stage of `label` that settles, for each sample, how scores become probabilities and calls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from models.errors import InputError
from models.job import Job
from models.labeling.calibration import (
    MIN_CONTROL_READS,
    REFITS,
    ControlProfile,
    gaussian_calibration,
    log_ratios,
)
from models.labeling.kind import SCORE_STAGE, LabelParameters
from models.labeling.model import Calibration, NullScores, Refit, read_label_model
from models.labeling.score import Scores
from models.labeling.visit import USED, Tallies, report_fates
from models.learn.classifier import logistic
from models.samples import Sample
from models.stats.conditions import controls_of
from models.stats.mixture import estimate_fractions

_RULES_FILE = "rules.json"
_READS_KEPT_PER_SAMPLE = 100_000
# Imported weights come with no labelled reads. Their separation, in SDs, is fitted to the samples, around
# that of nano-ID's published operating point.
_SEPARATIONS = np.arange(0.5, 5.01, 0.1)
_USUAL_SEPARATION, _SEPARATION_SD = 2.3, 0.5
_PROBED_FRACTIONS = (0.02, 0.98)

Drawn = tuple[np.ndarray, np.ndarray]  # scores and sites


@dataclass(frozen=True)
class Rule:
    calibration: Calibration
    null_scores: NullScores
    control: ControlProfile | None
    threshold: float = 0.5
    fraction_sd: float = 0.0  # the error that the calibration and the control leave in the labelled fraction

    def log_ratios(self, scores: np.ndarray, sites: np.ndarray) -> np.ndarray:
        if self.control:
            scores = self.control.correct(self.null_scores, scores, sites)
        return log_ratios(self.calibration, scores, sites)


_RULES = TypeAdapter(list[Rule])


def load_rules(folder: Path) -> list[Rule]:
    """In the order of the job's samples."""
    return _RULES.validate_json((folder / _RULES_FILE).read_bytes())


def recalibrate(job: Job[LabelParameters]) -> None:
    model, fates = read_label_model(job.file("model")), report_fates(job, SCORE_STAGE)
    drawn = _draw(job, fates)
    # Samples that share their controls share a rule, which is fitted once.
    served: dict[tuple[str, ...], list[Sample]] = {}
    for sample in job.samples:
        served.setdefault(tuple(each.name for each in controls_of(sample, job.samples)), []).append(sample)
    controls = {names: _control_reads(names, drawn) for names in served}
    calibration = model.calibration or gaussian_calibration(_USUAL_SEPARATION)
    rules = {names: _rule(calibration, model.null_scores, control) for names, control in controls.items()}
    summary: dict[str, object] = {
        **model.model_dump(include={"classifier", "base", "chemistry", "credit"}, exclude_none=True),
        "recalibrated": bool(job.samples_with_role("control")),
        "reads": fates,
    }
    rng = np.random.default_rng(job.params.seed)
    refits = model.refits or [Refit(calibration=calibration, null_scores=model.null_scores)] * REFITS
    if model.calibration is None:
        likelihoods = _separation_likelihoods(
            (rules[names], drawn[each.name])
            for names in served
            for each in served[names]
            if each.role != "control"
        )
        summary["separation_sd"] = separation = round(float(_SEPARATIONS[likelihoods.argmax()]), 1)
        rules = {
            names: replace(rule, calibration=gaussian_calibration(separation))
            for names, rule in rules.items()
        }
        refits = [
            Refit(calibration=gaussian_calibration(each), null_scores=model.null_scores)
            for each in rng.choice(_SEPARATIONS, REFITS, p=likelihoods / likelihoods.sum())
        ]
    settled = {}
    for names, samples in served.items():
        rule, control = rules[names], controls[names]
        others = [
            _rule(each.calibration, each.null_scores, control and _resampled(control, rng)) for each in refits
        ]
        threshold = job.params.threshold
        if control:
            level = 1 - job.params.max_false_positive_rate
            tolerated = logistic(np.quantile(rule.log_ratios(*control), level, method="higher"))
            threshold = max(threshold, float(tolerated))
        for sample in samples:
            fraction_sd = _fraction_sd(rule, others, drawn[sample.name])
            settled[sample.name] = replace(rule, threshold=threshold, fraction_sd=fraction_sd)
    (job.folder / _RULES_FILE).write_bytes(_RULES.dump_json([settled[sample.name] for sample in job.samples]))
    job.write_summary(summary)


def _rule(calibration: Calibration, null_scores: NullScores, control: Drawn | None) -> Rule:
    return Rule(calibration, null_scores, control and ControlProfile.fit(null_scores, *control))


def _resampled(reads: Drawn, rng: np.random.Generator) -> Drawn:
    rows = rng.integers(len(reads[0]), size=len(reads[0]))
    return reads[0][rows], reads[1][rows]


def _fraction_sd(rule: Rule, others: Iterable[Rule], reads: Drawn) -> float:
    """How far other rules would move the fraction. A step of Newton's also sees moves past 0 and 1."""
    log_ratios = rule.log_ratios(*reads)
    fraction = np.clip(np.nan_to_num(estimate_fractions(log_ratios).value[0]), *_PROBED_FRACTIONS)

    def slopes(log_ratios: np.ndarray) -> np.ndarray:
        excess = np.expm1(log_ratios)
        return excess / (1 + fraction * excess)

    own = slopes(log_ratios)
    moves = [
        (other - own).sum() / ((own @ own + other @ other) / 2 + 1e-9)
        for other in (slopes(each.log_ratios(*reads)) for each in others)
    ]
    return float(np.sqrt(np.mean(np.square(moves))))


def _draw(job: Job[LabelParameters], fates: Tallies) -> dict[str, Drawn]:
    """Evenly spaced reads of each sample."""
    parts: dict[str, list[np.ndarray]] = {sample.name: [] for sample in job.samples}
    for folder in job.shard_folders(SCORE_STAGE):
        found = Scores.load(folder)
        for number in np.unique(found.samples):
            name = job.samples[number].name
            rows = np.flatnonzero(found.samples == number)[:: 1 + fates[name][USED] // _READS_KEPT_PER_SAMPLE]
            parts[name].append(np.stack([found.scores[rows], found.sites[rows]]))
    return {name: tuple(np.concatenate(own, 1)) for name, own in parts.items()}


def _control_reads(names: Sequence[str], drawn: dict[str, Drawn]) -> Drawn | None:
    if not names:
        return None
    scores, sites = np.concatenate([drawn[name] for name in names], 1)
    if len(scores) < MIN_CONTROL_READS:
        raise InputError(
            f"The control {names[0]} has {len(scores)} usable reads; give one with at least "
            f"{MIN_CONTROL_READS}, and better a thousand."
        )
    return scores, sites


def _separation_likelihoods(samples: Iterable[tuple[Rule, Drawn]]) -> np.ndarray:
    fits = -0.5 * ((_SEPARATIONS - _USUAL_SEPARATION) / _SEPARATION_SD) ** 2
    for rule, reads in samples:
        for number, separation in enumerate(_SEPARATIONS):
            ratios = replace(rule, calibration=gaussian_calibration(separation)).log_ratios(*reads)
            fits[number] += estimate_fractions(ratios).log_likelihood_ratio[0]
    return np.exp(fits - fits.max())
