"""The figures of `analog`."""

from collections.abc import Iterator

from models.figures import Plot, Results, Series

_MAX_SAMPLES = 7


def _by_sample(results: Results, table: str) -> list:
    groups = results.table(table).collect().partition_by("sample", as_dict=True)
    return [(name, rows) for (name,), rows in groups.items()][:_MAX_SAMPLES]


def miscalls(results: Results) -> Iterator[Plot]:
    bases = dict(results.table("analogs").select("sample", "base").collect().rows())
    series = []
    for name, kmers in _by_sample(results, "kmers"):
        rows = kmers.filter(kmers["kmer"].str.slice(2, 1) == bases[name])
        series.append(
            Series("points", rows["control_miscall_rate"], rows["miscall_rate"], name, labels=rows["kmer"])
        )
    caption = "A point for each 5-mer with the replaced base at its centre."
    yield Plot(
        "Miscalls by 5-mer",
        caption,
        "Miscall rate, unmodified",
        "Miscall rate, modified",
        series,
        diagonal=True,
    )


def currents(results: Results) -> Iterator[Plot]:
    series = [
        Series("points", rows["base"], rows["shift_pa"], name, rows["low"], rows["high"])
        for name, rows in _by_sample(results, "currents")
    ]
    yield Plot(
        "Shift in current", "Modified minus unmodified, with 95% intervals.", "Central base", "pA", series
    )


def detection(results: Results) -> Iterator[Plot]:
    series = [
        Series("line", rows["length"], rows["probability"], name)
        for name, rows in _by_sample(results, "detection")
    ]
    caption = "The chance that a labelled molecule has a miscalled analog. It ignores background miscalls."
    yield Plot("Detection by length", caption, "Read length (nt)", "Probability", series)


FIGURES = (miscalls, currents, detection)
