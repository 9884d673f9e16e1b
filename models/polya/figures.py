"""The figures of `polya`."""

from collections.abc import Iterator

from models.figures import Plot, Results, histograms_by_sample


def tail_lengths(results: Results) -> Iterator[Plot]:
    series = histograms_by_sample(results, "reads", "tail_length")
    yield Plot("Tail lengths", "The reads that pass.", "Poly(A) tail (nt)", "Share of reads", series)


FIGURES = (tail_lengths,)
