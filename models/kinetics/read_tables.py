"""The three per-read tables, a batch at a time, checked and under fixed column names."""

from collections.abc import Iterator

import polars as pl

from models.analysis import Parameters
from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.table_batches import BATCH_BYTES, read_table_batches
from models.formats.tables import UserTable
from models.request import Request

LABELS, ASSIGNMENTS, TAILS = "labels", "assignments", "tails"

_READ_ID = ("read_id", "readname")
_VALUE = {
    LABELS: ("probability", "5eu_mod_score"),
    ASSIGNMENTS: ("isoform_id", "transcript_id"),
    TAILS: ("tail_length", "polya_length"),
}
_NO_ID = ["NA", "NaN", "nan", "None", "none", "null", ".", "-", "*"]


def input_tables(request: Request[Parameters]) -> list[tuple[str, InputFile]]:
    """Each file once, however many samples it holds."""
    return list(
        dict.fromkeys(
            (column, file)
            for sample in request.samples
            for column, files in sample.files.items()
            for file in files
        )
    )


def read_rows(column: str, file: InputFile, batch_bytes: int = BATCH_BYTES) -> Iterator[pl.DataFrame]:
    """`sample` is "" where the table names none."""
    convert = {LABELS: _labels, ASSIGNMENTS: _assignments, TAILS: _tails}[column]
    for table in read_table_batches(file, expect=[_READ_ID, _VALUE[column]], batch_bytes=batch_bytes):
        yield convert(table).with_columns(
            read_id=table.text(*_READ_ID, complete=True), sample=table.optional_text("sample").fill_null("")
        )


def _labels(table: UserTable) -> pl.DataFrame:
    probability = table.numbers(*_VALUE[LABELS])
    table.refuse_rows(
        ~probability.is_between(0, 1), "the probability is outside 0 to 1; give it as a fraction"
    )
    above_half = probability > 0.5
    return pl.DataFrame({"probability": probability}).with_columns(
        labeled=table.booleans("labeled").fill_null(above_half) if table.find("labeled") else above_half,
        length=table.integers("length") if table.find("length") else pl.lit(None, pl.Int64),
    )


def _assignments(table: UserTable) -> pl.DataFrame:
    ids = pl.DataFrame(
        {"isoform_id": table.text(*_VALUE[ASSIGNMENTS]), "gene_id": table.optional_text("gene_id")}
    )
    ids = ids.select(pl.when(~pl.all().is_in(_NO_ID)).then(pl.all()))
    if table.find("assignment_type", "isoform_assignment_type"):
        raise InputError(f"{table.name} is IsoQuant's; pass it through `isoforms` as read_map first.")
    assignment = table.optional_text("assignment").str.to_lowercase()
    table.refuse_rows(
        ~assignment.is_in(["unique", "ambiguous", "none"]),
        "the assignment is not unique, ambiguous or none; write one of them",
    )
    return ids.with_columns(isoform_id=pl.when(assignment.ne_missing("none")).then("isoform_id"))


def _tails(table: UserTable) -> pl.DataFrame:
    length = table.numbers(*_VALUE[TAILS])
    passed = table.optional_text("qc_tag").fill_null("PASS").str.to_uppercase() == "PASS"  # nanopolish
    return pl.select(tail_length=pl.when(passed & (length > 0) & length.is_finite()).then(length))
