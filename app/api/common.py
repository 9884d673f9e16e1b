"""What every route takes: the service, a database session, the caller, safe text and pages."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Query, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field, StringConstraints
from sqlalchemy import Select, tuple_
from sqlalchemy.orm import Session

from app.store.schema import Resource, User
from app.store.service import Service

T = TypeVar("T")
R = TypeVar("R", bound=Resource)

Name = Annotated[str, StringConstraints(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f\x7f]*$")]
_EPOCH = datetime.fromisoformat("1970-01-01T00:00Z")
_MICROSECOND = timedelta(microseconds=1)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service)]


def _session(service: CurrentService) -> Iterator[Session]:
    with service.sessions() as session:
        yield session


async def _caller(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> User:
    """The gate has checked the token. The scheme is named here for the OpenAPI document."""
    user: User = request.state.user
    return user


# Closed when the route returns, so that a long download holds no connection.
Database = Annotated[Session, Depends(_session, scope="function")]
Caller = Annotated[User, Depends(_caller)]


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="The `cursor` of the next page, or null at the end.")


class Paging:
    """Pages of resources, newest first."""

    def __init__(
        self,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,17}_[0-9a-f]{24}$")] = None,
    ) -> None:
        self._limit, self._cursor = limit, cursor

    def fetch(self, session: Session, resource: type[R], query: Select[R]) -> tuple[list[R], str | None]:
        if self._cursor:
            microseconds, id = self._cursor.split("_")
            query = query.where(
                tuple_(resource.created_at, resource.id) < (_EPOCH + int(microseconds) * _MICROSECOND, id)
            )
        ordered = query.order_by(resource.created_at.desc(), resource.id.desc())
        found = list(session.scalars(ordered.limit(self._limit + 1)))
        if len(found) <= self._limit:
            return found, None
        last = found[self._limit - 1]
        return found[: self._limit], f"{(last.created_at - _EPOCH) // _MICROSECOND}_{last.id}"


Paged = Annotated[Paging, Depends()]
