"""The change feed, which is the audit log too."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field
from sqlalchemy import select

from app.api.common import Caller, Database, Name
from app.store.accounts import find_project
from app.store.events import EventType, payload
from app.store.schema import Event

router = APIRouter(prefix="/events", tags=["events"])


class EventRead(BaseModel):
    id: int
    type: str
    timestamp: datetime
    project: str | None
    actor: str | None = Field(description="The user who acted, or null for the server.")
    token: str | None = Field(description="The id of the actor's token.")
    data: dict[str, Any]


class Feed(BaseModel):
    items: list[EventRead]
    after: int = Field(description="Pass it in the next request. No event will ever appear before it.")


@router.get("")
def read_events(
    session: Database,
    caller: Caller,
    after: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    project: Name | None = None,
    type: EventType | None = None,
    actor: Name | None = None,
) -> Feed:
    """Oldest first, in the caller's projects. Administrators also see users and tokens change."""
    wanted = {
        "project_id": project and find_project(session, caller, project).id,
        "type": type,
        "actor": actor,
    }
    query = select(Event).where(Event.id > after, caller.sees(Event.project_id))
    query = query.filter_by(**{column: value for column, value in wanted.items() if value})
    found = session.scalars(query.order_by(Event.id).limit(limit)).all()
    items = [EventRead(**payload(event), token=event.token_id) for event in found]
    return Feed(items=items, after=found[-1].id if found else after)
