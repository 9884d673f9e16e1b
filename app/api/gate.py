"""The token and the limits on requests are checked before any route reads a byte of the body."""

import asyncio
import time
from collections import Counter

from sqlalchemy import ColumnElement, select
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.problems import explain
from app.errors import Forbidden, Refusal, TooLarge, TooMany, Unauthorized
from app.store.accounts import Caller, digest, find_caller
from app.store.schema import BrowserSession, Token, now
from app.store.service import Service

PREFIX = "/api/v1"
SESSION_COOKIE = "epipore_session"
_CSRF_HEADER = "X-Epipore-Page"
MAX_JSON_BYTES = 1 << 20
MAX_OPEN_REQUESTS_PER_USER = 256
MAX_BODY_SILENCE_S = 60
_BURST_S = 20


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._open_requests: Counter[str] = Counter()
        self._writes_paid_until: dict[str, float] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith((PREFIX, "/metrics")):
            await self._app(scope, receive, send)
            return
        try:
            caller = await run_in_threadpool(self._authenticate, Request(scope))
            scope.setdefault("state", {})["caller"] = caller
            self._admit(caller, scope["method"])
        except (Refusal, SQLAlchemyError) as error:
            await explain(error)(scope, receive, send)
            return
        is_upload = scope["path"] == f"{PREFIX}/files" or scope["path"].startswith(f"{PREFIX}/uploads/")
        self._open_requests[caller.id] += 1
        try:
            await self._app(scope, _guarded(receive, None if is_upload else MAX_JSON_BYTES), send)
        finally:
            self._open_requests[caller.id] -= 1

    def _authenticate(self, request: Request) -> Caller:
        with self._service.sessions() as session:
            caller = find_caller(session, _presented_token(request))
        if caller is None:
            raise Unauthorized(
                "The token is not valid, has expired or was revoked; ask an administrator for one."
            )
        return caller

    def _admit(self, caller: Caller, method: str) -> None:
        if self._open_requests[caller.id] >= MAX_OPEN_REQUESTS_PER_USER:
            raise TooMany(
                f"A user may have {MAX_OPEN_REQUESTS_PER_USER} requests open; wait for some to end."
            )
        # A resumable upload's parts come as fast as the network carries them.
        if method not in ("GET", "HEAD", "PATCH"):
            rate, now_s = self._service.settings.max_writes_per_s, time.monotonic()
            paid_until = max(self._writes_paid_until.get(caller.id, now_s), now_s)
            if paid_until > now_s + _BURST_S:
                raise TooMany(f"A user may send {rate:g} changes a second; slow down, or submit a study.")
            self._writes_paid_until[caller.id] = paid_until + 1 / rate


def _presented_token(request: Request) -> ColumnElement[bool]:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return Token.sha256 == digest(token.strip())
    if SESSION_COOKIE not in request.cookies:
        raise Unauthorized("The request has no token; send the header Authorization: Bearer TOKEN.")
    # Another origin cannot set this header without a CORS permission, and the server never gives one.
    if request.method not in ("GET", "HEAD") and _CSRF_HEADER not in request.headers:
        raise Forbidden(
            "A change made with a cookie must come from epipore's own pages; use a token instead."
        )
    is_live = (BrowserSession.sha256 == digest(request.cookies[SESSION_COOKIE])) & (
        BrowserSession.expires_at > now()
    )
    return Token.id.in_(select(BrowserSession.token_id).where(is_live))


def _guarded(receive: Receive, max_bytes: int | None) -> Receive:
    """A body that stalls counts as a closed connection, which frees its upload for the client's retry."""
    received_bytes, is_complete = 0, False

    async def guarded() -> Message:
        nonlocal received_bytes, is_complete
        try:
            async with asyncio.timeout(None if is_complete else MAX_BODY_SILENCE_S):
                message = await receive()
        except TimeoutError:
            return {"type": "http.disconnect"}
        received_bytes += len(message.get("body", b""))
        is_complete = not message.get("more_body")
        if max_bytes and received_bytes > max_bytes:
            raise TooLarge("The body is larger than 1 MiB; list many files in an uploaded sample sheet.")
        return message

    return guarded
