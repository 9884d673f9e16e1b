"""Tree ensembles as plain arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from models.jit import kernel
from models.learn.model_file import ArrayReader, BadModel

LEAF = -1


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees, each parent before its children.

    A node's `value` is its threshold, or its contribution to the sum if its `feature` is LEAF. A row above
    the threshold goes to the second of `children`.
    """

    roots: np.ndarray
    feature: np.ndarray
    value: np.ndarray
    children: np.ndarray

    def total(self, rows: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(rows, np.float32)
        return _sum_leaves(self.roots, self.feature, self.value, self.children, rows)

    @classmethod
    def read(cls, arrays: ArrayReader, columns: int) -> Self:
        """The kernel checks no index, so no walk may leave the arrays or return to a node."""
        roots, feature = arrays.get("roots", np.int32, None), arrays.get("feature", np.int32, None)
        nodes = len(feature)
        value, children = arrays.get("value", np.float32, nodes), arrays.get("children", np.int32, nodes, 2)
        inner = np.flatnonzero(feature != LEAF)
        if (
            roots[0] != 0
            or np.any(np.diff(roots.astype(np.int64), append=nodes) <= 0)
            or np.any((feature < LEAF) | (feature >= columns))
        ):
            raise BadModel("a tree names a node or feature that does not exist")
        tree_ends = np.append(roots, nodes)[roots.searchsorted(inner, "right")]
        if np.any((children[inner] <= inner[:, None]) | (children[inner] >= tree_ends[:, None])):
            raise BadModel("a tree's branches leave it or run in a circle")
        return cls(roots, feature, value, children)


@kernel()
def _sum_leaves(
    roots: np.ndarray, feature: np.ndarray, value: np.ndarray, children: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    totals = np.zeros(len(rows))
    # A block of rows and one tree fit the cache together.
    for first in range(0, len(rows), 128):
        for root in roots:
            for row in range(first, min(first + 128, len(rows))):
                node = np.uint32(root)
                while feature[node] != LEAF:
                    node = np.uint32(
                        children[node, np.uint32(rows[row, np.uint32(feature[node])] > value[node])]
                    )
                totals[row] += value[node]
    return totals
