"""The one table reader, and sample sheets."""

import csv
import gzip
import io
import random

import openpyxl
import polars as pl
import pytest

from models.catalog import load_kind
from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.tables import read_table
from models.samples import read_sample_sheet

HEADER = ["gene", "count", "level"]
ROWS = [["A, B; C", "12", "0.5"], ['5" end', "0", "1e-3"], ["ψ", "1200", ""]]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return InputFile.from_path(path, "table.txt")

    return save


def delimited(rows, separator, line_end="\n", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def assert_is_the_clean_table(table):
    assert table.text("gene").to_list() == ["A, B; C", '5" end', "ψ"]
    assert table.integers("count").to_list() == [12, 0, 1200]
    assert table.numbers("level").to_list() == [0.5, 0.001, None]


@pytest.mark.parametrize("seed", range(60))
def test_a_table_reads_the_same_however_it_is_saved(saved, seed):
    pick = random.Random(seed).choice
    rows = [[pick([str.lower, str.upper, str.title])(name) for name in HEADER], *ROWS]
    if pick([False, True]):
        rows = [[cell.replace("0.5", "0,5") for cell in row] for row in rows]
    rows.insert(pick([1, 2, 4]), pick([[], ["", "", ""], ["# a note"]]))
    rows = pick([[], [["Counts, second run"], []], [["Counts", "", ""]], [["# Program: x"]]]) + rows
    if pick([False, True]):
        rows = [[*row, ""] if len(row) == 3 else row for row in rows]
    text = delimited(rows, pick("\t,;"), pick(["\n", "\r\n", "\r"]), pick([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    content = pick([bytes, gzip.compress])(text.encode(pick(["utf-8", "utf-8-sig"])))
    assert_is_the_clean_table(
        read_table(saved(content), expect=pick([[], ["gene"], [("id", "gene"), "count"]]))
    )


def test_spreadsheets_and_parquet(saved):
    typed = [["A, B; C", 12, 0.5], ['5" end', 0, 0.001], ["ψ", 1200, None]]
    book = workbook(notes=[["Sent on Monday"]], counts=[["Title"], [], HEADER, *typed])
    assert_is_the_clean_table(read_table(saved(book), expect=["gene"]))
    with pytest.raises(InputError, match="several sheets"):
        read_table(saved(workbook(a=[HEADER, *typed], b=[HEADER, *typed])), expect=["gene"])
    parquet = io.BytesIO()
    pl.DataFrame(typed, schema=HEADER, orient="row").write_parquet(parquet)
    assert_is_the_clean_table(read_table(saved(parquet.getvalue())))


@pytest.mark.parametrize(
    "text",
    ['"","a","b"\n"g1",1,2\n"g2",3,4\n', "a\tb\ng1\t1\t2\ng2\t3\t4\n", '"a" "b"\n"g1" 1 2\n"g2" 3 4\n'],
)
def test_row_names_from_r(saved, text):
    assert read_table(saved(text)).cells.to_dict(as_series=False) == {
        "column 1": ["g1", "g2"],
        "a": ["1", "3"],
        "b": ["2", "4"],
    }


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234,5", "1.000"], [1234.5, 1000]),
        (["1 234", "NA", "−2"], [1234, None, -2]),
        (["12.5%", "1.234"], [0.125, 1.234]),
    ],
)
def test_number_spellings(saved, cells, values):
    assert (
        read_table(saved(delimited([["k", "x"], *(["k", c] for c in cells)], ";"))).numbers("x").to_list()
        == values
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("k;x\na;1\n\nb;1,234\n", "row 4: '1,234' in column 'x' could be a decimal or thousands"),
        ("k,x\na,1\nb,many\n", "row 3: 'many' in column 'x' is not a number"),
        ("k,x\na,1\nb,2,3\nc,4\n", "row 3 has more cells"),
        ('k,x\na,1\n"b,2\nc,4\n', "quotation mark"),
        ("k,x,x\na,1,2\n", "two columns named 'x'"),
        ("k,y\na,1\n", "no column 'x' (it has k, y)"),
        ("k,x\n", "no rows"),
        ("k,x\né,1\n".encode("latin-1"), "not UTF-8"),
        (gzip.compress(b"k,x\n" + b"a,1\n" * 100_000)[:-20], "truncated"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_what_is_wrong_or_ambiguous_is_named(saved, content, message):
    with pytest.raises(InputError) as refusal:
        read_table(saved(content), expect=["x"]).numbers("x")
    assert message in str(refusal.value)


def read_sheet(file):
    def find(cell):
        if cell == "absent.bam":
            raise InputError("absent.bam cannot be read.")
        return cell

    return read_sample_sheet(file, load_kind("editing").roles, find, taken_names=())


def test_rows_that_repeat_a_sample_add_files(saved):
    sheet = "Sample,Role,Condition,Alignments,Pulse Minutes\n"
    sheet += "a,,WT,1.bam,60\nko,Control,,2.bam,\na,,,3.bam,\nb,,wt,4.bam,\n"
    a, ko, b = read_sheet(saved(sheet))
    assert (a.role, a.files, a.values) == (
        "sample",
        {"alignments": ["1.bam", "3.bam"]},
        {"pulse_minutes": "60"},
    )
    assert (ko.role, ko.condition, b.condition) == ("control", None, "WT")


def test_a_sheets_faults_come_together_by_row(saved):
    sheet = (
        "sample,role,batch,alignments\na,,1,absent.bam\n,,1,1.bam\nb,boss,1,2.bam\nc,,1,3.bam\nc,,2,4.bam\n"
    )
    with pytest.raises(
        InputError, match=r"row 2: absent.*row 3: .*no name.*row 4: .*'boss'.*row 6: .*batch '2'"
    ):
        read_sheet(saved(sheet))
