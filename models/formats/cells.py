"""Numbers and truth values as people and spreadsheets write them. An ambiguous spelling is never guessed."""

import polars as pl

_MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", ".", "-"]
_BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False),
}
_LARGEST_EXACT_INTEGER = 2**53


class CellError(ValueError):
    def __init__(self, index: int, problem: str) -> None:
        self.index, self.problem = index, problem


def parse_numbers(cells: pl.Series) -> pl.Series:
    """Float64, with null for a missing value. Takes decimal commas, grouped digits and percentages."""
    return _parse(cells, whole=False)


def parse_integers(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_integer():
        return cells.cast(pl.Int64)
    values = _parse(cells, whole=True)
    inexact = (values != values.round()) | (values.abs() > _LARGEST_EXACT_INTEGER)
    _refuse(inexact, "is not a whole number; correct it")
    return values.cast(pl.Int64)


def parse_booleans(cells: pl.Series) -> pl.Series:
    text = _present_text(cells)
    values = text.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)
    _refuse(values.is_null() & text.is_not_null(), "is neither true nor false; write one of them")
    return values


def _parse(cells: pl.Series, whole: bool) -> pl.Series:
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        return cells.cast(pl.Float64).fill_nan(None)
    _refuse(cells.is_not_null() & (cells.dtype != pl.String), "is not a number; correct it")
    cells = cells.cast(pl.String)
    plain = cells.cast(pl.Int64 if whole else pl.Float64, strict=False)
    if plain.null_count() == cells.null_count():
        return plain.cast(pl.Float64).fill_nan(None)

    text = _present_text(cells).str.replace("−", "-", literal=True)
    is_percentage = text.str.ends_with("%")
    text = text.str.strip_suffix("%").str.strip_chars()
    spaced = text.str.contains(r"^[-+]?\d{1,3}([\s'’]\d{3})+([.,]\d+)?$")
    text = text.str.replace_all(r"[\s'’]", "").zip_with(spaced.fill_null(False), text)
    decimal_mark, group_mark = _decimal_and_group_marks(text, whole)
    misgrouped = text.str.contains(group_mark, literal=True) & ~text.str.contains(
        rf"^[-+]?[1-9]\d{{0,2}}([{group_mark}]\d{{3}})+([{decimal_mark}]\d*)?$"
    )
    digits = text.str.replace_all(group_mark, "", literal=True).str.replace(decimal_mark, ".", literal=True)
    values = digits.cast(pl.Float64, strict=False)
    _refuse(misgrouped | (values.is_null() & text.is_not_null()), "is not a number; correct it")
    return (values / 100).zip_with(is_percentage.fill_null(False), values).fill_nan(None)


def _decimal_and_group_marks(text: pl.Series, whole: bool) -> tuple[str, str]:
    """The column's unambiguous cells settle what a cell such as 1,234 means."""
    ambiguous = text.str.contains(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")
    clear = text.filter(~ambiguous)
    if clear.str.contains(r"^[^.]*\.[^.,]*$|,.*,").any():
        return ".", ","
    if clear.str.contains(r"^[^,]*,[^.,]*$|\..*\.").any():
        return ",", "."
    with_comma = ambiguous & text.str.contains(",", literal=True)
    if whole and with_comma.any():
        return ".", ","
    _refuse(
        ambiguous if whole else with_comma, "could be a decimal or thousands; write it with no thousands mark"
    )
    return ".", ","


def _present_text(cells: pl.Series) -> pl.Series:
    text = cells.cast(pl.String).str.to_lowercase()
    return text.set(text.is_in(_MISSING).fill_null(False), None)


def _refuse(is_bad: pl.Series, problem: str) -> None:
    if is_bad.any():
        raise CellError(is_bad.fill_null(False).arg_true()[0], problem)
