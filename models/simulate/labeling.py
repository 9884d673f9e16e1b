"""Simulated metabolic labelling runs. The analog's effect is assumed, so they test software and not 5EU.

An incorporated analog shifts the current of the 5-mer that weighs it most, up or down by 5-mer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models.formats.bases import encode
from models.labeling.kmers import KMER_COUNT, kmer_numbers
from models.simulate.signal import Molecule, SimulatedRun, Transcript, simulate_run

# The SD of a base's mean current around its level, in the simulator's RNA002 reads.
LEVEL_NOISE_PA = 1.83
_SIGNS = np.random.default_rng(28).choice([-1.0, 1.0], KMER_COUNT)


@dataclass(frozen=True)
class Analog:
    """`miscall_rate` is the share of incorporated sites that the basecaller reads as C."""

    shift_sd: float = 2.5
    incorporation: float = 0.028
    miscall_rate: float = 0.0


@dataclass(frozen=True)
class RunEffect:
    """How a run differs from others, whatever its label."""

    error_rate: float = 0.06
    speed: float = 1.0
    noise: float = 1.0


@dataclass(frozen=True)
class LabelingRun:
    files: SimulatedRun
    is_new: dict[str, bool]


def random_genes(
    rng: np.random.Generator, lengths: Sequence[int], prefix: str = "gene", u_share: float = 0.25
) -> dict[str, str]:
    shares = [(1 - u_share) / 3] * 3 + [u_share]
    return {
        f"{prefix}{number}": "".join(rng.choice(list("ACGT"), length, p=shares))
        for number, length in enumerate(lengths)
    }


def simulate_labeling(
    folder: Path,
    name: str,
    genes: Mapping[str, str],
    read_count: int,
    new_share: float,
    analog: Analog = Analog(),
    effect: RunEffect = RunEffect(),
    abundances: np.ndarray | None = None,
    moves: bool = True,
    seed: int = 0,
) -> LabelingRun:
    """Full-length reads of `genes`. By default each run draws abundances of its own."""
    rng = np.random.default_rng([seed, 1, *name.encode()])
    weights = rng.lognormal(0, 0.7, len(genes)) if abundances is None else abundances
    transcripts = [Transcript(gene, sequence) for gene, sequence in genes.items()]
    chosen = rng.choice(len(genes), read_count, p=weights / weights.sum())
    is_new = rng.permutation(read_count) < round(new_share * read_count)
    molecules = [
        _molecule(rng, transcripts[gene], new, analog) for gene, new in zip(chosen, is_new, strict=True)
    ]
    run = simulate_run(folder, name, genes, molecules, moves=moves, seed=seed, **vars(effect))
    read_ids = [read.read_id for read in run.reads]
    return LabelingRun(run, dict(zip(read_ids, is_new.tolist(), strict=True)))


def _molecule(rng: np.random.Generator, transcript: Transcript, is_new: bool, analog: Analog) -> Molecule:
    codes = encode(transcript.sequence)
    sites = np.flatnonzero(codes[:-1] == 3)
    marked = rng.random(len(sites)) < analog.incorporation * is_new
    shifted = sites[marked] + 1
    shifts_pa = analog.shift_sd * LEVEL_NOISE_PA * _SIGNS[kmer_numbers(codes)[shifted]]
    return Molecule(
        transcript,
        tail_nt=30,
        shifts_pa=dict(zip(shifted.tolist(), shifts_pa.tolist(), strict=True)),
        substitutions={int(site): "C" for site in sites[marked] if rng.random() < analog.miscall_rate},
    )
