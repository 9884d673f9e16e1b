"""The input tables, a batch at a time, checked and under fixed column names."""

from collections.abc import Iterator

import polars as pl

from models.analysis import Parameters
from models.errors import InputError
from models.formats.detect import InputFile
from models.formats.modification_declarations import MODIFICATIONS
from models.formats.roles import ALIGNMENTS_COLUMN
from models.formats.table_batches import BATCH_BYTES, read_table_batches
from models.formats.tables import UserTable
from models.kinetics.read_tables import LABELS, input_tables, read_rows
from models.molecules.kind import EDITS, PSI, QUALITIES
from models.request import Request

EDIT_MARK, PSI_MARK, DORADO_PREFIX = "edit", "psi", "dorado_"
SITE_COLUMNS = ("chrom", "position", "mark", "strand")

HEAD_BYTES = 1 << 18

_OWN_COLUMN = {EDITS: "base", PSI: "complete", LABELS: "labeled"}
_CHROM = ("chrom", "contig")
_QUALITY = ("mean_qscore_template", "mean_qscore", "read_quality")


def per_read_tables(request: Request[Parameters]) -> list[tuple[str, InputFile]]:
    return [(column, file) for column, file in input_tables(request) if column != ALIGNMENTS_COLUMN]


def read_source(column: str, file: InputFile, batch_bytes: int = BATCH_BYTES) -> Iterator[pl.DataFrame]:
    """Rows with read_id, and with `sample`, which is "" where the table names none."""
    if column in _OWN_COLUMN:
        _refuse_mix_up(column, file)
    if column not in (EDITS, PSI, QUALITIES):
        yield from read_rows(column, file, batch_bytes)
        return
    expect = ["read_id", _QUALITY if column == QUALITIES else "probability"]
    for table in read_table_batches(file, expect=expect, batch_bytes=batch_bytes):
        rows = _qualities(table) if column == QUALITIES else _marks(table, column)
        yield rows.with_columns(
            read_id=table.text("read_id", complete=True), sample=table.optional_text("sample").fill_null("")
        )


def read_modified_sites(file: InputFile, batch_bytes: int = BATCH_BYTES) -> Iterator[pl.DataFrame]:
    """The called sites, or all where the table does not say. `modification` indexes MODIFICATIONS."""
    numbers = {each.name.lower(): number for number, each in enumerate(MODIFICATIONS)}
    expect = [_CHROM, "position", "strand", "modification"]
    for table in read_table_batches(file, expect=expect, batch_bytes=batch_bytes):
        names = table.text("modification", complete=True).str.to_lowercase()
        known = ", ".join(each.name for each in MODIFICATIONS)
        table.refuse_rows(~names.is_in(list(numbers)), f"the modification is unknown; write one of {known}")
        rows = _places(table, complete=True).with_columns(
            modification=names.replace_strict(numbers, return_dtype=pl.Int64),
            occupancy=_numbers(table, "occupancy"),
            miscalled=_numbers(table, "miscalled_reads") / _numbers(table, "reads"),
        )
        yield rows.filter(table.booleans("called").fill_null(False) if table.find("called") else True)


def _refuse_mix_up(column: str, file: InputFile) -> None:
    """Three kinds name their table `reads` and its value `probability`, and mean different things by it."""
    head = next(read_table_batches(file, expect=["read_id"], batch_bytes=HEAD_BYTES))
    for other, telltale in _OWN_COLUMN.items():
        if other != column and head.find(telltale):
            raise InputError(f"{file.name} is not a table for '{column}'; give it as '{other}'.")


def _marks(table: UserTable, column: str) -> pl.DataFrame:
    probability = table.numbers("probability").fill_nan(None)
    table.refuse_rows(
        ~probability.is_between(0, 1), "the probability is outside 0 to 1; give it as a fraction"
    )
    # A ψ model of a feature table has named sites, or one site with no name, and no positions.
    places = _places(table, complete=column == EDITS)
    return places.with_columns(
        chrom=places["chrom"].fill_null(table.optional_text("site")),
        mark=pl.lit(EDIT_MARK if column == EDITS else PSI_MARK),
        probability=probability,
    )


def _places(table: UserTable, complete: bool) -> pl.DataFrame:
    if complete or table.find(*_CHROM):
        chrom, position = (
            table.text(*_CHROM, complete=complete),
            table.integers("position", complete=complete),
        )
    else:
        chrom = table.optional_text("chrom")
        position = table.integers("position") if table.find("position") else chrom.cast(pl.Int64)
    table.refuse_rows(position < 1, "the position is below 1; give 1-based positions")
    strand = table.optional_text("strand").replace(".", None)
    table.refuse_rows(~strand.is_in(["+", "-"]), "the strand is not + or -; write one of them")
    return pl.DataFrame({"chrom": chrom, "position": position.cast(pl.Int64), "strand": strand})


def _qualities(table: UserTable) -> pl.DataFrame:
    quality = table.numbers(*_QUALITY).fill_nan(None)
    table.refuse_rows(~quality.is_between(0, 100), "the quality is outside 0 to 100; give Phred scores")
    return pl.DataFrame({"read_quality": quality})


def _numbers(table: UserTable, name: str) -> pl.Series:
    return table.numbers(name) if table.find(name) else pl.Series(dtype=pl.Float64).clear(len(table))
