"""Users and their tokens. A LIMS is a user too, with roles in the projects that it serves."""

from datetime import datetime, timedelta
from typing import Annotated

from fastapi import APIRouter
from pydantic import Field
from sqlalchemy import select

from app.api.common import (
    Administrator,
    Body,
    Caller,
    CurrentService,
    Database,
    Name,
    Page,
    Paged,
    Read,
    changing,
)
from app.errors import Conflict, NotFound
from app.store import accounts, events
from app.store.schema import Token, User, now

router = APIRouter(tags=["users"])

_YEAR_S = 365 * 86400


class UserCreate(Body):
    name: Name
    administrator: bool = False


class UserChange(Body):
    administrator: bool | None = None
    disabled: bool | None = Field(None, description="A disabled user's tokens and links stop working.")


class UserRead(Read):
    name: str
    administrator: bool = Field(validation_alias="is_administrator")
    disabled: bool = Field(validation_alias="is_disabled")
    project: str = Field(validation_alias="own_project_id", description="The user's own project.")


class TokenCreate(Body):
    name: Name = Field(description="What the token is for.")
    user: Name | None = Field(None, description="For administrators: another user's id or name.")
    expires_in_s: Annotated[float, Field(gt=0, le=100 * _YEAR_S)] | None = Field(
        _YEAR_S, description="Null for never. A token never outlives the one that made it."
    )


class TokenRead(Read):
    name: str
    user: str = Field(validation_alias="user_id")
    expires_at: datetime | None


class NewToken(TokenRead):
    token: str = Field(description="Shown only now.")


@router.post("/users", status_code=201)
def create_user(
    body: UserCreate, service: CurrentService, session: Database, caller: Administrator
) -> UserRead:
    """The user gets a project of the same name."""
    with changing(session):
        user = accounts.create_user(
            session, body.name, body.administrator, service.settings.default_quota_bytes
        )
        events.record(session, "user.created", None, caller, id=user.id, **body.model_dump())
    return UserRead.model_validate(user)


@router.get("/users")
def list_users(paging: Paged, _: Administrator) -> Page[UserRead]:
    return paging.page(select(User), UserRead.model_validate)


@router.get("/me")
def read_caller(session: Database, caller: Caller) -> UserRead:
    return UserRead.model_validate(session.get_one(User, caller.id))


@router.patch("/users/{user}")
def change_user(user: Name, body: UserChange, session: Database, caller: Administrator) -> UserRead:
    with changing(session):
        changed = accounts.find_user(session, user)
        if changed.name == accounts.ADMINISTRATOR:
            raise Conflict(
                "The first administrator stays, so that `epipore token` always works; revoke its tokens."
            )
        if body.administrator is not None:
            changed.is_administrator = body.administrator
        if body.disabled is not None:
            changed.is_disabled = body.disabled
        events.record(
            session, "user.changed", None, caller, id=changed.id, **body.model_dump(exclude_none=True)
        )
    return UserRead.model_validate(changed)


@router.post("/tokens", status_code=201)
def create_token(body: TokenCreate, session: Database, caller: Caller) -> NewToken:
    if body.user not in (None, caller.id, caller.name):
        caller.require_administrator()
    wanted_end = now() + timedelta(seconds=body.expires_in_s) if body.expires_in_s else None
    expires_at = min(filter(None, [wanted_end, caller.token_expires_at]), default=None)
    with changing(session):
        user = accounts.find_user(session, body.user or caller.id)
        token, secret = accounts.create_token(session, user.id, body.name, expires_at)
        events.record(session, "token.created", None, caller, id=token.id, name=token.name, user=user.name)
    return NewToken(**TokenRead.model_validate(token).model_dump(), token=secret)


@router.get("/tokens")
def list_tokens(paging: Paged, caller: Caller) -> Page[TokenRead]:
    """The caller's own. An administrator sees everyone's."""
    return paging.page(
        select(Token), TokenRead.model_validate, user_id=None if caller.is_administrator else caller.id
    )


@router.delete("/tokens/{id}", status_code=204)
def revoke_token(id: Name, session: Database, caller: Caller) -> None:
    """The links that it made end with it."""
    with changing(session):
        token = session.get(Token, id)
        if token is None or not (caller.is_administrator or token.user_id == caller.id):
            raise NotFound(f"You have no token '{id}'; GET /api/v1/tokens lists yours.")
        session.delete(token)
        events.record(session, "token.revoked", None, caller, id=token.id, name=token.name)
