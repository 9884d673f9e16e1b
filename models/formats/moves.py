"""A basecaller's move table: the sample at which each called base starts."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Moves:
    """Row i of `steps` starts at sample `first_sample` + i × `stride`, and counts the bases that start there.

    Rows are in time order, so for RNA the first move belongs to the last base of the basecall.
    """

    first_sample: int
    stride: int
    steps: NDArray[np.uint8]

    @property
    def end_sample(self) -> int:
        return self.first_sample + self.stride * len(self.steps)

    def tags(self) -> list[tuple[str, "array[int] | int"]]:
        """Dorado's tags, which cannot hold the double steps of old event tables."""
        if self.steps.max(initial=0) > 1:
            return []
        table = array("b", bytes([self.stride]) + self.steps.tobytes())
        return [("mv", table), ("ts", self.first_sample), ("ns", self.end_sample)]


@dataclass(frozen=True)
class Basecall:
    """`sequence` runs 5' to 3' with T for U, and `qualities` is Phred+33 text.

    `read_trace` gives Guppy's trace, a row for each row of moves, for as long as the file is open.
    """

    sequence: str
    qualities: str
    basecaller: str
    moves: Moves | None
    read_trace: Callable[[], NDArray[np.uint8] | None]
