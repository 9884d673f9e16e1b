"""The figures of `modifications`."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from models.figures import Plot, Results, histogram
from models.stats.occupancy_figure import MAX_SITES, occupancy_plot

_KEYS = ("chrom", "position", "strand", "modification")


def surest_sites(results: Results) -> Iterator[Plot]:
    rows = results.table("occupancy")
    best = rows.filter("called").select(*_KEYS, "low").top_k(MAX_SITES, by="low").collect(engine="streaming")
    site = pl.format("{}:{} {}", "chrom", "position", "modification")
    shown = rows.filter(pl.col("position").is_in(best["position"].implode())).join(best.lazy(), _KEYS, "semi")
    caption = "The called sites whose 95% intervals lie highest."
    yield occupancy_plot("Most modified sites", caption, shown.with_columns(site=site))


def occupancy_of_called_sites(results: Results) -> Iterator[Plot]:
    called = results.thinned(results.table("occupancy").filter("called").select("modification", "occupancy"))
    series = [
        histogram(own["occupancy"], np.linspace(0, 1, 21), str(name))
        for (name,), own in called.group_by("modification", maintain_order=True)
    ]
    caption = "All samples together. A low occupancy is called only at great depth."
    yield Plot("Occupancy of the called sites", caption, "Occupancy", "Share of sites", series)


FIGURES = (surest_sites, occupancy_of_called_sites)
