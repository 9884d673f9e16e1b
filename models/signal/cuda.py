"""The recurrence on a CUDA device, a warp to a read. Needs only numpy and numba."""

from collections.abc import Sequence
from functools import cache
from inspect import isfunction
from types import FunctionType
from typing import Any

import numpy as np
from numba import cuda
from numpy.typing import NDArray

from models.signal import recurrence
from models.signal.tasks import FIT_SIZE, Task

_BATCH_SAMPLES = 60_000_000  # about 1,500 reads, and 1.5 GB of the device's memory
_OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"  # numba and cuda.core raise it as different types
# The columns of a batch's `extents`: where each read's part of a shared array begins.
_SAMPLES, _STATES, _BOUNDS, _EDGES, _STEPS = range(5)
_COST_MARGIN = recurrence.LONGEST_STEP


def _lane() -> int:
    return cuda.threadIdx.x


def _lane_count() -> int:
    return cuda.blockDim.x


def _wait_for_lanes() -> None:
    cuda.syncthreads()


@cache
def device_kernel() -> Any:
    """Every function of `recurrence` again, as a device function that sees the others and the warp's team."""
    namespace = dict(vars(recurrence))
    sources = {name: getattr(value, "py_func", value) for name, value in namespace.items()}
    for name, source in sources.items():
        if isfunction(source) and source.__module__ == recurrence.__name__:
            namespace[name] = cuda.jit(device=True)(FunctionType(source.__code__, namespace, name))
    for team_function in (_lane, _lane_count, _wait_for_lanes):
        namespace[team_function.__name__.lstrip("_")] = cuda.jit(device=True)(team_function)
    align_read = namespace["align_read"]

    def align_batch(
        extents: Any, samples: Any, settings: Any, states: Any, bounds: Any, bases: Any, fits: Any,
        work: Any, edges: Any, costs: Any, steps: Any,
    ) -> None:  # fmt: skip
        read = cuda.blockIdx.x
        first, end = extents[read], extents[read + 1]
        align_read(
            samples[first[_SAMPLES] : end[_SAMPLES]],
            settings[read],
            states[:, first[_STATES] : end[_STATES]],
            bounds[:, first[_BOUNDS] : end[_BOUNDS]],
            bases[:, first[_BOUNDS] : end[_BOUNDS] - 1],
            fits[read],
            work[:, first[_SAMPLES] : end[_SAMPLES]],
            edges[:, first[_EDGES] : end[_EDGES]],
            costs[:, first[_STATES] + read * _COST_MARGIN : end[_STATES] + (read + 1) * _COST_MARGIN],
            steps[first[_STEPS] : end[_STEPS]],
        )

    return cuda.jit(align_batch)


class CudaBackend:
    """`lanes` threads share a read. Running out of device memory halves this batch and all later ones."""

    is_device = True

    def __init__(self, batch_samples: int = _BATCH_SAMPLES, lanes: int = recurrence.WARP) -> None:
        self.batch_samples, self._lanes = batch_samples, lanes
        self._max_tasks: int | None = None

    def run(self, tasks: Sequence[Task]) -> None:
        done = 0
        while done < len(tasks):
            batch = tasks[done:][: self._max_tasks]
            try:
                self._launch(batch)
                done += len(batch)
            except Exception as error:
                is_memory = isinstance(error, MemoryError) or _OUT_OF_MEMORY in str(error)
                if not is_memory or len(batch) == 1:
                    raise
                self._max_tasks = len(batch) // 2

    def _launch(self, tasks: Sequence[Task]) -> None:
        sizes = [
            (
                len(task.samples),
                task.states.shape[1],
                task.bounds.shape[1],
                task.max_events,
                task.scratch_shapes[3],
            )
            for task in tasks
        ]
        extents = np.cumsum([(0,) * 5, *sizes], axis=0)
        totals = extents[-1].tolist()
        bounds = cuda.to_device(np.concatenate([task.bounds for task in tasks], axis=1))
        bases = cuda.device_array((3, totals[_BOUNDS]), np.float32)
        fits = cuda.device_array((len(tasks), FIT_SIZE), np.float32)
        device_kernel()[len(tasks), self._lanes](
            cuda.to_device(extents),
            cuda.to_device(np.concatenate([task.samples for task in tasks])),
            cuda.to_device(np.stack([task.settings for task in tasks])),
            cuda.to_device(np.concatenate([task.states for task in tasks], axis=1)),
            bounds,
            bases,
            fits,
            cuda.device_array((3, totals[_SAMPLES]), np.float32),
            cuda.device_array((2, totals[_EDGES]), np.int32),
            cuda.device_array((2, totals[_STATES] + len(tasks) * _COST_MARGIN), np.float32),
            cuda.device_array(totals[_STEPS], np.uint8),
        )
        _hand_back(
            tasks, extents[:, _BOUNDS], bounds.copy_to_host(), bases.copy_to_host(), fits.copy_to_host()
        )


def _hand_back(
    tasks: Sequence[Task], firsts: NDArray, bounds: NDArray, bases: NDArray, fits: NDArray
) -> None:
    for task, first, end, fit in zip(tasks, firsts[:-1], firsts[1:], fits, strict=True):
        task.bounds[:], task.bases[:], task.fit[:] = bounds[:, first:end], bases[:, first : end - 1], fit
