"""The figures of `isoforms`."""

from collections.abc import Iterator

from models.figures import Plot, Results, Series

_FATES = ("unique", "ambiguous", "truncated", "inconsistent", "no_gene")


def assignments(results: Results) -> Iterator[Plot]:
    tallies = {name: sample["reads"] for name, sample in results.summary["samples"].items()}
    series = [
        Series("stack", list(tallies), [tally.get(fate, 0) for tally in tallies.values()], fate)
        for fate in _FATES
        if any(fate in tally for tally in tallies.values())
    ]
    yield Plot(
        "Assignments",
        "An ambiguous read fits several isoforms, most often because it is truncated.",
        "Sample",
        "Reads",
        series,
    )


def abundances(results: Results) -> Iterator[Plot]:
    shown = results.thinned(results.table("isoforms").drop_nulls("length").sort("origin"))
    series = [
        Series("points", rows["length"], rows["reads"], origin, labels=rows["isoform_id"])
        for (origin,), rows in shown.group_by("origin", maintain_order=True)
    ]
    yield Plot(
        "Isoforms", "Over all samples, by origin.", "Length (nt)", "Reads", series, log_x=True, log_y=True
    )


FIGURES = (assignments, abundances)
