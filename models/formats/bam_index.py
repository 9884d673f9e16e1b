"""What one pass over a BAM learns: a tally of its records, its volume by place, and where they lie.

The file is cut into *runs* of neighbouring records. A run ends after a few dozen records, or where the
next read overlaps none before it, so the runs also trace the stretches of the reference that reads cover.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from models.formats.alignments import FATES


@dataclass(frozen=True)
class BamIndex:
    """Run i lies between the virtual offsets i and i + 1.

    `tids`, `starts`, `last_starts` and `ends` describe a run's primary and supplementary records; its tid is
    -1 if it has none. `bases` counts the primary ones' aligned bases, and `fates` all records as in `FATES`.
    """

    offsets: NDArray[np.int64]
    tids: NDArray[np.int64]
    starts: NDArray[np.int64]
    last_starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    bases: NDArray[np.int64]
    fates: NDArray[np.int64]

    @classmethod
    def gap(cls, first: int, last: int, bases: int) -> "BamIndex":
        """A stretch of the file that was not read, as one run without a place or a tally."""
        values = [first, last], [-1], [0], [0], [0], [bases], [0] * len(FATES)
        return cls(*(np.array(each, np.int64) for each in values))

    @classmethod
    def join(cls, parts: Sequence["BamIndex"]) -> "BamIndex":
        """Of parts that follow each other in their file."""
        offsets = np.concatenate([*(part.offsets[:-1] for part in parts), parts[-1].offsets[-1:]])
        by_run = (np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)[1:-1])
        return cls(offsets, *by_run, fates=np.sum([part.fates for part in parts], axis=0))  # type: ignore[misc]

    @property
    def runs_are_sorted(self) -> bool:
        placed = self.tids >= 0
        origins = self.tids[placed] << 32
        return bool(np.all((origins + self.starts[placed])[1:] >= (origins + self.last_starts[placed])[:-1]))

    def save(self, path: Path, **more: NDArray[np.int64]) -> None:
        np.savez(path, allow_pickle=False, **vars(self), **more)

    @classmethod
    def load(cls, path: Path) -> "BamIndex":
        with np.load(path) as saved:
            return cls(*(saved[field.name] for field in fields(cls)))
