"""The learner, the shipped tables and users' tables."""

import numpy as np
import pytest

from benchmarks.signal_data import ReadSet
from benchmarks.signal_tables import ont_levels
from models.errors import InputError
from models.signal.chemistry import CHEMISTRIES
from models.signal.learner import learn_table
from models.signal.levels import built_in_table, kmer_names
from models.simulate.reads import random_sequence
from models.simulate.signal import Molecule, Transcript, simulate_run
from tests.signal.helpers import KEYS, bases, files, real

RNA002 = CHEMISTRIES["RNA002"]
ROWS = list(zip(kmer_names(5), built_in_table(RNA002).levels_pa, strict=True))


def test_the_learner_recovers_the_simulated_table_from_moves_alone(tmp_path):
    rng = np.random.default_rng(0)
    contigs = {f"rna{number}": random_sequence(rng, 1000) for number in range(25)}
    run = simulate_run(
        tmp_path, "run", contigs, [Molecule(Transcript(*contig)) for contig in contigs.items()]
    )
    table = learn_table(ReadSet(run.bam, run.pod5, run.fasta).passages(), RNA002, rounds=3)
    assert np.sqrt(np.mean((table.levels_pa - built_in_table(RNA002).levels_pa) ** 2)) < 1.5


@pytest.mark.parametrize(("name", "least"), [("RNA002", 0.98), ("RNA004", 0.99)])
def test_the_shipped_tables_resemble_onts(data, name, least):
    assert np.corrcoef(built_in_table(CHEMISTRIES[name]).levels_pa, ont_levels(name))[0, 1] > least


@pytest.mark.parametrize(
    ("folder", "bam", "signal", "table"),
    [
        ("actb", "wt1.bam", "wt1.pod5", "rna002_5mer_levels_v1.txt"),
        ("actb", "wt1.bam", "wt1.pod5", "rna002_5mer_pA.model"),
        ("rna004_betagal", "dorado.bam", "reads.pod5", "rna004_9mer_levels_v1.txt.gz"),
        ("rna004_betagal", "dorado.bam", "reads.pod5", "rna004_5mer_pA.model"),  # its window lies one base 5'
    ],
)
def test_published_tables_give_the_same_positions(analyse, data, folder, bam, signal, table):
    inputs = real(data, folder, bam, signal)
    both = bases(analyse(**inputs)).join(
        bases(analyse(**inputs, levels=data / "signal/kmer" / table)), on=KEYS
    )
    assert 0.7 < (both["start"] == both["start_right"]).mean() < 1
    assert (both["mean"] - both["mean_right"]).abs().median() < 1


def test_unit_order_letters_and_separator_do_not_matter(analyse, simulated, tmp_path):
    (tmp_path / "a.tsv").write_text("".join(f"{kmer}\t{level}\n" for kmer, level in ROWS))
    lines = [
        f"{kmer.replace('T', 'U').lower()};{(level - 90) / 16:.7f}\r\n".replace(".", ",")
        for kmer, level in ROWS[::-1]
    ]
    (tmp_path / "b.csv").write_text("My levels\r\n\r\nk-mer;level\r\n" + "".join(lines), newline="")
    first, second = (
        bases(analyse(**files(simulated), levels=tmp_path / name)) for name in ("a.tsv", "b.csv")
    )
    assert first["start"].equals(second["start"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS[1:], "each of the 1,024 5-mers"),
        ([*ROWS[1:], ROWS[1]], "each of the 1,024 5-mers"),
        ([(kmer[::-1], level) for kmer, level in ROWS], "read 5' to 3'"),
        ([(kmer, 1) for kmer, _ in ROWS], "one level"),
        ([*ROWS[1:], ("AAAAA", "high")], "row 1024"),
        ([("gene", 1), ("other", 2)], "no level table"),
    ],
)
def test_a_bad_table_is_refused(analyse, simulated, tmp_path, rows, message):
    (tmp_path / "levels.tsv").write_text("".join(f"{kmer}\t{level}\n" for kmer, level in rows))
    with pytest.raises(InputError, match=message):
        analyse(**files(simulated), levels=tmp_path / "levels.tsv")
