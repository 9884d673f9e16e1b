"""The self-contained report.html of an analysis."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Template

from models.analysis import Parameters
from models.request import Request

REPORT_FILE = "report.html"


def render_report(
    request: Request[Parameters],
    summary: Mapping[str, Any],
    versions: Mapping[str, str],
    row_counts: Mapping[str, int],
    previews: Mapping[str, Sequence[Mapping[str, Any]]],
) -> str:
    source = files("models").joinpath("report.html.jinja").read_text(encoding="utf-8")
    return Template(source, autoescape=True, trim_blocks=True).render(
        kind=request.kind,
        request=request.to_json(lambda file: file.name),
        summary=summary,
        versions=versions,
        row_counts=row_counts,
        previews=previews,
    )
