"""Events are written in the transaction of the change that they record, and so are their deliveries."""

from typing import Any, Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.store.accounts import Caller
from app.store.database import DatabaseSeconds, serialize
from app.store.schema import Delivery, Event, Webhook

EventType = Literal[
    "analysis.submitted", "analysis.succeeded", "analysis.failed", "analysis.cancelled", "analysis.deleted",
    "study.submitted", "study.succeeded", "study.failed", "study.cancelled",
    "file.created", "file.changed", "file.linked", "file.deleted", "sample.saved", "sample.deleted",
    "project.created", "project.changed", "member.changed", "member.removed",
    "webhook.created", "webhook.disabled", "webhook.deleted",
    "user.created", "user.changed", "token.created", "token.revoked",
]  # fmt: skip


def record(
    session: Session, type: EventType, project_id: str | None, actor: Caller | None, /, **data: Any
) -> None:
    """An event with no project is for the server's administrators only."""
    serialize(session)
    event = Event(type=type, project_id=project_id, data=data)
    if actor:
        event.actor, event.token_id = actor.name, actor.token_id
    session.add(event)
    session.flush()
    for webhook in session.scalars(
        select(Webhook).where(Webhook.project_id == project_id, Webhook.is_enabled)
    ):
        if type in webhook.event_types:
            session.add(Delivery(webhook_id=webhook.id, event_id=event.id, due_s=DatabaseSeconds()))


def payload(event: Event) -> dict[str, Any]:
    return {
        "id": event.id,
        "type": event.type,
        "timestamp": event.created_at.isoformat(),
        "project": event.project_id,
        "actor": event.actor,
        "data": event.data,
    }
