"""Serves the pages under a strict content policy."""

import base64
import hashlib
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from models.report import FIGURES_SCRIPT, plotly_script

_STATIC = Path(__file__).with_name("static")
# plotly.js adds an empty style element, and fills it through the CSS object model.
_EMPTY_STYLE = f"'sha256-{base64.b64encode(hashlib.sha256().digest()).decode()}'"
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; "
        "img-src 'self' data: blob:; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class _Revalidated(StaticFiles):
    """After an upgrade, a browser must not mix old modules with new ones."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_PAGE_HEADERS)
        return response


def add_pages(app: FastAPI) -> None:
    files = {
        "/": _STATIC / "index.html",
        "/static/plotly.js": plotly_script(),
        "/static/figures.js": FIGURES_SCRIPT,
    }

    async def send_file(request: Request) -> Response:
        return FileResponse(files[request.scope["route"].path], headers=_PAGE_HEADERS)

    for route in files:
        app.add_api_route(route, send_file, include_in_schema=False)
    app.mount("/static", _Revalidated(directory=_STATIC), "static")
