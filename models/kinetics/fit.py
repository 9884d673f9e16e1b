"""The fourth stage: calibrate one sample, and gather its evidence per isoform and per gene."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from models.errors import InputError
from models.job import Job
from models.kinetics.calibration import Calibration, calibrate
from models.kinetics.design import PulsedSample, load_design, load_features
from models.kinetics.evidence import Counts, Evidence, gather_evidence
from models.kinetics.join import BINS_PER_STRATUM, load_part
from models.kinetics.kind import CONTROL, KineticsParameters, PulseParameters
from models.kinetics.read_tables import TAILS
from models.stats.mixture import estimate_binned
from models.stats.sharing import Membership

UNITS = ("isoform", "gene")
_RANKED_SETS = 5
_MAX_RANKED_CELLS, _MAX_HALVINGS = 2_000_000, 20


def plan_samples(job: Job[PulseParameters]) -> list[int]:
    return list(range(len(load_design(job))))


def load_evidence(job: Job[PulseParameters], sample_number: int, unit: str) -> Evidence:
    return Evidence.load(job.shard_folders("samples")[sample_number] / unit)


def load_report(job: Job[PulseParameters], sample_number: int) -> dict[str, Any]:
    return dict(json.loads((job.shard_folders("samples")[sample_number] / "report.json").read_text()))


def feature_ids(job: Job[PulseParameters], unit: str) -> pl.DataFrame:
    """unit, feature_id and gene_id, in the order of the evidence's entries."""
    features = load_features(job).drop_nulls(unit).unique(unit, keep="last", maintain_order=True).sort(unit)
    return features.select(pl.lit(unit).alias("unit"), pl.col(f"{unit}_id").alias("feature_id"), "gene_id")


def fit_sample(job: Job[PulseParameters], number: int) -> None:
    sample = load_design(job)[number]
    tally = dict(load_part(job, number, "tally").iter_rows())
    if not tally["used"]:
        raise InputError(
            f"No read of sample {sample.name} is both in its labels and assigned to an isoform or gene; "
            "give tables of the same run."
        )
    if sample.sources[TAILS] and not tally["with_tail"]:
        raise InputError(
            f"No read of sample {sample.name} has a length in its tails; give tables of the same run."
        )
    cells = load_part(job, number, "counts")
    keys = cells["group"].unique(maintain_order=True).to_numpy()
    counts = Counts(
        np.searchsorted(keys, cells["group"].to_numpy()),
        cells["bin"].to_numpy(),
        cells["len"].to_numpy().astype(np.float32),
    )
    del cells

    scores, control = _bin_scores(sample, load_part(job, number, "bins"))
    hard_calls = isinstance(job.params, KineticsParameters) and job.params.method == "paper"
    strata = np.arange(len(scores)).reshape(-1, BINS_PER_STRATUM)
    sets = np.bincount(counts.bins, counts.reads, len(scores))[None]
    if control is None:
        sets = _ranked_sets(counts, scores, job.params.seed)
    calibrations = [
        Calibration()
        if hard_calls or not sets[:, bins].any()
        else calibrate(scores[bins], sets[:, bins], None if control is None else control[bins])
        for bins in strata
    ]
    ratios = np.concatenate(
        [each.ratios(scores[bins]) for each, bins in zip(calibrations, strata, strict=True)]
    )

    numbered = pl.DataFrame({"group": keys}).with_row_index("number")
    features = load_features(job)
    members = load_part(job, number, "members").join(numbered, on="group").join(features, on="feature")
    tails = numbered.join(load_part(job, number, "tails"), on="group", how="left").sort("number")
    tail_sums = tails.select("len", "log_tail").fill_null(0).to_numpy().T
    for unit in UNITS:
        groups, held = (
            members.select(pl.col("number").cast(pl.Int64), unit).drop_nulls().unique().sort(pl.all())
        )
        membership = Membership(
            groups.to_numpy(), held.to_numpy(), len(keys), features[unit].drop_nulls().n_unique()
        )
        gather_evidence(counts, ratios, membership, tail_sums).save(job.folder / unit)

    np.save(job.folder / "scores.npy", [scores, sets.sum(axis=0), 0 * scores if control is None else control])
    weights = sets.sum(axis=0)[strata].sum(axis=1)
    report = {
        "reads": tally,
        "pulse_minutes": sample.pulse.minutes,
        "new_fraction": float(
            np.nan_to_num(
                estimate_binned(np.bincount(counts.bins, counts.reads, len(scores)), ratios, 1).value[0]
            )
        ),
        "control_reads": 0 if control is None else int(control.sum()),
        "training_purity": sample.training_purity,
        "calibration": [
            {"min_length": edge, **asdict(each)}
            for edge, each in zip([0, *sample.length_edges], calibrations, strict=True)
        ],
        # The strata's errors are independent, but a feature's reads fall in few of them.
        **{
            name: np.average([getattr(each, name) for each in calibrations], weights=weights + 1e-9)
            for name in ("old_sd", "new_sd")
        },
    }
    (job.folder / "report.json").write_text(json.dumps(report))


def write_sample_reports(job: Job[PulseParameters], **summary: Any) -> None:
    reports = {sample.name: load_report(job, number) for number, sample in enumerate(load_design(job))}
    job.write_summary({"samples": reports, **summary})
    for name, report in reports.items():
        tally, warnings = report["reads"], []
        if tally["used"] < tally["unassigned"]:
            warnings.append("Most reads with a label have no isoform or gene; check the assignments.")
        if any(each["source"] == "doubtful" for each in report["calibration"]):
            warnings.append("The probabilities look miscalibrated; give an unlabelled control.")
        failures = []
        if report["new_fraction"] < 0.005:
            failures.append("Under 0.5% of the reads are new, so the labelling seems to have failed.")
        if report["new_fraction"] > 0.98:
            failures.append(
                "Over 98% of the reads are new, which leaves no decay to measure; pulse for less."
            )
        job.write_quality(
            name,
            {
                "reads_used": tally["used"],
                **{key: report[key] for key in ("new_fraction", "control_reads", "training_purity")},
            },
            warnings=warnings,
            failures=failures,
        )


def _bin_scores(sample: PulsedSample, bins: pl.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
    """Each bin's mean score, and its reads in the control."""
    size = (len(sample.length_edges) + 1) * BINS_PER_STRATUM
    place, in_control, reads, score_sums = (
        bins[name].to_numpy() for name in ("bin", "control", "len", "score")
    )
    scores = np.bincount(place, score_sums, size) / np.maximum(np.bincount(place, reads, size), 1)
    return scores, np.bincount(place, reads * in_control, size) if sample.sources[CONTROL] else None


def _ranked_sets(counts: Counts, scores: np.ndarray, seed: int) -> np.ndarray:
    """Reads per bin, in sets ranked by how new a random half of their group's reads looks.

    Each half is ranked by the other, so a set is a plain mixture of old and new reads. Shallow groups rank
    by chance, so a small sample is halved many times.
    """
    groups, bins, reads = (each[:_MAX_RANKED_CELLS] for each in (counts.groups, counts.bins, counts.reads))
    probability = 1 / (1 + np.exp(-scores[bins]))
    deviation = probability - np.average(probability, weights=reads)
    halvings = min(_MAX_RANKED_CELLS // len(reads), _MAX_HALVINGS)
    halves = np.random.default_rng(seed).binomial(reads.astype(np.int64), 0.5, (halvings, len(reads)))
    sets = np.zeros(_RANKED_SETS * len(scores))
    for judges in (*halves, *(reads - halves)):
        newness = (np.bincount(groups, judges * deviation) / (np.bincount(groups, judges) + 3))[groups]
        levels = np.arange(1, _RANKED_SETS) / _RANKED_SETS
        ranks = np.searchsorted(np.quantile(newness, levels, weights=reads, method="inverted_cdf"), newness)
        sets += np.bincount(ranks * len(scores) + bins, reads - judges, len(sets))
    return sets.reshape(_RANKED_SETS, -1) / halvings
