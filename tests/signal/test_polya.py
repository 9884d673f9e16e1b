from dataclasses import replace

import numpy as np
import polars as pl
import pysam
import pytest

from benchmarks.polya_accuracy import median_difference, nanopolish_tails
from benchmarks.signal_data import CURLCAKE, M6A_CURLCAKE
from models.simulate.reads import random_sequence
from models.simulate.signal import Molecule, Transcript, simulate_run
from models.simulate.signal_examples import polya_example
from tests.signal.helpers import drop_tags, files, pod5_reads, real, rewrite_bam, write_pod5


def test_the_command_summarises_each_transcript_without_a_reference(run, tmp_path):
    example = polya_example(tmp_path)
    outcome = run("polya", **example.inputs)
    assert outcome.summary["statuses"] == {"pass": 30}
    for truth in example.truth:
        row = outcome.table("transcripts").filter(chrom=truth["chrom"]).row(0, named=True)
        lengths = outcome.table("reads").filter(chrom=truth["chrom"])["tail_length"].sort()
        assert (row["reads"], row["passed"], row["position"]) == (10, 10, 500)
        assert row["median"] == pytest.approx(truth["true_length"], rel=0.1)
        # Of ten values, the second and the ninth hold the median 98% of the time, and the next pair only 89%.
        assert (row["low"], row["median"], row["high"]) == pytest.approx(
            (lengths[1], lengths.median(), lengths[8]), abs=0.06
        )


@pytest.mark.parametrize("chemistry", ["RNA002", "RNA004"])
@pytest.mark.parametrize("moves", [True, False])
def test_simulated_lengths_on_both_strands(analyse, genes, tmp_path, chemistry, moves):
    molecules = [Molecule(transcript, tail_nt=nt) for nt in (0, 20, 100, 500) for transcript in genes[1] * 4]
    run = simulate_run(tmp_path, "run", genes[0], molecules, chemistry, moves)
    reads = analyse("polya", **files(run)).table("reads")
    reads = reads.with_columns(
        true=pl.col("read_id").replace_strict({r.read_id: r.tail_nt for r in run.reads})
    )
    assert (reads.filter(true=0)["status"] == "no_tail").sum() >= 7
    assert set(reads.select("strand", "position").iter_rows()) == {("+", 2200), ("-", 101)}
    for length_nt in (20, 100, 500):
        found = reads.filter(true=length_nt)
        assert (found["status"] == "pass").all()
        assert found["tail_length"].median() == pytest.approx(length_nt, rel=0.1, abs=3)


def test_a_read_that_starts_inside_its_tail_has_no_length(analyse, simulated, tmp_path):
    cuts = {read.read_id: read.start[-1] - 1000 for read in simulated.reads}
    reads = [
        replace(read, signal=read.signal[cuts[str(read.read_id)] :]) for read in pod5_reads(simulated.pod5)
    ]
    bam = rewrite_bam(simulated.bam, tmp_path / "run.bam", drop_tags("mv", "ts", "ns"))
    outcome = analyse("polya", alignments=bam, signal=write_pod5(tmp_path / "cut.pod5", reads))
    assert outcome.summary["statuses"] == {"no_adapter": 12}
    assert outcome.summary["quality"]["run"]["verdict"] == "fail"
    assert outcome.table("transcripts").select("reads", "passed", "median").rows() == [(6, 0, None)] * 2


def test_on_a_genome_transcripts_are_clusters_of_ends(analyse, tmp_path):
    genome = random_sequence(np.random.default_rng(0), 80_000)
    molecules = [
        Molecule(
            Transcript("gene", genome[start : start + 400], "chr1", "+", [(start, start + 400)]),
            last=400 - trimmed,
            tail_nt=nt,
        )
        for start, nt in ((1000, 40), (70_000, 120))
        for trimmed in (0, 5, 30)
    ]
    table = analyse("polya", **files(simulate_run(tmp_path, "run", {"chr1": genome}, molecules))).table(
        "transcripts"
    )
    assert table.select("position", "passed", "low").rows() == [(1395, 3, None), (70_395, 3, None)]
    assert table["median"].to_list() == pytest.approx([40, 120], rel=0.15)


def test_curlcakes_agree_with_nanopolish_and_more_reads_pass(analyse, data):
    sets = (CURLCAKE, M6A_CURLCAKE)
    own = pl.concat(
        analyse("polya", alignments=s.bam, signal=s.signal).table("reads").filter(status="pass") for s in sets
    )
    peer = pl.concat(map(nanopolish_tails, sets))
    assert median_difference(own, peer) <= 6
    assert len(own) >= 140 > len(peer)


def test_rna004_borders_are_dorados(analyse, data):
    inputs = real(data, "rna004_betagal", "dorado.bam", "reads.pod5")
    with pysam.AlignmentFile(str(inputs["alignments"])) as bam:
        borders = {record.query_name: record.get_tag("pa")[1:3] for record in bam if record.has_tag("pa")}
    reads = analyse("polya", **inputs).table("reads").filter(status="pass")
    differences = reads.select("tail_start", "tail_end").to_numpy() - [
        borders[name] for name in reads["read_id"]
    ]
    assert len(reads) >= 33
    assert (np.median(np.abs(differences), axis=0) < 50).all()


def test_real_split_reads_have_their_own_tails(analyse, data):
    outcome = analyse("polya", **real(data, "ecoli23s", "ivt.bam", "ivt.pod5"))
    with pysam.AlignmentFile(str(data / "signal/ecoli23s/ivt.bam")) as bam:
        offsets = {record.query_name: record.get_tag("sp") for record in bam if record.has_tag("sp")}
    reads = outcome.table("reads").filter(pl.col("read_id").is_in(list(offsets)), status="pass")
    assert len(reads) > 20
    assert all(start > offsets[name] for name, start in reads.select("read_id", "tail_start").iter_rows())
