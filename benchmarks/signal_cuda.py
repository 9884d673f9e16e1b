"""The alignment stage on a GPU, copies included, beside one core and all cores of the same host."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np

from benchmarks.measure import report
from benchmarks.signal_data import IVT_23S, NATIVE_23S
from models.devices import cuda_is_available
from models.signal.aligner import Aligner
from models.signal.chemistry import CHEMISTRIES
from models.signal.levels import built_in_table
from models.signal.recurrence import FOUND
from models.signal.tasks import Backend, CpuBackend, Task

COPIES = 4  # about one batch


class Recorder(CpuBackend):
    def __init__(self) -> None:
        super().__init__()
        self.tasks: list[Task] = []

    def run(self, tasks) -> None:
        super().run(tasks)
        self.tasks += tasks


def wall_s(backends: list[Backend], tasks: list[Task]) -> float:
    """The best of three. The CPU's kernel releases the interpreter's lock, so threads use all cores."""
    times = []
    with ThreadPoolExecutor(len(backends)) as pool:
        for _ in range(3):
            started = time.perf_counter()
            list(pool.map(lambda n: backends[n].run(tasks[n :: len(backends)]), range(len(backends))))
            times.append(time.perf_counter() - started)
    return min(times)


def main() -> None:
    if not cuda_is_available():
        print("No CUDA device is usable here, so nothing was measured.", file=sys.stderr)
        return
    from models.signal.cuda import CudaBackend

    chemistry, recorder = CHEMISTRIES["RNA002"], Recorder()
    list(
        Aligner(built_in_table(chemistry), chemistry, recorder).align(
            NATIVE_23S.passages() + IVT_23S.passages()
        )
    )
    on_cpu, on_gpu = ([deepcopy(task) for task in recorder.tasks * COPIES] for _ in range(2))
    gpu_s, cores = wall_s([CudaBackend()], on_gpu), len(os.sched_getaffinity(0))
    report("GPU against one core", wall_s([CpuBackend()], on_cpu) / gpu_s, "×", at_least=30)
    report(
        f"GPU against {cores} cores",
        wall_s([CpuBackend() for _ in range(cores)], on_cpu) / gpu_s,
        "×",
        at_least=2,
    )
    same = np.concatenate([a.bounds[FOUND] == b.bounds[FOUND] for a, b in zip(on_cpu, on_gpu, strict=True)])
    report("borders equal to the CPU's", 100 * same.mean(), "%", at_least=99.5)


if __name__ == "__main__":
    main()
