"""How signal-align's time and memory grow with read length, the number of files and the size of a run."""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import report
from benchmarks.signal_data import IVT_23S, ReadSet, run_epipore, strip_moves
from benchmarks.signal_speed import repeat_reads
from models.simulate.reads import random_sequence
from models.simulate.signal import Molecule, Transcript, simulate_run

BASES = 2_000_000
MAX_MB = 1500


def read_length(folder: Path) -> None:
    for length in (1_000, 10_000, 100_000):
        sequence = random_sequence(np.random.default_rng(0), length)
        run = simulate_run(
            folder,
            "simulated",
            {"rna": sequence},
            [Molecule(Transcript("rna", sequence))] * (BASES // length),
        )
        reads = ReadSet(run.bam, run.pod5, run.fasta)
        for variant, given in (("moves", reads), ("no moves", strip_moves(reads, folder))):
            usage = run_epipore("signal-align", given, folder / "out", repeats=1)
            aligned = json.loads((folder / "out" / "summary.json").read_text())["statuses"]["aligned"]
            name = f"2 M simulated bases, {aligned} reads of {length:,}, {variant}"
            report(name, usage.cpu_s, "CPU s")
            report(name, usage.peak_mb, "MB", at_most=MAX_MB)


def files_and_size(folder: Path) -> None:
    for copies, file_count in ((5, 2), (5, 200), (5, 1900), (60, 8)):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            run = repeat_reads(Path(scratch), copies, file_count, with_fast5=False)
            usage = run_epipore("signal-align", run.with_moves, Path(scratch, "out"), repeats=1)
        name = f"{run.bases / 1e6:.1f} M bases of 23S in {file_count:,} POD5 files"
        report(name, usage.cpu_s, "CPU s")
        report(name, usage.peak_mb, "MB", at_most=MAX_MB)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run_epipore("signal-align", IVT_23S, folder / "out", repeats=1)  # compiles
        read_length(folder)
        files_and_size(folder)


if __name__ == "__main__":
    main()
