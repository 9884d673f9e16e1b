"""Signing a browser in and out."""

from datetime import timedelta

from fastapi import APIRouter, Request, Response
from sqlalchemy import delete

from app.api.common import Caller, Database
from app.api.gate import PREFIX, SESSION_COOKIE
from app.store.accounts import digest, new_secret
from app.store.schema import BrowserSession, now

router = APIRouter(prefix="/session", tags=["users"], default_response_class=Response)

_LIFE = timedelta(days=14)


@router.post("", status_code=204)
def sign_in(request: Request, response: Response, session: Database, caller: Caller) -> None:
    """Sets a cookie that stands for the caller's token, for 14 days or until that token ends."""
    secret = new_secret("session")
    session.add(BrowserSession(token_id=caller.token_id, sha256=digest(secret), expires_at=now() + _LIFE))
    session.commit()
    is_https = "https" in (request.url.scheme, request.headers.get("origin", "").partition(":")[0])
    seconds = int(_LIFE.total_seconds())
    response.set_cookie(
        SESSION_COOKIE, secret, seconds, path=PREFIX, secure=is_https, httponly=True, samesite="strict"
    )


@router.delete("", status_code=204)
def sign_out(request: Request, response: Response, session: Database, _: Caller) -> None:
    secret = request.cookies.get(SESSION_COOKIE, "")
    session.execute(delete(BrowserSession).where(BrowserSession.sha256 == digest(secret)))
    session.commit()
    response.delete_cookie(SESSION_COOKIE, path=PREFIX)
