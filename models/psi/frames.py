"""Statistics of the current in one frame: the samples during which a 5-mer sits in the pore."""

from collections.abc import Sequence

import numpy as np

from models.jit import kernel

QUANTILES = (10, 25, 50, 75, 90)
STATISTICS = ("sd", *(f"q{percent}" for percent in QUANTILES), "fc2", "fc3")

_MIN_FOURIER_SAMPLES = 4


def frame_statistics(frames: Sequence[np.ndarray], fourier: bool) -> dict[str, np.ndarray]:
    """Each of STATISTICS by frame, NaN where there are too few samples.

    fc2 and fc3 are the paper's: |Re X_k| / N of the DFT for k = 1 and 2, rounded to two decimals.
    """
    borders = np.cumsum([0, *map(len, frames)])
    table = _statistics(np.concatenate(frames, dtype=np.float64), borders, fourier)
    return dict(zip(STATISTICS, table.T, strict=True))


@kernel()
def _statistics(samples: np.ndarray, borders: np.ndarray, fourier: bool) -> np.ndarray:
    table = np.full((len(borders) - 1, len(QUANTILES) + 3), np.nan)
    for frame in range(len(borders) - 1):
        current = samples[borders[frame] : borders[frame + 1]]
        count = len(current)
        if count == 0:
            continue
        if fourier and count >= _MIN_FOURIER_SAMPLES:
            for k in (1, 2):
                real = 0.0
                for at in range(count):
                    real += current[at] * np.cos(2 * np.pi * k * at / count)
                table[frame, len(QUANTILES) + k] = np.rint(100 * abs(real) / count) / 100
        table[frame, 0] = current.std() * np.sqrt(count / max(count - 1, 1))
        current.sort()
        for column, percent in enumerate(QUANTILES):
            below, part = divmod((count - 1) * percent, 100)
            step = current[min(below + 1, count - 1)] - current[below]
            table[frame, 1 + column] = current[below] + step * part / 100
    return table
