"""What routes take: the service, a database session, the caller, safe text, and pages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Header, Query, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field, StrictBool, StrictInt, StringConstraints
from sqlalchemy import Select, select, tuple_
from sqlalchemy.orm import Session

from app.store import accounts
from app.store.database import serialize
from app.store.schema import ProjectResource, Resource
from app.store.service import Service

T = TypeVar("T")
R = TypeVar("R", bound=Resource)
InProject = TypeVar("InProject", bound=ProjectResource)

Name = Annotated[str, StringConstraints(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f\x7f]*$")]
Text = Annotated[str, StringConstraints(max_length=4096, pattern=r"^[^\x00]*$")]
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Metadata = Annotated[
    dict[Name, Text | StrictBool | StrictInt | _Number | None],
    Field(max_length=100, description="The caller's own keys and values."),
]
ProjectField = Annotated[Name | None, Field(description="A project's id or name. Default: the caller's own.")]
IdempotencyKey = Annotated[
    Name | None, Header(description="A retry with the same key returns what the first request created.")
]
_EPOCH = datetime.fromisoformat("1970-01-01T00:00Z")
_MICROSECOND = timedelta(microseconds=1)


class Body(BaseModel, extra="forbid", allow_inf_nan=False):
    """A request's body. A misspelt name is refused, never ignored."""


class Read(BaseModel, from_attributes=True, validate_by_name=True):
    id: str
    created_at: datetime


class ProjectItemRead(Read):
    project: str = Field(validation_alias="project_id")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service)]


def _session(service: CurrentService) -> Iterator[Session]:
    with service.sessions() as session:
        yield session


async def _caller(
    request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]
) -> accounts.Caller:
    """The gate has checked the token. The scheme is named here for the OpenAPI document."""
    caller: accounts.Caller = request.state.caller
    return caller


# Closed when the route returns, so that a long download holds no connection.
Database = Annotated[Session, Depends(_session, scope="function")]
Caller = Annotated[accounts.Caller, Depends(_caller)]


async def _administrator(caller: Caller) -> accounts.Caller:
    caller.require_administrator()
    return caller


Administrator = Annotated[accounts.Caller, Depends(_administrator)]


@contextmanager
def changing(session: Session) -> Iterator[None]:
    """A change of state: it sees every earlier one, and commits whole or not at all."""
    try:
        serialize(session)
        yield
        session.commit()
    finally:
        session.rollback()


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="The `cursor` of the next page, or null at the end.")


class Paging:
    """Pages of resources, newest first."""

    def __init__(
        self,
        session: Database,
        caller: Caller,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,17}_[0-9a-f]{24}$")] = None,
    ) -> None:
        self._session, self._caller, self._limit, self._cursor = session, caller, limit, cursor

    def visible(self, resource: type[InProject], project: str | None) -> Select[InProject]:
        """What the caller sees, in one project or in all."""
        if project is None:
            return select(resource).where(self._caller.sees(resource.project_id))
        project_id = accounts.find_project(self._session, self._caller, project).id
        return select(resource).where(resource.project_id == project_id)

    def page(self, query: Select[R], describe: Callable[[R], T], **wanted: Any) -> Page[T]:
        """`wanted` gives columns' values, and None for any."""
        resource = query.column_descriptions[0]["entity"]
        query = query.filter_by(**{column: value for column, value in wanted.items() if value is not None})
        if self._cursor:
            microseconds, id = self._cursor.split("_")
            created_at = _EPOCH + int(microseconds) * _MICROSECOND
            query = query.where(tuple_(resource.created_at, resource.id) < (created_at, id))
        ordered = query.order_by(resource.created_at.desc(), resource.id.desc())
        found = self._session.scalars(ordered.limit(self._limit + 1)).all()
        shown, following = found[: self._limit], None
        if len(found) > self._limit:
            following = f"{(shown[-1].created_at - _EPOCH) // _MICROSECOND}_{shown[-1].id}"
        return Page(items=[describe(each) for each in shown], next=following)


Paged = Annotated[Paging, Depends()]
