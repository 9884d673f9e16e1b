"""Count tables as people and programs save them."""

import gzip

import numpy as np
import openpyxl
import polars as pl
import pytest

from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.matrices import read_matrix

LIBRARIES = ["1-a", "WT 2"]
GENES, COUNTS = ["g1", "g2", "g3"], [[5, 1200, 0], [7, 7, 3]]
HTSEQ_END = "__no_feature\t9\n__ambiguous\t0\n"


def rows(template, library=None):
    columns = COUNTS if library is None else [COUNTS[library]]
    return "".join(
        template.format(*cells, n=n) + "\n" for n, cells in enumerate(zip(GENES, *columns, strict=True), 1)
    )


def star(template, library):
    summary = "".join(
        f"N_{name}\t4\t4\t4\n" for name in ("unmapped", "multimapping", "noFeature", "ambiguous")
    )
    return summary + rows(template, library)


def feature_counts(*paths):
    return '# Program:featureCounts v2.0.3; Command:"featureCounts" "-p"\n' + "\t".join(
        ["Geneid", "Chr", "Start", "End", "Strand", "Length", *paths]
    ) + "\n"  # fmt: skip


ANNOTATED = "{0}\tchr1;chr1\t1;50\t9;70\t+;+\t30\t"
FORMS = {
    "csv": {"c.csv": "gene,1-a,WT 2\n" + rows("{},{},{}")},
    "semicolons and a title": {
        "c.csv": "Counts, May\n\nGENE;1-A;wt 2\n" + rows("{};{};{}") + ";;\nTotal;1205;17\n"
    },
    "write.csv": {"c.csv": '"","1-a","WT 2"\n' + rows('"{}",{},{}')},
    "write.csv with row numbers": {"c.csv": '"","gene","1-a","WT 2"\n' + rows('"{n}","{}",{},{}')},
    "write.table with R's names": {"c.txt": '"X1.a" "WT.2"\n' + rows('"{}" {} {}')},
    "write.table with tabs": {"c.txt": "1-a\tWT 2\n" + rows("{}\t{}\t{}")},
    "grouped digits": {"c.tsv": "id\tSymbol\t1-a\tWT 2\n" + rows("{}\tsame\t{:,}\t{:.1f}")},
    "featureCounts": {
        "c.txt": feature_counts("/data/1-a.sorted.bam", "star/WT 2_Aligned.sortedByCoord.out.bam")
        + rows(ANNOTATED + "{1}\t{2}")
    },
    "featureCounts with folders": {
        "c.txt": feature_counts("run/1-a/Aligned.out.bam", "run/WT 2/Aligned.out.bam")
        + rows(ANNOTATED + "{1}\t{2}")
    },
    "featureCounts per library": {
        f"{n}.txt": feature_counts(f"{name}.bam") + rows(ANNOTATED + "{1}", n)
        for n, name in enumerate(LIBRARIES)
    },
    "HTSeq": {
        "WT 2.htseq.txt": rows("{}\t{}", 1) + HTSEQ_END,
        "1-a_counts.tsv": rows("{}\tname\t{}", 0) + HTSEQ_END.replace("\t", "\t\t"),
    },
    "STAR": {
        "1-aReadsPerGene.out.tab": star("{0}\t{1}1\t1\t{1}", 0),
        "WT 2_ReadsPerGene.out.tab": star("{0}\t{1}\t3\t3", 1),
    },
    "long": {"c.tsv": "sample\tgene\tcount\n" + rows("1-a\t{}\t{}", 0) + rows("WT 2\t{}\t{}", 1)},
}


def read(folder):
    return read_matrix([InputFile.from_path(path) for path in folder.iterdir()], LIBRARIES, counts=True)


def assert_clean(folder):
    matrix = read(folder)
    assert (matrix.genes.to_list(), matrix.unused_columns) == (GENES, [])
    np.testing.assert_array_equal(matrix.values, COUNTS)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_text_forms(tmp_path, form, pack):
    for name, text in FORMS[form].items():
        (tmp_path / name).write_bytes(pack(text.encode()))
    assert_clean(tmp_path)


def test_parquet(tmp_path):
    pl.DataFrame({"gene": GENES, **dict(zip(LIBRARIES, COUNTS, strict=True))}).write_parquet(tmp_path / "c")
    assert_clean(tmp_path)


def test_xlsx(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["Counts"], [], ["Gene", *LIBRARIES], *zip(GENES, *COUNTS, strict=True)]:
        workbook.active.append(row)
    workbook.save(tmp_path / "c.xlsx")
    assert_clean(tmp_path)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"1-a.txt": rows("{}\t{}", 0), "WT 2.txt": rows("{}x\t{}", 1)}, "list different genes"),
        ({"c.csv": "gene,x/1-a.bam,y/1-a.bam,WT 2\n" + rows("{},0,{},{}")}, "Several count columns"),
        ({"c.csv": "gene,1-a,WT 2\n" + rows("{},{},{}") + "g4,,1\n"}, "row 5: '1-a' has no value"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=expected):
        read(tmp_path)
