"""The figures of `count`."""

from collections.abc import Iterator

from models.counting.kind import FATES
from models.figures import Plot, Results, Series


def fates(results: Results) -> Iterator[Plot]:
    libraries = results.table("libraries").collect()
    series = [
        Series("stack", libraries["sample"], libraries[fate] / libraries["fragments"], fate.replace("_", " "))
        for fate in FATES
        if libraries[fate].sum()
    ]
    yield Plot("Fates of fragments", "Only assigned fragments are counted.", "Library", "Share", series)


def saturation(results: Results) -> Iterator[Plot]:
    curves = results.table("saturation").collect().partition_by("sample")
    series = [Series("line", curve["fragments"], curve["genes"], curve["sample"][0]) for curve in curves]
    caption = "A curve that has levelled off would gain few genes from deeper sequencing."
    yield Plot("Saturation", caption, "Fragments", "Detected genes", series)


FIGURES = (fates, saturation)
