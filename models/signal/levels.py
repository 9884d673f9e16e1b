"""Tables of each k-mer's expected current."""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from models.errors import InputError
from models.formats.detect import InputFile
from models.signal.chemistry import Chemistry

BUILT_IN_K = 5
_MAX_K = 9
# Spreads are measured after alignment, which has pulled the means towards their levels.
_UNSEEN_SPREAD_PA = 1.5
_REFERENCE_SPREAD_PA = 4.0
_MIN_LIKENESS = 0.7

Levels = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class LevelTable:
    """K-mers read 5' to 3' and are sorted. A k-mer's position is that of its base number `centre`."""

    levels_pa: Levels
    spreads_pa: Levels
    centre: int = BUILT_IN_K // 2

    @cached_property
    def k(self) -> int:
        return round(np.log2(len(self.levels_pa)) / 2)

    @cached_property
    def lookup(self) -> NDArray[np.float32]:
        """Level, precision and base cost of each k-mer over A, C, G, T and N, and its level if it has no N.

        N stands for any base, so it widens the spread.
        """
        shape = (4,) * self.k
        means = self.levels_pa.reshape(shape)
        squares = means**2 + self.spreads_pa.reshape(shape) ** 2 + _UNSEEN_SPREAD_PA**2
        for axis in range(self.k):
            means, squares = (np.append(x, x.mean(axis, keepdims=True), axis) for x in (means, squares))
        variances = squares - means**2
        known = np.pad(self.levels_pa.reshape(shape), (0, 1), constant_values=np.nan)
        columns = (means, 0.5 / variances, 0.5 * np.log(variances / _REFERENCE_SPREAD_PA**2), known)
        return np.stack([column.astype(np.float32).ravel() for column in columns], axis=1)


def kmer_digits(k: int) -> NDArray[np.int64]:
    """A row of base codes for each k-mer, in order."""
    return np.arange(4**k)[:, None] >> 2 * np.arange(k - 1, -1, -1) & 3


def kmer_names(k: int) -> list[str]:
    return ["".join("ACGT"[code] for code in row) for row in kmer_digits(k).tolist()]


def find_centre(digits: NDArray[np.integer], levels: Levels) -> int:
    """The base with most weight lies one 5' of the centre, whichever window a table's maker chose."""
    deviations = levels - levels.mean()
    explained = [
        (np.bincount(column, deviations, 4) ** 2 / np.maximum(np.bincount(column, minlength=4), 1)).sum()
        for column in digits.T
    ]
    return min(int(np.argmax(explained)) + 1, digits.shape[1] - 1)


def on_standard_scale(levels: Levels, chemistry: Chemistry) -> Levels:
    return (levels - levels.mean()) / levels.std() * chemistry.level_sd_pa + chemistry.level_mean_pa


@cache
def built_in_table(chemistry: Chemistry) -> LevelTable:
    text = files(__package__).joinpath("tables", f"{chemistry.name}.tsv").read_text(encoding="utf-8")
    rows = [line.split("\t")[1:] for line in text.splitlines() if line[0] in "ACGT"]
    return LevelTable(*np.array(rows, np.float64).T)


def format_table(table: LevelTable) -> str:
    rows = zip(kmer_names(table.k), table.levels_pa, table.spreads_pa, strict=True)
    return "kmer\tlevel_mean\tlevel_stdv\n" + "".join(f"{k}\t{mean:.2f}\t{sd:.2f}\n" for k, mean, sd in rows)


def read_level_table(file: InputFile, chemistry: Chemistry) -> LevelTable:
    """A user's table: k-mers, then levels in any unit. Its spreads are the built-in table's."""
    digits, levels = _read_rows(file)
    k = digits.shape[1]
    order = digits @ 4 ** np.arange(k - 1, -1, -1)
    if len(order) != 4**k or len(np.unique(order)) != 4**k or not 0 < levels.std() < np.inf:
        raise InputError(
            f"{file.name} must give each of the {4**k:,} {k}-mers one level; give the whole table."
        )
    centre = find_centre(digits, levels)
    digits, levels = digits[np.argsort(order)], on_standard_scale(levels[np.argsort(order)], chemistry)

    built_in = built_in_table(chemistry)
    columns = np.arange(BUILT_IN_K) - built_in.centre + centre
    shared = (columns >= 0) & (columns < k)
    nearest = digits[:, columns[shared]] @ 4 ** np.arange(shared.sum() - 1, -1, -1)
    like_levels, spreads = (
        values.reshape((4,) * BUILT_IN_K).mean(tuple(np.flatnonzero(~shared))).ravel()[nearest]
        for values in (built_in.levels_pa, built_in.spreads_pa)
    )
    if np.corrcoef(levels, like_levels)[0, 1] < _MIN_LIKENESS:
        raise InputError(
            f"{file.name} does not resemble the levels of direct RNA; give a table for {chemistry.name} "
            "whose k-mers read 5' to 3', or none."
        )
    return LevelTable(levels, spreads, centre)


def _read_rows(file: InputFile) -> tuple[NDArray[np.int64], Levels]:
    from models.formats.tables import UserTable, read_table  # polars is slow to import

    table = read_table(file, header=False)
    matches = {
        name: table.text(name).str.contains("^(?i)[ACGTU]+$").fill_null(False) for name in table.columns
    }
    kmer_column = max(matches, key=lambda name: matches[name].sum())
    is_kmer, place = matches[kmer_column], table.columns.index(kmer_column)
    level_column = table.columns[place + 1 if place + 1 < len(table.columns) else place - 1]
    table = UserTable(file.name, table.cells.filter(is_kmer), table.row_numbers.filter(is_kmer))
    kmers = table.text(kmer_column).str.to_uppercase().str.replace_all("U", "T")
    lengths = kmers.str.len_bytes().unique()
    if len(table.columns) < 2 or len(lengths) != 1 or not 3 <= lengths[0] <= _MAX_K:
        raise InputError(
            f"{file.name} is no level table; give one with k-mers of one length (3 to {_MAX_K}) in a "
            "column and their levels in the next."
        )
    letters = np.frombuffer(kmers.str.join().item().encode(), np.uint8).reshape(len(kmers), -1)
    levels = table.numbers(level_column, complete=True).to_numpy()
    return np.searchsorted(np.frombuffer(b"ACGT", np.uint8), letters), levels
