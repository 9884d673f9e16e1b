"""Every real RNA set, and agreement with the peers' stored intervals."""

import numpy as np
import polars as pl
import pytest

from benchmarks.signal_agreement import (
    correlation,
    levels,
    median_distance_pa,
    own_intervals,
    peer_intervals,
    separation,
)
from benchmarks.signal_data import BETA_GAL, CURLCAKE, IVT_23S, NATIVE_23S, TRNA, strip_moves
from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.fast5 import read_basecalls
from models.formats.raw import inspecting
from models.signal.chemistry import chemistry_of_run
from tests.signal.helpers import KEYS, bases, real

pytestmark = pytest.mark.usefixtures("data")


def own_levels(analyse, reads, given=None, chemistry="RNA002"):
    given = given or reads
    outcome = analyse(alignments=given.bam, signal=given.signal, reference=given.fasta)
    assert (
        outcome.table("reads").filter(pl.col("status") != "unmapped")["status"] == "aligned"
    ).mean() >= 0.98
    return levels(own_intervals(outcome.folder), reads, chemistry)


@pytest.mark.parametrize("moves", [True, False])
def test_23s_agrees_with_nanopolish_and_shows_its_modifications(analyse, tmp_path, moves):
    sets = (NATIVE_23S, IVT_23S)
    own = [own_levels(analyse, reads, None if moves else strip_moves(reads, tmp_path)) for reads in sets]
    peer = pl.concat(levels(peer_intervals(reads, "nanopolish"), reads) for reads in sets)
    assert correlation(pl.concat(own), peer) >= 0.94
    assert median_distance_pa(pl.concat(own)) <= 2.7
    assert separation(*own, 2030) >= 0.45
    assert separation(*own, 2580) >= 0.75
    assert separation(*own, 2350) < 0.4  # no known modification


def test_curlcakes_agree_with_nanopolish(analyse):
    own = own_levels(analyse, CURLCAKE)
    assert correlation(own, levels(peer_intervals(CURLCAKE, "nanopolish"), CURLCAKE)) >= 0.965
    assert median_distance_pa(own) <= 2.2


@pytest.mark.parametrize(("reads", "tool", "least"), [(TRNA, "remora", 0.88), (BETA_GAL, "f5c", 0.95)])
def test_rna004_agrees_with_the_peers(analyse, reads, tool, least):
    peer = levels(peer_intervals(reads, tool), reads, "RNA004")
    assert correlation(own_levels(analyse, reads, chemistry="RNA004"), peer) >= least


def test_a_spliced_genome_gives_the_transcripts_intervals_on_both_strands(analyse, data):
    lifted = []
    for line in (data / "signal/curlcake/genome.bed").read_text().splitlines():
        _, start, _, name, _, strand, *_, sizes, offsets = line.split("\t")
        exons = zip(offsets.strip(",").split(","), sizes.strip(",").split(","), strict=True)
        on_genome = (
            np.concatenate([int(start) + int(offset) + np.arange(int(size)) for offset, size in exons]) + 1
        )
        on_genome = on_genome[::-1] if strand == "-" else on_genome
        lifted.append(
            pl.DataFrame({"chrom": name, "position": np.arange(len(on_genome)) + 1, "lifted": on_genome})
        )
    transcript = bases(analyse(**real(data, "curlcake", "unmod.bam", "unmod.fast5")))
    transcript = transcript.join(pl.concat(lifted), on=["chrom", "position"]).select(
        "read_id", "start", position="lifted"
    )
    genome = analyse(**real(data, "curlcake", "unmod.genome.bam", "unmod.fast5", "genome.fa"))
    assert genome.table("reads")["used_moves"].all()
    same = (
        bases(genome)
        .join(transcript, on=KEYS)
        .group_by("strand")
        .agg(pl.len(), share=(pl.col("start") == pl.col("start_right")).mean())
    )
    assert len(same) == 2 and same["len"].min() > 30_000 and same["share"].min() > 0.97


@pytest.mark.parametrize(
    ("folder", "bam", "signal", "aligned", "with_moves"),
    [
        ("curlcake", "m6A.bam", "m6A.fast5", 50, 50),
        ("rluc", "guppy6.bam", "guppy6.vbz.fast5", 23, 23),
        ("rluc", "dorado.bam", "reads.pod5", 23, 0),
        ("actb", "wt1.bam", "wt1.pod5", 6, 6),
        ("actb", "kd1.bam", "kd1.pod5", 6, 6),
        ("sequins", "reads.bam", "reads.blow5", 20, 0),
    ],
)
def test_every_other_set_aligns(analyse, data, folder, bam, signal, aligned, with_moves):
    outcome = analyse(**real(data, folder, bam, signal))
    (sample,) = outcome.summary["samples"].values()
    assert (sample["statuses"]["aligned"], sample["reads_with_moves"]) == (aligned, with_moves)
    assert outcome.table("reads")["residual"].median() < 4.5


@pytest.mark.parametrize(
    ("name", "count"), [("guppy2_events", 1), ("albacore_events", 1), ("three_basecalls", 3)]
)
def test_each_basecall_of_a_single_read_file_lends_its_own_moves(analyse, data, tmp_path, name, count):
    file = InputFile.from_path(data / "signal" / "single_read" / f"{name}.fast5")
    with inspecting(file) as fast5:
        (read_id,) = fast5.read_ids()
        sequences = [call.sequence for call in fast5.basecalls(read_id)]
    assert len(sequences) == count
    assert next(read_basecalls(file))[1].sequence == sequences[0]
    for sequence in sequences:
        (tmp_path / "self.fa").write_text(f">self\n{sequence}\n")
        (tmp_path / "self.sam").write_text(
            f"@SQ\tSN:self\tLN:{len(sequence)}\n{read_id}\t0\tself\t1\t60\t{len(sequence)}M\t*\t0\t0\t{sequence}\t*\n"
        )
        outcome = analyse(alignments=tmp_path / "self.sam", signal=file.path, reference=tmp_path / "self.fa")
        assert outcome.table("reads").select("status", "used_moves").row(0) == ("aligned", True)


def test_a_tombo_file_gives_the_signal_of_its_pod5(analyse, data):
    inputs = real(data, "ecoli23s", "wt.bam", "wt.pod5")
    single = bases(analyse(**inputs | {"signal": data / "signal/single_read/vbz_tombo.fast5"}))
    assert single.equals(bases(analyse(**inputs)).filter(read_id=single["read_id"][0]))


def test_rna004_is_known_in_spite_of_its_labels(data):
    with inspecting(InputFile.from_path(data / "signal/rna004_standard/rna004_pt_50.pod5")) as container:
        (facts,) = container.run_facts()
    assert (facts.kit, facts.experiment_type) == ("sqk-rna002", "genomic_dna")
    assert chemistry_of_run(facts, "file") == "RNA004"


@pytest.mark.parametrize("name", ["dna_r9.fast5", "cdna_r10.pod5"])
def test_dna_is_refused_by_name(refusal, analyse, data, tmp_path, name):
    inputs, dna = real(data, "ecoli23s", "wt.bam", "wt.pod5"), data / "signal" / "not_rna" / name
    assert f"{name} holds DNA or cDNA" in refusal("signal-align", **inputs | {"signal": dna})
    (tmp_path / "a.pod5").symlink_to(inputs["signal"])
    (tmp_path / name).symlink_to(dna)
    with pytest.raises(InputError, match=f"{name} holds DNA or cDNA"):
        analyse("polya", **inputs | {"signal": tmp_path})


def test_real_mix_ups_are_refused(analyse, data):
    with pytest.raises(InputError, match="matches none of its 23"):
        analyse(**real(data, "rluc", "guppy6.bam", "raw.gzip.fast5"))
    with pytest.raises(InputError, match="mixes chemistries"):
        analyse(**real(data, "ecoli23s", "wt.bam", "../rna004_trna/reads.pod5"))
    with pytest.raises(InputError, match="no aligned reads"):
        analyse(**real(data, "ecoli23s", "wt.unaligned.bam", "wt.pod5"))
