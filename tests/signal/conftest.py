import itertools
from pathlib import Path

import numpy as np
import pytest

from epipore.local import run_locally
from models.catalog import load_kind
from models.formats.detect import InputFile
from models.request import build_request
from models.simulate.reads import random_sequence
from models.simulate.signal import Molecule, Transcript, simulate_run
from tests.conftest import Outcome

EXONS = [(100, 300), (900, 1150), (2000, 2200)]


@pytest.fixture(scope="session")
def analyse(tmp_path_factory):
    """Like `run`, but in this process, for tests of many variants. Bad input raises InputError."""

    def analyse(name="signal-align", /, **options):
        kind, folder = load_kind(name), tmp_path_factory.mktemp(name)
        inputs = {
            role.name: [InputFile.from_path(path) for path in (paths if isinstance(paths, list) else [paths])]
            for role in kind.input_roles
            if (paths := options.pop(role.name, None))
        }
        request = build_request(
            kind, inputs, kind.parameters(**options), lambda cell: InputFile.from_path(Path(cell))
        )
        run_locally(request, folder, processes=1, device="cpu", table_format="tsv")
        return Outcome(name, folder)

    return analyse


@pytest.fixture(scope="session")
def genes():
    """A genome, and one spliced gene on each of its strands."""
    genome = random_sequence(np.random.default_rng(1), 2400)
    joined = "".join(genome[start:end] for start, end in EXONS)
    opposite = joined[::-1].translate(str.maketrans("ACGT", "TGCA"))
    return {"chr1": genome}, [
        Transcript("plus", joined, "chr1", "+", EXONS),
        Transcript("minus", opposite, "chr1", "-", EXONS),
    ]


@pytest.fixture(scope="session")
def simulated(tmp_path_factory, genes):
    """Twelve simulated reads with moves, on alternating strands."""
    contigs, transcripts = genes
    molecules = [
        Molecule(transcript, first=15 * number)
        for number, transcript in zip(range(12), itertools.cycle(transcripts))
    ]
    return simulate_run(tmp_path_factory.mktemp("simulated"), "run", contigs, molecules)


@pytest.fixture(scope="session")
def clean(analyse, simulated):
    return analyse(alignments=simulated.bam, signal=simulated.pod5, reference=simulated.fasta)
