"""An analysis from its start to its end, and the study that it may be part of. Callers hold `serialize`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, cast

from sqlalchemy import delete, exists, insert, select
from sqlalchemy.orm import Session

from app.store import events
from app.store.accounts import Caller, digest
from app.store.database import DatabaseSeconds
from app.store.schema import (
    UNFINISHED,
    Analysis,
    File,
    LogEntry,
    Queue,
    Status,
    StepRecord,
    Study,
    Worker,
    now,
)
from models.catalog import load_kind
from models.request import map_files
from models.steps import phases

RELEASE = version("epipore")
GPU_WORKER_IS_LIVE = exists().where(Worker.queue == "gpu", Worker.lease_ends_s > DatabaseSeconds())
_OUTPUT_FIELDS = ("name", "format", "size", "sha256", "path", "table_name", "row_count")


@dataclass(frozen=True)
class Queued:
    """The workers to wake once the transaction has committed."""

    queue: Queue = "cpu"
    steps: int = 0


def start(session: Session, analysis: Analysis) -> None:
    """Queues the first step, or takes the result of the same work in the same project."""
    identities = {file.id: [file.name, file.signature or file.sha256] for file in analysis.input_files}
    work = map_files(analysis.request, identities.__getitem__)
    # A sheet has been read into the samples, so one that differs only in its layout gives the same work.
    if work["samples"]:
        work["inputs"].pop("samples", None)
    analysis.fingerprint = digest(json.dumps([RELEASE, analysis.project_id, work], sort_keys=True))
    analysis.release, analysis.is_waiting = RELEASE, False
    same_work = select(Analysis).where(
        Analysis.fingerprint == analysis.fingerprint, Analysis.result_id.is_not(None)
    )
    earlier = session.scalar(same_work.order_by(Analysis.created_at).limit(1)) if analysis.may_reuse else None
    if earlier is None:
        enqueue_phase(session, analysis, 0, [])
        return
    analysis.reused_from, analysis.started_at = earlier.id, now()
    outputs = [File(**{field: getattr(file, field) for field in _OUTPUT_FIELDS}) for file in earlier.outputs]
    attach_result(analysis, cast(int, earlier.result_id), earlier.summary, earlier.versions, outputs)
    log(session, analysis.id, f"Took the result of the identical analysis {earlier.id}")
    _finish(session, analysis, "succeeded")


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
        insert(StepRecord), [{**shared, "number": n, "shard": each} for n, each in enumerate(shards)]
    )
    return Queued("gpu" if wants_gpu and session.scalar(select(GPU_WORKER_IS_LIVE)) else "cpu", len(shards))


def restart_unfinished(session: Session, *conditions: Any) -> None:
    """For analyses whose finished steps are gone, or were made by another release."""
    unfinished = select(Analysis).where(Analysis.status.in_(UNFINISHED), ~Analysis.is_waiting, *conditions)
    for analysis in session.scalars(unfinished).all():
        session.execute(delete(StepRecord).where(StepRecord.analysis_id == analysis.id))
        log(session, analysis.id, "Starting again, after an upgrade or a restore")
        start(session, analysis)
        if analysis.study_id:
            advance_study(session, analysis.study_id)


def attach_result(
    analysis: Analysis,
    result_id: int,
    summary: dict[str, Any] | None,
    versions: dict[str, Any] | None,
    outputs: Sequence[File],
) -> None:
    analysis.result_id, analysis.summary, analysis.versions = result_id, summary, versions
    for output in outputs:
        output.project_id, output.user_id = analysis.project_id, analysis.user_id
    analysis.outputs = list(outputs)


def end(
    session: Session,
    analysis: Analysis,
    status: Status,
    error: str | None = None,
    actor: Caller | None = None,
) -> None:
    _finish(session, analysis, status, error, actor)
    if analysis.study_id:
        advance_study(session, analysis.study_id)


def cancel_study(session: Session, study: Study, actor: Caller) -> None:
    for analysis in study.analyses:
        if analysis.status in UNFINISHED:
            _finish(session, analysis, "cancelled", actor=actor)
    advance_study(session, study.id)


def _finish(
    session: Session,
    analysis: Analysis,
    status: Status,
    error: str | None = None,
    actor: Caller | None = None,
) -> None:
    analysis.status, analysis.finished_at, analysis.is_waiting = status, now(), False
    analysis.error = error and _storable(error)
    session.execute(delete(StepRecord).where(StepRecord.analysis_id == analysis.id))
    log(session, analysis.id, f"The analysis {status}" + (f": {error}" if error else ""))
    announce(session, cast(events.EventType, f"analysis.{status}"), analysis, actor)


def announce(session: Session, type: events.EventType, analysis: Analysis, actor: Caller | None) -> None:
    data = {"kind": analysis.kind, "study": analysis.study_id, "metadata": analysis.client_metadata}
    events.record(session, type, analysis.project_id, actor, id=analysis.id, error=analysis.error, **data)


def log(session: Session, analysis_id: str, text: str) -> None:
    session.add(LogEntry(analysis_id=analysis_id, text=_storable(text)))


def _storable(text: str) -> str:
    """A message may quote a damaged file, and PostgreSQL stores no NUL or lone surrogate."""
    return text.replace("\0", "").encode(errors="replace").decode()


def advance_study(session: Session, study_id: str) -> None:
    """Starts the parts whose inputs now exist. Each stands after those that it reads, so one pass does."""
    in_study = select(Analysis).where(Analysis.study_id == study_id)
    parts = select(Analysis.study_part, Analysis.status).where(Analysis.study_id == study_id)
    statuses = dict(session.execute(parts).tuples().all())
    for analysis in session.scalars(in_study.where(Analysis.is_waiting).order_by(Analysis.study_order)).all():
        sources: list[Any] = []
        map_files(analysis.request, sources.append)
        needed = {source[0]: statuses[source[0]] for source in sources if isinstance(source, list)}
        if lost := [part for part, status in needed.items() if status in ("failed", "cancelled")]:
            _finish(
                session,
                analysis,
                "failed",
                f"It needs the part '{lost[0]}', which did not succeed; see that one.",
            )
        elif all(status == "succeeded" for status in needed.values()):
            _start_part(
                session, analysis, session.scalars(in_study.where(Analysis.study_part.in_(needed))).all()
            )
        statuses[analysis.study_part] = analysis.status

    study, ends = session.get_one(Study, study_id), set(statuses.values())
    if study.status == "running" and ends.isdisjoint(UNFINISHED):
        study.status = "cancelled" if "cancelled" in ends else "failed" if "failed" in ends else "succeeded"
        type = cast(events.EventType, f"study.{study.status}")
        events.record(session, type, study.project_id, None, id=study.id, metadata=study.client_metadata)


def _start_part(session: Session, analysis: Analysis, earlier: Sequence[Analysis]) -> None:
    outputs = {
        (part.study_part, file.table_name or file.name): file for part in earlier for file in part.outputs
    }

    def resolve(source: str | list[str]) -> str:
        if isinstance(source, str):
            return source
        file = outputs[source[0], source[1]]
        if file not in analysis.input_files:
            analysis.input_files.append(file)
        return file.id

    try:
        analysis.request = map_files(analysis.request, resolve)
    except KeyError as missing:
        part, name = missing.args[0]
        _finish(session, analysis, "failed", f"The part '{part}' wrote no {name}; see its summary.")
        return
    analysis.inputs = analysis.request["inputs"]
    start(session, analysis)
