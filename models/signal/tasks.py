"""One run of the recurrence: its arrays, and running it on the CPU. Needs only numpy and numba."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from models.signal import recurrence
from models.signal.recurrence import Floats, Offsets

FIT_SIZE = recurrence.ANCHOR_CORRELATION + 1


@dataclass(frozen=True)
class Task:
    """The arguments of `recurrence.align_read`. Running the task fills `bounds`, `bases` and `fit`."""

    samples: NDArray[np.int16]
    settings: Floats
    states: Floats
    bounds: Offsets
    bases: Floats
    fit: Floats

    @property
    def width(self) -> int:
        return int(self.settings[recurrence.WIDTH])

    @property
    def max_events(self) -> int:
        return len(self.samples) // recurrence.MIN_EVENT_SAMPLES + 4

    @property
    def scratch_shapes(self) -> tuple[tuple[int, int], tuple[int, int], tuple[int, int], int]:
        """Of `work`, `edges`, `costs` and `steps`."""
        row = self.states.shape[1] + recurrence.LONGEST_STEP
        return (3, len(self.samples)), (2, self.max_events), (2, row), self.max_events * self.width


class Backend(Protocol):
    batch_samples: int
    """How many samples are worth gathering for one call of `run`."""
    is_device: bool

    def run(self, tasks: Sequence[Task]) -> None: ...


class CpuBackend:
    # A few dozen reads, so that Python's steps between kernels run from a warm cache.
    batch_samples = 1_500_000
    is_device = False

    def __init__(self) -> None:
        # Kept between reads, as fresh pages would cost more than the work done in them.
        self._scratch = [np.empty(0, dtype) for dtype in (np.float32, np.int32, np.float32, np.uint8)]

    def run(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            work, edges, costs, steps = task.scratch_shapes
            recurrence.align_read(
                task.samples, task.settings, task.states, task.bounds, task.bases, task.fit,
                self._take(0, work[0] * work[1]).reshape(work),
                self._take(1, edges[0] * edges[1]).reshape(edges),
                self._take(2, costs[0] * costs[1]).reshape(costs),
                self._take(3, steps),
            )  # fmt: skip

    def _take(self, number: int, size: int) -> NDArray:
        if len(self._scratch[number]) < size:
            self._scratch[number] = np.empty(size + size // 4, self._scratch[number].dtype)
        return self._scratch[number][:size]
