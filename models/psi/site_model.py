"""One site's model: its classifiers, their calibration, and a sample of the standards' reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from models.formats.detect import InputFile
from models.learn.classifier import Classifier, logistic
from models.learn.model_file import ArrayReader, Arrays, BadModel, open_arrays, prefixed
from models.psi.metadata import FOLDS, PsiMetadata
from models.stats.standards import Standards, bin_counts

_CLASSES = ("unmodified", "modified")


def is_complete(features: np.ndarray) -> np.ndarray:
    return ~np.isnan(features).any(axis=1)


@dataclass(frozen=True)
class SiteModel:
    """Each classifier has seen four fifths of the standards, and the fifth that it has not calibrates it.

    `counts` and `calls` are [unmodified or modified, bin]: all reads in the bins of `edges`, and complete
    reads called U or ψ. `witnesses` holds rows of each standard for the quality check, with their held-out
    score as a last column.
    """

    classifiers: Sequence[Classifier]
    scores_incomplete: bool
    edges: np.ndarray
    counts: np.ndarray
    calls: np.ndarray
    calibration: np.ndarray
    witnesses: tuple[np.ndarray, np.ndarray]

    def score(self, features: np.ndarray) -> np.ndarray:
        """[classifier, read]; NaN for a read that the classifiers cannot take."""
        scores = np.array([classifier.score(features) for classifier in self.classifiers])
        return scores if self.scores_incomplete else np.where(is_complete(features), scores, np.nan)

    def histogram(self, scores: np.ndarray) -> np.ndarray:
        """The mean over classifiers, since the calibration holds for each of them and not for their mean."""
        return bin_counts(scores.ravel(), self.edges) / len(scores)

    def probability(self, scores: np.ndarray) -> np.ndarray:
        slope, intercept = self.calibration
        unmodified, modified = Standards(*self.counts).shares[:, -1]
        unscored = modified / (modified + unmodified) if modified else 0.5
        return np.nan_to_num(logistic(slope * scores.mean(axis=0) + intercept), nan=unscored)

    def arrays(self) -> Arrays:
        stored = {name: getattr(self, name) for name in ("edges", "counts", "calls", "calibration")}
        for name, rows in zip(_CLASSES, self.witnesses, strict=True):
            stored |= prefixed(name, {"rows": np.nan_to_num(rows), "missing": np.isnan(rows)})
        for fold, classifier in enumerate(self.classifiers):
            stored |= prefixed(fold, classifier.arrays())
        return stored

    @classmethod
    def load(cls, file: InputFile, metadata: PsiMetadata, site: int) -> Self:
        record = metadata.sites[site]
        with open_arrays(file) as everything:
            arrays = everything.under(site)
            edges = arrays.get("edges", np.float64, None)
            counts = arrays.get("counts", np.float64, 2, len(edges) + 2)
            calls = arrays.get("calls", np.float64, 2, 2)
            if (
                np.any(np.diff(edges) <= 0)
                or min(counts.min(), calls.min()) < 0
                or not counts.any(axis=1).all()
            ):
                raise BadModel("its calibration is impossible")
            unmodified, modified = (
                _read_witnesses(arrays.under(name), len(record.features)) for name in _CLASSES
            )
            return cls(
                [
                    Classifier.read(arrays.under(fold), record.members, len(record.features))
                    for fold in range(FOLDS)
                ],
                metadata.classifier == "ensemble",
                edges,
                counts,
                calls,
                arrays.get("calibration", np.float64, 2),
                (unmodified, modified),
            )


def _read_witnesses(arrays: ArrayReader, features: int) -> np.ndarray:
    rows = arrays.get("rows", np.float32, None, features + 1)
    return np.where(arrays.get("missing", np.bool_, *rows.shape), np.nan, rows)
