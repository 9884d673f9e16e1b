import gzip
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import psutil
import pysam
import pytest

from models.align.memory import room_for
from models.errors import InputError
from models.simulate.align import example
from tests.formats.layer import job_before
from tests.needs import program

pytest.importorskip("mappy")


def primaries(path):
    with pysam.AlignmentFile(path, check_sq=False) as bam:
        return {read.query_name: read for read in bam.fetch(until_eof=True) if not read.flag & 0x900}


def placement(read):
    return read.reference_name, read.is_reverse, read.reference_start, read.cigarstring


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    return example(tmp_path_factory.mktemp("example"))


def test_the_example_finds_its_truth_and_copies_count_once(simulated, run, tmp_path):
    fastq = simulated.inputs["reads"]
    (tmp_path / "again").write_bytes(
        gzip.compress(
            fastq.read_bytes().replace(b"\n", b"\r\n") + b"@empty\n\n+\n\n@junk x=1\nACGU\n+\n5555\n\n"
        )
    )
    result = run("align", reads=[fastq, tmp_path / "again"], reference=simulated.inputs["reference"])
    assert result.summary["statuses"] == {"aligned": 20, "unmapped": 1, "repeated": 20, "no_basecall": 1}
    for truth, row in zip(simulated.truth, result.table("reads").iter_rows(named=True), strict=False):
        assert abs(row["position"] - truth["true_position"]) <= 5
        assert row["introns"] == truth["true_introns"]
    with pysam.AlignmentFile(result.folder / "aligned.bam") as bam:
        assert (bam.count("chr1"), bam.unmapped) == (20, 1)


def test_the_result_does_not_depend_on_the_batches(simulated, tmp_path, monkeypatch):
    def aligned(name):
        job = job_before("align", None, tmp_path / name, simulated.inputs)
        bam = next(job.stage_folder("merge").rglob("aligned.bam"))
        return len(job.shard_folders("align")), [read.to_string() for read in primaries(bam).values()]

    _, whole = aligned("whole")
    monkeypatch.setattr("models.align.collect._BASES_PER_BATCH", 1500)
    shards, in_batches = aligned("batches")
    assert shards > 5
    assert in_batches == whole


def test_fast5_on_a_genome_agrees_with_minimap2_and_carries_moves(data, run, tmp_path):
    folder = data / "signal" / "curlcake"
    (tmp_path / "run" / "fast5_pass").mkdir(parents=True)
    shutil.copy(folder / "m6A.fast5", tmp_path / "run" / "fast5_pass")
    result = run("align", reads=tmp_path / "run", reference=folder / "genome.fa")
    ours, theirs = primaries(result.folder / "aligned.bam"), primaries(folder / "m6A.genome.bam")
    mapped = [name for name, read in theirs.items() if read.is_mapped]
    assert len(ours) == 53
    assert sum(
        ours[name].get_overlap(theirs[name].reference_start, theirs[name].reference_end) > 0
        for name in mapped
        if ours[name].is_mapped
    ) >= 0.95 * len(mapped)
    assert {read.is_reverse for read in ours.values()} == {False, True}
    for name, read in ours.items():
        assert sum(read.get_tag("mv")[1:]) == read.query_length
        if name in theirs:
            assert read.get_forward_sequence() == theirs[name].get_forward_sequence()
            assert read.get_forward_qualities() == theirs[name].get_forward_qualities()
    # samtools reports each MD or NM tag that disagrees with the CIGAR and the reference.
    genome = shutil.copy(folder / "genome.fa", tmp_path)
    command = [program("samtools"), "calmd", result.folder / "aligned.bam", genome]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""


def test_dorado_tags_survive_from_bam_and_from_fastq(data, run, tmp_path):
    folder = data / "signal" / "ecoli23s"
    source = primaries(folder / "wt.unaligned.bam")
    fastq = tmp_path / "reads.fastq"
    command = [program("samtools"), "fastq", "-T", "mv,ts,ns,pi,sp", folder / "wt.unaligned.bam"]
    fastq.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    results = [
        run("align", reads=reads, reference=folder / "ref.fa", spliced="false")
        for reads in (folder / "wt.unaligned.bam", fastq)
    ]
    from_bam, from_fastq = (primaries(result.folder / "aligned.bam") for result in results)
    theirs = primaries(folder / "wt.bam")
    assert sum(placement(from_bam[name]) == placement(read) for name, read in theirs.items()) >= 0.95 * len(
        theirs
    )
    for name, read in source.items():
        assert set(map(str, read.get_tags())) <= set(map(str, from_bam[name].get_tags()))
        assert all(from_fastq[name].get_tag(tag) == read.get_tag(tag) for tag in ("mv", "ts", "ns"))
        assert placement(from_fastq[name]) == placement(from_bam[name])
    with pysam.AlignmentFile(results[0].folder / "aligned.bam") as bam:
        assert "basecall_model" in bam.header["RG"][0]["DS"]


def test_modification_tags_hold_when_reads_are_realigned_to_the_other_strand(data, run, tmp_path):
    folder = data / "signal" / "rna004_trna"
    with pysam.FastxFile(folder / "ref.fa") as fasta:
        opposite = {
            entry.name: entry.sequence[::-1].translate(str.maketrans("ACGT", "TGCA")) for entry in fasta
        }
    (tmp_path / "ref.fa").write_text("".join(f">{name}\n{bases}\n" for name, bases in opposite.items()))
    result = run("align", reads=folder / "dorado.bam", reference=tmp_path / "ref.fa", spliced="false")
    source, ours = primaries(folder / "dorado.bam"), primaries(result.folder / "aligned.bam")
    assert result.table("reads").filter(pl.col("strand") == "-").height > 20
    for name, read in ours.items():
        expected = source[name].modified_bases_forward
        assert expected
        assert sorted(map(sorted, read.modified_bases_forward.values())) == sorted(
            map(sorted, expected.values())
        )


def test_a_chimeric_read_gets_a_supplementary_record(simulated, run, tmp_path):
    genome = simulated.inputs["reference"].read_text().split()[1]
    (tmp_path / "reads.fastq").write_text(f"@chimera\n{genome[900:1400]}{genome[:300]}\n+\n{'5' * 800}\n")
    result = run("align", reads=tmp_path / "reads.fastq", reference=simulated.inputs["reference"])
    with pysam.AlignmentFile(result.folder / "aligned.bam") as bam:
        second, first = bam
    assert (first.flag, second.flag, second.reference_start) == (0, 2048, 0)
    assert first.get_tag("SA").startswith(f"chr1,1,+,{second.cigarstring},")


@pytest.mark.parametrize("signal", ["rluc/reads.pod5", "rluc/raw.gzip.fast5"])
def test_signal_without_basecalls_gets_the_dorado_command(signal, data, refusal):
    message = refusal("align", reads=data / "signal" / signal, reference=data / "signal" / "rluc" / "ref.fa")
    assert "dorado basecaller" in message
    assert "--emit-moves" in message


def test_a_cut_fastq_and_a_foreign_reference_are_refused(simulated, refusal, tmp_path):
    (tmp_path / "cut.fastq").write_bytes(simulated.inputs["reads"].read_bytes()[:-50])
    message = refusal("align", reads=tmp_path / "cut.fastq", reference=simulated.inputs["reference"])
    assert "cut.fastq is truncated or damaged at the read '@read19'" in message
    (tmp_path / "other.fa").write_text(">other\n" + "ACCGT" * 100)
    assert "None of the 20 reads" in refusal(
        "align", **{**simulated.inputs, "reference": tmp_path / "other.fa"}
    )


def test_without_mappy_the_refusal_names_the_extra(monkeypatch):
    from models.align.check import check

    monkeypatch.setitem(sys.modules, "mappy", None)
    with pytest.raises(InputError, match=r"epipore\[align\]"):
        check(None)


def test_processes_take_turns_with_an_index_that_memory_holds_once():
    entered = threading.Event()

    def load(index_bytes):
        with room_for(index_bytes):
            entered.set()

    with ThreadPoolExecutor() as pool, room_for(memory := psutil.virtual_memory().total):
        pool.submit(load, memory // 1000).result()
        entered.clear()
        pool.submit(load, memory)
        assert not entered.wait(0.3)
    assert entered.is_set()
