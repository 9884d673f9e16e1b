"""The figures of `enrichment`."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from models.enrichment.kind import METRICS
from models.figures import Plot, Results, Series

_RANKED_SHOWN = 15


def library_components(results: Results) -> Iterator[Plot]:
    libraries = results.table("libraries").collect()
    series = pl.concat_str("assay", pl.coalesce(pl.format("batch {}", "batch"), "group"), separator=", ")
    parts = libraries.with_columns(series=series).sort("series").partition_by("series")
    for prefix, title in (
        ("raw", "Raw counts"),
        ("normalized", f"After {results.summary['selected_procedure']}"),
    ):
        yield Plot(
            title,
            "Principal components of the sample's log counts. Assays should part, and batches should not.",
            "PC1",
            "PC2",
            [
                Series(
                    "points",
                    part[f"{prefix}_pc1"],
                    part[f"{prefix}_pc2"],
                    part["series"][0],
                    labels=part["library"],
                )
                for part in parts
            ],
        )


def procedure_ranking(results: Results) -> Iterator[Plot]:
    ranked = results.table("procedures").drop_nulls("score").collect()
    shown = ranked.filter((pl.int_range(pl.len()) < _RANKED_SHOWN) | pl.col("selected"))
    bars = [
        Series(
            "stack",
            shown["procedure"],
            shown["score"].set(shown["selected"] != selected, None),
            muted=not selected,
        )
        for selected in (False, True)
    ]
    yield Plot("The best procedures", "The selected one is in colour.", "Procedure", "Score", bars)

    names = [column.name for column in METRICS]
    ranks = ranked.select(pl.col(names).rank()).to_numpy()
    vectors, values, loadings = np.linalg.svd(ranks - ranks.mean(0), full_matrices=False)
    if len(values) < 2:
        return
    x, y = (vectors[:, :2] * values[:2]).T
    ends, selected = loadings[:2].T * np.abs(x).max(), ranked["selected"].to_numpy()
    yield Plot(
        "Procedures and metrics",
        "A biplot of the metrics' ranks. Each line points to higher values of its metric.",
        "PC1",
        "PC2",
        [
            Series("points", x, y, "Procedures", labels=ranked["procedure"], muted=True),
            *(
                Series("line", [0, end[0]], [0, end[1]], name)
                for name, end in zip(names, ends, strict=True)
                if end.any()
            ),
            Series("points", x[selected], y[selected], "Selected"),
        ],
    )


def volcano(results: Results) -> Iterator[Plot]:
    calls = results.table("calls").with_columns(height=-pl.col("p_value").clip(1e-300).log10())
    for group in results.summary["called_by_group"]:
        series = []
        for called, name in ((False, "Not called"), (True, "Called")):
            rows = results.thinned(calls.filter(group=group, called=called), 1500)
            series.append(
                Series(
                    "points",
                    rows["log2_fold_change"],
                    rows["height"],
                    name,
                    labels=rows["gene"],
                    muted=not called,
                )
            )
        caption = "Up to 1,500 called genes, and as many others."
        yield Plot(f"Enrichment: {group}", caption, "log2 fold change", "−log10 p", series)


FIGURES = (library_components, procedure_ranking, volcano)
