"""The per-read vectors of Fonzino et al. 2024: eight numbers for each U call at a reference C."""

import numpy as np

from models.formats.bases import C, T
from models.jit import kernel
from models.pileup.columns import DELETION, REVERSE_FLAG, Columns
from models.pileup.sites import FLANK
from models.pileup.stream import Batch

VECTOR_LENGTH = 2 * FLANK + 2


def u_call_vectors(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The visits whose read shows U and spans the window, and their vectors.

    The first seven values are the qualities from −3 to +3 along the RNA: negative for a mismatch beside the
    centre, 0 for a deletion. The eighth counts the columns with an insertion before them on the genome.
    """
    return _u_call_vectors(batch.columns, batch.records.core["flag"] & REVERSE_FLAG > 0)


@kernel()
def _u_call_vectors(columns: Columns, reverse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    reference, call, query = columns.reference, columns.call, columns.query
    visits = np.empty(len(columns.visit_column) + 1, np.int32)
    found = 0
    for visit in range(len(columns.visit_column)):
        visited = np.uint32(columns.visit_column[visit])
        visits[found] = visit
        found += (call[visited] == T) & (reference[visited] == C)

    vectors = np.zeros((found, VECTOR_LENGTH), np.int16)
    kept = read = 0
    for visit in visits[:found]:
        while visit >= columns.visit_borders[read + 1]:
            read += 1
        centre, first, end = (
            columns.visit_column[visit],
            columns.column_borders[read],
            columns.column_borders[read + 1],
        )
        if centre - FLANK < first or centre + FLANK >= end:
            continue
        for column in range(centre - FLANK, centre + FLANK + 1):
            if call[column] != DELETION:
                sign = 1 if column == centre or call[column] == reference[column] else -1
                vectors[kept, column - centre + FLANK] = sign * np.int64(columns.qualities[query[column]])
            earlier = column if reverse[read] else column - 1
            if first <= earlier < end - 1:
                vectors[kept, -1] += query[earlier + 1] - query[earlier] > (call[earlier] != DELETION)
        visits[kept] = visit
        kept += 1
    return visits[:kept], vectors[:kept]
