"""Health, readiness, metrics and the list of live workers."""

import os
import shutil
from collections.abc import Iterator
from typing import get_args

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field
from sqlalchemy import func, select, true
from sqlalchemy.orm import Session

from app.api.common import Caller, CurrentService, Database
from app.errors import Unavailable
from app.store.jobs import WORKER_IS_LIVE
from app.store.schema import Analysis, Delivery, Queue, Status, StepRecord, Worker
from app.store.service import Service

router = APIRouter(tags=["operations"])
public_router = APIRouter(tags=["operations"])


class WorkerRead(BaseModel, from_attributes=True):
    name: str
    queue: Queue
    slots: int = Field(description="How many steps it runs at a time.")
    busy_slots: int


@public_router.get("/healthz")
async def check_health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@public_router.get("/readyz")
def check_readiness(service: CurrentService, session: Database) -> dict[str, str]:
    """The database and the broker answer, and the data folder can be written."""
    session.execute(select(Analysis.id).limit(1))
    if not service.broker.is_reachable():
        raise Unavailable("The broker is not answering; start it, or check EPIPORE_BROKER_URL.")
    if not os.access(service.folder.uploads, os.W_OK) or not shutil.disk_usage(service.folder.root).free:
        raise Unavailable("The data folder is missing, read-only or full; mount it, or free space.")
    return {"status": "ready"}


@router.get("/workers")
def list_workers(session: Database, _: Caller) -> list[WorkerRead]:
    return [WorkerRead.model_validate(each) for each in session.scalars(select(Worker).where(WORKER_IS_LIVE))]


class _State(Collector):
    def __init__(self, service: Service, session: Session) -> None:
        self._service, self._session = service, session

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, help, label, total, condition in (
            (
                "analyses",
                "Analyses, by status.",
                Analysis.status,
                func.count(),
                Analysis.deleted_at.is_(None),
            ),
            ("steps", "Steps of unfinished analyses, by status.", StepRecord.status, func.count(), true()),
            ("webhook_deliveries", "Webhook deliveries, by status.", Delivery.status, func.count(), true()),
            (
                "worker_slots",
                "Slots of live workers, by queue.",
                Worker.queue,
                func.sum(Worker.slots),
                WORKER_IS_LIVE,
            ),
        ):
            gauge = GaugeMetricFamily(f"epipore_{name}", help, labels=[label.key])
            counted = dict(
                self._session.execute(select(label, total).where(condition).group_by(label)).tuples().all()
            )
            for value in get_args(Queue if label is Worker.queue else Status):
                gauge.add_metric([value], counted.get(value, 0))
            yield gauge
        free_bytes = shutil.disk_usage(self._service.folder.root).free
        yield GaugeMetricFamily("epipore_disk_free_bytes", "Free space in the data folder.", free_bytes)


@public_router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def read_metrics(service: CurrentService, session: Database, _: Caller) -> Response:
    """For Prometheus, which sends any user's token."""
    state = CollectorRegistry()
    state.register(_State(service, session))
    return Response(generate_latest() + generate_latest(state), media_type=CONTENT_TYPE_PLAIN_0_0_4)
