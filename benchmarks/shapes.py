"""Every kind through every interface: on its small example, and on simulated inputs of awkward shapes.

Run it under `.ci/with-services` on an idle machine. Name shapes or kinds to run only those.
"""

import json
import os
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import psutil

from benchmarks.measure import EPIPORE, Usage, measure, report
from benchmarks.shaped_inputs import SHAPES, Case
from models.catalog import DECLARATIONS, all_kinds
from models.simulate.example import Output
from tests.service.lab import Lab, lab_settings

_PEER_LIMIT_S = 60
_PYTHON = "import epipore, json, sys; epipore.run(sys.argv[1], **json.loads(sys.argv[2]))"


def options(case: Case, results: Path) -> dict[str, object]:
    def path(source: Path | Output) -> str:
        return str(source if isinstance(source, Path) else results / source.kind / source.name)

    return {role: path(source) for role, source in case.inputs.items()} | dict(case.params)


def flags(case: Case, results: Path) -> list[str]:
    return [
        f"--{name.replace('_', '-')}={value}"
        for name, given in options(case, results).items()
        for value in (given if isinstance(given, list) else [given])
    ]


def by_command(case: Case, results: Path) -> Usage:
    return measure([*EPIPORE, "run", case.kind, *flags(case, results), f"--out={results / case.kind}"])


def by_python(case: Case, results: Path) -> Usage:
    return measure([sys.executable, "-P", "-c", _PYTHON, case.kind, json.dumps(options(case, results))])


def by_http(case: Case, results: Path, lab: Lab) -> Usage:
    """From the first upload to the last download. CPU time is the whole machine's, the database included."""
    peak_mb, done = 0.0, threading.Event()

    def watch_memory() -> None:
        nonlocal peak_mb
        while not done.wait(0.25):
            with suppress(psutil.NoSuchProcess):
                peak_mb = max(
                    peak_mb, *(p.memory_info().rss / 2**20 for p in lab.server.children(recursive=True))
                )

    def busy_s() -> float:
        times = psutil.cpu_times()
        return times.user + times.system

    project = lab.create("/projects", name=f"{case.kind}-{results.parent.name}")["name"]
    threading.Thread(target=watch_memory, daemon=True).start()
    before_s = busy_s()
    with (
        patch.dict(os.environ, EPIPORE_URL=lab.url, EPIPORE_TOKEN=lab.token),
        tempfile.TemporaryDirectory() as out,
    ):
        usage = measure(
            [*EPIPORE, "submit", case.kind, *flags(case, results), f"--project={project}", f"--out={out}"]
        )
    done.set()
    usage = replace(usage, cpu_s=busy_s() - before_s, peak_mb=peak_mb)
    lab.http.delete(f"/projects/{project}")
    return usage


def show(name: str, usage: Usage) -> None:
    report(name, usage.cpu_s, f"CPU s, {usage.wall_s:.1f} s, {usage.peak_mb:,.0f} MB")


def show_interfaces(name: str, case: Case, results: Path, lab: Lab | None) -> Usage:
    show(f"{name}: command", usage := by_command(case, results))
    if lab:
        show("  Python", by_python(case, results))
        show("  HTTP", by_http(case, results, lab))
    return usage


def examples(folder: Path) -> Iterator[Case]:
    for kind in all_kinds():
        (folder / kind.name).mkdir()
        example = resolve_name(kind.example)(folder / kind.name)
        yield Case(kind.name, example.inputs, example.params)


def chosen(cases: Iterable[Case], kinds: set[str]) -> list[Case]:
    """With those whose outputs they need."""
    kept, needed = [], set(kinds)
    for case in reversed(list(cases)):
        if case.kind in needed:
            kept.insert(0, case)
            needed |= {source.kind for source in case.inputs.values() if isinstance(source, Output)}
    return kept


def time_examples(lab: Lab, kinds: set[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "results")
        for case in chosen(examples(Path(scratch)), kinds):
            with patch.dict(os.environ, NUMBA_CACHE_DIR=f"{scratch}/compiled-{case.kind}"):
                show(f"{case.kind}, example: first run, which compiles", by_command(case, results))
            by_command(case, results)
            show_interfaces(f"{case.kind}, example", case, results, lab)


def time_shape(lab: Lab, shape: str, kinds: set[str]) -> None:
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        tenths, wholes = (
            chosen(SHAPES[shape](Path(folder), size), kinds) for folder, size in ((small, 1), (large, 10))
        )
        for tenth, whole in zip(tenths, wholes, strict=True):
            tenth_s = by_command(tenth, Path(small, "results")).cpu_s
            # Every kind has this shape. What an interface adds does not depend on the shape.
            usage = show_interfaces(
                f"{whole.kind}, {shape}", whole, Path(large, "results"), lab if shape == "contigs" else None
            )
            report("  CPU time against a tenth of the input", usage.cpu_s / tenth_s, "×", at_most=10)
            if whole.peer:
                limited = ["sh", "-c", f'timeout {_PEER_LIMIT_S} "$@" || test $? = 124', "-"]
                peer, peer_tenth = (measure([*limited, *case.peer]) for case in (whole, tenth))
                show(f"  {whole.peer[0]}" + ", stopped unfinished" * (peer.wall_s >= _PEER_LIMIT_S), peer)
                report("    against a tenth of the input", peer.cpu_s / max(peer_tenth.cpu_s, 0.01), "×")


def main(names: set[str]) -> None:
    kinds = names & set(DECLARATIONS) or set(DECLARATIONS)
    shapes = [shape for shape in ("examples", *SHAPES) if shape in names or names <= kinds]
    with (
        tempfile.TemporaryDirectory() as folder,
        lab_settings() as settings,
        Lab(Path(folder), settings) as lab,
    ):
        lab.serve()
        for shape in shapes:
            if shape == "examples":
                time_examples(lab, kinds)
            else:
                time_shape(lab, shape, kinds)


if __name__ == "__main__":
    main(set(sys.argv[1:]))
