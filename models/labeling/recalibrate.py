"""The stage of `label` that settles, for each sample, how scores become probabilities and calls."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from models.errors import InputError
from models.job import Job
from models.labeling.calibration import MIN_CONTROL_READS, ControlProfile, gaussian_calibration, log_ratios
from models.labeling.kind import SCORE_STAGE, LabelParameters
from models.labeling.model import Calibration, NullScores, read_label_model
from models.labeling.score import Scores
from models.labeling.visit import USED, Tallies, report_fates
from models.learn.classifier import logistic
from models.samples import Sample

_RULES_FILE = "rules.json"
_READS_KEPT_PER_SAMPLE = 100_000
# Imported weights come with no labelled reads. Their separation, in SDs, is fitted to the samples, around
# that of nano-ID's published operating point.
_SEPARATIONS = np.arange(0.5, 5.01, 0.1)
_USUAL_SEPARATION, _SEPARATION_SD = 2.3, 0.5

Drawn = tuple[np.ndarray, np.ndarray]  # scores and sites


@dataclass(frozen=True)
class Rule:
    calibration: Calibration
    null_scores: NullScores
    control: ControlProfile | None
    threshold: float
    shift_sd: float = 0.0  # the error that a finite control leaves in every log ratio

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
    controls = [_controls(job, sample, drawn) for sample in job.samples]
    calibration = model.calibration or gaussian_calibration(_USUAL_SEPARATION)
    rules = [
        Rule(
            calibration,
            model.null_scores,
            control and ControlProfile.fit(model.null_scores, *control),
            job.params.threshold,
        )
        for control in controls
    ]
    summary: dict[str, object] = {
        **model.model_dump(include={"classifier", "base", "chemistry", "credit"}, exclude_none=True),
        "recalibrated": bool(job.samples_with_role("control")),
        "reads": fates,
    }
    if model.calibration is None:
        summary["separation_sd"] = separation = _fit_separation(job, rules, drawn)
        rules = [replace(rule, calibration=gaussian_calibration(separation)) for rule in rules]
    for number, (rule, control) in enumerate(zip(rules, controls, strict=True)):
        if control:
            ratios = rule.log_ratios(*control)
            tolerated = logistic(np.quantile(ratios, 1 - job.params.max_false_positive_rate, method="higher"))
            shift_sd = float(ratios.std() / np.sqrt(len(ratios)))
            rules[number] = replace(rule, threshold=max(rule.threshold, float(tolerated)), shift_sd=shift_sd)
    (job.folder / _RULES_FILE).write_bytes(_RULES.dump_json(rules))
    job.write_summary(summary)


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


def _controls(job: Job[LabelParameters], sample: Sample, drawn: dict[str, Drawn]) -> Drawn | None:
    """The reads of the controls in the sample's batch, or else of all controls."""
    controls = job.samples_with_role("control")
    controls = [control for control in controls if sample.batch and control.batch == sample.batch] or controls
    if not controls:
        return None
    scores, sites = np.concatenate([drawn[control.name] for control in controls], 1)
    if len(scores) < MIN_CONTROL_READS:
        raise InputError(
            f"The control {controls[0].name} has {len(scores)} usable reads; give one with at least "
            f"{MIN_CONTROL_READS}, and better a thousand."
        )
    return scores, sites


def _fit_separation(job: Job[LabelParameters], rules: list[Rule], drawn: dict[str, Drawn]) -> float:
    from models.stats.mixture import estimate_fractions

    fits = -0.5 * ((_SEPARATIONS - _USUAL_SEPARATION) / _SEPARATION_SD) ** 2
    for sample, rule in zip(job.samples, rules, strict=True):
        if sample.role != "control":
            for number, separation in enumerate(_SEPARATIONS):
                ratios = replace(rule, calibration=gaussian_calibration(separation)).log_ratios(
                    *drawn[sample.name]
                )
                fits[number] += estimate_fractions(ratios).log_likelihood_ratio[0]
    return round(float(_SEPARATIONS[fits.argmax()]), 1)
