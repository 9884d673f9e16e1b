"""Webhooks, signed as Standard Webhooks describes, and their delivery log."""

import base64
import secrets
from typing import Any

from fastapi import APIRouter
from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.api.common import (
    Body,
    Caller,
    CurrentService,
    Database,
    Name,
    Page,
    Paged,
    ProjectField,
    ProjectItemRead,
    Read,
    Text,
    changing,
)
from app.errors import NotFound
from app.store import accounts, events
from app.store.accounts import find_project, find_resource
from app.store.database import DatabaseSeconds
from app.store.events import EventType
from app.store.schema import Delivery, Status, Webhook
from app.store.webhooks import allowed_url

router = APIRouter(prefix="/webhooks", tags=["webhooks"])

_ENDINGS: Any = [
    f"{subject}.{end}" for subject in ("analysis", "study") for end in ("succeeded", "failed", "cancelled")
]


class WebhookCreate(Body):
    url: Text = Field(description="On a host that the server's administrator allows.")
    project: ProjectField = None
    events: list[EventType] = Field(_ENDINGS, min_length=1, max_length=100)


class WebhookRead(ProjectItemRead):
    url: str
    events: list[str] = Field(validation_alias="event_types")
    enabled: bool = Field(
        validation_alias="is_enabled", description="False once the receiver has answered 410."
    )


class NewWebhook(WebhookRead):
    secret: str = Field(description="The signing secret, shown only now.")


class DeliveryRead(Read):
    """Its id is the `webhook-id` of every attempt."""

    event: int = Field(validation_alias="event_id")
    status: Status
    attempts: list[dict[str, Any]] = Field(
        description="Each one's `timestamp`, and HTTP `status` or `error`."
    )


@router.post("", status_code=201)
def create_webhook(
    body: WebhookCreate, service: CurrentService, session: Database, caller: Caller
) -> NewWebhook:
    with changing(session):
        project = find_project(session, caller, body.project, "administrator")
        url = allowed_url(service.settings, body.url)
        secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        webhook = Webhook(
            project_id=project.id, user_id=caller.id, url=str(url), secret=secret, event_types=body.events
        )
        session.add(webhook)
        session.flush()
        events.record(session, "webhook.created", project.id, caller, id=webhook.id, host=url.host)
    return NewWebhook.model_validate(webhook)


@router.get("")
def list_webhooks(
    session: Database, caller: Caller, paging: Paged, project: ProjectField = None
) -> Page[WebhookRead]:
    project_id = find_project(session, caller, project, "administrator").id
    return paging.page(select(Webhook), WebhookRead.model_validate, project_id=project_id)


def _find_webhook(session: Session, caller: accounts.Caller, id: str) -> Webhook:
    webhook = find_resource(session, caller, Webhook, id)
    caller.require(webhook.project_id, "administrator")
    return webhook


@router.delete("/{id}", status_code=204)
def delete_webhook(id: Name, session: Database, caller: Caller) -> None:
    with changing(session):
        webhook = _find_webhook(session, caller, id)
        session.delete(webhook)
        session.flush()
        events.record(session, "webhook.deleted", webhook.project_id, caller, id=id)


@router.get("/{id}/deliveries")
def list_deliveries(id: Name, session: Database, caller: Caller, paging: Paged) -> Page[DeliveryRead]:
    return paging.page(
        select(Delivery), DeliveryRead.model_validate, webhook_id=_find_webhook(session, caller, id).id
    )


@router.post("/{id}/deliveries/{delivery}/retry", status_code=202)
def retry_delivery(id: Name, delivery: Name, session: Database, caller: Caller) -> DeliveryRead:
    """Send it once more, now. This also enables the webhook again."""
    with changing(session):
        webhook, retried = _find_webhook(session, caller, id), session.get(Delivery, delivery)
        if retried is None or retried.webhook_id != webhook.id:
            raise NotFound(f"The webhook has no delivery '{delivery}'; check the id.")
        webhook.is_enabled, retried.status, retried.due_s = True, "queued", DatabaseSeconds()
    return DeliveryRead.model_validate(retried)
