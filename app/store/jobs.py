"""The life of an analysis, as transactions. The database is the truth: a worker acts only on what it returns.

A step is claimed by a conditional update, which raises its attempt and starts a lease. Every later write
is conditional on that attempt, so a worker that lost its lease can change nothing. A transaction that
touches both locks the analysis before its steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Row, and_, delete, exists, func, insert, select, true, update
from sqlalchemy.orm import Session, aliased

from app.store.database import DatabaseSeconds
from app.store.schema import UNFINISHED, Analysis, Queue, Status, StepRecord, User, Worker, now
from models.catalog import load_kind
from models.steps import phases


@dataclass(frozen=True)
class Claim:
    step_id: int
    attempt: int
    analysis_id: str
    phase: int
    shard: Any


@dataclass(frozen=True)
class Queued:
    """The workers to wake once the transaction has committed."""

    queue: Queue = "cpu"
    steps: int = 0


class StaleClaim(Exception):
    """The step was cancelled or given to another worker."""


_CLAIM_COLUMNS = (
    StepRecord.id,
    StepRecord.attempt,
    StepRecord.analysis_id,
    StepRecord.phase,
    StepRecord.shard,
)
_GPU_WORKER_IS_LIVE = exists().where(Worker.queue == "gpu", Worker.lease_ends_s > DatabaseSeconds())


def enqueue_phase(session: Session, analysis: Analysis, index: int, shards: Sequence[Any]) -> Queued:
    listed = phases(load_kind(analysis.kind))
    if listed[index].action != "shards":
        shards = [None]
    elif not shards:
        return enqueue_phase(session, analysis, index + 1, [])
    analysis.phase, analysis.phase_steps, analysis.phase_steps_done = index, len(shards), 0
    wants_gpu = listed[index].gpu
    shared = {"analysis_id": analysis.id, "user_id": analysis.user_id, "phase": index, "wants_gpu": wants_gpu}
    session.execute(
        insert(StepRecord), [{**shared, "number": n, "shard": shard} for n, shard in enumerate(shards)]
    )
    return Queued("gpu" if wants_gpu and session.scalar(select(_GPU_WORKER_IS_LIVE)) else "cpu", len(shards))


def _waits_for(queue: Queue) -> ColumnElement[bool]:
    """With no GPU worker alive, CPU workers take its steps."""
    suits = (
        StepRecord.wants_gpu == true() if queue == "gpu" else ~(StepRecord.wants_gpu & _GPU_WORKER_IS_LIVE)
    )
    return and_(StepRecord.status == "queued", suits)


def has_waiting_step(session: Session, queue: Queue) -> bool:
    return bool(session.scalar(select(exists().where(_waits_for(queue)))))


def claim_next(session: Session, queue: Queue, lease_s: float) -> Claim | None:
    """The oldest waiting step of the user who has the fewest steps running."""
    running = aliased(StepRecord)
    load = (
        select(func.count()).where(running.status == "running", running.user_id == User.id).scalar_subquery()
    )
    oldest = select(func.min(StepRecord.id)).where(_waits_for(queue), StepRecord.user_id == User.id)
    choice = (
        select(oldest.scalar_subquery().label("step_id"), load.label("load")).select_from(User).subquery()
    )
    next_step = (
        select(choice.c.step_id)
        .where(choice.c.step_id.is_not(None))
        .order_by(choice.c.load, choice.c.step_id)
    )
    while (step_id := session.scalar(next_step.limit(1))) is not None:
        row = session.execute(
            update(StepRecord)
            .where(StepRecord.id == step_id, StepRecord.status == "queued")
            .values(
                status="running", attempt=StepRecord.attempt + 1, lease_ends_s=DatabaseSeconds() + lease_s
            )
            .returning(*_CLAIM_COLUMNS)
        ).first()
        session.commit()
        if row:
            claim = Claim(*row)
            session.execute(
                update(Analysis)
                .where(Analysis.id == claim.analysis_id, Analysis.status == "queued")
                .values(status="running", started_at=now())
            )
            session.commit()
            return claim
    return None


def _is_held(claim: Claim) -> ColumnElement[bool]:
    return and_(
        StepRecord.id == claim.step_id, StepRecord.attempt == claim.attempt, StepRecord.status == "running"
    )


def _update_held(session: Session, claim: Claim, *conditions: ColumnElement[bool], **values: Any) -> Row[Any]:
    statement = (
        update(StepRecord).where(_is_held(claim), *conditions).values(values).returning(StepRecord.deaths)
    )
    row = session.execute(statement).first()
    if row is None:
        raise StaleClaim
    return row


def _lock_unfinished(session: Session, analysis_id: str) -> Analysis | None:
    """An update, since SQLite has no SELECT FOR UPDATE."""
    return session.scalar(
        update(Analysis)
        .where(Analysis.id == analysis_id, Analysis.status.in_(UNFINISHED))
        .values(phase=Analysis.phase)
        .returning(Analysis)
        .execution_options(populate_existing=True)
    )


def _settle(
    session: Session, claim: Claim, *conditions: ColumnElement[bool], **values: Any
) -> tuple[Analysis, int]:
    """The fence. Returns the locked analysis, and how often the step has died."""
    analysis = _lock_unfinished(session, claim.analysis_id)
    if analysis is None:
        raise StaleClaim
    return analysis, _update_held(session, claim, *conditions, **values).deaths


def renew(session: Session, claim: Claim, lease_s: float) -> None:
    """An ended analysis has no steps, so this notices a cancel too."""
    _update_held(session, claim, lease_ends_s=DatabaseSeconds() + lease_s)


def complete(session: Session, claim: Claim, shards: Sequence[Any]) -> Queued:
    """The last step of a phase queues the next phase."""
    analysis, _ = _settle(session, claim, status="succeeded")
    analysis.phase_steps_done += 1
    if analysis.phase_steps_done < analysis.phase_steps:
        return Queued()
    return enqueue_phase(session, analysis, claim.phase + 1, shards)


def succeed(session: Session, claim: Claim) -> Analysis:
    """The caller adds the result in the same transaction."""
    analysis, _ = _settle(session, claim, status="succeeded")
    _end(session, analysis, "succeeded")
    return analysis


def fail(session: Session, claim: Claim, error: str) -> None:
    analysis, _ = _settle(session, claim, status="failed")
    _end(session, analysis, "failed", error)


def release(session: Session, claim: Claim) -> None:
    """For a worker that is asked to stop. It costs the step no attempt."""
    _update_held(session, claim, status="queued")


def record_death(session: Session, claim: Claim, max_attempts: int, *conditions: ColumnElement[bool]) -> None:
    analysis, deaths = _settle(session, claim, *conditions, status="queued", deaths=StepRecord.deaths + 1)
    if deaths >= max_attempts:
        stage = phases(load_kind(analysis.kind))[claim.phase].stage
        error = (
            f"The stage '{stage}' died {deaths} times, most likely for lack of memory; "
            "see the worker's log, or give it more memory or a lower --concurrency."
        )
        _end(session, analysis, "failed", error)


def requeue_expired(session: Session, max_attempts: int) -> None:
    has_expired = StepRecord.lease_ends_s < DatabaseSeconds()
    for row in session.execute(
        select(*_CLAIM_COLUMNS).where(StepRecord.status == "running", has_expired)
    ).all():
        try:
            record_death(session, Claim(*row), max_attempts, has_expired)
            session.commit()
        except StaleClaim:
            session.rollback()


def cancel(session: Session, analysis_id: str) -> None:
    if analysis := _lock_unfinished(session, analysis_id):
        _end(session, analysis, "cancelled")


def _end(session: Session, analysis: Analysis, status: Status, error: str | None = None) -> None:
    analysis.status, analysis.finished_at = status, now()
    # A message may quote a damaged file, and PostgreSQL stores no NUL or lone surrogate.
    analysis.error = error and error.replace("\0", "").encode(errors="replace").decode()
    session.execute(delete(StepRecord).where(StepRecord.analysis_id == analysis.id))


def announce_worker(session: Session, name: str, queue: Queue, lease_s: float) -> None:
    session.execute(delete(Worker).where((Worker.name == name) | (Worker.lease_ends_s < DatabaseSeconds())))
    session.execute(insert(Worker).values(name=name, queue=queue, lease_ends_s=DatabaseSeconds() + lease_s))


def has_live_worker(session: Session, host: str) -> bool:
    is_live = exists().where(
        Worker.name.endswith(f"@{host}", autoescape=True), Worker.lease_ends_s > DatabaseSeconds()
    )
    return bool(session.scalar(select(is_live)))
