"""The figure of `psi-detect`."""

from collections.abc import Iterator

import polars as pl

from models.figures import Plot, Results, Series

_FIRST_ROWS = 500_000


def mismatch_against_background(results: Results) -> Iterator[Plot]:
    sites = results.table("sites").select("chrom", "position", "depth", "expected", "mismatch", "called")
    is_deep = pl.col("depth") >= results.job.params.min_called_depth
    others = results.thinned(sites.head(_FIRST_ROWS).filter(is_deep & ~pl.col("called")))
    called = results.thinned(sites.filter("called"))
    places = called.select(pl.format("{}:{}", "chrom", "position")).to_series()
    yield Plot(
        "U-to-C mismatch",
        "Sites that are deep enough to call, thinned. The mismatch marks a site, and is not its occupancy.",
        "Expected in unmodified RNA",
        "Observed",
        [
            Series("points", others["expected"], others["mismatch"], "not called", muted=True),
            Series("points", called["expected"], called["mismatch"], "called", labels=places),
        ],
    )


FIGURES = (mismatch_against_background,)
