"""The figures of `align`."""

from collections.abc import Iterator

from models.figures import Plot, Results, Series


def identity_by_length(results: Results) -> Iterator[Plot]:
    reads = results.thinned(results.table("reads").select("length", "identity").drop_nulls())
    series = [Series("points", reads["length"], reads["identity"])]
    yield Plot("Identity by length", "A point per aligned read.", "Read length (nt)", "Identity", series)


FIGURES = (identity_by_length,)
