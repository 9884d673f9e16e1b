"""The simulated examples of signal-align and polya."""

from pathlib import Path

import numpy as np

from models.simulate.example import Example
from models.simulate.reads import random_sequence
from models.simulate.signal import Molecule, SimulatedRun, Transcript, simulate_run

_TAILS_NT = {"short_tail": 30, "medium_tail": 80, "long_tail": 150}
_READS_PER_TRANSCRIPT = 10


def _simulate(folder: Path) -> SimulatedRun:
    rng = np.random.default_rng(4)
    contigs = {name: random_sequence(rng, 500) for name in _TAILS_NT}
    molecules = [
        Molecule(Transcript(name, contigs[name]), first=int(rng.integers(100)), tail_nt=tail_nt)
        for name, tail_nt in _TAILS_NT.items()
        for _ in range(_READS_PER_TRANSCRIPT)
    ]
    return simulate_run(folder, "simulated", contigs, molecules)


def signal_align_example(folder: Path) -> Example:
    run = _simulate(folder)
    return Example(
        {"alignments": run.bam, "signal": run.pod5, "reference": run.fasta},
        table="reads",
        keys=["read_id"],
        shown=["status", "bases", "residual"],
        truth=[{"read_id": read.read_id, "true_bases": len(read.positions)} for read in run.reads[:3]],
    )


def polya_example(folder: Path) -> Example:
    run = _simulate(folder)
    return Example(
        {"alignments": run.bam, "signal": run.pod5},
        table="transcripts",
        keys=["chrom"],
        shown=["passed", "median", "low", "high"],
        truth=[{"chrom": name, "true_length": tail_nt} for name, tail_nt in _TAILS_NT.items()],
    )
