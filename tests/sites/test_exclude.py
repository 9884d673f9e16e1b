import gzip
import subprocess

import numpy as np
import polars as pl
import pysam
import pytest

from models.errors import InputError
from models.sites.exclude import excluded_by, exclusion_summary
from tests.needs import program
from tests.sites.genome import CONTIGS, every_position, job_with

VCF_HEADER = "##fileformat=VCFv4.2\n##contig=<ID=chr1>\n##contig=<ID=chr2>\n"
VCF_HEADER += "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"
SITES = [("chr1", 1), ("chr1", 17), ("chr1", 18), ("chr1", 1000), ("chr2", 8), ("chr2", 600)]


def base(chrom, position):
    return CONTIGS[chrom][position - 1]


def other(letters):
    return letters.translate(str.maketrans("ACGT", "CATG"))


def vcf(variants, header=VCF_HEADER):
    return header + "\n" + "".join(f"{c}\t{p}\t.\t{ref}\t{alt}\t.\t.\t.\n" for c, p, ref, alt in variants)


def snp151(chrom, position, allele, kind="single"):
    cells = [
        585,
        chrom,
        position - 1,
        position,
        "rs1",
        0,
        "-",
        allele,
        allele,
        "C/T",
        "genomic",
        kind,
        "unknown",
    ]
    return "\t".join(map(str, cells)) + "\n"


def rows(template):
    return "".join(template.format(c=c, n=c[3:], p=p, s=p - 1, ref=base(c, p)) for c, p in SITES)


SNVS = [(chrom, position, base(chrom, position), other(base(chrom, position))) for chrom, position in SITES]
LISTS = {
    "vcf": vcf(SNVS),
    "dbsnp": vcf((f"NC_00000{chrom[3:]}.11", *rest) for chrom, *rest in SNVS),
    "vcf without alternatives": vcf((*site[:3], ".") for site in SNVS),
    "bed": rows("{c}\t{s}\t{p}\n") + "chrUn\t5\t6\n",
    "bed with a track line": "track name=m5C\n" + rows("{n}\t{s}\t{p}\tm5C\t0\t-\r\n") + "\r\n",
    "bed with spaces": rows("{c} {s} {p}\n"),
    "snp151": "".join(snp151(c, p, base(c, p)) for c, p in SITES)
    + snp151("chr1", 5, base("chr1", 5), "deletion"),
    "table browser": "#chrom\tchromStart\tchromEnd\trefUCSC\n" + rows("{c}\t{s}\t{p}\t{ref}\n"),
    "dbSnp155": rows("{c}\t{s}\t{p}\trs1\t{ref}\t1\tT,\t0\t0\t\t\t\t0\tsnv\t\n"),
    "own table": "m5C sites\n\nChromosome;Position;Ref\n" + rows("{c};{p};{ref}\n"),
    "commented header": "#chrom\tpos\tdepth\n" + rows("{c}\t{p}\t5000\n"),
    "bioconductor": "seqnames,start,end,width\n" + rows("{c},{p},{p},1\n"),
    "bare positions": rows("{c}\t{p}\n"),
}


def excluded(tmp_path, *contents):
    paths = [tmp_path / f"list{number}" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    job = job_with(tmp_path, exclude=paths)
    sites = every_position()
    return job, sites.with_columns(excluded_by(job, sites)).drop_nulls()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", LISTS)
def test_every_form_of_list_excludes_the_same_sites(form, pack, tmp_path):
    _, sites = excluded(tmp_path, pack(LISTS[form].encode()))
    assert sites.select("chrom", "position").rows() == SITES


@pytest.mark.parametrize("output_type", ["b", "u", "z"])
def test_bcf_and_bgzip_are_read_and_refused_when_cut(output_type, tmp_path):
    command = [program("bcftools"), "view", "-O", output_type]
    content = subprocess.run(command, input=LISTS["vcf"].encode(), capture_output=True, check=True).stdout
    assert excluded(tmp_path, content)[1].select("chrom", "position").rows() == SITES
    (tmp_path / "cut").mkdir()
    with pytest.raises(InputError, match="truncated"):
        excluded(tmp_path / "cut", content[:-28])


def test_only_substituted_bases_of_a_vcf_are_excluded(tmp_path):
    text = CONTIGS["chr1"]
    variants = [
        ("chr1", 11, text[10:13], text[10]),
        ("chr1", 21, text[20], text[20] + "GG"),
        ("chr1", 31, text[30:33], f"{text[30]},{other(text[30])}{text[31]}{other(text[32])}"),
        ("chr1", 41, text[40], f"{text[40]}A,{other(text[40])}"),
        ("chr1", 51, text[50], "<NON_REF>"),
        ("chr1", 61, text[60], "."),
    ]
    _, sites = excluded(tmp_path, vcf(variants, VCF_HEADER + "\tFORMAT\tdonor"))
    assert sites["position"].to_list() == [31, 33, 41]


@pytest.mark.parametrize("seed", range(4))
def test_intervals_of_any_width_and_order_are_named_by_their_first_list(seed, tmp_path):
    rng = np.random.default_rng(seed)
    expected, beds = [None] * 1000, []
    for number in range(2):
        starts = rng.integers(0, 1010, 30)
        ends = starts + rng.choice([1, 2, 7, 8, 9, 17, 40], 30)
        beds.append("".join(f"chr1\t{start}\t{end}\n" for start, end in zip(starts, ends, strict=True)))
        for start, end in zip(starts, ends, strict=True):
            expected[start:end] = [name or f"list{number}" for name in expected[start:end]]
    job, sites = excluded(tmp_path, *beds)
    assert sites.select("position", "excluded_by").rows() == [
        (n, by) for n, by in enumerate(expected, 1) if by
    ]
    assert exclusion_summary(job)[1] == {
        "name": "list1",
        "entries": 30,
        "outside_reference": sum(starts >= 1000),
    }


def test_a_list_longer_than_a_chunk_loses_no_line(tmp_path):
    padding = "x" * 9000
    lines = "".join(f"chr1\t{start}\t{start + 1}\t{padding}\n" for start in range(1000))
    with pysam.BGZFile(str(tmp_path / "long"), "wb") as stream:
        stream.write(lines.encode())
    _, sites = excluded(tmp_path, (tmp_path / "long").read_bytes())
    assert sites["position"].equals(pl.int_range(1, 1001, eager=True))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (vcf(("chr1", p + 7, base("chr1", p), "N") for p in range(1, 900, 9)), "another genome build"),
        ("".join(snp151("chr1", p + 7, base("chr1", p)) for p in range(1, 900, 9)), "another genome build"),
        ("scaffold9\t1\t2\n", r"No contig of list0 \(scaffold9\)"),
        ("chr1\t1\t2\nchr1\tabc\t9\n", "'chr1 abc 9' of list0 has no valid start"),
        ("chr1\t5\t5\nchr1\t9\t9\n", "equals its end"),
        (vcf(SNVS) + "chr2\t61\n", "lacks tab-separated alleles"),
        ("gene\tscore\nApob\t1\n", "no column 'chrom'"),
    ],
)
def test_unusable_lists_are_refused(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        excluded(tmp_path, content)
