"""Sites as the first columns of a table."""

from itertools import product

import numpy as np
import polars as pl

from models.formats.reference import Reference
from models.pileup.sites import FLANK, SiteCounts

_LETTERS = "ACGUN"
_FIVE_MERS = pl.Series(list(map("".join, product(_LETTERS, repeat=5))))
_STRANDS = pl.Series(["+", "-"])


def site_columns(sites: SiteCounts, reference: Reference) -> pl.DataFrame:
    """chrom, position (1-based), strand, and context: the 5-mer on the RNA."""
    contig = sites.contig
    first, last = (contig.min(), contig.max()) if len(contig) else (0, 0)
    five_mers = np.ravel_multi_index(tuple(sites.context[:, FLANK - 2 : FLANK + 3].T), (len(_LETTERS),) * 5)
    return pl.DataFrame(
        {
            "chrom": pl.Series(reference.names[first : last + 1]).gather(contig - first),
            "position": sites.position + 1,
            "strand": _STRANDS.gather(sites.key & 1),
            "context": _FIVE_MERS.gather(five_mers),
        }
    )
