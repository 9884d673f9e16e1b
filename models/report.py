"""The self-contained report.html of an analysis."""

from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from jinja2 import Template

from models.analysis import Kind, Parameters
from models.request import Request

REPORT_FILE = "report.html"
FIGURES_FILE = "figures.json"
FIGURES_SCRIPT = Path(__file__).with_name("figures.js")


def plotly_script() -> Path:
    """Found without importing plotly, of which only this file is used."""
    return Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))


def methods_paragraph(kind: Kind, params: Mapping[str, Any], release: str) -> str:
    return (
        f"Data were analysed with epipore {release} ({kind.name}). {kind.methods.format_map(params)}".strip()
    )


def render_report(
    request: Request[Parameters],
    summary: Mapping[str, Any],
    versions: Mapping[str, str],
    row_counts: Mapping[str, int],
    previews: Mapping[str, Sequence[Mapping[str, Any]]],
    figures: Sequence[Mapping[str, Any]],
) -> str:
    source = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    scripts = [path.read_text(encoding="utf-8") for path in (plotly_script(), FIGURES_SCRIPT) if figures]
    return Template(source, autoescape=True, trim_blocks=True).render(
        kind=request.kind,
        request=request.to_json(lambda file: file.name),
        summary=summary,
        versions=versions,
        row_counts=row_counts,
        previews=previews,
        figures=figures,
        scripts=scripts,
        methods=methods_paragraph(request.kind, dict(request.params), versions["epipore"]),
    )
