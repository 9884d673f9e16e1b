"""The figures of `label-train` and `label`."""

from collections.abc import Iterator

import numpy as np

from models.figures import Plot, Results, Series, histogram

_EDGES = np.linspace(0, 1, 26)
_MAX_SAMPLES = 8
_READS_PER_FIGURE = 50_000


def _distributions(results: Results, table: str, by: str, muted: bool = False) -> list[Series]:
    reads = results.thinned(results.table(table).select(by, "probability"), _READS_PER_FIGURE)
    groups = list(reads.partition_by(by, as_dict=True).items())[:_MAX_SAMPLES]
    return [histogram(rows["probability"], _EDGES, str(name), muted) for (name,), rows in groups]


def held_out_probabilities(results: Results) -> Iterator[Plot]:
    caption = "Each read is scored by a model that was trained without it."
    series = _distributions(results, "held_out", "role")
    yield Plot("Held-out probabilities", caption, "Probability of being labelled", "Share of reads", series)


def separation(results: Results) -> Iterator[Plot]:
    rows = results.table("validation").filter(subset="all").collect()
    caption = (
        "Chance is 0.5. A high bar for sequence, length, adapter or control against control shows what "
        "differs between the runs besides the label."
    )
    bars = Series("bars", rows["scores"].str.replace_all("_", " "), rows["auroc"])
    yield Plot("What separates the classes", caption, "Scores", "AUROC", [bars])


def calibration(results: Results) -> Iterator[Plot]:
    bins = results.table("calibration").drop_nulls().collect()
    caption = "Old molecules in the labelled runs lift the lowest points above the diagonal."
    points = Series(
        "points", bins["predicted"], bins["observed"], labels=[f"{n:,} reads" for n in bins["reads"]]
    )
    yield Plot("Calibration", caption, "Probability", "Share from a labelled run", [points], diagonal=True)


def probabilities(results: Results) -> Iterator[Plot]:
    series = _distributions(results, "control_reads", "sample", muted=True) + _distributions(
        results, "reads", "sample"
    )
    caption = "Controls are grey. What a sample has beyond them at the right is new RNA."
    yield Plot(
        "Probabilities against the control",
        caption,
        "Probability of being labelled",
        "Share of reads",
        series,
    )


def fractions(results: Results) -> Iterator[Plot]:
    rows = results.table("fractions").collect()
    points = Series("points", rows["sample"], rows["fraction"], low=rows["low"], high=rows["high"])
    yield Plot("Labelled fraction", "With 95% intervals.", "Sample", "Share of molecules", [points])


TRAINING = (held_out_probabilities, separation, calibration)
LABELING = (probabilities, fractions)
