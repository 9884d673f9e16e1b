"""The figures of `cohort`, `clock-train` and `clock`."""

from collections.abc import Iterator

import polars as pl

from models.figures import Plot, Results, Series


def trajectories(results: Results) -> Iterator[Plot]:
    for curves in results.table("trajectories").collect().partition_by("layer"):
        layer = curves["layer"][0]
        series = [
            Series(
                "line",
                curve["age"],
                curve["fit"],
                f"Cluster {curve['cluster'][0]}",
                curve["low"],
                curve["high"],
            )
            for curve in curves.partition_by("cluster")
        ]
        caption = "LOESS of each cluster of called genes, with its 95% band."
        yield Plot(f"{layer.capitalize()} by age", caption, "Age (years)", f"Mean z-score of {layer}", series)


def heterogeneity(results: Results) -> Iterator[Plot]:
    donors = results.table("donors").collect()
    series = [
        Series("points", donors["age"], donors[f"jsd_{layer}"], layer.capitalize(), labels=donors["donor"])
        for layer in ("level", "expression")
    ]
    caption = "Each donor's distance from the cohort's mean profile."
    yield Plot("Heterogeneity by age", caption, "Age (years)", "Jensen-Shannon distance", series)


def predicted_ages(results: Results) -> Iterator[Plot]:
    rows = results.table("predictions").with_columns(pl.col("cohort").fill_null("")).collect()
    known, unknown = rows.drop_nulls("age"), rows.filter(pl.col("age").is_null())
    series = [
        Series(
            "points",
            part["age"],
            part["predicted_age"],
            part["cohort"][0].capitalize(),
            labels=part["sample"],
        )
        for part in known.sort("cohort").partition_by("cohort")
    ]
    caption = "Donors above the line look older than they are."
    yield Plot(
        "Predicted against true age", caption, "Age (years)", "Predicted age (years)", series, diagonal=True
    )
    points = [Series("points", unknown["sample"], unknown["predicted_age"])]
    yield Plot("Predicted age", "Donors with no age in the sheet.", "Donor", "Predicted age (years)", points)


COHORT_FIGURES = (trajectories, heterogeneity)
CLOCK_FIGURES = (predicted_ages,)
