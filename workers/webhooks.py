"""Deliver events to webhooks, at least once."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from ssl import SSLContext
from typing import Any

import httpx
from sqlalchemy import func, select, update
from standardwebhooks import Webhook as Signer

from app.errors import Refusal
from app.store import events
from app.store.database import DatabaseSeconds, serialize
from app.store.schema import Delivery, Event, Webhook, now
from app.store.service import Service
from app.store.webhooks import allowed_url

MAX_ATTEMPTS = 9
_TIMEOUT_S = 15
_LEASE_S = 4 * _TIMEOUT_S
_RECEIVERS_AT_ONCE = 8
_IS_DUE = Delivery.due_s <= DatabaseSeconds()


def deliver_webhooks(service: Service) -> None:
    with service.sessions() as session:
        waiting = select(Delivery.webhook_id).where(_IS_DUE).group_by(Delivery.webhook_id)
        webhook_ids = session.scalars(waiting.order_by(func.min(Delivery.due_s))).all()
    with ThreadPoolExecutor(_RECEIVERS_AT_ONCE) as pool:
        list(pool.map(partial(_deliver_due, service), webhook_ids))


def _deliver_due(service: Service, webhook_id: str) -> None:
    """Stops at the first failure, so that a dead receiver delays the others by one timeout at most."""
    oldest = (
        select(Delivery.id)
        .where(Delivery.webhook_id == webhook_id, _IS_DUE)
        .order_by(Delivery.event_id)
        .limit(1)
    )
    lease = update(Delivery).where(Delivery.id == oldest.scalar_subquery(), _IS_DUE)
    while True:
        with service.sessions.begin() as session:
            delivery = session.scalar(lease.values(due_s=DatabaseSeconds() + _LEASE_S).returning(Delivery))
            if delivery is None:
                return
            webhook, event = session.get_one(Webhook, webhook_id), session.get_one(Event, delivery.event_id)
        if not _record(service, delivery.id, _attempt(service, webhook, delivery.id, event)):
            return


@cache
def _trusted_certificates() -> SSLContext:
    return httpx.create_ssl_context()


def _attempt(service: Service, webhook: Webhook, message_id: str, event: Event) -> dict[str, Any]:
    """No redirect is followed, no proxy is used, and the answer's body is never read."""
    sent_at, body = now(), json.dumps(events.payload(event))
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(sent_at.timestamp())),
        "webhook-signature": Signer(webhook.secret).sign(message_id, sent_at, body),
    }
    attempt = {"timestamp": sent_at.isoformat()}
    try:
        url = allowed_url(service.settings, webhook.url)
        options: dict[str, Any] = {
            "verify": _trusted_certificates(),
            "trust_env": False,
            "timeout": _TIMEOUT_S,
        }
        with httpx.stream("POST", url, content=body, headers=headers, **options) as response:
            return {**attempt, "status": response.status_code}
    except (Refusal, httpx.HTTPError) as error:
        return {**attempt, "error": str(error) or type(error).__name__}


def _record(service: Service, delivery_id: str, attempt: dict[str, Any]) -> bool:
    status = attempt.get("status", 0)
    with service.sessions.begin() as session:
        serialize(session)
        delivery = session.get(Delivery, delivery_id)
        if delivery is None:  # the webhook was deleted meanwhile
            return False
        delivery.attempts = [*delivery.attempts, attempt]
        if 200 <= status < 300:
            delivery.status, delivery.due_s = "succeeded", None
        elif status == 410:
            webhook = session.get_one(Webhook, delivery.webhook_id)
            webhook.is_enabled = False
            pending = update(Delivery).where(Delivery.webhook_id == webhook.id, Delivery.status == "queued")
            session.execute(pending.values(status="cancelled", due_s=None))
            events.record(session, "webhook.disabled", webhook.project_id, None, id=webhook.id)
        elif len(delivery.attempts) >= MAX_ATTEMPTS:
            delivery.status, delivery.due_s = "failed", None
        else:
            delay_s = service.settings.webhook_retry_s * 4 ** (len(delivery.attempts) - 1)
            delivery.due_s = DatabaseSeconds() + delay_s
    return bool(200 <= status < 300)
