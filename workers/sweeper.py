"""Housekeeping that every worker does. Each duty is safe to repeat, and to run on several hosts at once."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar

from sqlalchemy import Select, delete, exists, select, true, update
from sqlalchemy.orm import Session

from app.errors import Conflict
from app.store import jobs
from app.store.database import DatabaseSeconds, serialize
from app.store.deletion import delete_analysis, delete_file
from app.store.loading import drop_rows
from app.store.registration import content_sha256
from app.store.result_tables import result_tables
from app.store.schema import (
    UNFINISHED,
    Analysis,
    BrowserSession,
    File,
    IdempotencyRecord,
    Link,
    Project,
    Result,
    StepRecord,
    Upload,
    now,
)
from app.store.service import Service
from app.store.uploads import discard_upload
from models.errors import InputError

T = TypeVar("T", Analysis, File)

_ABANDONED_UPLOAD_S = 3600
_ABANDONED_RESUMABLE_UPLOAD_S = 7 * 86400
_IDEMPOTENCY_KEY_LIFE = timedelta(days=30)
_HASHING_LEASE_S = 6 * 3600


def requeue_expired_steps(service: Service) -> None:
    with service.sessions() as session:
        jobs.requeue_expired(session, service.settings.max_attempts)


def remove_ended_work(service: Service) -> None:
    """Only an analysis that this database knows to have ended: a worker may be pointed at the wrong one."""
    names = [folder.name for folder in service.folder.work.iterdir()]
    with service.sessions() as session:
        ended = session.scalars(
            select(Analysis.id).where(Analysis.id.in_(names), Analysis.status.not_in(UNFINISHED))
        ).all()
    for name in ended:
        shutil.rmtree(service.folder.work / name, ignore_errors=True)


def remove_dead_results(service: Service) -> None:
    """Those of dead attempts and of deleted analyses. Nothing can come to point to them again."""
    is_published = exists().where(Analysis.result_id == Result.id)
    is_loading = exists().where(
        StepRecord.id == Result.step_id, StepRecord.attempt == Result.attempt, StepRecord.status == "running"
    )
    with service.sessions() as session:
        dead = session.execute(select(Result.id, Result.kind).where(~is_published, ~is_loading)).all()
    for result_id, kind in dead:
        shutil.rmtree(service.folder.result(result_id), ignore_errors=True)
        for table in result_tables(kind).values():
            drop_rows(service.engine, table, result_id)
        with service.sessions.begin() as session:
            session.execute(delete(Result).where(Result.id == result_id))


def remove_deleted_files(service: Service) -> None:
    with service.sessions() as session:
        for file in session.scalars(select(File).where(File.must_unlink == true())).all():
            service.folder.path(file).unlink(missing_ok=True)
            file.must_unlink = False
            session.commit()


def remove_abandoned_uploads(service: Service) -> None:
    with service.sessions() as session:
        uploads = session.scalars(select(Upload)).all()
    for upload in uploads:
        path = service.folder.uploads / upload.id
        written_s = path.stat().st_mtime if path.exists() else upload.created_at.timestamp()
        if time.time() - written_s > (
            _ABANDONED_RESUMABLE_UPLOAD_S if upload.length else _ABANDONED_UPLOAD_S
        ):
            discard_upload(service, upload.id)


def apply_retention(service: Service) -> None:
    """What is shared with the lab, or still in use, stays."""
    has_shared_output = exists().where(File.analysis_id == Analysis.id, File.is_shared)
    with service.sessions() as session:
        for project in session.scalars(select(Project).where(Project.retention_days.is_not(None))).all():
            oldest_kept = now() - timedelta(days=project.retention_days or 0)
            analyses = select(Analysis).where(Analysis.finished_at < oldest_kept, ~has_shared_output)
            files = select(File).where(
                File.created_at < oldest_kept, File.analysis_id.is_(None), ~File.is_shared
            )
            _delete_each(session, analyses.filter_by(project_id=project.id, deleted_at=None), delete_analysis)
            _delete_each(session, files.filter_by(project_id=project.id, deleted_at=None), delete_file)


def _delete_each(session: Session, due: Select[T], remove: Callable[[Session, T, None], None]) -> None:
    for candidate in session.scalars(due).all():
        serialize(session)
        with suppress(Conflict):
            if still_due := session.scalar(due.filter_by(id=candidate.id)):
                remove(session, still_due, None)
        session.commit()


def forget_expired_records(service: Service) -> None:
    with service.sessions.begin() as session:
        session.execute(delete(Link).where(Link.expires_at < now()))
        session.execute(delete(BrowserSession).where(BrowserSession.expires_at < now()))
        session.execute(
            delete(IdempotencyRecord).where(IdempotencyRecord.created_at < now() - _IDEMPOTENCY_KEY_LIFE)
        )
    service.broker.prune()


def hash_registered_files(service: Service) -> None:
    """Reading a run takes minutes, so its registration does not wait for this."""
    is_due = (File.hashing_due_s <= DatabaseSeconds()) & File.deleted_at.is_(None)
    with service.sessions() as session:
        for file in session.scalars(select(File).where(is_due)).all():
            this = update(File).where(File.id == file.id).execution_options(synchronize_session=False)
            lease = this.where(is_due).values(hashing_due_s=DatabaseSeconds() + _HASHING_LEASE_S)
            is_ours = session.scalar(lease.returning(File.id))
            session.commit()
            with suppress(InputError):  # it has changed, and every use of it says so
                if is_ours:
                    session.execute(
                        this.values(sha256=content_sha256(service.settings, file), hashing_due_s=None)
                    )
                    session.commit()


CLEANING = (
    remove_ended_work,
    remove_dead_results,
    remove_deleted_files,
    remove_abandoned_uploads,
    apply_retention,
    forget_expired_records,
)
