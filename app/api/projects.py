"""Projects, to one of which every file and analysis belongs."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from app.api.common import Caller, Database, Name, Page, Paged
from app.errors import Conflict, Forbidden
from app.store.accounts import visible_to
from app.store.schema import Project

router = APIRouter(prefix="/projects", tags=["projects"])


class ProjectCreate(BaseModel, extra="forbid"):
    name: Name


class ProjectRead(BaseModel, from_attributes=True):
    id: str
    name: str
    created_at: datetime


@router.post("", status_code=201)
def create_project(body: ProjectCreate, session: Database, user: Caller) -> ProjectRead:
    if not user.is_administrator:
        raise Forbidden("Only an administrator can create a project; ask one.")
    project = Project(name=body.name)
    session.add(project)
    try:
        session.commit()
    except IntegrityError:
        raise Conflict(f"A project is already named '{body.name}'; use it, or choose another name.") from None
    return ProjectRead.model_validate(project)


@router.get("")
def list_projects(session: Database, user: Caller, paging: Paged) -> Page[ProjectRead]:
    projects, following = paging.fetch(session, Project, select(Project).where(visible_to(user, Project.id)))
    return Page(items=[ProjectRead.model_validate(project) for project in projects], next=following)
