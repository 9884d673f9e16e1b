"""The figure of `stability`."""

from collections.abc import Iterator

from models.figures import Plot, Results, Series


def determinants(results: Results) -> Iterator[Plot]:
    series = [
        Series("bars", rows["determinant"], rows["auroc"], unit, rows["low"], rows["high"])
        for (unit,), rows in results.table("determinants").collect().group_by("unit", maintain_order=True)
    ]
    caption = "Stable against unstable, in held-out genes, with 95% intervals. Chance is 0.5."
    yield Plot("Determinants of stability", caption, "Determinant", "AUROC", series)


FIGURES = (determinants,)
