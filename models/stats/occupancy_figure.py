"""The figure of occupancies with their intervals."""

import polars as pl

from models.figures import Plot, Series

MAX_SITES = 30
_MAX_SAMPLES = 12


def occupancy_plot(title: str, caption: str, rows: pl.LazyFrame) -> Plot:
    """`rows` has sample, site, occupancy, low and high. The first sites and samples are shown."""
    shown = rows.drop_nulls("occupancy").select("sample", "site", "occupancy", "low", "high").collect()
    for column, most in (("site", MAX_SITES), ("sample", _MAX_SAMPLES)):
        shown = shown.filter(
            pl.col(column).is_in(shown[column].unique(maintain_order=True).head(most).implode())
        )
    series = [
        Series("points", own["site"], own["occupancy"], str(sample), own["low"], own["high"])
        for (sample,), own in shown.group_by("sample", maintain_order=True)
    ]
    return Plot(title, caption, "Site", "Occupancy", series)
