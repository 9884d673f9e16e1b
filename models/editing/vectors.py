"""The per-read vectors of Fonzino et al. 2024: eight numbers for each U call at a reference C."""

import numpy as np

from models.pileup.columns import DELETION, REVERSE_FLAG, C, T
from models.pileup.sites import FLANK
from models.pileup.stream import Batch

_OFFSETS = np.arange(-FLANK, FLANK + 1)


def u_call_vectors(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The visits whose read shows U and spans the window, and their vectors.

    The first seven values are the qualities from −3 to +3 along the RNA: negative for a mismatch beside the
    centre, 0 for a deletion. The eighth counts the columns with an insertion before them on the genome.
    """
    columns = batch.columns
    visits = np.flatnonzero(columns.call.take(columns.visit_column) == T)
    centre, reads = columns.visit_column[visits], columns.reads_of(visits)
    first, end = columns.column_borders[reads], columns.column_borders[reads + 1]
    spanned = (columns.reference[centre] == C) & (centre - FLANK >= first) & (centre + FLANK < end)
    visits, reads, first, end = visits[spanned], reads[spanned], first[spanned, None], end[spanned, None]

    window = centre[spanned, None] + _OFFSETS
    call = columns.call[window]
    sign = np.where((call == columns.reference[window]) | (_OFFSETS == 0), 1, -1) * (call != DELETION)
    qualities = sign * columns.qualities[columns.query[window]]

    reverse = batch.records.core["flag"][reads, None] & REVERSE_FLAG > 0
    earlier = np.clip(window - 1 + reverse, first, end - 2)
    inserted = columns.query[earlier + 1] - columns.query[earlier] > (columns.call[earlier] != DELETION)
    inserted &= earlier == window - 1 + reverse
    return visits, np.column_stack([qualities, inserted.sum(axis=1)]).astype(np.int16)
