"""signal-align on simulated reads, whose true intervals are known."""

import uuid
from array import array
from dataclasses import replace

import numpy as np
import polars as pl
import pysam
import pytest

from benchmarks.signal_data import ReadSet
from models.errors import InputError
from models.signal import shards
from models.signal.aligner import Aligner
from models.signal.chemistry import CHEMISTRIES
from models.signal.levels import built_in_table
from models.signal.tasks import CpuBackend
from models.simulate.reads import random_sequence
from models.simulate.signal import Molecule, Transcript, simulate_run
from tests.signal.helpers import (
    KEYS,
    bases,
    drop_tags,
    files,
    pod5_reads,
    rewrite_bam,
    share_near_truth,
    write_pod5,
)

NEAR = 0.8


def test_the_command_places_spliced_reads_on_both_strands(run, simulated):
    outcome = run("signal-align", **files(simulated))
    assert outcome.summary["statuses"] == {"aligned": 12}
    assert outcome.summary["chemistry"] == "RNA002"
    assert outcome.table("reads")["used_moves"].all()
    assert share_near_truth(outcome, simulated) > NEAR
    assert dict(outcome.table("reads")["strand"].value_counts().iter_rows()) == {"+": 6, "-": 6}


def test_means_are_the_scaled_samples_of_intervals_that_tile_the_read(clean, simulated):
    scaling = {row["read_id"]: row for row in clean.table("reads").iter_rows(named=True)}
    for read in pod5_reads(simulated.pod5):
        rows, row = bases(clean).filter(read_id=str(read.read_id)).sort("start"), scaling[str(read.read_id)]
        current = read.signal * row["scale"] + row["shift"]
        pieces = [
            current[start : start + length] for start, length in rows.select("start", "length").iter_rows()
        ]
        np.testing.assert_allclose(rows["mean"], [piece.mean() for piece in pieces], atol=0.01)
        np.testing.assert_allclose(rows["sd"], [piece.std(ddof=1) for piece in pieces], atol=0.05)
        assert ((rows["start"] + rows["length"])[:-1] == rows["start"][1:]).all()
        assert rows["position"].is_sorted(descending=row["strand"] == "+")


@pytest.mark.parametrize("chemistry", CHEMISTRIES)
@pytest.mark.parametrize("moves", [True, False])
def test_both_chemistries_with_and_without_moves(analyse, genes, tmp_path, chemistry, moves):
    contigs, transcripts = genes
    run = simulate_run(tmp_path, "run", contigs, [Molecule(t) for t in transcripts * 4], chemistry, moves)
    outcome = analyse(**files(run))
    assert outcome.summary["chemistry"] == chemistry
    assert outcome.summary["samples"]["run"]["reads_with_moves"] == 8 * moves
    assert share_near_truth(outcome, run) > NEAR


def test_a_shifted_level_is_measured_where_it_is(analyse, genes, tmp_path):
    contigs, (_, minus) = genes
    molecules = [Molecule(minus, shifts_pa={300: shift}) for shift in (0, 9) for _ in range(15)]
    run = simulate_run(tmp_path, "run", contigs, molecules)
    shifted = pl.col("read_id").is_in([read.read_id for read in run.reads[15:]])
    change = (pl.col("mean").filter(shifted).median() - pl.col("mean").filter(~shifted).median()).alias(
        "change"
    )
    position, change_pa = (
        bases(analyse(**files(run))).group_by("position").agg(change).drop_nulls().sort("change").row(-1)
    )
    assert position == minus.positions[300] + 1
    assert change_pa == pytest.approx(9, abs=2.5)


def clip_hard(record):
    """Turns 40 bases at each end into hard clips."""
    pairs = [(query, position) for query, position in record.get_aligned_pairs(matches_only=True)]
    (first, start), (last, _) = pairs[40], pairs[-41]
    operations = [op for op, length in record.cigartuples for _ in range(length)]
    taken = np.cumsum([op in (pysam.CMATCH, pysam.CINS, pysam.CSOFT_CLIP) for op in operations])
    kept = operations[np.searchsorted(taken, first + 1) : np.searchsorted(taken, last + 1) + 1]
    runs = np.flatnonzero(np.diff(kept, prepend=-1))
    cigar = [
        (kept[at], int(length)) for at, length in zip(runs, np.diff(runs, append=len(kept)), strict=True)
    ]
    total = record.query_length
    record.query_sequence, record.reference_start = record.query_sequence[first : last + 1], start
    record.cigartuples = [(pysam.CHARD_CLIP, first), *cigar, (pysam.CHARD_CLIP, total - last - 1)]


@pytest.mark.parametrize("tags", [(), ("mv", "ts", "ns")])
def test_hard_clips(analyse, simulated, clean, tmp_path, tags):
    bam = rewrite_bam(
        simulated.bam, tmp_path / "run.bam", lambda record: (clip_hard(record), drop_tags(*tags)(record))
    )
    outcome = analyse(**files(simulated, alignments=bam))
    both = bases(outcome).join(bases(clean), on=KEYS)
    assert outcome.table("reads")["used_moves"].to_list() == [not tags] * 12
    assert len(both) > 5000
    assert (both["start"] == both["start_right"]).mean() > (0.85 if tags else 0.97)


@pytest.mark.parametrize("tags", [(), ("mv",)])
def test_split_reads_find_their_part_of_the_parent(analyse, simulated, clean, tmp_path, tags):
    reads, places, parents = pod5_reads(simulated.pod5), {}, []
    for number, (first, second) in enumerate(zip(reads[::2], reads[1::2], strict=True)):
        parents.append(
            replace(first, read_id=uuid.UUID(int=number), signal=np.append(first.signal, second.signal))
        )
        places |= {
            str(first.read_id): (parents[-1], 0),
            str(second.read_id): (parents[-1], len(first.signal)),
        }

    def split(record):
        parent, offset = places[record.query_name]
        record.set_tag("pi", str(parent.read_id))
        record.set_tag("sp", offset)
        drop_tags(*tags)(record)

    bam = rewrite_bam(simulated.bam, tmp_path / "run.bam", split)
    outcome = analyse(
        **files(simulated, alignments=bam, signal=write_pod5(tmp_path / "parents.pod5", parents))
    )
    offset = pl.col("read_id").replace_strict({name: offset for name, (_, offset) in places.items()})
    both = bases(outcome).with_columns(pl.col("start") - offset).join(bases(clean), on=KEYS)
    assert outcome.summary["statuses"] == {"aligned": 12}
    assert (both["start"] == both["start_right"]).mean() > (0.85 if tags else 0.999)


def shift_trim(record):
    record.set_tag("ts", record.get_tag("ts") - 700)


def lose_a_move(record):
    table = record.get_tag("mv")
    table[table.index(1, 5)] = 0
    record.set_tag("mv", table)


def reverse_moves(record):
    table = record.get_tag("mv")
    record.set_tag("mv", table[:1] + table[:0:-1])


@pytest.mark.parametrize(
    ("change", "keeps_moves"),
    [
        (shift_trim, False),
        (lose_a_move, False),
        (reverse_moves, False),
        (lambda record: record.set_tag("mv", array("b", [0, 1])), False),
        (lambda record: record.set_tag("mv", "text"), False),
        (lambda record: record.set_tag("ns", 10**9), False),
        (lambda record: record.set_tag("ts", "+", "A"), True),
        (drop_tags("ns"), True),
        (lambda record: setattr(record, "query_sequence", record.query_sequence.replace("T", "N")), True),
    ],
)
def test_odd_tags_cost_at_most_the_moves(analyse, simulated, tmp_path, change, keeps_moves):
    outcome = analyse(**files(simulated, alignments=rewrite_bam(simulated.bam, tmp_path / "run.bam", change)))
    assert share_near_truth(outcome, simulated) > NEAR
    assert outcome.table("reads")["used_moves"].all() or not keeps_moves


def test_every_read_has_a_status_and_a_bad_one_fails_alone(analyse, simulated, tmp_path):
    reads = pod5_reads(simulated.pod5)
    noise = np.random.default_rng(0).normal(600, 100, 30_000).astype(np.int16)
    changed = [
        replace(reads[1], signal=noise),
        replace(reads[2], signal=np.full(30_000, 500, np.int16)),
        replace(reads[3], signal=reads[3].signal[:50]),
        replace(reads[4], signal=reads[7].signal),
        replace(reads[5], calibration=replace(reads[5].calibration, scale=float("nan"))),
    ]

    def unmap(record):
        record.is_unmapped = record.query_name == str(reads[11].read_id)

    bam = rewrite_bam(simulated.bam, tmp_path / "run.bam", unmap)
    outcome = analyse(
        **files(simulated, alignments=bam, signal=write_pod5(tmp_path / "a.pod5", changed + reads[6:]))
    )
    statuses = dict(outcome.table("reads").select("read_id", "status").iter_rows())
    expected = [
        "no_signal",
        "poor_fit",
        "poor_fit",
        "too_short",
        "poor_fit",
        "damaged_signal",
        *["aligned"] * 5,
        "unmapped",
    ]
    assert [statuses[str(read.read_id)] for read in reads] == expected
    assert outcome.summary["statuses"] == {status: expected.count(status) for status in expected}
    assert outcome.summary["quality"]["run"]["verdict"] == "fail"
    assert bases(outcome)["read_id"].n_unique() == 5


def test_signal_that_fits_no_read_is_refused(analyse, simulated, tmp_path):
    reads = [replace(read, signal=read.signal[::-1].copy()) for read in pod5_reads(simulated.pod5)]
    with pytest.raises(InputError, match=r"No read of run could be aligned to its signal \(12 poor_fit\)"):
        analyse(**files(simulated, signal=write_pod5(tmp_path / "a.pod5", reads)))


def test_shards_and_samples_do_not_change_a_read(analyse, simulated, clean, genes, tmp_path, monkeypatch):
    other = simulate_run(tmp_path, "other", genes[0], [Molecule(genes[1][0])] * 3, "RNA004")
    sheet = tmp_path / "sheet.csv"
    sheet.write_text(
        f"sample,alignments,signal\na,{simulated.bam},{simulated.pod5}\nb,{other.bam},{other.pod5}\n"
    )
    monkeypatch.setattr(shards, "_BASES_PER_SHARD", 1000)
    outcome = analyse(samples=sheet, reference=simulated.fasta)
    assert {name: sample["chemistry"] for name, sample in outcome.summary["samples"].items()} == {
        "a": "RNA002",
        "b": "RNA004",
    }
    assert bases(outcome).join(bases(clean), on="read_id", how="semi").equals(bases(clean))
    assert outcome.summary["statuses"] == {"aligned": 15}


@pytest.mark.parametrize("moves", [True, False])
def test_a_long_read_with_true_gaps(analyse, tmp_path, moves):
    """The molecule lacks 60 of the reference's bases, and has 80 that the reference lacks."""
    sequence = random_sequence(np.random.default_rng(2), 12_000)
    run = simulate_run(
        tmp_path, "run", {"rna": sequence}, [Molecule(Transcript("rna", sequence))], moves=moves, error_rate=0
    )
    reference = (
        sequence[:4000]
        + random_sequence(np.random.default_rng(3), 60)
        + sequence[4000:8000]
        + sequence[8080:]
    )
    run.fasta.write_text(f">rna\n{reference}\n")
    bam = rewrite_bam(
        run.bam, tmp_path / "gaps.bam", lambda r: setattr(r, "cigarstring", "4000M60D4000M80I3920M6S")
    )
    found = bases(analyse(**files(run, alignments=bam)))
    index = found["position"].to_numpy() - 1
    assert not ((index >= 4000) & (index < 4060)).any()
    true_start = run.reads[0].start[index - 60 * (index >= 4060) + 80 * (index >= 8060)]
    assert (np.abs(found["start"].to_numpy() - true_start) <= 10).sum() > NEAR * 11_920


def test_a_window_gives_the_whole_reads_intervals(simulated):
    chemistry = CHEMISTRIES["RNA002"]
    aligner = Aligner(built_in_table(chemistry), chemistry, CpuBackend())
    for passage in ReadSet(simulated.bam, simulated.pod5, simulated.fasta).passages():
        whole, window = aligner.align([passage, replace(passage, sites=np.array([50, 1000, 2300]))])
        assert len(window.positions) <= 241
        near = [read.start[read.index_of(1000) - 20 :][:40] for read in (whole, window)]
        assert (near[0] == near[1]).mean() > 0.85
        assert np.corrcoef(np.nan_to_num([window.move_mean, window.expected], nan=95))[0, 1] > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_any_record_and_signal_give_intervals_inside_the_read(simulated, seed):
    rng, chemistry = np.random.default_rng(seed), CHEMISTRIES["RNA002"]
    aligner = Aligner(built_in_table(chemistry), chemistry, CpuBackend())
    for passage in ReadSet(simulated.bam, simulated.pod5, simulated.fasta).passages():
        samples = passage.raw.samples.copy()
        for start in rng.integers(len(samples), size=4):
            samples[start : start + rng.integers(400)] = rng.choice([-32768, 0, 32767, samples[start]])
        timing = replace(passage.timing, moves=None) if rng.random() < 0.5 else passage.timing
        (read,) = aligner.align([replace(passage, raw=replace(passage.raw, samples=samples), timing=timing)])
        assert read.status in ("aligned", "poor_fit")
        assert (
            (read.start >= 0).all()
            and (read.length >= 0).all()
            and (read.start + read.length <= len(samples)).all()
        )
        assert (np.isfinite(read.mean) == (read.length > 0)).all()


@pytest.mark.parametrize(
    ("cigar", "status"), [("30D", "too_short"), ("{n}S40N", "too_short"), ("2000000H40M{rest}S", "too_long")]
)
def test_an_odd_record_fails_alone(analyse, simulated, tmp_path, cigar, status):
    def change(record):
        if record.query_name == simulated.reads[0].read_id:
            record.cigarstring = cigar.format(n=record.query_length, rest=record.query_length - 40)
            record.query_sequence = record.query_sequence if "S" in cigar else None

    outcome = analyse(**files(simulated, alignments=rewrite_bam(simulated.bam, tmp_path / "run.bam", change)))
    assert outcome.summary["statuses"] == {"aligned": 11, status: 1}
