"""The CUDA path, in numba's simulator (chosen at import, hence the child) or on a real device."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from models.devices import cuda_is_available
from tests.signal.helpers import KEYS, bases, files

ROOT = Path(__file__).parents[2]


def compare_with_cpu(folder):
    from numba import cuda

    from benchmarks.signal_data import ReadSet
    from models.signal.aligner import Aligner
    from models.signal.chemistry import CHEMISTRIES
    from models.signal.cuda import CudaBackend
    from models.signal.levels import built_in_table
    from models.signal.tasks import CpuBackend
    from models.simulate.reads import random_sequence
    from models.simulate.signal import Molecule, Transcript, simulate_run

    sequence, chemistry = random_sequence(np.random.default_rng(0), 60), CHEMISTRIES["RNA004"]
    molecules = [
        Molecule(Transcript("rna", sequence), first=first, tail_nt=0) for first in (0, 10, 50, 20, 5)
    ]
    run = simulate_run(folder, "run", {"rna": sequence}, molecules, chemistry.name, error_rate=0)
    passages = ReadSet(run.bam, run.pod5, run.fasta).passages()
    passages[0] = replace(passages[0], timing=replace(passages[0].timing, moves=None))

    allocate, refused = cuda.device_array, []

    def small_device(shape, dtype):
        if dtype == np.uint8 and shape > 50_000:
            refused.append(shape)
            raise RuntimeError("Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY")
        return allocate(shape, dtype)

    cuda.device_array = small_device
    on_cpu, on_device = (
        list(Aligner(built_in_table(chemistry), chemistry, backend).align(passages))
        for backend in (CpuBackend(), CudaBackend(batch_samples=9000, lanes=3))
    )
    assert refused
    assert [read.status for read in on_device] == ["aligned"] * 4 + ["too_short"]
    assert [read.used_moves for read in on_device] == [False, True, True, True, False]
    for expected, found in zip(on_cpu, on_device, strict=True):
        np.testing.assert_array_equal(found.start, expected.start)
        for name in ("mean", "sd", "move_mean"):
            np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=0.01)


def in_child(code, **environment):
    child = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, cwd=ROOT, capture_output=True, text=True
    )
    assert child.returncode == 0, child.stderr
    return child.stdout


def test_the_simulated_device_agrees_with_the_cpu_and_survives_a_full_memory(tmp_path):
    code = f"import pathlib, tests.signal.test_cuda as t; t.compare_with_cpu(pathlib.Path({str(tmp_path)!r}))"
    in_child(code, NUMBA_ENABLE_CUDASIM="1")


def test_the_kernels_import_no_reader_or_service_library():
    loaded = in_child("import sys, models.signal.cuda; print(*sys.modules)", NUMBA_ENABLE_CUDASIM="1").split()
    assert not {"pysam", "pod5", "h5py", "pyarrow", "polars", "pydantic"} & set(loaded)


@pytest.mark.skipif(not cuda_is_available(), reason="needs an NVIDIA GPU")
def test_a_real_device_agrees_with_the_cpu(run, simulated, clean):
    both = bases(run("signal-align", **files(simulated), device="cuda")).join(bases(clean), on=KEYS)
    assert len(both) > 0.999 * len(bases(clean))
    assert (both["start"] == both["start_right"]).mean() > 0.995
