import subprocess
from collections import Counter
from functools import partial

import numpy as np
import polars as pl
import pytest

from benchmarks.editing_inputs import pile_up, prepare
from models.editing.mixture.realign import SAYS_C, SAYS_U, UNDECIDED, realign
from models.editing.vectors import u_call_vectors
from models.formats.bases import C, T
from models.formats.records import read_records
from models.pileup import stream
from models.pileup.columns import DELETION
from models.pileup.counts import count_batches, sum_sites
from models.pileup.sites import SiteCounts, key_contig, key_position, key_reverse
from models.simulate.reads import SimulatedRead, random_sequence, simulate_read, write_bam, write_fasta
from tests.needs import program


@pytest.mark.parametrize(
    ("name", "folder", "fasta", "rows"),
    [("ivt23s_guppy_hac", "reads", "ecoli_23s", 716), ("adeno_wt_minus_sub", "oracle", "adeno_revcomp", 224)],
)
def test_vectors_equal_those_of_the_authors_extractor(data, tmp_path, name, folder, fasta, rows):
    root = data / "editing"
    inputs, regions = prepare([root / folder / f"{name}.bam"], root / "reads" / f"{fasta}.fa", tmp_path)
    found = {}
    for batch in pile_up(inputs, regions, [C]):
        visits, vectors = u_call_vectors(batch)
        names, keys = batch.records.names(), batch.keys[batch.columns.visit_site[visits]]
        for key, read, vector in zip(keys, batch.columns.reads_of(visits), vectors.tolist(), strict=True):
            chrom, strand = inputs.reference.names[key_contig(key)], "+-"[int(key_reverse(key))]
            found[chrom, key_position(key) + 1, names[read], strand] = tuple(vector)
    oracle = pl.read_csv(root / "oracle" / f"{name}.ct_features.tsv.gz", separator="\t").rows()
    assert len(oracle) == rows
    # The authors list only positions that 50 reads cover.
    positions = {row[1] for row in oracle}
    assert {key: vector for key, vector in found.items() if key[1] in positions} == {
        row[:4]: row[4:] for row in oracle
    }


@pytest.mark.parametrize("min_quality", [0, 10])
def test_counts_of_real_spliced_reads_equal_samtools(data, tmp_path, min_quality):
    bam, fasta = (data / "editing/reads" / name for name in ("human_a549_chr9.bam", "human_chr9_1mb.fa"))
    options = ["-B", "-d0", f"-Q{min_quality}", "--ff", "0xF04", "--no-output-ends"]
    options += ["--no-output-ins", "--no-output-del"] * 2
    pileup = subprocess.run([program("samtools"), "mpileup", *options, bam], capture_output=True, text=True)
    expected = {}
    for line in pileup.stdout.splitlines():
        _, position, _, _, calls, _ = line.split("\t")
        for reverse, letters in enumerate(["ACGT", "tgca"]):
            if any(counts := [calls.count(letter) for letter in letters]):
                expected[int(position) - 1, reverse] = counts
    inputs, regions = prepare([bam], fasta, tmp_path)
    sites = sum_sites(count_batches(pile_up(inputs, regions), min_quality))
    assert len(expected) > 10_000
    assert expected == dict(
        zip(zip(sites.position, sites.reverse, strict=True), sites.counts[:, :4].tolist(), strict=True)
    )


@pytest.mark.parametrize("seed", range(4))
def test_counts_do_not_depend_on_files_batches_or_shards(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    contigs = {name: random_sequence(rng, 3000) for name in "abc"}
    reads = []
    for number in range(400):
        contig, borders = rng.choice(list(contigs)), np.sort(rng.choice(3001, 2 * rng.integers(1, 4), False))
        exons = borders.reshape(-1, 2).tolist()
        if np.diff(exons).sum() > 5:
            reads.append(simulate_read(rng, str(number), contig, contigs[contig], exons, rng.random() < 0.5))
    fasta = write_fasta(tmp_path / "reference.fa", contigs)
    inputs, regions = prepare([write_bam(tmp_path / "all.bam", contigs, reads)], fasta, tmp_path)
    whole = sum_sites(count_batches(pile_up(inputs, regions)), min_depth=3)

    reordered = dict(reversed(contigs.items()))
    bams = [write_bam(tmp_path / f"part{i}.bam", [contigs, reordered][i % 2], reads[i::3]) for i in range(3)]
    inputs, _ = prepare(bams, fasta, tmp_path)
    monkeypatch.setattr(stream, "read_records", partial(read_records, batch_bytes=3000))
    tally = Counter()
    shards = [inputs.regions(shard) for shard in inputs.region_shards(bases_per_shard=50_000)]
    pieces = SiteCounts.join(
        [sum_sites(count_batches(pile_up(inputs, shard, tally=tally)), 3) for shard in shards]
    )
    assert len(shards) > 3 and tally["used"] == len(reads)
    for name, array in vars(whole).items():
        np.testing.assert_array_equal(getattr(pieces, name), array)
    site = whole.select(whole.reverse & (whole.contig == 1) & (whole.position > 3)).select(slice(1))
    around = contigs["b"][site.position[0] - 3 : site.position[0] + 4]
    assert "".join("TGCA"[code] for code in site.context[0, ::-1]) == around


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("sequence", "cigar", "verdict"),
    [
        ("GAGGAGACTAGGAGA", [(0, 15)], SAYS_C),
        ("GAGGAGATTAGGAGA", [(0, 15)], SAYS_U),
        ("GAGGAGATTAGGAGA", [(0, 7), (2, 1), (0, 1), (1, 1), (0, 6)], SAYS_U),  # hidden by two gaps
        ("GAGGAGTTAGGAGA", [(0, 6), (0, 1), (2, 1), (0, 7)], SAYS_U),  # the gap put on the site
        ("GAGGAGATAGGAGA", [(0, 7), (2, 1), (0, 7)], UNDECIDED),
        ("GAGGAGAGTAGGAGA", [(0, 15)], UNDECIDED),
        ("===============", [(7, 15)], SAYS_C),
        ("=======T=======", [(7, 7), (8, 1), (7, 7)], SAYS_U),
    ],
)
def test_realignment_finds_the_allele_that_needs_fewer_edits(tmp_path, sequence, cigar, verdict, reverse):
    reference = "GAGGAGACTAGGAGA"
    if reverse:
        reference, sequence = (
            s[::-1].translate(str.maketrans("ACGT", "TGCA")) for s in (reference, sequence)
        )
        cigar = cigar[::-1]
    read = SimulatedRead("read", "a", 0, reverse, cigar, sequence, bytes([20] * len(sequence)))
    bam = write_bam(tmp_path / "read.bam", {"a": reference}, [read])
    inputs, regions = prepare([bam], write_fasta(tmp_path / "a.fa", {"a": reference}), tmp_path)
    (batch,) = pile_up(inputs, regions, [C])
    assert realign(batch.columns)[0].tolist() == [verdict]


def edits(flank, bases):
    """A U in the read fits a C of the flank."""
    row = list(range(len(bases) + 1))
    for expected in flank:
        last, row = row, [row[0] + 1]
        for at, base in enumerate(bases):
            differs = base != expected and (base, expected) != (T, C)
            row.append(min(last[at] + differs, last[at + 1] + 1, row[-1] + 1))
    return row[-1]


def test_realignment_agrees_with_plain_edit_distances(tmp_path):
    rng = np.random.default_rng(0)
    reference = random_sequence(rng, 60)
    reads = [simulate_read(rng, f"r{n}", "a", reference, [(0, 60)], error_rate=0.3) for n in range(20)]
    bam = write_bam(tmp_path / "reads.bam", {"a": reference}, reads)
    inputs, regions = prepare([bam], write_fasta(tmp_path / "a.fa", {"a": reference}), tmp_path)
    (batch,) = pile_up(inputs, regions, [C, T])
    columns = batch.columns
    found, expected = [], []
    for column, verdict in zip(columns.visit_column, realign(columns)[0], strict=True):
        beside = [column - 1, column + 1]
        is_plain = columns.call[column] == C and all(columns.call[beside] == columns.reference[beside])
        if 12 <= column % 60 < 48 and not is_plain:
            end = columns.query[column + 6] + (columns.call[column + 6] != DELETION)
            bases = columns.bases[columns.query[column - 6] : end].tolist()
            left, right = columns.reference[column - 6 : column], columns.reference[column + 1 : column + 7]
            with_c, with_u = (
                min(
                    edits(left, bases[:at])
                    + (bases[at : at + taken] != [allele])
                    + edits(right, bases[at + taken :])
                    for at in range(len(bases) + 1)
                    for taken in (0, 1)
                )
                for allele in (C, T)
            )
            found.append(verdict)
            expected.append(UNDECIDED if with_c == with_u else SAYS_U if with_u < with_c else SAYS_C)
    assert set(expected) == {SAYS_C, SAYS_U, UNDECIDED}
    assert found == expected
