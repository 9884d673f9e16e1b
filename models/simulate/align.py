"""Simulated reads of a spliced gene, for the example of `align`."""

from importlib import import_module
from pathlib import Path

import numpy as np

from models.simulate.example import Example
from models.simulate.reads import random_sequence, simulate_read, write_fasta

_EXONS = [(200, 500), (900, 1300)]


def example(folder: Path) -> Example:
    import_module("mappy")  # the demo leaves out a kind whose extra is missing
    rng = np.random.default_rng(0)
    exon_end, exon_start = _EXONS[0][1], _EXONS[1][0]
    intron = f"GTAAGT{random_sequence(rng, exon_start - exon_end - 12)}TTTCAG"
    genome = random_sequence(rng, exon_end) + intron + random_sequence(rng, 600)
    lines, truth = [], []
    for number in range(20):
        start = (200, 280, 350, 950)[number % 4]
        exons = [(max(start, first), last) for first, last in _EXONS if start < last]
        read = simulate_read(rng, f"read{number}", "chr1", genome, exons)
        qualities = bytes(quality + 33 for quality in read.qualities).decode()
        lines.append(f"@{read.name}\n{read.sequence.replace('T', 'U')}\n+\n{qualities}\n")
        truth.append({"read_id": read.name, "true_position": start + 1, "true_introns": len(exons) - 1})
    (folder / "reads.fastq").write_text("".join(lines))
    inputs = {
        "reads": folder / "reads.fastq",
        "reference": write_fasta(folder / "genome.fa", {"chr1": genome}),
    }
    return Example(inputs, "reads", ["read_id"], ["status", "position", "introns"], truth[:4])
