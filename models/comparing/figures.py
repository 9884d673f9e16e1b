"""The figures of `compare`."""

from collections.abc import Iterator

import polars as pl

from models.figures import Plot, Results, Series


def levels_by_condition(results: Results) -> Iterator[Plot]:
    for condition in results.summary["comparisons"]:
        rows = results.table("differences").filter(condition=condition)
        is_changed = pl.col("fdr") < 0.05
        series = []
        for name, wanted, muted in (("other sites", ~is_changed, True), ("FDR below 5%", is_changed, False)):
            shown = results.thinned(rows.filter(wanted))
            labels = shown.select(pl.format("{}:{}", "chrom", "position")).to_series()
            series.append(
                Series("points", shown["baseline_level"], shown["level"], name, labels=labels, muted=muted)
            )
        baseline = results.summary["baseline"]
        caption = "Each site's level over the replicates of a condition."
        yield Plot(f"{condition} against {baseline}", caption, baseline, condition, series, diagonal=True)


FIGURES = (levels_by_condition,)
