"""The last stages of `label`: each read's probability and call, then each sample's labelled fraction."""

import numpy as np
import pyarrow as pa

from models.job import Job
from models.labeling.calibration import MAX_LOG_RATIO, log_ratios
from models.labeling.colour import join_coloured_reads, write_coloured_reads
from models.labeling.kind import CALL_STAGE, RECALIBRATE_STAGE, SCORE_STAGE, LabelParameters
from models.labeling.model import read_label_model
from models.labeling.recalibrate import load_rules
from models.labeling.score import Scores, Shard
from models.labeling.score import plan as plan_scoring
from models.learn.classifier import logistic
from models.stats.mixture import Z_95, estimate_binned

_COUNTS_FILE = "counts.npy"
_BIN_WIDTH = 0.02
_BIN_CENTRES = np.arange(-MAX_LOG_RATIO, MAX_LOG_RATIO + _BIN_WIDTH / 2, _BIN_WIDTH)


def plan(job: Job[LabelParameters]) -> list[Shard]:
    return [{"number": number, **shard} for number, shard in enumerate(plan_scoring(job))]


def call(job: Job[LabelParameters], shard: Shard) -> None:
    found = Scores.load(job.shard_folders(SCORE_STAGE)[shard["number"]])
    calibration = read_label_model(job.file("model")).calibration
    rules = load_rules(job.stage_folder(RECALIBRATE_STAGE))
    uncorrected = log_ratios(calibration, found.scores, found.sites) if calibration else found.scores
    counts = np.zeros((len(rules), len(_BIN_CENTRES) + 1), np.int64)  # the last column counts calls
    calls = {}
    for number in np.unique(found.samples):
        sample, rule, own = job.samples[number], rules[number], found.samples == number
        ratios = rule.log_ratios(found.scores[own], found.sites[own])
        probabilities, read_ids = logistic(ratios), found.read_ids[own].tolist()
        labeled = probabilities > rule.threshold
        counts[number, :-1] = np.bincount(
            np.rint((ratios + MAX_LOG_RATIO) / _BIN_WIDTH).astype(int), minlength=len(_BIN_CENTRES)
        )
        counts[number, -1] = labeled.sum()
        job.write_rows(
            "control_reads" if sample.role == "control" else "reads",
            {
                "sample": [sample.name] * len(read_ids),
                "condition": pa.array([sample.condition] * len(read_ids), pa.string()),
                "read_id": read_ids,
                "length": pa.array(found.lengths[own], mask=found.lengths[own] == 0),
                "score": logistic(uncorrected[own]),
                "probability": probabilities,
                "labeled": labeled,
            },
        )
        calls[sample.name] = dict(
            zip(read_ids, zip(probabilities.tolist(), labeled.tolist(), strict=True), strict=True)
        )
    np.save(job.folder / _COUNTS_FILE, counts)
    if "records" in shard:
        write_coloured_reads(job, shard["records"], calls)


def finish(job: Job[LabelParameters]) -> None:
    counts = np.zeros((len(job.samples), len(_BIN_CENTRES) + 1), np.int64)
    for folder in job.shard_folders(CALL_STAGE):
        counts += np.load(folder / _COUNTS_FILE)
    histograms, reads = counts[:, :-1], counts[:, :-1].sum(1)
    called, rules = counts[:, -1] / reads, load_rules(job.stage_folder(RECALIBRATE_STAGE))
    fractions = estimate_binned(histograms, np.exp(_BIN_CENTRES), 1)
    down, up = np.hypot(
        fractions.value - [fractions.low, fractions.high], [Z_95 * rule.fraction_sd for rule in rules]
    )
    columns = {
        "sample": [sample.name for sample in job.samples],
        "role": [sample.role for sample in job.samples],
        "reads": reads,
        "threshold": [rule.threshold for rule in rules],
        "called": called,
        "fraction": fractions.value,
        "low": np.fmax(fractions.value - down, 0),
        "high": np.fmin(fractions.value + up, 1),
    }
    job.write_rows("fractions", columns)
    uncorrected = ["There is no control, so a difference between this run and the model's goes uncorrected."]
    model = read_label_model(job.file("model"))
    outdated = [
        "The model does not record its calibration's error, so the interval is too narrow; train it again."
    ]
    outdated *= model.calibration is not None and not model.refits
    tagged = join_coloured_reads(job)
    unmatched = [
        f"{job.file(role).name} names none of the reads." for role, count in tagged.items() if not count
    ]
    for sample, rule, fraction in zip(job.samples, rules, fractions.value, strict=True):
        warnings = ([] if rule.control else uncorrected) + (unmatched if sample.role == "sample" else [])
        job.write_quality(sample.name, {"labeled_fraction": round(fraction, 4)}, warnings + outdated)
    by_sample = {sample.name: value for sample, value in zip(job.samples, fractions.value, strict=True)}
    job.write_summary({"labeled_fraction": by_sample, "reads_tagged_from": tagged})
