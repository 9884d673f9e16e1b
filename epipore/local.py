"""`epipore run`: the stages of one analysis in local processes, with no server."""

import json
import multiprocessing
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from epipore.errors import EpiporeError
from epipore.progress import progress_bar
from models.analysis import Kind, Parameters
from models.devices import cuda_is_available
from models.job import Device
from models.process import start_child
from models.request import Request
from models.steps import Step, locate, phases


def run_locally(
    request: Request[Parameters], out: Path, processes: int, device: str, table_format: str
) -> None:
    """`out` is changed only once the whole result exists."""
    gpu_device = _choose_device(request.kind, device)
    out.mkdir(parents=True, exist_ok=True)
    # Scratch files can be as large as the input, and the system's temporary folder is often small.
    with tempfile.TemporaryDirectory(prefix=".epipore-", dir=out) as scratch:
        result = _run_phases(request, Path(scratch).absolute(), processes, gpu_device, table_format)
        _export(request, result, out)


def _choose_device(kind: Kind, device: str) -> Device:
    if device == "cpu" or (device == "auto" and not any(stage.gpu for stage in kind.stages)):
        return "cpu"
    if cuda_is_available():
        return "cuda"
    if device == "cuda":
        raise EpiporeError("No CUDA device is usable here; install epipore[gpu] or use --device cpu.")
    return "cpu"


def _run_phases(
    request: Request[Parameters], scratch: Path, processes: int, gpu_device: Device, table_format: str
) -> Path:
    located = request.to_json(locate)
    finished: dict[str, list[str]] = {}
    shards: list[Any] = []
    all_phases = phases(request.kind)
    with _pool(processes) as pool, progress_bar() as show_progress:
        for index, phase in enumerate(all_phases):
            show_progress(phase.stage, index / len(all_phases))
            device = gpu_device if phase.gpu else "cpu"
            steps = [
                Step(
                    located,
                    index,
                    shard,
                    str(scratch / f"{index}-{number}"),
                    dict(finished),
                    device,
                    table_format,
                )
                for number, shard in enumerate(shards if phase.action == "shards" else [None])
            ]
            # A lone step is not worth a new process, and processes would fight over one GPU's memory.
            spread = pool.map if processes > 1 and len(steps) > 1 and device == "cpu" else map
            for done, planned in enumerate(spread(Step.execute, steps), 1):
                shards = json.loads(json.dumps(planned or []))  # as the server's database would return them
                show_progress(phase.stage, (index + done / len(steps)) / len(all_phases))
            if phase.action != "plan":
                finished[phase.stage] = [step.folder for step in steps]
    return Path(steps[0].folder)


@contextmanager
def _pool(processes: int) -> Iterator[ProcessPoolExecutor]:
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(processes, context, initializer=start_child, initargs=(os.getpid(),))
    try:
        yield pool
    except BrokenProcessPool:
        raise EpiporeError(
            "A process was killed, most likely for lack of memory; use fewer --threads."
        ) from None
    finally:
        for child in multiprocessing.active_children():
            child.kill()
        pool.shutdown(cancel_futures=True)


def _export(request: Request[Parameters], result: Path, out: Path) -> None:
    from models.results import read_result

    files = result / "files"
    (files / "summary.json").write_text(json.dumps(read_result(result)["summary"], indent=2) + "\n")

    outputs = sorted([*files.iterdir(), *(result / "tables").iterdir()])
    # An optional file of an earlier run would pass for part of this one.
    stale = [out / file.name for file in request.kind.files if not (files / file.name).exists()]
    inputs = _input_paths(request)
    for output in outputs:
        if (out / output.name).resolve() in inputs:
            raise EpiporeError(f"The result would overwrite the input {output.name}; choose another --out.")
    for path in stale:
        if path.resolve() not in inputs:
            path.unlink(missing_ok=True)
    for output in outputs:
        output.replace(out / output.name)


def _input_paths(request: Request[Parameters]) -> Sequence[Path]:
    paths: list[Path] = []
    request.to_json(lambda file: paths.append(file.path.resolve()))
    return paths
