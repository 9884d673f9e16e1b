"""Put every base on one scale, so that neither its sequence nor its read's overall quality shows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from models.labeling.bases import CHANNEL_COUNT, SUBSTITUTION, Bases
from models.labeling.kmers import KMER_COUNT

# A wrong spread costs more than a wrong mean, as evidence lies in the tails.
_PRIOR_BASES_OF_MEAN, _PRIOR_BASES_OF_SPREAD = 30, 300
MAX_SCORE = 6.0
_MAX_SCORE_IN_SCALE = 2.5
_MISCALL_UNIT = 0.3
_TRIPLETS = np.arange(KMER_COUNT) // 4 % 64


@dataclass(frozen=True)
class Baseline:
    """Each channel's mean and SD by 5-mer, in unlabelled reads."""

    means: np.ndarray
    spreads: np.ndarray

    @classmethod
    def fit(cls, batches: Iterable[Bases]) -> "Baseline":
        counts, sums, squares = moments = np.zeros((3, CHANNEL_COUNT, KMER_COUNT))
        for bases in batches:
            for channel, values in enumerate(bases.channels):
                known = (bases.kmers >= 0) & ~np.isnan(values)
                for power in range(3):
                    moments[power, channel] += np.bincount(
                        bases.kmers[known], values[known] ** power, KMER_COUNT
                    )
        means = shrunk_means(sums, counts)
        deviations = squares - 2 * means * sums + means**2 * counts
        spreads = np.sqrt(shrunk_means(deviations, counts, _PRIOR_BASES_OF_SPREAD).clip(1e-4))
        spreads[SUBSTITUTION:] = _MISCALL_UNIT
        return cls(means.astype(np.float32), spreads.astype(np.float32))

    def standardise(self, bases: Bases) -> np.ndarray:
        """Each channel's scores, centred and scaled within each read. A missing value scores 0."""
        kmers, lengths = bases.kmers, bases.lengths
        known = ~np.isnan(bases.channels) & (kmers >= 0)
        starts = np.cumsum(lengths) - lengths
        counts = np.add.reduceat(known, starts, 1, dtype=np.float32).clip(1)

        def read_mean(values: np.ndarray) -> np.ndarray:
            return np.repeat(np.add.reduceat(values, starts, 1) / counts[: len(values)], lengths, 1)

        def centred(values: np.ndarray) -> np.ndarray:
            values = np.where(known, values, np.float32(0))
            return values - read_mean(values) * known

        precisions, pattern = 1 / self.spreads.take(kmers, 1), centred(self.means.take(kmers, 1))
        scores = centred(bases.channels) - pattern
        # A poor read shows every 5-mer's usual bias more strongly, and the target's 5-mers have their own.
        scores -= pattern * (read_mean(scores * pattern) / (read_mean(pattern**2) + 1e-6))
        scores *= precisions
        levels = scores[:SUBSTITUTION]
        # The second round is blind to outliers, which a label's own sites are.
        levels /= np.sqrt(read_mean(levels**2)) + 1e-3
        levels /= np.sqrt(read_mean(np.minimum(levels**2, _MAX_SCORE_IN_SCALE**2))) + 1e-3
        return scores.clip(-MAX_SCORE, MAX_SCORE)


def shrunk_means(sums: np.ndarray, counts: np.ndarray, prior_bases: int = _PRIOR_BASES_OF_MEAN) -> np.ndarray:
    """Rare 5-mers lean on their central 3-mer, and rare 3-mers on all bases."""
    overall = sums.sum(1, keepdims=True) / counts.sum(1, keepdims=True).clip(1)
    members = _TRIPLETS[:, None] == np.arange(64)
    by_triplet = (sums @ members + prior_bases * overall) / (counts @ members + prior_bases)
    return (sums + prior_bases * by_triplet[:, _TRIPLETS]) / (counts + prior_bases)
