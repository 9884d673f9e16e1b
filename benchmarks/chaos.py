"""200 analyses of simulated reads under faults, on PostgreSQL and Redis. Run it under `.ci/with-services`.

It stops with an error if an upload is damaged, an analysis ends twice, a finished step runs again, or rows
differ from an undisturbed run's. Filling the disk needs root.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from benchmarks.measure import report
from models.simulate.editing import example
from tests.service.chaos import Chaos, small_disk
from tests.service.lab import Lab, lab_settings, until


def survive_faults(folder: Path, paths: Mapping[str, Path]) -> None:
    with (
        small_disk(folder / "data", size_mb=2000) as can_fill_disk,
        lab_settings() as settings,
        Lab(folder, settings) as lab,
    ):
        chaos = Chaos(lab, lease_s=4, can_fill_disk=can_fill_disk, may_restart_postgresql=True)
        statuses = Counter(analysis["status"] for analysis in chaos.run(paths, count=200, pause_s=2))
    for fault, count in sorted(chaos.struck.items()):
        report(f"Fault: {fault.replace('_', ' ')}", count, "times")
    report("Analyses with the undisturbed rows", statuses["succeeded"])
    report("Analyses that failed, saying that the disk is full", statuses["failed"])


def time_recovery(folder: Path, paths: Mapping[str, Path]) -> None:
    with lab_settings() as settings, Lab(folder, settings) as lab:
        lab.serve("--no-worker")
        worker = lab.start("worker")
        id = lab.submit("editing", {role: lab.upload(path) for role, path in paths.items()})
        until(worker.children)
        lab.kill(worker)
        killed = time.perf_counter()
        lab.start("worker")
        lab.result(id)
        report(
            "From kill -9 of a worker to the result, default lease",
            time.perf_counter() - killed,
            "s",
            at_most=60,
        )


if __name__ == "__main__":
    for measure in (survive_faults, time_recovery):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), example(Path(scratch)).inputs)
