"""A log line and metrics for each request. Neither holds a query string, a header or a link's secret."""

import logging
import re
import time

from prometheus_client import Counter, Histogram
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.gate import PREFIX
from app.api.uploads import TUS_HEADERS

_REQUESTS = Counter("epipore_http_requests", "Requests, by route and status.", ["route", "status"])
_DURATION = Histogram("epipore_http_request_duration_seconds", "Time to the end of the answer.", ["route"])
_LINK_SECRET = re.compile(r"link_[\w-]+")

logger = logging.getLogger(__name__)


class AccessLog:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 500

        async def watch(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if scope["path"].startswith(f"{PREFIX}/uploads"):  # tus wants these on refusals too
                    MutableHeaders(scope=message).update(TUS_HEADERS)
            await send(message)

        try:
            await self._app(scope, receive, watch)
        finally:
            elapsed_s, route = time.perf_counter() - started, getattr(scope.get("route"), "name", "none")
            _REQUESTS.labels(route, status).inc()
            _DURATION.labels(route).observe(elapsed_s)
            caller = scope.get("state", {}).get("caller")
            details = {"user": caller and caller.name, "status": status, "seconds": round(elapsed_s, 4)}
            path = _LINK_SECRET.sub("link_…", scope["path"])
            logger.info("%s %r %d", scope["method"], path, status, extra={"details": details})
