"""Housekeeping that every worker does. Each duty is safe to repeat, and to run on several hosts at once."""

import shutil
import time

from sqlalchemy import delete, exists, select

from app.store import jobs
from app.store.loading import drop_rows
from app.store.result_tables import result_tables
from app.store.schema import UNFINISHED, Analysis, Result, StepRecord
from app.store.service import Service

_ABANDONED_UPLOAD_S = 24 * 3600


def requeue_expired_steps(service: Service) -> None:
    with service.sessions() as session:
        jobs.requeue_expired(session, service.settings.max_attempts)


def remove_ended_work(service: Service) -> None:
    """Only an analysis that this database knows to have ended: a worker may be pointed at the wrong one."""
    names = [folder.name for folder in service.folder.work.iterdir()]
    with service.sessions() as session:
        ended = session.scalars(
            select(Analysis.id).where(Analysis.id.in_(names), Analysis.status.not_in(UNFINISHED))
        )
        for name in ended.all():
            shutil.rmtree(service.folder.work / name, ignore_errors=True)


def remove_dead_results(service: Service) -> None:
    is_published = exists().where(Analysis.result_id == Result.id)
    is_loading = exists().where(
        StepRecord.id == Result.step_id, StepRecord.attempt == Result.attempt, StepRecord.status == "running"
    )
    with service.sessions() as session:
        dead = session.execute(select(Result.id, Result.kind).where(~is_published, ~is_loading)).all()
    for result_id, kind in dead:
        remove_result(service, result_id, kind)


def remove_result(service: Service, result_id: int, kind: str) -> None:
    for table in result_tables(kind).values():
        drop_rows(service.engine, table, result_id)
    shutil.rmtree(service.folder.result(result_id), ignore_errors=True)
    with service.sessions.begin() as session:
        session.execute(delete(Result).where(Result.id == result_id))


def remove_abandoned_uploads(service: Service) -> None:
    for path in service.folder.incoming.iterdir():
        if time.time() - path.stat().st_mtime > _ABANDONED_UPLOAD_S:
            path.unlink(missing_ok=True)


def prune_broker(service: Service) -> None:
    service.broker.prune()


CLEANING = (remove_ended_work, remove_dead_results, remove_abandoned_uploads, prune_broker)
