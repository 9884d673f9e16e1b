"""One sample's occupancy at one site: the estimate, its control, its quality check and the reads needed."""

from typing import Any

import numpy as np

from models.psi.evidence import Evidence
from models.psi.kind import QuantifyParameters
from models.psi.quality import QualityCheck
from models.psi.site_model import SiteModel
from models.stats.background import MAX_BACKGROUND, subtract_background
from models.stats.mixture import Fractions, widen_interval
from models.stats.standards import Standards

# Steps of 5% up to ten million reads, and last a depth at which the sample has no error.
_DEPTHS = np.append(np.unique(np.geomspace(1, 1e7, 331).round()), 1e12)
# A control corrects a shifted run only at 0%. On yeast, a shift of 1.4 (1 pA) moves 50% by 5 or 6 points.
_SD_PER_RUN_SHIFT = 0.03


class SiteEstimator:
    def __init__(self, model: SiteModel, feature_names: list[str], params: QuantifyParameters) -> None:
        self._params, self._feature_names = params, [*feature_names, "score"]
        self._quality = QualityCheck(*model.witnesses, counts_incomplete=params.estimator == "mixture")
        # With two bins the mixture estimate is the paper's (r − FPR) / (TPR − FPR), kept within 0 and 1.
        counts = {"mixture": model.counts, "recorrected": model.calls, "count": np.eye(2) * 1e12}
        self._standards = Standards(*counts[params.estimator])

    def row(self, sample: Evidence | None, control: Evidence | None) -> dict[str, Any]:
        """The columns of the table `occupancy`."""
        row: dict[str, Any] = {}
        background = None
        if control:
            background = self._estimate(self._counts(control))
            row |= {
                "control_reads": round(self._counts(control).sum()),
                "control_occupancy": background.value[0],
            }
            background = None if np.isnan(background.value[0]) else background
        if not sample or not (counts := self._counts(sample)).any():
            return row | {"reads": 0, "quality": "no_reads"}
        apparent = self._estimate(counts)
        misfit = self._quality.misfit(sample.witnesses, control.witnesses if control else None)
        row |= {
            "reads": round(counts.sum()),
            "apparent_occupancy": apparent.value[0],
            "misfit": misfit.distance,
            "misfit_p_value": misfit.p_value,
        }
        if misfit.fails or np.isnan(apparent.value[0]):
            return row | {
                "quality": "fits_neither_standard",
                "misfit_feature": self._feature_names[misfit.column],
            }
        if background and background.value[0] > MAX_BACKGROUND:
            return row | {"quality": "control_is_modified"}
        estimate = _corrected(apparent, background, misfit.run_shift)
        compared = self._standards.estimate_as_exact(counts)
        if background:
            compared = subtract_background(compared, *[background.value] * 3)
        return row | {
            "quality": "pass",
            "occupancy": estimate.value[0],
            "low": estimate.low[0],
            "high": estimate.high[0],
            "effective_reads": compared.effective_reads[0],
            **self._plan(apparent.value[0], background, misfit.run_shift),
        }

    def _counts(self, evidence: Evidence) -> np.ndarray:
        return evidence.histogram if self._params.estimator == "mixture" else evidence.calls

    def _estimate(self, counts: np.ndarray) -> Fractions:
        if self._params.estimator == "count":
            return self._standards.estimate_as_exact(counts)
        return self._standards.estimate(counts)

    def _plan(self, fraction: float, background: Fractions | None, run_shift: float) -> dict[str, Any]:
        """The interval that samples of the same occupancy would get at other depths."""
        shares = np.array([1 - fraction, fraction]) @ self._standards.shares
        expected = _corrected(self._estimate(_DEPTHS[:, None] * shares), background, run_shift)
        widths = expected.high - expected.low
        enough = _DEPTHS[:-1][widths[:-1] <= self._params.target_width]
        return {"reads_needed": int(enough[0]) if len(enough) else None, "narrowest_width": widths[-1]}


def _corrected(apparent: Fractions, background: Fractions | None, run_shift: float) -> Fractions:
    corrected = subtract_background(apparent, *background[:3]) if background else apparent
    shift_sd = _SD_PER_RUN_SHIFT * run_shift
    low, high = widen_interval(corrected.value, corrected.low, corrected.high, shift_sd, shift_sd)
    return corrected._replace(low=low, high=high)
