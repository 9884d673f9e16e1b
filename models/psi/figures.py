"""The figures of `psi-train` and `psi-quantify`."""

import json
from collections.abc import Iterator

import numpy as np
import polars as pl

from models.figures import Plot, Results, Series, histogram
from models.psi.kind import CURRENTS_FILE, QUANTIFY
from models.stats.occupancy_figure import occupancy_plot

_SITES_SHOWN = 3


def _by_site(results: Results, table: str) -> Iterator[tuple[str, pl.DataFrame]]:
    rows = results.table(table)
    for site in rows.select(pl.col("site").unique(maintain_order=True).head(_SITES_SHOWN)).collect()["site"]:
        yield site, rows.filter(site=site).collect()


def roc_curves(results: Results) -> Iterator[Plot]:
    for site, rows in _by_site(results, "roc"):
        curves = [
            Series("line", own["false_positive_rate"], own["true_positive_rate"], str(name))
            for (name,), own in rows.group_by("classifier", maintain_order=True)
        ]
        caption = "Each read is scored by a classifier that did not see it."
        yield Plot(f"ROC at {site}", caption, "U called ψ", "ψ called ψ", curves, diagonal=True)


def titration(results: Results) -> Iterator[Plot]:
    names = {
        "mixture": "mixture estimate",
        "recorrected": "paper's re-corrected count",
        "u_to_c": "U-to-C rate",
    }
    for site, rows in _by_site(results, "titration"):
        lines = [Series("line", rows["fraction"], rows[column], name) for column, name in names.items()]
        caption = "Mixtures of the standards' held-out reads. A method without bias follows the diagonal."
        yield Plot(f"Titration at {site}", caption, "True share of ψ", "Estimate", lines, diagonal=True)


def feature_importance(results: Results) -> Iterator[Plot]:
    for site, rows in _by_site(results, "importance"):
        bars = Series("bars", rows["feature"].head(10), rows["importance"].head(10))
        caption = "Features that stand in for each other each seem to matter little."
        yield Plot(f"Features at {site}", caption, "Feature", "Rise in Brier score when shuffled", [bars])


def occupancy(results: Results) -> Iterator[Plot]:
    site = pl.coalesce(pl.format("{}:{}", "chrom", "position"), "site")
    caption = "With 95% intervals. A sample that fails a site's quality check has no point."
    yield occupancy_plot("ψ occupancy", caption, results.table("occupancy").with_columns(site=site))


def current_at_the_site(results: Results) -> Iterator[Plot]:
    for shown in json.loads((results.job.stage_folder(QUANTIFY.name) / CURRENTS_FILE).read_text()):
        known = np.concatenate([values for _, values in shown["reads"]])
        low, high = np.quantile(known, [0.005, 0.995]).tolist()
        if low < high:
            edges = np.linspace(low, high, 21)
            series = [histogram(values, edges, name) for name, values in shown["reads"]]
            caption = "Where the standards differ most. A sample should look like a mixture of the two."
            yield Plot(f"Reads at {shown['site']}", caption, shown["feature"], "Share of reads", series)


TRAIN_FIGURES = (roc_curves, titration, feature_importance)
QUANTIFY_FIGURES = (occupancy, current_at_the_site)
