"""The steps of running analyses. The database is the truth: a worker acts only on what it returns.

A step is claimed by a conditional update, which raises its attempt and starts a lease. Every later write
is conditional on that attempt, so a worker that lost its lease can change nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, and_, delete, exists, func, insert, select, true, update
from sqlalchemy.orm import Session, aliased

from app.store import lifecycle
from app.store.database import DatabaseSeconds, serialize
from app.store.lifecycle import GPU_WORKER_IS_LIVE, Queued
from app.store.schema import Analysis, Queue, StepRecord, Turn, User, Worker, now
from models.catalog import load_kind
from models.steps import phases

WORKER_IS_LIVE = Worker.lease_ends_s > DatabaseSeconds()


@dataclass(frozen=True)
class Claim:
    step_id: int
    attempt: int
    analysis_id: str
    phase: int
    number: int
    shard: Any


class StaleClaim(Exception):
    """The step was cancelled or given to another worker."""


_CLAIM_COLUMNS = StepRecord.__table__.c["id", "attempt", "analysis_id", "phase", "number", "shard"]


def _waits_for(queue: Queue) -> ColumnElement[bool]:
    """With no GPU worker alive, CPU workers take its steps."""
    suits = StepRecord.wants_gpu == true() if queue == "gpu" else ~(StepRecord.wants_gpu & GPU_WORKER_IS_LIVE)
    return and_(StepRecord.status == "queued", suits)


def has_waiting_step(session: Session, queue: Queue) -> bool:
    return bool(session.scalar(select(exists().where(_waits_for(queue)))))


def _next_step_id(session: Session, queue: Queue) -> int | None:
    """Of the oldest analysis of the user with the fewest running steps, and then the longest wait."""
    running = aliased(StepRecord)
    load = (
        select(func.count()).where(running.status == "running", running.user_id == User.id).scalar_subquery()
    )
    user_id = session.scalar(
        select(User.id)
        .outerjoin(Turn)
        .where(exists().where(_waits_for(queue), StepRecord.user_id == User.id))
        .order_by(load, func.coalesce(Turn.claimed_s, 0))
        .limit(1)
    )
    if user_id is None:
        return None
    session.execute(delete(Turn).where(Turn.user_id == user_id))
    session.execute(insert(Turn).values(user_id=user_id, claimed_s=DatabaseSeconds()))
    waiting = select(StepRecord.id).join(Analysis).where(_waits_for(queue), StepRecord.user_id == user_id)
    return session.scalar(waiting.order_by(Analysis.created_at, StepRecord.id).limit(1))


def claim_next(session: Session, queue: Queue, lease_s: float) -> Claim | None:
    serialize(session)
    row = session.execute(
        update(StepRecord)
        .where(StepRecord.id == _next_step_id(session, queue), StepRecord.status == "queued")
        .values(status="running", attempt=StepRecord.attempt + 1, lease_ends_s=DatabaseSeconds() + lease_s)
        .returning(*_CLAIM_COLUMNS)
    ).first()
    if row is None:
        return None
    claim = Claim(*row)
    is_first = (Analysis.id == claim.analysis_id) & (Analysis.status == "queued")
    session.execute(update(Analysis).where(is_first).values(status="running", started_at=now()))
    return claim


def _update_held(session: Session, claim: Claim, *conditions: ColumnElement[bool], **values: Any) -> int:
    """The fence. A cancelled analysis has no steps, so it stops that too. Returns the step's deaths."""
    is_held = and_(
        StepRecord.id == claim.step_id, StepRecord.attempt == claim.attempt, StepRecord.status == "running"
    )
    deaths = session.scalar(
        update(StepRecord).where(is_held, *conditions).values(values).returning(StepRecord.deaths)
    )
    if deaths is None:
        raise StaleClaim
    return deaths


def _settle(
    session: Session, claim: Claim, *conditions: ColumnElement[bool], **values: Any
) -> tuple[Analysis, int]:
    serialize(session)
    deaths = _update_held(session, claim, *conditions, **values)
    return session.get_one(Analysis, claim.analysis_id, populate_existing=True), deaths


def _step_name(analysis: Analysis, claim: Claim) -> str:
    phase = phases(load_kind(analysis.kind))[claim.phase]
    part = {"single": "", "plan": ", plan", "shards": f", shard {claim.number + 1} of {analysis.phase_steps}"}
    return f"Stage {phase.stage}{part[phase.action]}"


def renew(session: Session, claim: Claim, lease_s: float) -> None:
    _update_held(session, claim, lease_ends_s=DatabaseSeconds() + lease_s)


def complete(session: Session, claim: Claim, shards: Sequence[Any], worked_s: float, note: str) -> Queued:
    """The last step of a phase queues the next phase."""
    analysis, _ = _settle(session, claim, status="succeeded")
    lifecycle.log(session, analysis.id, f"{_step_name(analysis, claim)} took {worked_s:.1f} s {note}")
    analysis.worked_s += worked_s
    analysis.phase_steps_done += 1
    if analysis.phase_steps_done < analysis.phase_steps:
        return Queued()
    return lifecycle.enqueue_phase(session, analysis, claim.phase + 1, shards)


def hold_for_result(session: Session, claim: Claim) -> Analysis:
    """The caller attaches the result and ends the analysis in the same transaction."""
    return _settle(session, claim, status="succeeded")[0]


def fail(session: Session, claim: Claim, error: str, note: str) -> None:
    analysis, _ = _settle(session, claim, status="failed")
    lifecycle.log(session, analysis.id, f"{_step_name(analysis, claim)} failed {note}")
    lifecycle.end(session, analysis, "failed", error)


def release(session: Session, claim: Claim) -> None:
    """For a worker that is asked to stop. It costs the step no attempt."""
    _update_held(session, claim, status="queued")


def record_death(
    session: Session, claim: Claim, max_attempts: int, note: str, *conditions: ColumnElement[bool]
) -> None:
    analysis, deaths = _settle(session, claim, *conditions, status="queued", deaths=StepRecord.deaths + 1)
    lifecycle.log(session, analysis.id, f"{_step_name(analysis, claim)} died {note}")
    if deaths >= max_attempts:
        error = (
            f"{_step_name(analysis, claim)} died {deaths} times, most likely for lack of memory; "
            "see the analysis's log, or give the worker more memory or a lower --concurrency."
        )
        lifecycle.end(session, analysis, "failed", error)


def requeue_expired(session: Session, max_attempts: int) -> None:
    has_expired = StepRecord.lease_ends_s < DatabaseSeconds()
    for row in session.execute(
        select(*_CLAIM_COLUMNS).where(StepRecord.status == "running", has_expired)
    ).all():
        try:
            record_death(session, Claim(*row), max_attempts, "with its worker", has_expired)
            session.commit()
        except StaleClaim:
            session.rollback()


def announce_worker(
    session: Session, name: str, queue: Queue, slots: int, busy_slots: int, lease_s: float
) -> None:
    session.execute(delete(Worker).where((Worker.name == name) | ~WORKER_IS_LIVE))
    state = {
        "queue": queue,
        "slots": slots,
        "busy_slots": busy_slots,
        "lease_ends_s": DatabaseSeconds() + lease_s,
    }
    session.execute(insert(Worker).values(name=name, **state))


def has_live_worker(session: Session, host: str) -> bool:
    on_host = Worker.name.endswith(f"@{host}", autoescape=True)
    return bool(session.scalar(select(exists().where(on_host, WORKER_IS_LIVE))))
