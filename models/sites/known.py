"""Lists of known editing sites, and the reference around sites."""

from collections import Counter

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from models.errors import InputError
from models.formats.bases import COMPLEMENT, C, G
from models.formats.detect import InputFile
from models.formats.reference import Reference
from models.formats.shards import Positions
from models.formats.site_lists import is_own_table, read_site_table, table_intervals
from models.formats.tables import UserTable
from models.sites.exclude import listed_intervals
from models.sites.placing import ContigFinder

_MAX_GAP_READ_THROUGH = 2000
_MAX_SITES = 50_000_000
_MAX_SHARE_NOT_C = 0.2
_LEVEL_NAMES = ("level", "editing_level", "frequency", "freq", "subsfreq_wt")


def reference_windows(
    reference: Reference, places: Positions, reverse: NDArray[np.bool_], flank: int
) -> NDArray[np.uint8]:
    """A row of base codes for each place on the reference's axis, centred on it and read along its strand."""
    if not len(places):
        return np.empty((0, 2 * flank + 1), np.uint8)
    distinct, which = np.unique(places, return_inverse=True)
    contigs = reference.origins.searchsorted(distinct, "right") - 1
    positions = distinct - reference.origins[contigs]
    opens = np.append(True, (np.diff(distinct) > _MAX_GAP_READ_THROUGH) | (np.diff(contigs) != 0))
    starts, ends = positions[opens] - flank, positions[np.append(opens[1:], True)] + flank + 1
    stretches = zip(contigs[opens], starts, ends, strict=True)
    codes = np.concatenate([reference.codes(reference.names[contig], *span) for contig, *span in stretches])
    shifts = np.cumsum(ends - starts) - ends
    windows = sliding_window_view(codes, 2 * flank + 1)[
        (positions - flank + shifts[opens.cumsum() - 1])[which]
    ]
    windows[reverse] = COMPLEMENT[windows[reverse, ::-1]]
    return windows


def read_known_sites(file: InputFile, reference: Reference) -> tuple[pl.DataFrame, dict[str, int]]:
    """The list's Cs as place, reverse, edited and level (which may be null), and a tally of its entries.

    The strand follows from the reference: a G is a C of the minus strand.
    """
    tally: Counter[str] = Counter(entries=0, outside_reference=0)
    if is_own_table(file):
        sites = _from_table(read_site_table(file), reference, tally)
    else:
        places = [np.empty(0, np.int64)]
        for starts, ends in listed_intervals(file, reference, tally):
            _require_single_bases(file.name, ends - starts)
            places.append(starts)
            if tally["entries"] > _MAX_SITES:
                raise InputError(f"{file.name} has over {_MAX_SITES:,} sites; give a list of editing sites.")
        sites = pl.DataFrame({"place": np.concatenate(places)})
        sites = sites.with_columns(edited=True, level=pl.lit(None, pl.Float64))
    if sites.is_empty():
        raise InputError(f"{file.name} has no site within {reference.name}; give a list for that reference.")
    bases = reference_windows(reference, sites["place"].to_numpy(), np.zeros(sites.height, bool), 0)[:, 0]
    is_c = (bases == C) | (bases == G)
    if (~is_c).mean() > _MAX_SHARE_NOT_C:
        raise InputError(
            f"{(~is_c).sum():,} of the {sites.height:,} sites in {file.name} are no C on either strand of "
            f"{reference.name}; check the genome build, and that positions count from 1."
        )
    sites = sites.with_columns(reverse=bases == G).filter(is_c)
    repeats = sites.group_by("place", "reverse").agg(pl.col("edited").any(), pl.col("level").mean())
    return repeats.sort("place"), {**tally, "not_c": int((~is_c).sum())}


def _from_table(table: UserTable, reference: Reference, tally: Counter[str]) -> pl.DataFrame:
    rows = table_intervals(table)
    starts = rows["start"].to_numpy()
    _require_single_bases(table.name, rows["end"].to_numpy() - starts)
    finder = ContigFinder(table.name, reference)
    contigs = finder.find(rows["chrom"])
    finder.require_a_match()
    inside = (contigs >= 0) & (starts < reference.lengths[contigs])
    tally.update(entries=len(table), outside_reference=int((~inside).sum()))

    levels = pl.repeat(None, len(table), dtype=pl.Float64, eager=True)
    if table.find(*_LEVEL_NAMES):
        levels = table.numbers(*_LEVEL_NAMES).fill_nan(None)
        if not levels.is_between(0, 100).all():
            raise InputError(f"{table.name} has levels outside 0 to 100; give fractions or percentages.")
        levels = levels / 100 if (levels > 1).any() else levels
    stated = table.find("edited", "called")
    edited = table.booleans(stated, complete=True) if stated else (levels > 0).fill_null(True)
    return pl.DataFrame(
        {"place": reference.origins[contigs] + starts, "edited": edited, "level": levels}
    ).filter(inside)


def _require_single_bases(name: str, widths: Positions) -> None:
    if (widths != 1).any():
        raise InputError(f"{name} has intervals that are not one base wide; list single sites.")
