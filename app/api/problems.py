"""Errors as RFC 9457 problem documents."""

import errno
import logging
from collections.abc import Mapping
from http.client import responses
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError, TimeoutError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.errors import Refusal
from models.errors import InputError

MEDIA_TYPE = "application/problem+json"
_MAX_FAULTS = 10
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_REMEDIES = {
    400: "The body is nested too deeply or is no UTF-8; send a plain JSON object.",
    404: "There is no such address; /docs lists the routes.",
    405: "This address does not take that method; /docs lists the routes.",
}

logger = logging.getLogger(__name__)


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    "default": {
        "description": "`detail` names the cause and the remedy.",
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    readable = detail.encode(errors="replace").decode()
    body = Problem(title=responses.get(status, "Checksum Mismatch"), status=status, detail=readable)
    return JSONResponse(body.model_dump(), status, headers, media_type=MEDIA_TYPE)


def explain(error: Exception) -> JSONResponse:
    match error:
        case Refusal():
            return problem(error.status, str(error), _HEADERS.get(error.status))
        case InputError():
            return problem(422, str(error))
        case RequestValidationError():
            return problem(422, "; ".join(map(_describe, error.errors()[:_MAX_FAULTS])) + ".")
        case HTTPException(
            __cause__=Refusal() as refusal
        ):  # FastAPI wraps what is raised while a body is read
            return explain(refusal)
        case HTTPException():
            return problem(error.status_code, _REMEDIES.get(error.status_code, error.detail), error.headers)
        case ClientDisconnect():
            return problem(400, "The connection closed before the body had arrived; send it again.")
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return problem(507, "The server's disk is full; ask its administrator to free space.")
        case OperationalError() | TimeoutError():
            logger.error("The database did not answer: %s", error)
            return problem(503, "The database is not answering; try again shortly.", {"Retry-After": "5"})
        case OSError():
            logger.error("The data folder failed", exc_info=error)
    return problem(500, "The server failed; its administrator will find the cause in its log.")


def _describe(fault: Mapping[str, Any]) -> str:
    if fault["type"] in ("json_invalid", "model_attributes_type"):
        return "The body must be a JSON object, sent with Content-Type: application/json"
    place = ".".join(map(str, fault["loc"][1:])) or fault["loc"][0]
    message = (
        "is not a known name; see GET /api/v1/kinds" if fault["type"] == "extra_forbidden" else fault["msg"]
    )
    return f"{place}: {message.removeprefix('Value error, ').rstrip('.')}"


def install_problem_handlers(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> JSONResponse:
        return explain(error)

    expected = (Refusal, InputError, RequestValidationError, HTTPException, ClientDisconnect)
    for kind in (*expected, OSError, OperationalError, TimeoutError, Exception):
        app.add_exception_handler(kind, handle)
