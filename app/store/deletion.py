"""Deleting hides a thing at once. The sweeper then frees its bytes and rows, unless a reuse shares them."""

from collections.abc import Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.errors import Conflict
from app.store import events, lifecycle
from app.store.accounts import Caller
from app.store.schema import UNFINISHED, Analysis, AnalysisInput, File, LogEntry, Study, now


def delete_file(session: Session, file: File, actor: Caller | None) -> None:
    """Callers hold `serialize`. A registered file is only forgotten."""
    if file.analysis_id:
        raise Conflict(f"{file.name} is a result of the analysis {file.analysis_id}; delete that instead.")
    _hide(session, [file])
    events.record(session, "file.deleted", file.project_id, actor, id=file.id, name=file.name)


def delete_analysis(session: Session, analysis: Analysis, actor: Caller | None) -> None:
    if analysis.status in UNFINISHED:
        raise Conflict("The analysis has not ended; cancel it first.")
    if analysis.study_id and session.get_one(Study, analysis.study_id).status == "running":
        raise Conflict("The analysis is part of a running study; wait for that, or cancel it.")
    _hide(session, analysis.outputs)
    analysis.deleted_at, analysis.result_id, analysis.summary = now(), None, None
    session.execute(delete(LogEntry).where(LogEntry.analysis_id == analysis.id))
    lifecycle.announce(session, "analysis.deleted", analysis, actor)


def _hide(session: Session, files: Sequence[File]) -> None:
    in_use = session.scalar(
        select(File.name)
        .join(AnalysisInput, AnalysisInput.file_id == File.id)
        .join(Analysis, Analysis.id == AnalysisInput.analysis_id)
        .where(File.id.in_([file.id for file in files]), Analysis.status.in_(UNFINISHED))
        .limit(1)
    )
    if in_use:
        raise Conflict(f"An unfinished analysis reads {in_use}; wait for it to end, or cancel it.")
    for file in files:
        file.deleted_at = now()
        file.must_unlink = file.analysis_id is None and file.signature is None
