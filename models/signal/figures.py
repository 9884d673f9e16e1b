"""The figures of `signal-align`."""

from collections.abc import Iterator

from models.figures import Plot, Results, histograms_by_sample


def fit_to_the_level_table(results: Results) -> Iterator[Plot]:
    caption = "Each aligned read's mean distance from the expected levels. Modified RNA lies further right."
    series = histograms_by_sample(results, "reads", "residual")
    yield Plot("Fit to the level table", caption, "Distance (pA)", "Share of reads", series)


FIGURES = (fit_to_the_level_table,)
