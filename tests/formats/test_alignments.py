import gzip
import json
import shutil
import struct
import zlib
from collections import Counter
from itertools import pairwise

import numpy as np
import pysam
import pytest

from models.errors import InputError
from models.formats.alignments import fate
from models.formats.check import check_alignments
from models.formats.inputs import Region, open_inputs
from models.formats.roles import STAGES_BY_POSITION, STAGES_BY_READ
from models.job import SUMMARY_FILE
from tests.formats.layer import (
    by_position,
    exact_read,
    header_for,
    random_contigs,
    random_reads,
    request_for,
    run_stages,
    write_fasta,
    write_reads,
)

CONTIGS = random_contigs(np.random.default_rng(1), {"chr1": 6000, "chr2": 400, "chrM": 900})
HEADER = header_for(CONTIGS, "coordinate")
READS = random_reads(np.random.default_rng(2), HEADER, CONTIGS, 600)


@pytest.fixture
def fasta(tmp_path):
    return write_fasta(tmp_path / "ref.fa", CONTIGS)


@pytest.fixture
def bam(tmp_path):
    return write_reads(tmp_path / "reads.bam", HEADER, by_position(READS))


@pytest.fixture
def prepare(tmp_path_factory):
    def prepare(alignments, reference, stages=STAGES_BY_POSITION, need_qualities=False):
        request = request_for({"alignments": alignments, "reference": reference}, stages)
        return open_inputs(run_stages(request, tmp_path_factory.mktemp("job")), need_qualities)

    return prepare


def described(chrom, read):
    return read.query_name, chrom, read.reference_start, read.cigarstring, read.query_sequence


def fetched(inputs):
    (shard,) = inputs.region_shards()
    return sorted(described(*pair) for pair in inputs.fetch(inputs.files[0].sample, inputs.regions(shard)))


EXPECTED = sorted(described(read.reference_name, read) for read in READS if not read.flag & 0x900)


@pytest.mark.parametrize("mode", ["wb", "wbu", "w", "wc", "gzip"])
@pytest.mark.parametrize("order", [list, by_position])
def test_every_format_and_order_gives_the_same_reads(mode, order, fasta, prepare, tmp_path):
    (tmp_path / "uploads").mkdir()
    path = tmp_path / "uploads" / "0001"
    write_reads(path, HEADER, order(READS), mode.replace("gzip", "w"), reference_filename=str(fasta))
    if mode == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes()))
    inputs = prepare(path, fasta)
    assert fetched(inputs) == EXPECTED
    assert list(path.parent.iterdir()) == [path]
    assert (inputs.files[0].path == path) == (mode in ("wb", "wbu") and order is by_position)


def test_a_stale_or_broken_index_is_ignored(bam, fasta, prepare):
    pysam.index(str(bam))
    write_reads(bam, HEADER, READS)
    assert fetched(prepare(bam, fasta)) == EXPECTED
    bam.with_suffix(".bam.bai").write_text("rubbish")
    assert fetched(prepare(bam, fasta)) == EXPECTED


def test_a_sample_may_be_several_files_a_folder_or_an_archive(fasta, prepare, tmp_path):
    folder = tmp_path / "run" / "bam_pass"
    folder.mkdir(parents=True)
    parts = [write_reads(folder / f"{part}.bam", HEADER, READS[part::3]) for part in range(3)]
    archive = tmp_path / shutil.make_archive(str(tmp_path / "run"), "tar", folder.parent)
    for given in (parts, folder.parent, archive):
        assert fetched(prepare(given, fasta)) == EXPECTED
    with pytest.raises(InputError, match="would count twice"):
        prepare([parts[0], tmp_path / shutil.copy(parts[0], tmp_path / "copy.bam")], fasta)


@pytest.mark.parametrize("mode", ["wb", "wc"])
def test_the_reference_may_spell_order_and_trim_its_contigs_otherwise(mode, prepare, tmp_path):
    padded = {**CONTIGS, "chr2": CONTIGS["chr2"] + "ACGT" * 50, "unused": "ACGT" * 10}
    original = write_fasta(tmp_path / "original.fa", padded)
    # Each slice of a CRAM then has a checksum of its own, without which a trimmed contig cannot be verified.
    options = {"reference_filename": str(original), "format_options": [b"multi_seq_per_slice=0"]}
    path = write_reads(tmp_path / "reads", header_for(padded), by_position(READS), mode, **options)
    names = {"chrM": "MT", "chr2": "2", "chr1": "1"}
    renamed = {new: CONTIGS[old].lower().replace("t", "u") for old, new in names.items()}
    found = fetched(prepare(path, write_fasta(tmp_path / "ensembl.fa", renamed)))
    assert found == [(name, names[chrom], *rest) for name, chrom, *rest in EXPECTED]


def test_every_record_is_tallied_and_read_once(fasta, prepare, tmp_path):
    odd = [
        exact_read(HEADER, CONTIGS, f"odd{flag}", "chr1", 5, 50, flag=flag) for flag in (4, 512, 1024, 0, 16)
    ]
    odd[0].reference_id = -1
    odd[3].query_qualities = None
    odd[4].query_sequence = None
    path = write_reads(tmp_path / "reads.bam", HEADER, odd + READS)
    inputs = prepare(path, fasta, STAGES_BY_READ, need_qualities=True)
    flags = Counter(read.flag for read in READS)
    fates = dict.fromkeys(["unmapped", "failed_qc", "duplicate", "no_qualities", "no_sequence"], 1)
    fates |= {"primary": len(EXPECTED), "secondary": flags[256], "supplementary": flags[2048]}
    assert inputs.tally("reads") == {"records": 605, **fates}

    job = run_stages(request_for({"alignments": path, "reference": fasta}), tmp_path / "job")
    reported = json.loads((job.stage_folder("records") / SUMMARY_FILE).read_text())["records"]["reads"]
    assert (reported["primary"], reported["primary_without_qualities"]) == (len(EXPECTED) + 1, 1)

    shards = inputs.read_shards(bases_per_shard=5000)
    records = [record for shard in shards for _, _, record in inputs.records(shard)]
    assert len(shards) > 5
    assert [record.query_name for record in records] == [read.query_name for read in odd + READS]
    assert Counter(fate(record, need_qualities=True) for record in records) == fates


@pytest.mark.parametrize("seed", range(8))
def test_shards_cover_each_spanned_position_once_with_all_its_reads(seed, prepare, tmp_path):
    rng = np.random.default_rng(seed)
    contigs = random_contigs(
        rng, {f"c{n}": rng.choice([300, 300, 20_000]) for n in range(rng.integers(1, 30))}
    )
    paths, depths = [], {name: np.zeros(len(sequence), int) for name, sequence in contigs.items()}
    spanned = {name: depth > 0 for name, depth in depths.items()}
    for part in range(2):
        header = header_for({name: contigs[name] for name in rng.permutation(list(contigs))})
        reads = random_reads(rng, header, contigs, 400, prefix=f"part{part}-")
        paths.append(write_reads(tmp_path / f"{part}.bam", header, by_position(reads)))
        for read in reads:
            depths[read.reference_name][read.reference_start : read.reference_end] += not read.flag & 0x900
            spanned[read.reference_name][read.reference_start : read.reference_end] |= not read.flag & 0x100
    inputs = prepare(paths, write_fasta(tmp_path / "ref.fa", contigs))

    shards = inputs.region_shards(bases_per_shard=8000, span_per_shard=30_000)
    assert len(shards) >= 6
    for shard in shards:
        regions = inputs.regions(shard)
        assert all(spanned[chrom][start:end].all() for chrom, start, end in regions)
        for chrom, read in inputs.fetch("0", regions):
            shared = [
                slice(max(start, read.reference_start), min(end, read.reference_end))
                for name, start, end in regions
                if name == chrom and start < read.reference_end and read.reference_start < end
            ]
            assert shared
            for part in shared:
                depths[chrom][part] -= 1
    assert not any(depth.any() for depth in depths.values())


def reblocked(path, cuts):
    """The same BAM in blocks that end at these bytes of its content. A repeated cut gives an empty block."""
    content, packed = gzip.decompress(path.read_bytes()), b""
    for start, end in pairwise([0, *cuts, len(content), len(content)]):
        body = zlib.compress(content[start:end], wbits=31)[10:]
        packed += bytes.fromhex("1f8b08040000000000ff060042430200") + struct.pack("<H", len(body) + 17) + body
    path.write_bytes(packed)
    return path


@pytest.mark.parametrize("stages", [STAGES_BY_POSITION, STAGES_BY_READ])
@pytest.mark.parametrize("layout", ["at records", "with empty blocks", "anywhere", "halves swapped"])
def test_a_large_file_is_indexed_in_pieces(layout, stages, fasta, tmp_path, monkeypatch):
    monkeypatch.setattr("models.formats.prepare._BYTES_PER_PIECE", 2000)
    reads = by_position(READS)
    reads = reads[300:] + reads[:300] if layout == "halves swapped" else reads
    path = write_reads(tmp_path / "reads.bam", HEADER, reads)
    content = gzip.decompress(path.read_bytes())
    borders = [content.index(read.query_name.encode() + b"\0") - 36 for read in reads[::50]]
    cuts = {"anywhere": range(777, len(content), 5000), "with empty blocks": sorted(borders + borders[::2])}
    request = request_for(
        {"alignments": reblocked(path, cuts.get(layout, borders)), "reference": fasta}, stages
    )
    job = run_stages(request, tmp_path / "job")
    inputs = open_inputs(job)
    assert len(job.shard_folders("index")) >= (1 if layout == "anywhere" else 4)
    assert inputs.tally("reads")["records"] == len(READS)
    names = [read.query_name for shard in inputs.read_shards(3000) for _, _, read in inputs.records(shard)]
    assert sorted(names) == sorted(read.query_name for read in READS)
    if stages is STAGES_BY_POSITION:
        assert fetched(inputs) == EXPECTED
        assert (inputs.files[0].path == path) == (layout != "halves swapped")


def test_only_primary_records_need_their_contig_in_the_reference(prepare, tmp_path):
    reads = [read for read in READS if read.reference_name == "chr1" or read.flag & 0x900]
    path = write_reads(tmp_path / "reads.bam", HEADER, by_position(reads))
    inputs = prepare(path, write_fasta(tmp_path / "chr1.fa", {"chr1": CONTIGS["chr1"]}))
    assert fetched(inputs) == [read for read in EXPECTED if read[1] == "chr1"]


def test_a_single_position_can_be_fetched(bam, fasta, prepare):
    inputs = prepare(bam, fasta)
    for position in range(0, 6000, 250):
        found = {
            read.query_name for _, read in inputs.fetch("reads", [Region("chr1", position, position + 1)])
        }
        over = (read for read in READS if read.reference_start <= position < read.reference_end)
        assert found == {read.query_name for read in over if read.reference_id == 0 and not read.flag & 0x900}


@pytest.mark.parametrize("mode", ["wb", "wc", "w"])
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.97])
def test_a_truncated_file_is_refused(mode, kept, fasta, prepare, tmp_path):
    path = write_reads(tmp_path / "reads", HEADER, READS, mode, reference_filename=str(fasta))
    content = path.read_bytes()
    cut = int(len(content) * kept)
    path.write_bytes(content[: content.index(b"55\n", cut) if mode == "w" else cut])
    with pytest.raises(InputError, match="reads is truncated or damaged"):
        prepare(path, fasta)


def test_damage_in_the_middle_is_refused(bam, fasta, prepare):
    content = bytearray(bam.read_bytes())
    content[-300:-250] = bytes(50)
    bam.write_bytes(content)
    with pytest.raises(InputError, match="truncated or damaged"):
        prepare(bam, fasta)


def test_files_without_usable_reads_are_refused_at_submission(fasta, tmp_path):
    def submit(header, reads):
        path = write_reads(tmp_path / "reads.bam", header, reads)
        check_alignments(request_for({"alignments": path, "reference": fasta}), need_qualities=True)

    read = exact_read(HEADER, CONTIGS, "read", "chr1", 0, 50)
    with pytest.raises(InputError, match="empty"):
        submit(HEADER, [])
    read.query_qualities = None
    with pytest.raises(InputError, match="no base qualities"):
        submit(HEADER, [read])
    read.flag, read.reference_id = 4, -1
    for header in (HEADER, header_for({})):
        with pytest.raises(InputError, match="no aligned reads; align them"):
            submit(header, [read])


@pytest.mark.parametrize("mode", ["wb", "wc"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"chrM": None}, "missing from other.fa: chrM"),
        ({"chrM": CONTIGS["chrM"][:500]}, "has only 500 bases"),
        ({"chrM": CONTIGS["chrM"][::-1]}, "not match the reference other.fa"),
        ({"chr1": CONTIGS["chr1"][:3000] + "G" + CONTIGS["chr1"][3000:]}, "not match the reference other.fa"),
    ],
)
def test_another_reference_is_refused(mode, changes, message, fasta, prepare, tmp_path):
    # The CRAM's header points to the right FASTA, which must not be used in place of the given one.
    path = write_reads(tmp_path / "reads", HEADER, by_position(READS), mode, reference_filename=str(fasta))
    contigs = {name: sequence for name, sequence in (CONTIGS | changes).items() if sequence}
    with pytest.raises(InputError, match=message):
        prepare(path, write_fasta(tmp_path / "other.fa", contigs))


def test_cram_uses_no_reference_but_the_given_one(fasta, prepare, tmp_path, monkeypatch):
    """Only secondary records lie on the missing contig, so htslib itself is asked for its bases."""
    reads = [
        exact_read(HEADER, CONTIGS, "read", chrom, 0, 60, flag=256 * (chrom == "chrM")) for chrom in CONTIGS
    ]
    path = write_reads(tmp_path / "reads", HEADER, reads, "wc", reference_filename=str(fasta))
    with pysam.AlignmentFile(path, reference_filename=str(fasta)) as cram:
        (tmp_path / cram.header["SQ"][2]["M5"]).write_text(CONTIGS["chrM"])
    monkeypatch.setenv("REF_PATH", f"{tmp_path}/%s")
    partial = write_fasta(tmp_path / "other.fa", {name: CONTIGS[name] for name in ("chr1", "chr2")})
    try:
        inputs = prepare(path, partial)
    except InputError as error:
        assert "does not match the reference" in str(error)
    else:
        sequences = {record.query_sequence for _, _, record in inputs.records(inputs.read_shards()[0])}
        assert CONTIGS["chrM"][:60] not in sequences


def test_real_human_reads_on_a_trimmed_soft_masked_genome(data, prepare):
    reads = data / "editing" / "reads"
    inputs = prepare(reads / "human_a549_chr9.bam", reads / "human_chr9_1mb.fa")
    with pysam.AlignmentFile(reads / "human_a549_chr9.bam") as bam:
        expected = sorted(described("9", read) for read in bam if not read.flag & 0x904)
    assert fetched(inputs) == expected
