"""Users, their tokens, and what each may do in a project."""

import hashlib
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar, get_args

from sqlalchemy import ColumnElement, delete, or_, select, true
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.errors import Conflict, Forbidden, NotFound
from app.store.folder import flush_to_disk
from app.store.schema import File, Membership, Project, ProjectResource, ProjectRole, Token, User, now

R = TypeVar("R", bound=ProjectResource)

ADMINISTRATOR = "admin"
_FILE_TOKEN = "admin-token"
_RANKS = {role: rank for rank, role in enumerate(get_args(ProjectRole))}


@dataclass(frozen=True)
class Caller:
    id: str
    name: str
    is_administrator: bool
    own_project_id: str
    roles: Mapping[str, ProjectRole]
    token_id: str
    token_expires_at: datetime | None

    def role_in(self, project_id: str) -> ProjectRole | None:
        return "administrator" if self.is_administrator else self.roles.get(project_id)

    def sees(
        self, project_id: InstrumentedAttribute[str] | InstrumentedAttribute[str | None]
    ) -> ColumnElement[bool]:
        return true() if self.is_administrator else project_id.in_(self.roles)

    def sees_file(self) -> ColumnElement[bool]:
        return (self.sees(File.project_id) | File.is_shared) & File.deleted_at.is_(None)

    def require(self, project_id: str, role: ProjectRole) -> None:
        own = self.role_in(project_id)
        if own is None or _RANKS[own] < _RANKS[role]:
            raise Forbidden(f"This takes the role {role} in the project; ask one of its administrators.")

    def require_control(self, resource: ProjectResource) -> None:
        """Members may cancel and delete what they made, and a project's administrators all of it."""
        self.require(resource.project_id, "member" if resource.user_id == self.id else "administrator")

    def require_administrator(self) -> None:
        if not self.is_administrator:
            raise Forbidden("Only an administrator of the server can do this; ask one.")


def new_secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_urlsafe(32)}"


def digest(secret: str) -> str:
    """A secret is 256 random bits, so a slow password hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def find_caller(session: Session, is_token: ColumnElement[bool]) -> Caller | None:
    is_valid = or_(Token.expires_at.is_(None), Token.expires_at > now()) & ~User.is_disabled
    rows = session.execute(
        select(User, Token, Membership.project_id, Membership.role)
        .join(Token, Token.user_id == User.id)
        .outerjoin(Membership, Membership.user_id == User.id)
        .where(is_token, is_valid)
    ).all()
    if not rows:
        return None
    user, token = rows[0].User, rows[0].Token
    roles = {row.project_id: row.role for row in rows if row.role}
    return Caller(
        user.id, user.name, user.is_administrator, user.own_project_id, roles, token.id, token.expires_at
    )


def create_project(session: Session, name: str, quota_bytes: int | None) -> Project:
    if session.scalar(select(Project.id).where(Project.name == name)):
        raise Conflict(f"A project is already named '{name}'; choose another name.")
    project = Project(name=name, quota_bytes=quota_bytes)
    session.add(project)
    session.flush()
    return project


def create_user(session: Session, name: str, is_administrator: bool, quota_bytes: int | None) -> User:
    """With a project of the same name."""
    if session.scalar(select(User.id).where(User.name == name)):
        raise Conflict(f"A user is already named '{name}'; choose another name.")
    project = create_project(session, name, quota_bytes)
    user = User(name=name, is_administrator=is_administrator, own_project_id=project.id)
    session.add(user)
    session.flush()
    session.add(Membership(user_id=user.id, project_id=project.id, role="administrator"))
    return user


def create_token(session: Session, user_id: str, name: str, expires_at: datetime | None) -> tuple[Token, str]:
    secret = new_secret("epi")
    token = Token(user_id=user_id, name=name, sha256=digest(secret), expires_at=expires_at)
    session.add(token)
    session.flush()
    return token, secret


def find_administrator(session: Session) -> User | None:
    return session.scalar(select(User).where(User.name == ADMINISTRATOR))


def write_administrator_token(session: Session, path: Path) -> None:
    """Creates the administrator if there is none, and ends the token that the file held."""
    user = find_administrator(session) or create_user(session, ADMINISTRATOR, True, None)
    session.execute(delete(Token).where(Token.user_id == user.id, Token.name == _FILE_TOKEN))
    _, secret = create_token(session, user.id, _FILE_TOKEN, None)
    path.unlink(missing_ok=True)
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
        stream.write(f"{secret}\n")
    flush_to_disk(path, path.parent)


def find_user(session: Session, id_or_name: str) -> User:
    user = session.get(User, id_or_name) or session.scalar(select(User).where(User.name == id_or_name))
    if user is None:
        raise NotFound(f"There is no user '{id_or_name}'; check the name.")
    return user


def find_project(
    session: Session, caller: Caller, id_or_name: str | None, role: ProjectRole = "viewer"
) -> Project:
    """The caller's own project, unless one is named."""
    wanted = id_or_name or caller.own_project_id
    project = session.scalar(
        select(Project)
        .where((Project.id == wanted) | (Project.name == wanted), caller.sees(Project.id))
        .order_by(Project.id != wanted)
    )
    if project is None:
        raise NotFound(f"There is no project '{wanted}'; GET /api/v1/projects lists yours.")
    caller.require(project.id, role)
    return project


def find_resource(session: Session, caller: Caller, resource: type[R], id: str) -> R:
    """What the caller cannot see does not exist, so that an id reveals nothing."""
    found = session.get(resource, id, populate_existing=True)
    is_visible = found and (caller.role_in(found.project_id) or getattr(found, "is_shared", False))
    if found is None or not is_visible or getattr(found, "deleted_at", None):
        raise NotFound(
            f"There is nothing with the id '{id}' among your {resource.__tablename__}; check the id."
        )
    return found
