"""Users, their tokens, and the projects that they can see."""

import hashlib
import os
import secrets
from pathlib import Path

from sqlalchemy import ColumnElement, delete, select, true
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.errors import NotFound
from app.store.folder import flush_to_disk
from app.store.schema import Project, Token, User

_ADMINISTRATOR = "admin"


def _digest(token: str) -> str:
    """A token is 256 random bits, so a slow password hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()


def authenticate(session: Session, token: str) -> User | None:
    return session.scalar(select(User).join(Token).where(Token.sha256 == _digest(token)))


def find_administrator(session: Session) -> User | None:
    return session.scalar(select(User).where(User.name == _ADMINISTRATOR))


def write_administrator_token(session: Session, path: Path) -> None:
    """Creates the administrator if there is none, and ends that user's earlier tokens."""
    user = find_administrator(session)
    if user is None:
        project = Project(name=_ADMINISTRATOR)
        session.add(project)
        session.flush()
        user = User(name=_ADMINISTRATOR, is_administrator=True, own_project_id=project.id)
        session.add(user)
        session.flush()
    token = f"epi_{secrets.token_urlsafe(32)}"
    session.execute(delete(Token).where(Token.user_id == user.id))
    session.add(Token(user_id=user.id, sha256=_digest(token)))
    session.flush()
    path.unlink(missing_ok=True)
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
        stream.write(f"{token}\n")
    flush_to_disk(path, path.parent)


def visible_to(user: User, project_id: InstrumentedAttribute[str]) -> ColumnElement[bool]:
    return true() if user.is_administrator else project_id == user.own_project_id


def find_project(session: Session, user: User, id_or_name: str | None) -> Project:
    """The caller's own project, unless one is named."""
    wanted = id_or_name or user.own_project_id
    project = session.scalar(
        select(Project)
        .where((Project.id == wanted) | (Project.name == wanted), visible_to(user, Project.id))
        .order_by(Project.id != wanted)
    )
    if project is None:
        raise NotFound(f"There is no project '{wanted}'; GET /api/v1/projects lists yours.")
    return project
