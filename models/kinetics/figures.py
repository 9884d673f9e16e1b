"""The figures of `kinetics` and `kinetics-compare`."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from models.figures import MAX_POINTS, Plot, Results, Series, histogram
from models.kinetics.design import load_design

_SHOWN_WITH_INTERVALS = 60
_HALF_LIFE = "Half-life (minutes)"


def scores(results: Results) -> Iterator[Plot]:
    for sample, folder in zip(load_design(results.job), results.job.shard_folders("samples"), strict=True):
        score, own, control = np.load(folder / "scores.npy")
        edges = np.arange(-14.5, 15)
        series = [
            Series(
                "steps",
                edges[1:] - 0.5,
                np.histogram(score, edges, weights=reads)[0] / reads.sum(),
                name,
                muted=name == "control",
            )
            for name, reads in (("control", control), ("sample", own))
            if reads.any()
        ]
        caption = "Before calibration. New reads lie to the right of an unlabelled control's."
        yield Plot(f"Scores of {sample.name}", caption, "Log likelihood ratio", "Share of reads", series)


def _conditions(results: Results) -> Iterator[tuple[str, pl.DataFrame]]:
    """A suffix for titles, and the condition's pooled rows that have a half-life, the deepest first."""
    rows = results.table("rates").filter("pooled", pl.col("half_life") > 0)
    for condition in rows.select("condition").unique(maintain_order=True).collect().to_series():
        own = rows.filter(pl.col("condition").eq_missing(condition)).sort(
            "reads", descending=True, maintain_order=True
        )
        yield f", {condition}" if condition else "", own.collect()


def half_lives(results: Results) -> Iterator[Plot]:
    for suffix, rows in _conditions(results):
        unit = "isoform" if "isoform" in rows["unit"] else "gene"
        shown = rows.filter(unit=unit).head(_SHOWN_WITH_INTERVALS).sort("half_life")
        series = Series(
            "points",
            range(1, len(shown) + 1),
            shown["half_life"],
            "",
            shown["low"],
            shown["high"],
            shown["feature_id"],
        )
        caption = f"The {len(shown)} {unit}s with most reads, and their 95% intervals."
        yield Plot(f"Half-lives{suffix}", caption, "Rank", _HALF_LIFE, [series], log_y=True)


def isoforms_against_genes(results: Results) -> Iterator[Plot]:
    for suffix, rows in _conditions(results):
        genes = rows.filter(unit="gene").select("gene_id", of_gene="half_life")
        shown = rows.filter(unit="isoform").filter(pl.len().over("gene_id") > 1)
        shown = shown.join(genes, "gene_id", maintain_order="left").head(MAX_POINTS)
        yield Plot(
            f"Isoform against gene{suffix}",
            "The deepest isoforms of genes that have several.",
            "The gene's half-life (minutes)",
            "The isoform's half-life (minutes)",
            [Series("points", shown["of_gene"], shown["half_life"], labels=shown["feature_id"])],
            log_x=True,
            log_y=True,
            diagonal=True,
        )


def tail_lengths(results: Results) -> Iterator[Plot]:
    for suffix, rows in _conditions(results):
        shown = rows.filter(unit="isoform").drop_nulls("tail_length").head(MAX_POINTS)
        series = Series("points", shown["half_life"], shown["tail_length"], labels=shown["feature_id"])
        yield Plot(
            f"Tail length{suffix}",
            "The deepest isoforms.",
            _HALF_LIFE,
            "Poly(A) tail (nt)",
            [series],
            log_x=True,
        )


def changes(results: Results) -> Iterator[Plot]:
    rows = results.table("differences").filter(unit="isoform")
    synthesis, stability = pl.col("synthesis_called"), pl.col("stability_called")
    groups = {
        "no call": ~synthesis & ~stability,
        "synthesis": synthesis & ~stability,
        "stability": stability & ~synthesis,
        "both": synthesis & stability,
    }
    for baseline, condition in (
        rows.select("baseline", "condition").unique(maintain_order=True).collect().iter_rows()
    ):
        series = []
        for name, chosen in groups.items():
            shown = results.thinned(rows.filter(chosen, condition=condition))
            x, y = shown["synthesis_log2_fold_change"], shown["stability_log2_fold_change"]
            series.append(Series("points", x, y, name, labels=shown["feature_id"], muted=name == "no call"))
        caption = "Each isoform's changes, coloured by which were called."
        yield Plot(
            f"{condition} against {baseline}",
            caption,
            "Synthesis (log2 fold change)",
            "Stability (log2 fold change)",
            series,
        )


def p_values(results: Results) -> Iterator[Plot]:
    rows = results.table("differences").select("synthesis_p_value", "stability_p_value").collect()
    series = [
        histogram(column, np.linspace(0, 1, 21), column.name.removesuffix("_p_value")) for column in rows
    ]
    yield Plot(
        "P-values",
        "Changes pile up at the left. The rest should not slope down.",
        "P-value",
        "Share of tests",
        series,
    )


RATE_FIGURES = (half_lives, isoforms_against_genes, tail_lengths, scores)
COMPARE_FIGURES = (changes, p_values, scores)
