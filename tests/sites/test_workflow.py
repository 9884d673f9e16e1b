"""`editing` with every part of its workflow, on simulated reads."""

import subprocess
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2

from models.editing.motif import add_motif
from models.errors import InputError
from models.formats.inputs import open_inputs
from models.simulate.editing import Gene, edited_reads
from models.simulate.reads import random_sequence, write_bam, write_fasta
from tests.formats.layer import exact_read, header_for, job_before, write_reads
from tests.needs import program

GENES = [Gene("chr1", [(100, 1100)]), Gene("chr1", [(2000, 3000)], reverse=True)]
MOTIF = "TATTACATTAT"
MOTIF_SITES = range(200, 1000, 50)
LEVELS = {**dict(zip(MOTIF_SITES, np.linspace(0.3, 0.9, 16), strict=True)), 2500: 0.6}


@dataclass
class Experiment:
    contigs: dict
    inputs: dict


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("experiment"), np.random.default_rng(0)
    bases = list(random_sequence(rng, 3200))
    for site in MOTIF_SITES:
        bases[site - 5 : site + 6] = MOTIF
    bases[2495:2506] = MOTIF[::-1].translate(str.maketrans("ACGT", "TGCA"))
    contigs = {"chr1": "".join(bases)}
    reads = []
    for gene in GENES:
        levels = {at: LEVELS[at] for at in gene.cytosines(contigs) if at in LEVELS}
        reads += edited_reads(rng, contigs, gene, 100, levels)
    bam, fasta = write_bam(folder / "wild type.bam", contigs, reads), write_fasta(folder / "ref.fa", contigs)
    return Experiment(contigs, {"alignments": bam, "reference": fasta})


@pytest.fixture(scope="module")
def result(experiment, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    files = {
        "exclude": "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\n1\t201\trs1\tC\tT\n",
        "annotation": "".join(
            f'chr1\tx\t{kind}\t{start}\t{end}\t.\t{strand}\t.\tgene_id "{gene}"; gene_name "{gene};=a";\n'
            for kind, start, end, strand, gene in [
                ("exon", 101, 1100, "+", "G1"),
                ("CDS", 101, 400, "+", "G1"),
                ("exon", 2001, 3000, "-", "G2"),
            ]
        ),
        "motif": "".join(f"chr1\t{at}\t{at + 1}\n" for at in MOTIF_SITES),
        "truth": "Chromosome;Position;Level\n"
        + "".join(f"chr1;{at + 1};{100 * level:.1f}\n".replace(".", ",") for at, level in LEVELS.items()),
    }
    for role, text in files.items():
        (folder / role).write_text(text)
    # The control covers the plus strand's gene, and shares the site that is excluded anyway.
    reads = edited_reads(np.random.default_rng(1), experiment.contigs, GENES[0], 60, {200: 0.5})
    control = write_bam(folder / "ko.bam", experiment.contigs, reads)
    return run("editing", **experiment.inputs, control=control, **{role: folder / role for role in files})


def site(result, position):
    return result.table("sites").filter(position=position).row(0, named=True)


def test_an_excluded_site_stays_with_its_reason(result):
    excluded = site(result, 201)
    assert (excluded["called"], excluded["filter"]) == (False, "exclude")
    assert excluded["level"] == pytest.approx(0.3, abs=0.1)
    assert result.summary["exclude"] == [{"name": "exclude", "entries": 1, "outside_reference": 0}]


def test_sites_get_their_gene_and_region(result):
    found = [tuple(site(result, at)[name] for name in ("gene_id", "gene_region")) for at in (251, 451, 2501)]
    assert found == [("G1", "CDS"), ("G1", "3'UTR"), ("G2", "non-coding")]


def test_a_learned_motif_finds_a_new_site_on_the_other_strand(result):
    assert site(result, 2501)["motif_p_value"] < 0.001
    others = result.table("sites").filter(~pl.col("position").is_in([at + 1 for at in LEVELS]))
    assert 0.01 < (others["motif_p_value"] < 0.05).mean() < 0.1
    assert pl.read_csv(result.folder / "motif.tsv", separator="\t")["24"][0] > 0.7


def test_the_truth_figures_are_those_of_the_table(result):
    sites = result.table("sites").with_columns(edited=(pl.col("position") - 1).is_in(list(LEVELS)))
    figures = result.summary["truth"]["samples"]["wild type"]
    false = sites.filter("called", ~pl.col("edited")).height
    assert (figures["true_positives"], figures["false_negatives"], figures["false_positives"]) == (
        16,
        1,
        false,
    )
    assert figures["recall"] == 16 / 17
    assert figures["specificity"] == pytest.approx(1 - false / (sites.height - 17))
    assert figures["f1"] == pytest.approx(32 / (33 + false))
    paper = figures["against_control"]
    assert (paper["false_positives"], paper["true_negatives"]) == (1, 15)
    assert figures["level_spearman"] > 0.9
    assert figures["level_ratio"] == pytest.approx(1, abs=0.1)


def test_bcftools_and_bedtools_read_the_exports(result, experiment, tmp_path):
    def output(name, *arguments):
        process = subprocess.run([program(name), *arguments], capture_output=True, text=True, check=True)
        assert "[W::" not in process.stderr
        return [line.split("\t") for line in process.stdout.splitlines()]

    called = result.table("sites").filter("called")
    vcf, bed = result.folder / "sites.vcf", result.folder / "sites.bed"
    rows = output("bcftools", "query", "-f", "%POS\t%STRAND\t%GENE[\t%DP\t%LEVEL]\n", vcf)
    assert [(int(row[0]), row[1], int(row[3])) for row in rows] == called[
        "position", "strand", "depth"
    ].rows()
    assert [float(row[4]) for row in rows] == pytest.approx(called["level"].to_list(), abs=1e-4)
    assert rows[0][2] == "G1%3B%3Da"
    fasta = write_fasta(tmp_path / "ref.fa", experiment.contigs)
    output("bcftools", "norm", "--check-ref", "e", "-f", fasta, vcf)
    assert [row[1] for row in output("bedtools", "getfasta", "-s", "-tab", "-fi", fasta, "-bed", bed)] == [
        "C"
    ] * len(called)


def test_a_truth_list_is_built_from_short_reads_of_both_strands(experiment, run, tmp_path):
    contigs, header = experiment.contigs, header_for(experiment.contigs)

    def short_reads(name, changes):
        """`changes` maps a site to its depth and to the bases that replace the reference's."""
        reads = []
        for at, (depth, bases) in changes.items():
            for number in range(depth):
                read = exact_read(
                    header, contigs, f"r{at}-{number}", "chr1", at - 20, 41, flag=16 * (number % 2)
                )
                sequence = read.query_sequence
                read.query_sequence = sequence[:20] + (bases[number:] or sequence[20])[0] + sequence[21:]
                read.query_qualities = [37] * 41
                reads.append(read)
        return write_reads(tmp_path / name, header, reads)

    wild_type = {
        200: (60, "T" * 3),
        250: (60, "T" * 2),
        300: (49, "T" * 20),
        350: (60, "T" * 30),
        400: (60, "T" * 30),
    }
    knock_out = {200: (50, ""), 250: (60, ""), 300: (60, ""), 350: (60, "A"), 400: (49, "")}
    result = run(
        "editing",
        **experiment.inputs,
        truth_wild_type=short_reads("wt.bam", wild_type | {2500: (80, "A" * 40)}),
        truth_knock_out=short_reads("ko.bam", knock_out | {2500: (80, "")}),
    )
    truth = pl.read_csv(result.folder / "truth.tsv", separator="\t")
    assert truth.filter("edited")["position", "strand", "level"].rows() == [
        (201, "+", 0.05),
        (2501, "-", 0.5),
    ]
    assert not {251, 301, 351, 401} & set(truth["position"])
    figures = result.summary["truth"]["samples"]["wild type"]
    assert figures["recall"] == 1
    assert 10 < figures["true_negatives"] < len(truth)


@pytest.mark.parametrize("species", ["human", "murine"])
def test_the_apobec1_matrices_give_the_paper_s_test(species, data, experiment, tmp_path):
    paths = sorted((data / "editing" / "paper").glob(f"H*.{species}.txt"))
    edited, background = (np.loadtxt(path, skiprows=1, usecols=range(1, 52)) for path in paths)
    job = job_before("editing", "call", tmp_path, {**experiment.inputs, "motif": paths[::-1]})
    reference = open_inputs(job).reference
    sites = pl.DataFrame({"chrom": "chr1", "position": [201, 2501], "strand": ["+", "-"]})
    scored = add_motif(job, reference, sites)
    windows = [reference.codes("chr1", 175, 226), 3 - reference.codes("chr1", 2475, 2526)[::-1]]
    expected = [np.log(edited[window, range(51)] / background[window, range(51)]).sum() for window in windows]
    assert scored["motif_log_ratio"].to_list() == pytest.approx(expected, abs=0.01)
    assert scored["motif_chi2_p_value"].to_numpy() == pytest.approx(
        chi2.sf(2 * np.array(expected), 1), rel=0.02
    )


@pytest.mark.parametrize(
    ("role", "text", "message"),
    [
        ("truth", "chrom,position\n" + "".join(f"chr1,{at}\n" for at in MOTIF_SITES), "count from 1"),
        ("truth", "chr1\t200\t260\n", "not one base wide"),
        ("motif", "chr1\t200\t201\n", "only 1 edited sites"),
        ("motif", "A,1,1,1\nC,1,0,1\nG,1,1,1\nT,1,1,1\n", "not centred on a C"),
    ],
)
def test_unusable_truths_and_motifs_are_refused(role, text, message, experiment, tmp_path):
    (tmp_path / role).write_text(text)
    with pytest.raises(InputError, match=message):
        job_before("editing", "learn", tmp_path / "job", {**experiment.inputs, role: tmp_path / role})
