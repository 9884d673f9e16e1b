"""Timing of whole commands, and the one way in which benchmarks print a figure."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

DATA = Path(os.environ.get("EPIPORE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()
# An installed package has its bytecode on disk.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
EPIPORE = (sys.executable, "-P", "-m", "epipore")


@dataclass(frozen=True)
class Usage:
    cpu_s: float
    wall_s: float
    peak_mb: float


def measure(command: Sequence[str | Path], repeats: int = 1) -> Usage:
    """The run with the least CPU time. It counts the command's children, and drops its standard output."""
    return min((_measure_once(command) for _ in range(repeats)), key=lambda usage: usage.cpu_s)


def _measure_once(command: Sequence[str | Path]) -> Usage:
    # GNU time stands between, because a child of this process would start at this process's peak memory.
    with tempfile.NamedTemporaryFile("r") as usage:
        started = time.perf_counter()
        timed = ["time", "-f", "%U %S %M", "-o", usage.name, *command]
        process = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        wall_s = time.perf_counter() - started
        if process.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{process.stderr[-2000:]}")
        user_s, system_s, peak_kb = map(float, usage.read().split())
    return Usage(user_s + system_s, wall_s, peak_kb / 1024)


def report(
    name: str, value: float, unit: str = "", *, at_least: float | None = None, at_most: float | None = None
) -> None:
    verdict = ""
    if at_least is not None or at_most is not None:
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        bounds = [
            f"{sign} {bound:,}" for sign, bound in (("≥", at_least), ("≤", at_most)) if bound is not None
        ]
        verdict = f"target {' and '.join(bounds)}: {'met' if met else 'MISSED'}"
    shown = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    print(f"{name:<72}{shown:>12} {unit:<22}{verdict}".rstrip(), flush=True)
