"""Accuracy of ψ calls and occupancies on reads that the model never saw. About 25 CPU minutes."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.model_selection import StratifiedShuffleSplit

from benchmarks.measure import DATA, EPIPORE, measure, report
from benchmarks.psi_data import (
    ECOLI_CONTIG,
    ECOLI_SITES,
    ecoli_standards,
    human_reads,
    mrps14_standard,
    stack,
    yeast_reads,
)
from models.psi.evidence import weigh
from models.psi.fit import build_model, run_trial
from models.psi.kind import ClassifierName, QuantifyParameters
from models.psi.occupancy import SiteEstimator
from models.psi.site_model import SiteModel, is_complete
from models.stats.standards import Standards, score_bins

LEVELS = np.array([0, 0.02, 0.05, 0.1, 0.15, 0.25, 0.5, 1])
DEPTHS = (10, 50, 200, 1000)
TARGET_POINTS = (8.4, 3.9, 2.0, 1.1)
SPLITS, MIXTURES = 10, 200
# Which reads land in the test quarter moves the errors by several per cent, even over ten splits.
YEAST_SPLITS = 30


@dataclass(frozen=True)
class Split:
    """A model of three quarters of the reads, and its scores of the last quarter."""

    model: SiteModel
    features: np.ndarray
    labels: np.ndarray
    scores: np.ndarray

    @property
    def accuracy(self) -> float:
        """Of an even mixture of the reads that the model scores."""
        scored = ~np.isnan(self.scores[0])
        right = (self.model.probability(self.scores) > 0.5) == self.labels
        return float(np.mean([right[scored & (self.labels == label)].mean() for label in (False, True)]))

    def estimates(self, depth: int, rng: np.random.Generator, paper: bool = False) -> np.ndarray:
        """[value, low or high; level; mixture]. Reads are drawn with replacement, before any filter."""
        if paper:
            standards = Standards(*self.model.calls)
            by_read = (
                np.eye(2)[(self.scores > 0).astype(int)].mean(axis=0) * is_complete(self.features)[:, None]
            )
        else:
            standards = Standards(*self.model.counts)
            by_read = np.eye(len(standards.marked))[score_bins(self.scores, self.model.edges)].mean(axis=0)
        counts = []
        for level in LEVELS:
            chances = np.where(self.labels, level / self.labels.sum(), (1 - level) / (~self.labels).sum())
            counts.append(rng.multinomial(depth, chances, MIXTURES) @ by_read)
        return np.reshape(standards.estimate(np.vstack(counts))[:3], (3, len(LEVELS), MIXTURES))


def splits(
    features: np.ndarray, labels: np.ndarray, classifier: ClassifierName = "ensemble", count: int = SPLITS
) -> Iterator[Split]:
    splitter = StratifiedShuffleSplit(count, test_size=0.25, random_state=0)
    for seed, (train, test) in enumerate(splitter.split(features, labels)):
        model = build_model(run_trial(classifier, features[train], labels[train], seed), seed)
        yield Split(model, features[test], labels[test], model.score(features[test]))


def report_occupancy(name: str, found: list[Split], targets: bool = False, paper: bool = False) -> None:
    rng = np.random.default_rng(0)
    for depth, target in zip(DEPTHS, TARGET_POINTS, strict=True):
        value, low, high = np.concatenate([split.estimates(depth, rng, paper) for split in found], axis=2)
        errors = 100 * (value - LEVELS[:, None])
        at = f"{name}, {depth} reads"
        report(f"{at}: mean error", np.nanmean(np.abs(errors)), "points", at_most=target if targets else None)
        if depth >= 200:
            bias = np.abs(np.nanmean(errors, axis=1)).max()
            report(f"{at}: largest signed error of a level", bias, "points", at_most=2 if targets else None)
        if not paper:
            covered = (low <= LEVELS[:, None]) & (LEVELS[:, None] <= high)
            report(f"{at}: coverage of the 95% interval", 100 * covered.mean(), "%", at_least=93)
            report(f"{at}: mean width of the interval", 100 * (high - low).mean(), "points")


def report_accuracy(name: str, found: list[Split], target: float | None = None) -> None:
    report(f"{name}: accuracy per read", np.mean([split.accuracy for split in found]), at_least=target)


def occupancy_row(model: SiteModel, reads: pl.DataFrame) -> dict:
    features = reads.drop("read_id")
    _, evidence = weigh(model, reads["read_id"].to_list(), features.to_numpy().astype(np.float32))
    return SiteEstimator(model, features.columns, QuantifyParameters()).row(evidence, None)


def trained(modified: pl.DataFrame, unmodified: pl.DataFrame) -> SiteModel:
    return build_model(run_trial("ensemble", *stack(modified, unmodified), 0), 0)


def yeast() -> None:
    standards = yeast_reads(DATA, "wt"), yeast_reads(DATA, "snR34_ko")
    features, labels = stack(*standards)
    found = list(splits(features, labels, count=YEAST_SPLITS))
    report_accuracy("Yeast", found[:SPLITS], 0.92)
    report_occupancy("Yeast", found, targets=True)
    found = list(splits(features[:, 5:10], labels, "gbc"))
    report_accuracy("Yeast, the paper's GBC", found)
    report_occupancy("Yeast, the paper's GBC", found, paper=True)
    model = trained(*standards)
    for strain in ("snR3_ko", "snR36_ko"):
        row = occupancy_row(model, yeast_reads(DATA, strain))
        report(f"Yeast {strain}: occupancy", 100 * row.get("occupancy", np.nan), "%", at_least=95)
        report(f"Yeast {strain}: misfit", row["misfit"], row["quality"])


def human() -> None:
    standard, ivt = mrps14_standard(DATA), human_reads(DATA, "MRPS14", "IVT")
    report_accuracy("MRPS14, current alone", list(splits(*stack(standard, ivt))), 0.94)
    cells, cells_ivt = (human_reads(DATA, "PSMB2", samples) for samples in ("HeLa_Direct", "IVT"))
    first_ivt, second_ivt = (human_reads(DATA, "MRPS14", run) for run in ("IVT1", "IVT2"))
    for name, model, reads in (
        ("MRPS14 in HeLa", trained(standard, ivt), human_reads(DATA, "MRPS14", "HeLa_Direct")),
        ("MRPS14 in another IVT run", trained(standard, first_ivt), second_ivt),
        ("PSMB2 in the knock-down, no standard", trained(cells, cells_ivt), human_reads(DATA, "PSMB2", "KD")),
    ):
        row = occupancy_row(model, reads)
        report(f"{name}: misfit", row["misfit"], row["quality"])


def ecoli_features(feature_set: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """From POD5 and BAM, through the command."""
    sites = [f"{ECOLI_CONTIG}:{position}" for position in ECOLI_SITES]
    with tempfile.TemporaryDirectory() as out:
        command = [
            *EPIPORE,
            "run",
            "psi-train",
            "--threads=1",
            f"--out={out}",
            f"--feature-set={feature_set}",
        ]
        measure([*command, *ecoli_standards(), "--site", *sites])
        tables = [
            pl.read_parquet(Path(out, f"{role}_features.parquet")) for role in ("modified", "unmodified")
        ]
    return [stack(*(table.filter(site=site).drop("site") for table in tables)) for site in sites]


def ecoli() -> None:
    found = [split for site in ecoli_features("full") for split in splits(*site)]
    report_accuracy("E. coli, four sites", found, 0.96)
    report_occupancy("E. coli", found)


if __name__ == "__main__":
    yeast()
    human()
    ecoli()
