"""One large analysis on one worker and on two, with PostgreSQL and Redis.

Run it under `.ci/with-services` on an idle machine.
"""

import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import pysam

from benchmarks.editing_inputs import Tile, lay_tiles
from benchmarks.editing_speed import CURLCAKES
from benchmarks.measure import report
from benchmarks.shaped_inputs import Layout, read_cases
from tests.service.lab import Lab, lab_settings, until


def time_two_workers(lab: Lab, kind: str, paths: Mapping[str, Sequence[Path]]) -> None:
    files = {
        role: [lab.create("/files/register", path=str(path)) for path in each] for role, each in paths.items()
    }
    inputs = {role: [file["id"] for file in each] for role, each in files.items()}
    times, digests, workers = [], set(), []
    for _ in range(2):
        workers.append(lab.start("worker", "--concurrency=1"))
        until(lambda: len(lab.http.get("/workers").json()) == len(workers), poll_s=0.2)
        # A worker hashes registered files in the background, which would slow only the first run.
        until(lambda: all(file["sha256"] for file in lab.http.get("/files").json()["items"]), poll_s=0.2)
        started = time.perf_counter()
        analysis = lab.result(lab.submit(kind, inputs, reuse=False))
        times.append(time.perf_counter() - started)
        digests.add(tuple(table["sha256"] for table in analysis["tables"].values()))
    assert len(digests) == 1, "the rows differ"
    report(f"A large `{kind}` on one worker", times[0], "s")
    report("  speed-up on two, with identical rows", times[0] / times[1], at_least=1.7)
    for worker in workers:
        worker.terminate()
        worker.wait()


def main(folder: Path) -> None:
    next(read_cases(folder, Layout([1000] * 10, [4000] * 10)))
    signal = {
        "alignments": sorted(folder.glob("???0.bam")),
        "signal": sorted(folder.glob("???0.pod5")),
        "reference": [folder / "genome.fa"],
    }
    contigs = {entry.name: entry.sequence for entry in pysam.FastxFile(str(CURLCAKES[1]))}
    tiled = lay_tiles(folder / "tiled", [Tile(CURLCAKES[0], contigs, copies=1000)])
    with lab_settings() as settings, Lab(folder, {**settings, "EPIPORE_ALLOWED_ROOTS": str(folder)}) as lab:
        lab.serve("--no-worker")
        time_two_workers(lab, "signal-align", signal)
        time_two_workers(lab, "polya", signal)
        time_two_workers(lab, "editing", {"alignments": [tiled.bam], "reference": [tiled.fasta]})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
