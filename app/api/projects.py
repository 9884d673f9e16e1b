"""Projects, to one of which every file and analysis belongs, and their members."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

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
from app.errors import NotFound
from app.store import accounts, events
from app.store.quota import used_bytes
from app.store.schema import Membership, Project, ProjectRole, User

router = APIRouter(prefix="/projects", tags=["projects"])


class ProjectChange(Body):
    quota_bytes: Annotated[int, Field(ge=0, le=2**53)] | None = Field(None, description="Null for no quota.")
    retention_days: Annotated[int, Field(ge=1, le=36500)] | None = Field(
        None, description="Files and analyses are deleted at this age. Null keeps them."
    )


class ProjectCreate(ProjectChange):
    name: Name


class ProjectRead(Read):
    name: str
    role: ProjectRole | None = Field(description="The caller's.")
    used_bytes: int
    quota_bytes: int | None
    retention_days: int | None


class MemberChange(Body):
    role: ProjectRole


class MemberRead(BaseModel):
    user: str
    role: ProjectRole


def _describe(session: Session, caller: accounts.Caller, project: Project) -> ProjectRead:
    stored = {field: getattr(project, field) for field in ProjectRead.model_fields if hasattr(project, field)}
    return ProjectRead(**stored, role=caller.role_in(project.id), used_bytes=used_bytes(session, project.id))


def _apply(
    session: Session, project: Project, body: ProjectChange, caller: accounts.Caller, type: events.EventType
) -> None:
    changes = body.model_dump(exclude_unset=True)
    for field, value in changes.items():
        setattr(project, field, value)
    events.record(session, type, project.id, caller, id=project.id, **changes)


@router.post("", status_code=201)
def create_project(
    body: ProjectCreate, service: CurrentService, session: Database, caller: Administrator
) -> ProjectRead:
    with changing(session):
        project = accounts.create_project(session, body.name, service.settings.default_quota_bytes)
        _apply(session, project, body, caller, "project.created")
    return _describe(session, caller, project)


@router.get("")
def list_projects(session: Database, caller: Caller, paging: Paged) -> Page[ProjectRead]:
    return paging.page(
        select(Project).where(caller.sees(Project.id)), lambda each: _describe(session, caller, each)
    )


@router.get("/{project}")
def read_project(project: Name, session: Database, caller: Caller) -> ProjectRead:
    return _describe(session, caller, accounts.find_project(session, caller, project))


@router.patch("/{project}")
def change_project(
    project: Name, body: ProjectChange, session: Database, caller: Administrator
) -> ProjectRead:
    with changing(session):
        changed = accounts.find_project(session, caller, project)
        _apply(session, changed, body, caller, "project.changed")
    return _describe(session, caller, changed)


@router.get("/{project}/members")
def list_members(project: Name, session: Database, caller: Caller) -> list[MemberRead]:
    project_id = accounts.find_project(session, caller, project).id
    members = select(User.name, Membership.role).join(Membership).where(Membership.project_id == project_id)
    return [MemberRead(user=name, role=role) for name, role in session.execute(members.order_by(User.name))]


@router.put("/{project}/members/{user}")
def set_member(
    project: Name, user: Name, body: MemberChange, session: Database, caller: Caller
) -> MemberRead:
    """Viewers read. Members also upload and submit. Administrators also manage members and webhooks."""
    with changing(session):
        project_id = accounts.find_project(session, caller, project, "administrator").id
        member = accounts.find_user(session, user)
        session.merge(Membership(user_id=member.id, project_id=project_id, role=body.role))
        events.record(session, "member.changed", project_id, caller, user=member.name, role=body.role)
    return MemberRead(user=member.name, role=body.role)


@router.delete("/{project}/members/{user}", status_code=204)
def remove_member(project: Name, user: Name, session: Database, caller: Caller) -> None:
    with changing(session):
        project_id = accounts.find_project(session, caller, project, "administrator").id
        member = accounts.find_user(session, user)
        membership = session.get(Membership, (member.id, project_id))
        if membership is None:
            raise NotFound(f"{member.name} has no role in this project.")
        session.delete(membership)
        events.record(session, "member.removed", project_id, caller, user=member.name)
