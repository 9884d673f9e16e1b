"""The test of a site's U-to-C mismatches against its control and its 5-mer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models.psi.detect.kind import DetectParameters
from models.stats.fdr import benjamini_hochberg
from models.stats.miscalls import CONTEXTS, MiscallRates, upper_tail

_CONTROL_CONFLICT_P_VALUE = 0.05
_JEFFREYS = 0.5
_PAPER_P_VALUE, _PAPER_CONTROL_DEPTH, _PAPER_CONTROL_MISMATCH = 0.001, 10, 0.1


class Mismatches(NamedTuple):
    """By site: the 5-mer's code, the reads that show C, and those that show C or U."""

    contexts: np.ndarray
    c_reads: np.ndarray
    depth: np.ndarray

    @property
    def rate(self) -> np.ndarray:
        return self.c_reads / np.where(self.depth > 0, self.depth, np.nan)

    def pooled(self) -> np.ndarray:
        """[C reads or depth, 5-mer]."""
        return np.array([np.bincount(self.contexts, counts, CONTEXTS) for counts in self[1:]])


class Tested(NamedTuple):
    expected: np.ndarray
    p_value: np.ndarray
    callable: np.ndarray


@dataclass(frozen=True)
class MismatchTest:
    """`rates` and `pooled` come from the control, or without one from the sample itself."""

    params: DetectParameters
    rates: MiscallRates
    pooled: np.ndarray

    def run(self, sample: Mismatches, control: Mismatches | None) -> Tested:
        is_deep = sample.depth >= self.params.min_called_depth
        if self.params.method == "psinanopore":
            expected, p_value = self._psinanopore(sample, control)
            if control:
                is_deep &= (control.depth >= _PAPER_CONTROL_DEPTH) & (control.rate < _PAPER_CONTROL_MISMATCH)
            return Tested(expected, p_value, is_deep)
        wrong, right = self.rates.prior_from_others(*(control or sample))
        if control:
            # A control that its 5-mer cannot explain shows a variant or a hard spot, and then speaks alone.
            trusted = upper_tail(control.c_reads, control.depth, wrong, right) > _CONTROL_CONFLICT_P_VALUE
            wrong = np.where(trusted, wrong, _JEFFREYS) + control.c_reads
            right = np.where(trusted, right, _JEFFREYS) + control.depth - control.c_reads
        expected = wrong / (wrong + right)
        p_value = upper_tail(sample.c_reads, sample.depth, wrong, right)
        return Tested(expected, p_value, is_deep & (sample.rate - expected >= self.params.min_excess))

    def call(self, p_values: np.ndarray, tests: int) -> tuple[np.ndarray, np.ndarray]:
        """The FDR of the callable sites among `tests` deep ones, and which are called.

        The others count as p = 1. To drop them only afterwards would leave the rate of the calls unknown.
        """
        fdr = benjamini_hochberg(p_values, tests)
        is_paper = self.params.method == "psinanopore"
        return fdr, p_values < _PAPER_P_VALUE if is_paper else fdr <= self.params.max_fdr

    def _psinanopore(self, sample: Mismatches, control: Mismatches | None) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import bdtrc  # slow to import, and only this method needs it

        c_reads, depth = self.pooled
        expected = np.where(depth > 0, c_reads / np.maximum(depth, 1), c_reads.sum() / max(depth.sum(), 1))
        expected = np.fmax(expected[sample.contexts], control.rate if control else 0)
        return expected, np.where(
            sample.rate > expected, bdtrc(sample.c_reads - 1, sample.depth, expected), 1
        )
