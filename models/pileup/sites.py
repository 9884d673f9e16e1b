"""Stranded sites, each packed into one sortable integer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

FLANK = 3
_CONTIG_SHIFT = 33


def site_keys(contig: np.ndarray, position: np.ndarray, reverse: np.ndarray | bool = False) -> np.ndarray:
    """Keys sort by contig, 0-based position and strand."""
    return contig.astype(np.int64) << _CONTIG_SHIFT | position.astype(np.int64) << 1 | reverse


def key_contig(key: np.ndarray) -> np.ndarray:
    return key >> _CONTIG_SHIFT


def key_position(key: np.ndarray) -> np.ndarray:
    return (key >> 1) & 0xFFFFFFFF


def key_reverse(key: np.ndarray) -> np.ndarray:
    return (key & 1).astype(np.bool_)


def find_keys(sorted_keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The index of each wanted key, or -1."""
    if not len(sorted_keys):
        return np.full(len(wanted), -1)
    index = np.minimum(np.searchsorted(sorted_keys, wanted), len(sorted_keys) - 1)
    return np.where(sorted_keys[index] == wanted, index, -1)


@dataclass(frozen=True)
class SiteCounts:
    """`context` is the reference from −3 to +3 on the RNA's strand. The first columns of `counts` are the
    calls A, C, G, T, N and deletion on that strand; a method may add its own after them.
    """

    key: np.ndarray
    context: np.ndarray
    counts: np.ndarray

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(
            np.empty(0, np.int64), np.empty((0, 2 * FLANK + 1), np.uint8), np.empty((0, width), np.int32)
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            *(np.concatenate(arrays) for arrays in zip(*(vars(p).values() for p in parts), strict=True))
        )

    def select(self, chosen: np.ndarray | slice) -> Self:
        if isinstance(chosen, slice):
            return replace(self, **{name: array[chosen] for name, array in vars(self).items()})
        index = np.flatnonzero(chosen) if chosen.dtype == np.bool_ else chosen
        return replace(self, **{name: array.take(index, axis=0) for name, array in vars(self).items()})

    def __len__(self) -> int:
        return len(self.key)

    @property
    def contig(self) -> np.ndarray:
        return key_contig(self.key)

    @property
    def position(self) -> np.ndarray:
        return key_position(self.key)

    @property
    def reverse(self) -> np.ndarray:
        return key_reverse(self.key)

    @property
    def depth(self) -> np.ndarray:
        """Reads with a base at the site; deletions do not count."""
        counts = self.counts
        return counts[:, 0] + counts[:, 1] + counts[:, 2] + counts[:, 3] + counts[:, 4]
