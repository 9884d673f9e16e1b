"""The token is checked, and the body's size capped, before any route reads a byte of it."""

from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.problems import explain
from app.errors import TooLarge, Unauthorized
from app.store.accounts import authenticate
from app.store.schema import User
from app.store.service import Service

PREFIX = "/api/v1"
MAX_JSON_BYTES = 1 << 20


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].startswith(PREFIX):
            try:
                scope.setdefault("state", {})["user"] = await run_in_threadpool(
                    self._caller, Headers(scope=scope)
                )
            except (Unauthorized, SQLAlchemyError) as error:
                await explain(error)(scope, receive, send)
                return
            if scope["path"] != f"{PREFIX}/files":
                receive = _capped(receive)
        await self._app(scope, receive, send)

    def _caller(self, headers: Headers) -> User:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("The request has no token; send the header Authorization: Bearer TOKEN.")
        with self._service.sessions() as session:
            user = authenticate(session, token.strip())
        if user is None:
            raise Unauthorized("The token is not valid; ask the server's administrator for one.")
        return user


def _capped(receive: Receive) -> Receive:
    received_bytes = 0

    async def capped() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        if received_bytes > MAX_JSON_BYTES:
            raise TooLarge("The body is larger than 1 MiB; list many files in an uploaded sample sheet.")
        return message

    return capped
