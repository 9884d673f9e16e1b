"""The one reader of users' tables: delimited text (plain or gzipped), spreadsheets and Parquet.

It finds the separator and the header by itself, and passes over titles, comments and empty rows.
"""

import csv
import datetime
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from models.errors import InputError
from models.formats.cells import CellError, parse_booleans, parse_integers, parse_numbers
from models.formats.detect import InputFile, damaged, open_decompressed

MAX_TEXT_BYTES = 4 << 30
MAX_SPREADSHEET_BYTES = 1 << 30
MAX_COLUMNS = 100_000
_HEAD_LINES = 200
_SEPARATORS = "\t,;| "
_ROW = "_row"

Names = str | Sequence[str]
"""A column's name, or its alternative names."""


def column_key(name: str) -> str:
    """Headers match whatever their case and spacing: "Read ID" is read_id."""
    return re.sub(r"[\s._-]+", "_", name.strip().lstrip("#").strip().casefold())


def _alternatives(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


@dataclass(frozen=True)
class UserTable:
    """Cells are trimmed text (Parquet keeps its types), and empty cells are null.

    `row_numbers` counts rows as an editor shows them. A getter names the first cell that it cannot read.
    """

    name: str
    cells: pl.DataFrame
    row_numbers: pl.Series

    def __len__(self) -> int:
        return self.cells.height

    @property
    def columns(self) -> list[str]:
        return self.cells.columns

    def find(self, *names: str) -> str | None:
        """The header, as written, of the first of `names` that the table has."""
        for name in names:
            if name in self.cells:
                return name
            matches = [column for column in self.columns if column_key(column) == column_key(name)]
            if len(matches) > 1:
                raise _repeated_header(self.name, matches[0])
            if matches:
                return matches[0]
        return None

    def require(self, *names: str) -> str:
        column = self.find(*names)
        if column is None:
            raise InputError(
                f"{self.name} has no column '{names[0]}' (it has {', '.join(self.columns[:12])}); "
                "add it, or correct the header."
            )
        return column

    def text(self, *names: str, complete: bool = False) -> pl.Series:
        """With `complete`, an empty cell is refused. So it is in the other getters."""
        return self._checked(self.cells[self.require(*names)].cast(pl.String), complete)

    def numbers(self, *names: str, complete: bool = False) -> pl.Series:
        return self._parsed(parse_numbers, names, complete)

    def integers(self, *names: str, complete: bool = False) -> pl.Series:
        return self._parsed(parse_integers, names, complete)

    def booleans(self, *names: str, complete: bool = False) -> pl.Series:
        return self._parsed(parse_booleans, names, complete)

    def optional_text(self, *names: str) -> pl.Series:
        """All empty if the table has no such column."""
        return self.text(*names) if self.find(*names) else pl.Series(dtype=pl.String).clear(len(self))

    def refuse_rows(self, is_bad: pl.Series, problem: str) -> None:
        if is_bad.any():
            raise InputError(f"{self.name}, row {self.row_numbers.filter(is_bad)[0]}: {problem}.")

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's number and its filled cells, by `column_key`. For small tables."""
        keys = [column_key(column) for column in self.columns]
        for key, count in Counter(keys).items():
            if count > 1:
                raise _repeated_header(self.name, key)
        for number, row in zip(self.row_numbers, self.cells.iter_rows(), strict=True):
            yield number, {key: str(cell) for key, cell in zip(keys, row, strict=True) if cell is not None}

    def _parsed(
        self, parse: Callable[[pl.Series], pl.Series], names: Sequence[str], complete: bool
    ) -> pl.Series:
        cells = self.cells[self.require(*names)]
        try:
            return self._checked(parse(cells), complete)
        except CellError as error:
            raise InputError(
                f"{self.name}, row {self.row_numbers[error.index]}: '{str(cells[error.index])[:60]}' "
                f"in column '{cells.name}' {error.problem}."
            ) from None

    def _checked(self, values: pl.Series, complete: bool) -> pl.Series:
        if complete:
            self.refuse_rows(values.is_null(), f"'{values.name}' has no value; fill it in or drop the row")
        return values


def read_table(file: InputFile, *, expect: Sequence[Names] = (), header: bool = True) -> UserTable:
    """Read a whole table that has the columns `expect`.

    With `header=False` the columns are "column 1", "column 2"... An unnamed column, such as R's row names,
    is named in that way too.
    """
    try:
        if file.format == "parquet":
            cells = pl.read_parquet(file.path, glob=False)
            table = UserTable(file.name, cells, pl.int_range(1, cells.height + 1, eager=True))
        elif file.format == "spreadsheet":
            table = _read_spreadsheet(file, expect, header)
        else:
            table = _read_text(file, expect, header)
    except (EOFError, OSError, zlib.error, zipfile.BadZipFile, pl.exceptions.PolarsError) as error:
        raise damaged(file.name) from error
    for names in expect:
        table.require(*_alternatives(names))
    if not len(table):
        raise _no_rows(file.name)
    return table


@dataclass(frozen=True)
class _Layout:
    """Where a table starts among the first rows of a file. `fit` ranks rival readings of those rows."""

    first_row: int
    fit: tuple[bool, bool, float]


def _find_layout(rows: Sequence[Sequence[str]], expect: Sequence[Names], header: bool) -> _Layout:
    filled = {index: [cell for cell in row if cell.strip()] for index, row in enumerate(rows)}
    filled = {index: cells for index, cells in filled.items() if cells}
    body = {index: cells for index, cells in filled.items() if not cells[0].startswith("#")} or filled
    if not body:
        return _Layout(0, (False, False, 0))
    widths = Counter(len(rows[index]) for index in body)
    width = max(widths, key=lambda width: (widths[width], width))
    regularity = widths[width] / len(body)

    wanted = [set(map(column_key, _alternatives(names))) for names in expect]

    def holds_expected(cells: Sequence[str]) -> bool:
        if len(cells) < len(wanted):  # as under every wrong separator
            return False
        keys = set(map(column_key, cells))
        return all(keys & names for names in wanted)

    if header and expect and (found := [index for index, cells in filled.items() if holds_expected(cells)]):
        first_row = max(found, key=lambda index: (index in body, len(filled[index])))
        return _Layout(first_row, (True, len(filled[first_row]) > 1, regularity))
    # A title fills fewer cells than the rows below it. R leaves one header cell out.
    usual = sorted(map(len, body.values()))[len(body) // 2]
    least = max(usual - 1, min(usual, 2)) if header else min(usual, 2)
    first_row = next(index for index, cells in body.items() if len(cells) >= least)
    return _Layout(first_row, (False, width > 1, regularity))


def _read_text(file: InputFile, expect: Sequence[Names], header: bool) -> UserTable:
    with open_decompressed(file.path) as stream:
        content = bytearray()
        while block := stream.read(1 << 24):
            content += block
            if len(content) > MAX_TEXT_BYTES:
                raise InputError(f"{file.name} holds more than 4 GiB of text; save it as Parquet.")
    return parse_text(file.name, content, expect, header)


def parse_text(name: str, content: bytes | bytearray, expect: Sequence[Names], header: bool) -> UserTable:
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text; save it again as UTF-8 or as xlsx.") from None
    lines = [line[0] for line in islice(re.finditer(r".*\n|.+", text), _HEAD_LINES)]
    separator, first_row, rows = find_top(name, lines, expect, header)
    text = text[sum(map(len, lines[:first_row])) :]
    if separator == " ":
        rows = _split(text.split("\n"), separator)
        return _from_grid(name, _grid(name, rows), first_row, len(rows[0]), header)

    width = _checked_width(name, rows)
    # One spare column catches a row that is longer than any at the top.
    names = separator.join(map(str, range(width + 1)))
    try:
        grid = pl.read_csv(f"{names}\n{text}".encode(), separator=separator, infer_schema=False)
    except pl.exceptions.ComputeError:
        raise InputError(
            f"{name} has an unclosed quotation mark or a row with more cells than its header; "
            "correct it, or save the table as xlsx."
        ) from None
    return _from_grid(name, grid, first_row, len(rows[0]), header)


def find_top(
    name: str, lines: Sequence[str], expect: Sequence[Names], header: bool
) -> tuple[str, int, list[list[str]]]:
    """From a text's first lines: its separator, the line where its table starts, and the rows from there."""
    if lines and re.fullmatch(r"sep=.\n?", lines[0]):  # Excel's hint
        lines = ["#", *lines[1:]]
    try:
        readings = {separator: _split(lines, separator) for separator in _SEPARATORS}
    except csv.Error:
        raise InputError(
            f"{name} has a cell of over 128 kB and is no table; give a TSV or CSV file."
        ) from None
    layouts = {separator: _find_layout(rows, expect, header) for separator, rows in readings.items()}
    if any(layouts[separator].fit[1] for separator in _SEPARATORS.strip(" ")):
        # Spaces are common inside cells, so they separate only where nothing else does.
        del layouts[" "]
    separator = max(layouts, key=lambda separator: layouts[separator].fit)
    first_row = layouts[separator].first_row
    return separator, first_row, readings[separator][first_row:]


def _split(lines: Sequence[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [line.strip() for line in lines]
    return [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]


def _read_spreadsheet(file: InputFile, expect: Sequence[Names], header: bool) -> UserTable:
    if zipfile.is_zipfile(file.path):
        with zipfile.ZipFile(file.path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_SPREADSHEET_BYTES:
                raise InputError(f"{file.name} unpacks to more than 1 GiB; save the table as TSV or Parquet.")
    try:
        with file.path.open("rb") as stream:
            workbook = CalamineWorkbook.from_filelike(stream)
            sheets = {
                name: _sheet_rows(sheet)
                for name in workbook.sheet_names
                if (sheet := workbook.get_sheet_by_name(name, load_merged_cells=True)).height
            }
    except CalamineError as error:
        raise damaged(file.name) from error
    layouts = {name: _find_layout(rows[:_HEAD_LINES], expect, header) for name, rows in sheets.items()}
    fitting = [name for name, layout in layouts.items() if layout.fit[0]] or list(layouts)
    if not fitting:
        raise _no_rows(file.name)
    if len(fitting) > 1:
        raise InputError(f"{file.name} has several sheets ({', '.join(fitting)}); save the one table alone.")
    first_row = layouts[fitting[0]].first_row
    rows = sheets[fitting[0]][first_row:]
    return _from_grid(file.name, _grid(file.name, rows), first_row, len(rows[0]), header)


def _sheet_rows(sheet: CalamineSheet) -> list[list[str]]:
    """A cell that is merged over several rows, as a condition often is, holds for each of them."""
    rows = [[_cell_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        if left == right < len(rows[0]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return rows


def _cell_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def _checked_width(name: str, rows: Sequence[Sequence[str]]) -> int:
    width = max(map(len, rows))
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns; split the table.")
    return width


def _grid(name: str, rows: Sequence[list[str]]) -> pl.DataFrame:
    width = _checked_width(name, rows)
    padded = [row + [""] * (width - len(row)) for row in rows]
    return pl.DataFrame(padded, schema=dict.fromkeys(map(str, range(width)), pl.String), orient="row")


def _from_grid(name: str, grid: pl.DataFrame, first_row: int, header_cells: int, header: bool) -> UserTable:
    """`grid` holds text cells from the table's first row on."""
    trimmed = pl.all().str.strip_chars()
    grid = grid.select(pl.when(trimmed != "").then(trimmed)).with_row_index(_ROW, first_row + 1)
    labels: list[str | None] = list(grid.row(0)[1:]) if header else [None] * (grid.width - 1)
    filled = pl.sum_horizontal(pl.exclude(_ROW).is_not_null())
    is_comment = pl.nth(1).str.contains(r"^#(\s|#|$)").fill_null(False)
    grid = grid.slice(int(header)).filter((filled > 0) & ~is_comment)
    row_numbers = grid.drop_in_place(_ROW)
    used = [column.null_count() < grid.height for column in grid]

    if header and any(used[header_cells:]):
        # R's write.table gives the row names no header cell.
        overflow = grid[:, header_cells:].select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        if not overflow.all() or any(used[header_cells + 1 :]):
            raise InputError(
                f"{name}, row {row_numbers.filter(overflow)[0]} has more cells than the header; "
                "put quotation marks around cells that hold the separator, or name every column."
            )
        labels = [None, *labels[:-1]]
    kept = [index for index, label in enumerate(labels) if label or used[index]]
    names = [labels[index] or f"column {place}" for place, index in enumerate(kept, 1)]
    for label, count in Counter(names).items():
        if count > 1:
            raise _repeated_header(name, label)
    cells = pl.DataFrame(
        [grid.to_series(index).alias(label) for index, label in zip(kept, names, strict=True)]
    )
    return UserTable(name, cells, row_numbers)


def _repeated_header(name: str, column: str) -> InputError:
    return InputError(f"{name} has two columns named '{column}'; rename or remove one.")


def _no_rows(name: str) -> InputError:
    return InputError(f"{name} has no rows of data; check the step that wrote it.")
