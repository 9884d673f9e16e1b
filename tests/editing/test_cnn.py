import numpy as np
import polars as pl
import pysam
import pytest

from models.editing.cnn_network import CurrentNetwork
from models.editing.cnn_windows import Windows, collect_windows, window_path
from models.formats.bases import C, T
from models.formats.inputs import open_inputs
from tests.formats.layer import job_before, write_fasta


def test_the_network_has_the_paper_s_weights():
    assert sum(weight.numel() for weight in CurrentNetwork().parameters()) == 13_407


@pytest.fixture(scope="module")
def flipped(data, run, tmp_path_factory):
    """Real reads on a reference in which some Ts are C, so that every molecule there carries U."""
    folder = data / "signal" / "ecoli23s"
    title, *lines = (folder / "ref.fa").read_text().splitlines()
    bases = list("".join(lines))
    flips = [at for at, base in enumerate(bases) if base == "T"][::6]
    for at in flips:
        bases[at] = "C"
    fasta = write_fasta(tmp_path_factory.mktemp("flipped") / "ref.fa", {title[1:].split()[0]: "".join(bases)})
    inputs = {"alignments": folder / "ivt.bam", "reference": fasta, "signal": folder / "ivt.pod5"}
    return run("editing", **inputs, method="cnn", reads="candidates"), [at + 1 for at in flips]


def test_the_network_is_validated_on_sites_that_it_never_saw(flipped):
    validation = flipped[0].summary["cnn"]["ivt"]["validation"]
    assert validation["sites"] > 500
    assert 0.62 < validation["accuracy"] < 0.85


def test_true_u_calls_score_above_false_ones_and_set_the_level(flipped):
    result, flips = flipped
    calls = result.table("reads").filter(base="U").drop_nulls("probability")
    is_true = pl.col("position").is_in(flips)
    assert calls.filter(is_true)["probability"].mean() > calls.filter(~is_true)["probability"].mean() + 0.03
    sites = calls.group_by("position").agg(real=(pl.col("probability") > 0.8).sum(), scored=pl.len())
    sites = sites.join(result.table("sites"), "position")
    expected = sites["real"] / sites["scored"] * sites["u_reads"] / sites["depth"]
    assert sites["level"].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-3)
    every = result.table("sites")
    assert every.filter(is_true)["called"].mean() > 4 * every.filter(~is_true)["called"].mean()


def test_windows_show_each_read_s_call_on_both_strands_and_across_introns(data, tmp_path):
    folder = data / "signal" / "curlcake"
    bam = folder / "unmod.genome.bam"
    inputs = {"alignments": bam, "reference": folder / "genome.fa", "signal": folder / "unmod.fast5"}
    job = job_before("editing", "currents", tmp_path, inputs, method="cnn")
    prepared = open_inputs(job)
    collect_windows(job, prepared.read_shards()[0])
    with pysam.AlignmentFile(bam) as reads:
        calls = {
            (read.query_name, prepared.reference.origins[read.reference_id] + position): sequence[index]
            for read in reads
            if not read.flag & 0x904 and (sequence := read.query_sequence)
            for index, position in read.get_aligned_pairs(matches_only=True)
        }
    scoring, training = (Windows.load(window_path(job.folder, 0, use)) for use in ("scoring", "training"))
    for windows in (scoring, training):
        shown = [
            calls[name.decode(), place] for name, place in zip(windows.read_ids, windows.places, strict=True)
        ]
        as_t, as_c = np.where(windows.reverse, "A", "T"), np.where(windows.reverse, "G", "C")
        assert (shown == np.where(windows.called == T, as_t, as_c)).all()
        assert 0.2 < windows.reverse.mean() < 0.8
    assert (scoring.reference == C).all()
    # A base shapes its window in the same way on either strand.
    for base in (C, T):
        minus, plus = (
            training.values[strand & (training.called == base), :, 0].mean(0)
            for strand in (training.reverse, ~training.reverse)
        )
        assert np.abs(minus - plus).max() < 3 < np.abs(minus[::-1] - plus).max()


def test_an_eventalign_table_stands_in_for_signal(data, tmp_path):
    reads = data / "editing" / "reads"
    inputs = {
        "alignments": reads / "ivt23s_guppy_hac.bam",
        "reference": reads / "ecoli_23s.fa",
        "signal": data / "editing" / "currents" / "ivt23s_guppy_hac.eventalign.tsv.gz",
    }
    job = job_before("editing", "train network", tmp_path, inputs, method="cnn")
    windows = Windows.load(window_path(job.stage_folder("currents"), 0, "training"))
    assert len(set(windows.read_ids)) == 190
    assert 70 < windows.values[:, :, 0].mean() < 110


def test_cnn_without_signal_is_refused(data, refusal):
    folder = data / "signal" / "ecoli23s"
    message = refusal("editing", alignments=folder / "ivt.bam", reference=folder / "ref.fa", method="cnn")
    assert "ivt has none; give its signal" in message
