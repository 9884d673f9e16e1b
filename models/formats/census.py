"""The check and tally of BAM records, in the pass that indexes them or in a kind's own."""

from typing import NamedTuple

import numpy as np

from models.formats.alignments import FATES, FLAG_FATES, SKIPPED_FLAGS, SUPPLEMENTARY
from models.formats.detect import damaged
from models.formats.extents import measure_extents
from models.formats.records import Records


class Census(NamedTuple):
    """Per record: whether it is a primary or supplementary alignment with bases, where it ends, and the
    aligned bases of a primary one. `fates` counts the records as in `FATES`.
    """

    is_placed: np.ndarray
    ends: np.ndarray
    bases: np.ndarray
    fates: np.ndarray


def take_census(records: Records, name: str, contig_count: int) -> Census:
    core, extents = records.core, measure_extents(records)
    flags, tids, starts = core["flag"], core["contig"], core["start"].astype(np.int64)
    has_place, has_bases = records.has_place, core["length"] > 0
    is_placed = has_place & has_bases & (flags & (SKIPPED_FLAGS ^ SUPPLEMENTARY) == 0)
    if np.any((tids >= contig_count) | (tids < -1) | is_placed & (extents.query_length != core["length"])):
        raise damaged(name)
    reasons = [
        *((flags & bit > 0, fate) for bit, fate in FLAG_FATES),
        (~has_place, "unmapped"),
        (~has_bases, "no_sequence"),
        (~records.has_qualities, "no_qualities"),
    ]
    fates = np.select(
        [met for met, _ in reasons], [FATES.index(fate) for _, fate in reasons], FATES.index("primary")
    )
    # A CIGAR too long for its field is stored in a tag, and the field then calls the whole read clipped.
    aligned = np.where(extents.columns > 0, core["length"] - extents.clipped, core["length"])
    return Census(
        is_placed,
        np.maximum(extents.end, starts + 1),
        aligned * (is_placed & (flags & SUPPLEMENTARY == 0)),
        np.bincount(fates, minlength=len(FATES)),
    )
