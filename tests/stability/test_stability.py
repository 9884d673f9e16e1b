import numpy as np
import polars as pl
import pybigtools
import pytest

from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.folding import folding_available
from models.formats.tracks import track_sums
from models.simulate.isoforms import simulate_genes, write_gtf
from models.simulate.reads import write_fasta
from models.simulate.stability import simulate_rnas, stability_example
from models.stability.rnas import load_rnas
from models.stability.sequence import kmer_codes, longest_frame
from tests.in_process import analyse, figure_titles, run_until
from tests.needs import absent


def write(table, path):
    table.write_csv(path, separator="\t")
    return path


def test_the_example_through_the_command(run, tmp_path):
    if not folding_available():
        absent("ViennaRNA")
    example = stability_example(tmp_path)
    result = run("stability", **example.inputs, **example.params)
    rows = {row["determinant"]: row for row in result.table("determinants").iter_rows(named=True)}
    assert figure_titles(result) == ["Determinants of stability"]
    assert list(rows) == ["sequence", "tail_length", "folding", "pooled", "shuffled"]
    assert min(rows[name]["low"] for name in ("sequence", "folding", "pooled")) > 0.7
    assert all(rows[name]["low"] < 0.5 < rows[name]["high"] for name in ("tail_length", "shuffled"))


def test_sequence_reaches_the_codon_baseline(data):
    path = data / "nanoid" / "stability" / "human_cds.tsv.gz"
    aurocs = analyse("stability", half_lives=path, half_life_column="human_PC1", folding="off").summary[
        "auroc"
    ]["gene"]
    assert aurocs["sequence"] >= 0.73
    assert aurocs["shuffled"] == pytest.approx(0.5, abs=0.05)


def test_isoforms_of_a_gene_cannot_tell_on_each_other(tmp_path):
    rng = np.random.default_rng(0)
    genes = simulate_rnas(rng, 100, 150).drop("tail_length").with_columns(half_life=rng.random(100))
    isoforms = genes.join(pl.DataFrame({"copy": range(3)}), how="cross").with_columns(
        isoform_id=pl.format("{}.{}", "gene_id", "copy")
    )
    fasta = write_fasta(tmp_path / "rnas.fa", dict(isoforms.select("isoform_id", "sequence").iter_rows()))
    table = write(isoforms.drop("sequence"), tmp_path / "table.tsv")
    result = analyse("stability", half_lives=table, sequences=fasta, folds=2, folding="off", longest_kmer=6)
    assert result.summary["auroc"]["isoform"]["sequence"] < 0.65
    with pytest.raises(InputError, match="names no genes"):
        analyse("stability", half_lives=write(isoforms.drop("gene_id"), table))


@pytest.fixture(scope="module")
def genes(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("genes"), np.random.default_rng(0)
    genome, isoforms = simulate_genes(rng, 80)
    half_lives = {f"gene{number}": float(value) for number, value in enumerate(rng.permutation(80))}
    rows = [("isoform", each.name, each.gene, half_lives[each.gene]) for each in isoforms.values()]
    rows += [("gene", gene, gene, value) for gene, value in half_lives.items()]
    table = pl.DataFrame(rows, ["unit", "feature_id", "gene_id", "half_life"], orient="row")
    inputs = {
        "half_lives": write(table, folder / "rates.tsv"),
        "annotation": write_gtf(folder / "genes.gtf", isoforms.values()),
    }
    return genome, isoforms, half_lives, inputs


def test_a_gene_has_its_constitutive_exons(genes, tmp_path):
    genome, isoforms, _, inputs = genes
    with run_until(
        "features", "stability", **inputs, reference=write_fasta(tmp_path / "genome.fa", {"1": genome})
    ) as job:
        sequences = dict(load_rnas(job).select("feature_id", "sequence").collect().iter_rows())

    def spliced(exons):
        return "".join(genome[start:end] for start, end in exons)

    first, _, *rest = isoforms["gene0-short"].exons
    assert sequences["gene0"] == spliced([first, *rest])
    assert sequences["gene1-full"] == spliced(isoforms["gene1-full"].exons)[::-1].translate(
        str.maketrans("ACGT", "TGCA")
    )


def test_tracks_and_read_depth(genes, tmp_path):
    """Peaks lie on the strand of unstable genes, and opposite the others. Coverage follows depth."""
    genome, isoforms, half_lives, inputs = genes
    full = [each for each in isoforms.values() if each.name.endswith("full")]
    lines = [
        f"chr1\t{each.exons[2][0]}\t{each.exons[2][0] + 60}\tp\t0\t"
        f"{'+-'[(each.strand == '-') == (half_lives[each.gene] < 40)]}\n"
        for each in full
    ]
    (tmp_path / "peaks.bed").write_text("".join(lines))
    noise = np.random.default_rng(1).normal(0, 15, 80)
    reads = {
        gene: int(100 + value + noise[number]) for number, (gene, value) in enumerate(half_lives.items())
    }
    coverage = [("chr1", each.exons[0][0], each.exons[-1][1], float(reads[each.gene])) for each in full]
    pybigtools.open(str(tmp_path / "ribo.bw"), "w").write({"chr1": len(genome)}, coverage)
    table = (
        pl.read_csv(inputs["half_lives"], separator="\t")
        .filter(unit="gene")
        .with_columns(reads=pl.col("gene_id").replace_strict(reads))
    )
    result = analyse(
        "stability", half_lives=write(table, tmp_path / "rates.tsv"), annotation=inputs["annotation"],
        binding=tmp_path / "peaks.bed", translation=tmp_path / "ribo.bw", folds=2,
    )  # fmt: skip
    rows = {
        name: values
        for name, *values in result.table("determinants")
        .select("determinant", "auroc", "auroc_at_equal_depth")
        .iter_rows()
    }
    assert list(rows) == ["translation", "binding", "read_depth", "pooled", "shuffled"]
    assert min(rows["binding"]) > 0.95
    assert rows["translation"][0] > 0.8 > 0.7 > rows["translation"][1]


@pytest.mark.parametrize("seed", range(3))
def test_track_sums_match_a_count_of_bases(tmp_path, seed):
    rng = np.random.default_rng(seed)
    steps = [
        (chrom, 10 * n, 10 * n + int(rng.integers(1, 11)), int(rng.integers(-8, 9)) / 4)
        for chrom in ("1", "2")
        for n in range(50)
    ]
    bases = {chrom: np.zeros(700) for chrom in ("1", "2", "3")}
    for chrom, start, end, value in steps:
        bases[chrom][start:end] = value
    wanted = [(str(rng.integers(1, 4)), *sorted(rng.integers(0, 700, 2).tolist()), "+") for _ in range(60)]
    intervals = pl.DataFrame(wanted, ["chrom", "start", "end", "strand"], orient="row").with_columns(
        chrom="chr" + pl.col("chrom")
    )
    (tmp_path / "graph").write_text(
        "track type=bedGraph\n" + "".join("\t".join(map(str, step)) + "\n" for step in steps)
    )
    pybigtools.open(str(tmp_path / "track.bw"), "w").write({"1": 500, "2": 500}, steps)
    for name in ("graph", "track.bw"):
        file = InputFile.from_path(tmp_path / name)
        assert track_sums(file, intervals) == pytest.approx(
            [bases[chrom][start:end].sum() for chrom, start, end, _ in wanted]
        )
        with pytest.raises(InputError, match="No contig of"):
            track_sums(file, intervals.with_columns(chrom=pl.lit("X")))
    whole = (tmp_path / "track.bw").read_bytes()
    (tmp_path / "track.bw").write_bytes(whole[: len(whole) * (seed + 1) // 6])
    with pytest.raises(InputError, match="truncated or damaged"):
        track_sums(InputFile.from_path(tmp_path / "track.bw"), intervals)


def test_frames_and_kmers():
    assert longest_frame("CATGTAACCATGAAACCCTGATT") == "ATGAAACCC"
    assert longest_frame("CCCC") == ""
    assert kmer_codes("ACGNTT", 2).tolist() == [1, 6, -1, -1, 15]


def test_refusals_name_the_cause(refusal, tmp_path):
    rnas, path = simulate_rnas(np.random.default_rng(0), 50, 30), tmp_path / "table.tsv"
    assert "no column 'half_life'" in refusal("stability", half_lives=write(rnas.drop("half_life"), path))
    for table, message in (
        (rnas[:20], "fewer than 40 genes"),
        (rnas.select("gene_id", "half_life"), "Nothing is known"),
        (pl.concat([rnas, rnas]), "more than once"),
        (rnas.with_columns(sequence=pl.lit("MEEPQ")), "not of nucleotides"),
        (pl.concat(rnas.with_columns(condition=pl.lit(name)) for name in "ab"), "holds the conditions a, b"),
    ):
        with pytest.raises(InputError, match=message):
            analyse("stability", half_lives=write(table, path))
