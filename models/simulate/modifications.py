"""Simulated reads with a basecaller's modification calls, written as Dorado writes them."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pysam

from models.formats.bases import reverse_complement
from models.formats.modification_declarations import MODIFICATIONS, PSI, Modification
from models.simulate.example import Example
from models.simulate.reads import random_sequence, simulate_read, write_bam, write_fasta

M6A = MODIFICATIONS[1]

_LEAST_LISTED_ML = 13  # Dorado leaves out probabilities below 5%


@dataclass(frozen=True)
class Site:
    """`position` is 0-based. `miscalled` is the share of modified reads that are miscalled."""

    position: int
    modification: Modification
    occupancy: float
    miscalled: float = 0.0


def simulate_calls(
    path: Path,
    sequence: str,
    sites: Sequence[Site],
    reads: int,
    reverse: bool = False,
    separation: float = 4.5,
    timidity: float = 1.0,
    seed: int = 0,
    called: Sequence[Modification] = (M6A, PSI),
) -> Path:
    """Reads of the whole contig "gene", with calls of the `called` modifications at each of their bases.

    A call's log odds are normal, `separation` standard deviations apart, and true log likelihood ratios until
    they are divided by `timidity`.
    """
    rng = np.random.default_rng(seed)
    modified = {site: rng.permutation(reads) < round(site.occupancy * reads) for site in sites}
    simulated = []
    for number in range(reads):
        miscalls = {
            site.position: (reverse_complement if reverse else str)(str(site.modification.miscall))
            for site in sites
            if modified[site][number] and rng.random() < site.miscalled
        }
        exons = [(0, len(sequence))]
        simulated.append(simulate_read(rng, str(number), "gene", sequence, exons, reverse, miscalls, 0.03))
    with pysam.AlignmentFile(str(write_bam(path, {"gene": sequence}, simulated))) as bam:
        header, records = bam.header, list(bam)
    with pysam.AlignmentFile(str(path), "wb", header=header) as bam:
        for record in records:
            marks = {
                site.position: site.modification
                for site in sites
                if modified[site][int(str(record.query_name))]
            }
            _add_calls(rng, record, called, marks, separation, timidity)
            bam.write(record)
    pysam.index(str(path))
    return path


def _add_calls(
    rng: np.random.Generator,
    record: pysam.AlignedSegment,
    called: Sequence[Modification],
    marks: Mapping[int, Modification],
    separation: float,
    timidity: float,
) -> None:
    bases = np.array(list(str(record.get_forward_sequence())))
    positions = np.array(record.get_reference_positions(full_length=True), float)[
        :: -1 if record.is_reverse else 1
    ]
    text, values = "", array("B")
    for modification in called:
        marked = [position for position, mark in marks.items() if mark == modification]
        is_modified = np.isin(positions[bases == modification.base], marked)
        log_odds = rng.normal((is_modified - 0.5) * separation**2, separation) / timidity
        ml = np.minimum(256 / (1 + np.exp(-log_odds)), 255).astype(np.uint8)
        listed = np.flatnonzero(ml >= _LEAST_LISTED_ML)
        skips = "".join(f",{skip}" for skip in np.diff(listed, prepend=-1) - 1)
        text += f"{modification.base}+{modification.code}.{skips};"
        values.extend(ml[listed])
    record.set_tag("MM", text)
    record.set_tag("MN", len(bases))
    record.set_tag("ML", values)


def example(folder: Path) -> Example:
    sequence = random_sequence(np.random.default_rng(0), 300)
    sites = [
        Site(sequence.index("T", 100), PSI, 0.6, miscalled=0.5),
        Site(sequence.index("A", 200), M6A, 0.3),
        Site(sequence.index("T", 250), PSI, 0.0),
    ]
    inputs = {
        "alignments": simulate_calls(folder / "native.bam", sequence, sites, 150),
        "control": simulate_calls(folder / "ivt.bam", sequence, [], 150, seed=1),
        "reference": write_fasta(folder / "gene.fa", {"gene": sequence}),
    }
    truth = [
        {
            "position": site.position + 1,
            "modification": site.modification.name,
            "true_occupancy": site.occupancy,
        }
        for site in sites
    ]
    return Example(inputs, "occupancy", ["position", "modification"], ["occupancy", "low", "high"], truth)
