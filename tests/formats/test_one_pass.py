"""Kinds that read a large BAM once. Limits are lowered, so that even a small file is only sampled first."""

import gzip
import shutil

import numpy as np
import polars as pl
import pysam
import pytest
from polars.testing import assert_frame_equal

from models.errors import InputError
from models.formats.inputs import open_inputs
from models.pileup.store import stored_site_count
from models.simulate.editing import Gene, edited_reads
from models.simulate.modifications import simulate_calls
from models.simulate.reads import random_sequence, write_bam, write_fasta
from tests.formats.layer import write_reads
from tests.formats.test_alignments import reblocked
from tests.in_process import analyse, run_until

CONTIGS = {name: random_sequence(np.random.default_rng(n), 900) for n, name in enumerate("abc")}
GENES = [Gene("a", [(0, 200), (500, 700)]), Gene("a", [(150, 600)], True), Gene("c", [(0, 400)])]
EDITED = GENES[0].cytosines(CONTIGS)[20]


@pytest.fixture
def shrink(monkeypatch):
    def shrink():
        for name, value in {
            "formats.indexing._MIN_SAMPLED_BYTES": 0,
            "formats.indexing._MIN_SAMPLED_BASES": 1000,
            "formats.indexing._MIN_PROBES": 4,
            "formats.indexing._PROBE_BYTES": 100_000,
            "formats.one_pass._BASES_PER_SHARD": 20_000,
            "pileup.partial._HELD_BYTES": 0,
            "pileup.partial._WORK_PER_MARK": 20,
            "editing.stages._SITES_PER_SHARD": 1000,
            "psi.detect.stages._SITES_PER_SHARD": 1000,
            "modifications.count._SITES_PER_SHARD": 500,
        }.items():
            monkeypatch.setattr(f"models.{name}", value)

    return shrink


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("one-pass"), np.random.default_rng(0)
    reads = [
        read
        for gene, levels in zip(GENES, [{EDITED: 0.3}, {}, {}], strict=True)
        for read in edited_reads(rng, CONTIGS, gene, 1000, levels)
    ]
    return {
        "alignments": write_bam(folder / "reads.bam", CONTIGS, reads),
        "reference": write_fasta(folder / "reference.fa", CONTIGS),
    }


def changed(study, path, change):
    with pysam.AlignmentFile(study["alignments"]) as source:
        reads = list(source)
        change(reads)
        return study | {"alignments": write_reads(path, source.header, reads)}


def is_sampled(inputs):
    with run_until("pass", "psi-detect", **inputs) as job:
        (bam,) = open_inputs(job).files
        return bam.path == inputs["alignments"] and bam.index.fates.sum() < 2000


def odd_records_between_the_probes(reads):
    reads[600].flag, reads[601].flag, reads[602].mapping_quality = 256, 1024, 0
    reads[603].query_qualities = None
    reads.insert(610, reads.pop())


@pytest.mark.parametrize("order", ["abc", "cba"])
def test_a_sampled_file_gives_the_counts_and_tallies_of_a_whole_one(study, shrink, tmp_path, order):
    inputs = changed(study, tmp_path / "reads.bam", odd_records_between_the_probes)
    inputs["reference"] = write_fasta(tmp_path / "reference.fa", {name: CONTIGS[name] for name in order})
    whole = [analyse(kind, **inputs) for kind in ("psi-detect", "editing")]
    shrink()
    assert is_sampled(inputs)
    detected, edited = (analyse(kind, **inputs) for kind in ("psi-detect", "editing"))
    assert_frame_equal(detected.table("sites"), whole[0].table("sites"))
    assert detected.summary == whole[0].summary
    assert edited.summary["records"] == whole[1].summary["records"]
    assert edited.summary["records"]["reads"]["records"] == 3000
    # The scorer learns from other reads, so only what is counted is exactly the same.
    counted = ["chrom", "position", "strand", "depth", "u_reads", "called"]
    assert_frame_equal(edited.table("sites")[counted], whole[1].table("sites")[counted])
    assert edited.table("sites").filter("called")["position"].to_list() == [EDITED + 1]
    assert_frame_equal(*(each.table("reads").drop("probability") for each in (edited, whole[1])))


def test_a_sample_of_many_files_gives_the_same_sites_and_keeps_each_about_once(tmp_path, monkeypatch):
    contigs = {f"c{number}": CONTIGS["a"][number:][:300] for number in range(60)}
    rng, fasta = np.random.default_rng(0), write_fasta(tmp_path / "genes.fa", contigs)
    reads = [read for name in contigs for read in edited_reads(rng, contigs, Gene(name, [(0, 300)]), 20, {})]
    parts = [write_bam(tmp_path / f"{part}.bam", contigs, reads[part::20]) for part in range(20)]
    whole = analyse("psi-detect", alignments=write_bam(tmp_path / "all.bam", contigs, reads), reference=fasta)
    monkeypatch.setattr("models.formats.one_pass._BASES_PER_SHARD", 100_000)
    monkeypatch.setattr("models.pileup.partial._HELD_BYTES", 0)
    split = analyse("psi-detect", alignments=parts, reference=fasta)
    assert split.table("sites").drop("sample").equals(whole.table("sites").drop("sample"))
    with run_until("test", "psi-detect", alignments=parts, reference=fasta) as job:
        kept, summed = (
            sum(
                stored_site_count(path)
                for folder in job.shard_folders(stage)
                for path in folder.glob("*.sites")
            )
            for stage in ("pass", "count")
        )
        assert len(job.shard_folders("pass")) > 2 and kept < 1.2 * summed


def test_modifications_do_not_depend_on_where_the_file_is_cut(shrink, tmp_path, monkeypatch):
    inputs = {
        "alignments": simulate_calls(tmp_path / "calls.bam", CONTIGS["a"][:300], [], 70),
        "reference": write_fasta(tmp_path / "gene.fa", {"gene": CONTIGS["a"][:300]}),
    }
    whole = analyse("modifications", **inputs)
    shrink()
    monkeypatch.setattr("models.formats.indexing._RECORDS_PER_RUN", 1)
    monkeypatch.setattr("models.formats.one_pass._BASES_PER_SHARD", 300)
    cut = analyse("modifications", **inputs)
    assert whole.table("occupancy").select(pl.sum("deleted_reads")).item() > 0
    assert_frame_equal(cut.table("occupancy"), whole.table("occupancy"))
    assert cut.summary == whole.summary


@pytest.mark.parametrize("layout", ["shuffled", "two sorted halves", "blocks cut anywhere"])
def test_a_file_that_cannot_be_sampled_gives_the_same_sites(study, shrink, tmp_path, layout):
    expected = analyse("psi-detect", **study).table("sites")
    changes = {
        "shuffled": np.random.default_rng(0).shuffle,
        "two sorted halves": lambda reads: reads.sort(key=lambda read: read.reference_id == 0),
    }
    inputs = changed(study, tmp_path / "reads.bam", changes.get(layout, list))
    if layout not in changes:
        size = len(gzip.decompress(inputs["alignments"].read_bytes()))
        reblocked(inputs["alignments"], range(777, size, 20_001))
    shrink()
    assert not is_sampled(inputs)
    assert_frame_equal(analyse("psi-detect", **inputs).table("sites"), expected)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("reference_start", 800, "has only 900 bases"), ("reference_id", 1, "missing from reference.fa: b")],
)
def test_a_stray_read_between_the_probes_is_refused(study, shrink, tmp_path, field, value, message):
    inputs = changed(study, tmp_path / "reads.bam", lambda reads: setattr(reads[600], field, value))
    inputs["reference"] = write_fasta(tmp_path / "reference.fa", {name: CONTIGS[name] for name in "ac"})
    shrink()
    assert is_sampled(inputs)
    with pytest.raises(InputError, match=message):
        analyse("psi-detect", **inputs)


def test_damage_between_the_probes_and_a_copy_are_refused(study, shrink, tmp_path):
    shrink()
    copy = tmp_path / shutil.copy(study["alignments"], tmp_path / "copy.bam")
    with pytest.raises(InputError, match="would count twice"):
        analyse("psi-detect", **study | {"alignments": [study["alignments"], copy]})
    content = bytearray(copy.read_bytes())
    content[len(content) // 5] ^= 1
    copy.write_bytes(content)
    assert is_sampled(study | {"alignments": copy})
    with pytest.raises(InputError, match="is truncated or damaged"):
        analyse("psi-detect", **study | {"alignments": copy})
