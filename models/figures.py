"""Figures as plain data, which the web pages and report.html both draw with plotly.js.

A kind lists functions that take `Results` and yield `Plot`s. One that fails costs only its own figures.
"""

import html
import math
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from models.job import Job

if TYPE_CHECKING:
    import polars as pl

MAX_POINTS = 4000
MAX_PLOTS_PER_FUNCTION = 8
# Okabe and Ito's colours, which stay apart under every common colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "cross")
_GREY = "#9AA4B1"

Values = Iterable[Any]


@dataclass(frozen=True)
class Results:
    job: Job[Any]
    summary: Mapping[str, Any]

    def table(self, name: str) -> "pl.LazyFrame":
        import polars as pl

        from models.parts import arrow_schema, scan_parts

        if parts := self.job.written_parts(name):
            return scan_parts(*parts)
        return pl.LazyFrame(arrow_schema(self.job.kind.table(name)).empty_table())

    def thinned(self, rows: "pl.LazyFrame", most: int = MAX_POINTS) -> "pl.DataFrame":
        """Evenly spaced rows, so that a figure of millions takes no more memory than one of thousands."""
        import polars as pl

        step = max(math.ceil(rows.select(pl.len()).collect(engine="streaming").item() / most), 1)
        return rows.gather_every(step).collect(engine="streaming")


@dataclass(frozen=True)
class Series:
    """`low` and `high` give error bars, or a band around a line. `labels` show on hover.

    A "stack" is a bar on top of the earlier ones, with its name written in it, as in a sequence logo.
    A `muted` series is grey, for background and reference.
    """

    mark: Literal["points", "line", "steps", "bars", "stack"]
    x: Values
    y: Values
    name: str = ""
    low: Values | None = None
    high: Values | None = None
    labels: Values | None = None
    muted: bool = False


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    diagonal: bool = False  # the line y = x


Draw = Callable[[Results], Iterable[Plot]]


def histogram(values: Values, edges: Values, name: str = "", muted: bool = False) -> Series:
    """The share of the values in each bin."""
    import numpy as np

    counts, bins = np.histogram(np.asarray(values, float), np.asarray(edges, float))
    return Series("steps", (bins[:-1] + bins[1:]) / 2, counts / max(counts.sum(), 1), name, muted=muted)


def histograms_by_sample(results: Results, table: str, column: str, most_samples: int = 7) -> list[Series]:
    """From 0 to the column's 99.5th percentile."""
    import numpy as np

    rows = results.thinned(results.table(table).select("sample", column).drop_nulls(), 25 * MAX_POINTS)
    edges = np.linspace(0, rows[column].quantile(0.995, "higher") or 1, 41)
    groups = rows.partition_by("sample")[:most_samples]
    return [histogram(group[column], edges, group["sample"][0]) for group in groups]


def draw_figures(results: Results) -> list[dict[str, Any]]:
    """Each has a `title` and a `caption`, and unless it failed, plotly's `data` and `layout`."""
    figures = []
    for draw in resolve_name(results.job.kind.figures) if results.job.kind.figures else ():
        try:
            plots = zip(draw(results), range(MAX_PLOTS_PER_FUNCTION), strict=False)
            figures += [figure for plot, _ in plots if (figure := _figure(plot))["data"]]
        except Exception as error:
            traceback.print_exception(error)
            title = draw.__name__.replace("_", " ").capitalize()
            figures.append(
                {"title": title, "caption": "This figure could not be drawn. The tables are complete."}
            )
    return figures


def _figure(plot: Plot) -> dict[str, Any]:
    colours, symbols = cycle(_COLOURS), cycle(_SYMBOLS)
    data = [
        trace
        for series in plot.series
        for trace in (
            _traces(series, _GREY, "circle")
            if series.muted
            else _traces(series, next(colours), next(symbols))
        )
    ]
    layout: dict[str, Any] = {
        "xaxis": _axis(plot.x_label, plot.log_x, data, "x"),
        "yaxis": _axis(plot.y_label, plot.log_y, data, "y"),
        "barmode": "stack" if any(series.mark == "stack" for series in plot.series) else "group",
        "showlegend": sum(bool(series.name) for series in plot.series) > 1,
    }
    if plot.diagonal and data:
        values = [
            v
            for trace in data
            for v in trace["x"] + trace["y"]
            if v is not None and (v > 0 or not plot.log_x)
        ]
        ends = [min(values, default=0), max(values, default=1)]
        line = {"color": _GREY, "dash": "dot", "width": 1}
        data.insert(
            0, {"x": ends, "y": ends, "mode": "lines", "line": line, "showlegend": False, "hoverinfo": "skip"}
        )
    return {"title": plot.title, "caption": plot.caption, "data": data, "layout": layout}


def _axis(label: str, is_log: bool, data: Sequence[Mapping[str, Any]], key: str) -> dict[str, Any]:
    """plotly would take names such as "1" or "2024-01" for numbers and dates."""
    is_text = any(isinstance(value, str) for trace in data for value in trace[key])
    return {
        "title": {"text": _plain(label)},
        "type": "category" if is_text else "log" if is_log else "linear",
    }


def _traces(series: Series, colour: str, symbol: str) -> list[dict[str, Any]]:
    x, y, low, high, labels = (
        []
        if values is None
        else [_plain(value) for value, _ in zip(values, range(2 * MAX_POINTS), strict=False)]
        for values in (series.x, series.y, series.low, series.high, series.labels)
    )
    if all(value is None for value in y):
        return []
    trace: dict[str, Any] = {"x": x, "y": y, "name": _plain(series.name), "showlegend": bool(series.name)}
    trace |= {"marker": {"color": colour}, "hovertext": labels or None}
    if series.mark in ("line", "steps"):
        trace |= {
            "mode": "lines",
            "line": {"color": colour, "shape": "hvh" if series.mark == "steps" else "linear"},
        }
        edge = {"x": x, "mode": "lines", "line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"}
        band = [{**edge, "y": low}, {**edge, "y": high, "fill": "tonexty", "fillcolor": f"{colour}30"}]
        return [*band, trace] if low else [trace]
    if series.mark == "points":
        is_dense = len(x) > 200
        trace["marker"] |= {
            "symbol": symbol,
            "size": 4 if is_dense else 8,
            "opacity": 0.6 if is_dense else 0.9,
        }
        trace["mode"] = "markers"
    else:
        trace["type"] = "bar"
    if series.mark == "stack":
        trace |= {
            "text": trace["name"],
            "textposition": "inside",
            "textangle": 0,
            "insidetextanchor": "middle",
        }
    if low:
        errors = {"arrayminus": _differences(y, low), "array": _differences(high, y)}
        trace["error_y"] = {"symmetric": False, "thickness": 1, "width": 0, "color": colour, **errors}
    return [trace]


def _differences(larger: Sequence[Any], smaller: Sequence[Any]) -> list[Any]:
    return [None if None in pair else _plain(pair[0] - pair[1]) for pair in zip(larger, smaller, strict=True)]


def _plain(value: Any) -> Any:
    """A JSON value. plotly reads tags in text, and users name the samples."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return float(f"{value:.5g}") if math.isfinite(value) else None
    return html.escape(value, quote=False) if isinstance(value, str) else value
