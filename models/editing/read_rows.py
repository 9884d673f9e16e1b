"""The table `reads`, from a second look at the few sites that it covers."""

import numpy as np
import polars as pl

from models.editing.pools import Pool
from models.editing.stages import EditingJob, load_scorer, open_pileup
from models.formats.inputs import Inputs, Region
from models.pileup.sites import SiteCounts, find_keys
from models.pileup.store import place_columns

_BASES = pl.Series(["A", "C", "G", "U", "N", "deletion"])
_ROWS_PER_WRITE = 200_000


def write_read_rows(
    job: EditingJob, inputs: Inputs, pool: Pool, sites: SiteCounts, probabilities: np.ndarray
) -> None:
    """`probabilities[site, class]` is the probability of U in a read of that class."""
    places = place_columns(sites, inputs.reference)
    regions = [Region(chrom, position - 1, position) for chrom, position, _ in places.iter_rows()]
    scorer, rounded = load_scorer(job, pool), probabilities.round(6)
    pending: list[pl.DataFrame] = []
    for batch in open_pileup(job, inputs, pool, regions):
        columns = batch.columns
        site = find_keys(sites.key, batch.keys)[columns.visit_site]
        reads = np.repeat(np.arange(len(batch.owned)), np.diff(columns.visit_borders))
        rows = places[site].with_columns(
            sample=pl.lit(pool.name),
            read_id=pl.Series(batch.records.names(), dtype=pl.String).gather(reads),
            base=_BASES.gather(columns.call[columns.visit_column]),
            probability=rounded[site, scorer.classify(batch)],
        )
        pending.append(rows)
        if sum(map(len, pending)) >= _ROWS_PER_WRITE:
            job.write_rows("reads", pl.concat(pending))
            pending = []
    if pending:
        job.write_rows("reads", pl.concat(pending))
