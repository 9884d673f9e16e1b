"""Sums of a track over intervals: bigWig and bedGraph values, or the bases that BED peaks cover."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
import pybigtools

from models.errors import InputError
from models.formats.contigs import list_names, match_contigs
from models.formats.detect import InputFile, damaged
from models.formats.lines import bad_line, read_line_chunks, split_fields, whole_numbers

_BED_FIELDS = dict(enumerate(["chrom", "start", "end", "value", "score", "strand"]))
_STRAND_NUMBER = pl.col("strand").replace_strict({"+": 1, "-": 2}, default=0)
_CONTIG_BITS, _WINDOW_BITS = 36, 16


def track_sums(file: InputFile, intervals: pl.DataFrame) -> np.ndarray:
    """For rows of chrom, start, end (0-based, half-open) and strand. Antisense peaks do not count."""
    contigs = intervals["chrom"].unique(maintain_order=True).to_list()
    seen: dict[str, int] = {}

    def find(names: Sequence[str]) -> list[int]:
        found = match_contigs(names, contigs)
        seen.update(zip(names, found, strict=True))
        return found

    numbered = intervals.with_columns(
        pl.col("chrom").replace_strict(contigs, range(len(contigs)), return_dtype=pl.Int64)
    )
    sums = (_bigwig_sums if file.format == "bigwig" else _bed_sums)(file, numbered, find)
    if max(seen.values(), default=-1) < 0:
        raise InputError(
            f"No contig of {file.name} ({list_names(list(seen))}) holds an RNA ({list_names(contigs)}); "
            "give a track of the same genome as the annotation."
        )
    return sums


def _bigwig_sums(
    file: InputFile, intervals: pl.DataFrame, find: Callable[[Sequence[str]], list[int]]
) -> np.ndarray:
    sums = np.zeros(len(intervals))
    windows = intervals.with_row_index().group_by("chrom", window=pl.col("start") // 2**_WINDOW_BITS)
    try:
        with file.path.open("rb") as stream, pybigtools.open(stream) as track:
            names = list(track.chroms())
            name_of = dict(zip(find(names), names, strict=True))
            for contig, _, rows, starts, ends in (
                windows.agg("index", "start", "end").sort("chrom", "window").iter_rows()
            ):
                if contig in name_of:
                    first = min(starts)
                    values = track.values(name_of[contig], first, max(ends), fillna=0.0, oob=0.0)
                    below = np.concatenate([[0], np.cumsum(np.nan_to_num(values, posinf=0, neginf=0))])
                    sums[rows] = below[np.array(ends) - first] - below[np.array(starts) - first]
    except (pybigtools.BBIReadError, OSError, ValueError) as error:
        raise damaged(file.name) from error
    return sums


def _bed_sums(
    file: InputFile, intervals: pl.DataFrame, find: Callable[[Sequence[str]], list[int]]
) -> np.ndarray:
    """The sum below x is Σ value × (x − start) − Σ value × (x − end) over the starts and ends below it."""
    places = intervals.select(pl.col("start", "end") + pl.col("chrom") * 2**_CONTIG_BITS).to_numpy().T
    points = np.unique(places)
    slopes, offsets = np.zeros((2, 3, len(points) + 1))
    for chunk in read_line_chunks(file):
        rows = whole_numbers(split_fields(chunk, _BED_FIELDS), file.name, "start", "end")
        if (backwards := rows.filter(pl.col("end") < pl.col("start"))).height:
            raise bad_line(file.name, backwards, "ends before it starts")
        names = rows["chrom"].unique(maintain_order=True).to_list()
        rows = rows.select(
            pl.col("chrom").replace_strict(names, find(names), return_dtype=pl.Int64),
            "start",
            "end",
            value=_values(rows, file.name),
            strand=_STRAND_NUMBER,
        ).filter(pl.col("chrom") >= 0, pl.col("value").is_finite())
        contig, start, end, value, strand = (column.to_numpy() for column in rows)
        for position, sign in ((start, 1), (end, -1)):
            slot = strand, np.searchsorted(points, (contig << _CONTIG_BITS) + position)
            np.add.at(slopes, slot, sign * value)
            np.add.at(offsets, slot, sign * value * position)
    below = slopes.cumsum(axis=1)[:, :-1] * (points % 2**_CONTIG_BITS) - offsets.cumsum(axis=1)[:, :-1]
    first, last = np.searchsorted(points, places)
    own = intervals.select(_STRAND_NUMBER).to_series().to_numpy()
    counts = (own == 0) | (np.arange(3)[:, None] == own) | (np.arange(3)[:, None] == 0)
    return np.sum((below[:, last] - below[:, first]) * counts, axis=0).round(3)


def _values(rows: pl.DataFrame, name: str) -> pl.Series | pl.Expr:
    """A bedGraph has four fields, and numbers in the last. A peak counts as 1."""
    numbers = (
        rows["value"].str.strip_chars().str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    )
    if rows["score"].count() or 2 * numbers.count() <= len(rows):
        return pl.lit(1.0)
    if (unreadable := rows.filter(numbers.is_null(), ~pl.col("value").is_in(["NA", "."]))).height:
        raise bad_line(name, unreadable, "has no valid value")
    return numbers
