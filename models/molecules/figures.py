"""The figures of `molecules`."""

from collections.abc import Iterator

import polars as pl

from models.figures import Plot, Results, Series

_LOCUS_MOLECULES = 24
_LOCUS_SITES = 15
_SMALLEST_P = 1e-50
_TRAITS = {"isoform": "isoform", "new": "new against old", "site": "mark at a site"}


def locus(results: Results) -> Iterator[Plot]:
    """Around the surest link or, without one, the deepest site."""
    placed = pl.col("position").is_not_null()
    best = results.table("links").filter(placed).head(1).collect()
    if not len(best):
        best = results.table("sites").filter(placed).top_k(1, by="molecules").collect()
    if not len(best):
        return
    link = best.row(0, named=True)
    on_contig = results.table("marks").filter(pl.col("chrom").eq_missing(link["chrom"]), placed)
    at_site = (pl.col("position") == link["position"]) & (pl.col("mark") == link["mark"])
    molecules = results.thinned(on_contig.filter(at_site), _LOCUS_MOLECULES)
    marks = on_contig.filter(pl.col("read_id").is_in(molecules["read_id"].implode())).collect(
        engine="streaming"
    )
    positions = sorted(marks["position"].unique(), key=lambda position: abs(position - link["position"]))
    marks = marks.filter(pl.col("position").is_in(positions[:_LOCUS_SITES]))

    order = ["isoform_id", pl.col("new_probability") > 0.5, pl.col("probability") > 0.5, "read_id"]
    molecules = molecules.sort(order).with_row_index("row", 1)
    marks = marks.join(molecules.select("read_id", "row"), on="read_id").sort("row", "position")
    spans = marks.group_by("row").agg(start=pl.min("position"), end=pl.max("position")).sort("row")
    left, right = min(spans["start"]), max(spans["end"])
    margin = max((right - left) // 15, 1)
    new = molecules.filter(pl.col("new_probability") > 0.5)
    unmarked = marks.filter(pl.col("probability") <= 0.5)
    lines = [point for row, start, end in spans.rows() for point in ((start, row), (end, row), (None, None))]
    series = [
        Series("line", [x for x, _ in lines], [y for _, y in lines], muted=True),
        Series("points", unmarked["position"], unmarked["row"], "unmarked", muted=True),
        *(
            Series("points", own["position"], own["row"], own["mark"][0], labels=_describe(own))
            for own in marks.filter(pl.col("probability") > 0.5).sort("mark").partition_by("mark")
        ),
        Series("points", [left - margin] * len(new), new["row"], "new", labels=new["read_id"]),
        *(
            Series(
                "line",
                [right + margin] * 2,
                [own["row"][0] - 0.4, own["row"][-1] + 0.4],
                own["isoform_id"][0],
            )
            for own in molecules.drop_nulls("isoform_id").partition_by("isoform_id")[:6]
        ),
    ]
    yield Plot(
        f"Molecules at {link['gene_id'] or link['chrom']}",
        f"A row per molecule over {link['chrom']}:{link['position']}, sorted by isoform, age and that mark. "
        "A symbol shows what is more likely than not; the tests use the probabilities themselves.",
        f"Position on {link['chrom']}",
        "Molecule",
        series,
    )


def _describe(marks: pl.DataFrame) -> list[str]:
    return [
        f"{read}: {probability:.2f}" for read, probability in marks.select("read_id", "probability").rows()
    ]


def links(results: Results) -> Iterator[Plot]:
    for table, effect, title, x_label in (
        ("links", "difference", "What marks go with", "Difference in the marked fraction"),
        ("tail_links", "log2_ratio", "What tail length goes with", "log2 ratio of tail lengths"),
    ):
        site = pl.format("{}:{} {}", "chrom", "position", "mark")
        rows = results.table(table).select(
            "test",
            "called",
            x=effect,
            y=-pl.col("p_value").clip(_SMALLEST_P).log10(),
            label=pl.concat_str("gene_id", site, "isoform_id", separator=" ", ignore_nulls=True),
        )
        rest = results.thinned(rows.filter(~pl.col("called")))
        series = [Series("points", rest["x"], rest["y"], "not called", muted=True)]
        for test, name in _TRAITS.items():
            called = results.thinned(rows.filter("called", pl.col("test") == test), 1000)
            series.append(Series("points", called["x"], called["y"], name, labels=called["label"]))
        caption = (
            "Each point is a test: molecules with a trait against those without. Calls are coloured by trait."
        )
        yield Plot(title, caption, x_label, "−log10 p", series)


FIGURES = (locus, links)
