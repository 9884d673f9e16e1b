"""Analyses: submit, follow, cancel, delete, and fetch output files."""

import asyncio
import time
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Body, Query, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse
from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload
from starlette.concurrency import run_in_threadpool

from app.api.common import (
    Caller,
    CurrentService,
    Database,
    IdempotencyKey,
    Name,
    Page,
    Paged,
    ProjectItemRead,
    changing,
)
from app.api.files import BINARY_RESPONSE, FileRead, file_response
from app.api.kinds import ANY_SUBMISSION, Submission, Work
from app.errors import Conflict, NotFound
from app.store import accounts, deletion, lifecycle
from app.store.accounts import find_project, find_resource
from app.store.idempotency import Idempotency
from app.store.schema import UNFINISHED, Analysis, File, LogEntry, Status, Study
from app.store.service import Service
from app.store.submission import Order
from models.catalog import load_kind
from models.steps import phases

router = APIRouter(prefix="/analyses", tags=["analyses"])

T = TypeVar("T")
Awaited = TypeVar("Awaited", Analysis, Study)
Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for it to end.")]
_FIRST_POLL_S, _SLOWEST_POLL_S = 0.05, 1.0
_MAX_LOG_ENTRIES = 10_000


class Progress(BaseModel):
    stage: str | None = Field(description="The stage that is running, or at which the analysis stopped.")
    fraction: float = Field(description="The share of the stages that is done, from 0 to 1.")


class TableRead(FileRead):
    """The table's Parquet file. Its id can be an input."""

    rows: int = Field(validation_alias="row_count")


class AnalysisRead(ProjectItemRead):
    kind: str
    status: Status
    progress: Progress
    error: str | None
    summary: dict[str, Any] | None
    tables: dict[str, TableRead]
    files: dict[str, FileRead]
    inputs: dict[str, list[str]]
    input_files: list[FileRead] = Field(description="Every file read, with its hash; a sheet's files too.")
    params: dict[str, Any] = Field(description="Every parameter, with the defaults and the seed.")
    versions: dict[str, str] | None
    metadata: dict[str, Any]
    reused_from: str | None = Field(description="The identical analysis whose result this one took.")
    study: str | None
    started_at: datetime | None
    finished_at: datetime | None


def _describe(analysis: Analysis) -> AnalysisRead:
    outputs = analysis.outputs
    derived = {
        "project": analysis.project_id,
        "progress": _progress(analysis),
        "tables": {file.table_name: file for file in outputs if file.table_name},
        "files": {file.name: file for file in outputs if not file.table_name},
        "params": analysis.request["params"],
        "metadata": analysis.client_metadata,
        "study": analysis.study_id,
    }
    stored = {field: getattr(analysis, field) for field in AnalysisRead.model_fields if field not in derived}
    return AnalysisRead.model_validate(stored | derived)


def _progress(analysis: Analysis) -> Progress:
    if analysis.status == "succeeded" or analysis.started_at is None or analysis.release != lifecycle.RELEASE:
        return Progress(stage=None, fraction=analysis.status == "succeeded")
    listed = phases(load_kind(analysis.kind))
    done = analysis.phase + analysis.phase_steps_done / analysis.phase_steps
    return Progress(stage=listed[analysis.phase].stage, fraction=done / len(listed))


def find_output(analysis: Analysis, name: str, *, is_table: bool) -> File:
    if analysis.status != "succeeded":
        remedy = "wait for it with ?wait=SECONDS" if analysis.status in UNFINISHED else "submit it again"
        raise Conflict(f"The analysis has no results, as its status is {analysis.status}; {remedy}.")
    outputs = {
        file.table_name or file.name: file for file in analysis.outputs if bool(file.table_name) == is_table
    }
    if name not in outputs:
        raise NotFound(f"The analysis has no '{name}'; choose from {', '.join(outputs)}.")
    return outputs[name]


def place_order(
    service: Service, session: Session, caller: accounts.Caller, work: Work, key: str | None
) -> Order:
    project = find_project(session, caller, work.project, "member")
    idempotency = Idempotency(caller.id, key, work.model_dump(mode="json", exclude_unset=True))
    return Order(
        service, caller, project, idempotency, work.metadata, work.reuse, work.max_memory_mb, work.max_time_s
    )


async def when_ended(
    request: Request, wait_s: float, resource: type[Awaited], id: str, describe: Callable[[Awaited], T]
) -> T:
    """Holds neither a thread nor a connection while it waits."""

    def look(must_answer: bool) -> T | None:
        with request.app.state.service.sessions() as session:
            found = find_resource(session, request.state.caller, resource, id)
            return describe(found) if must_answer or found.status not in UNFINISHED else None

    started = time.monotonic()
    while True:
        waited_s = time.monotonic() - started
        must_answer = waited_s >= wait_s or request.app.state.is_stopping() or await request.is_disconnected()
        if described := await run_in_threadpool(look, must_answer):
            return described
        await asyncio.sleep(min(_FIRST_POLL_S + waited_s / 50, _SLOWEST_POLL_S, wait_s - waited_s))


@router.post("", status_code=202)
def submit_analysis(
    body: Annotated[ANY_SUBMISSION, Body(discriminator="kind")],
    service: CurrentService,
    session: Database,
    caller: Caller,
    request: Request,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> AnalysisRead:
    """`inputs` maps each role to a file's id or name, or to a list of them."""
    given: Submission = body
    order = place_order(service, session, caller, given, idempotency_key)
    id = order.submit_analysis(session, load_kind(given.kind), given.inputs.by_role(), given.params)
    response.headers["Location"] = f"{request.url.path}/{id}"
    return _describe(find_resource(session, caller, Analysis, id))


@router.get("")
def list_analyses(
    paging: Paged,
    project: Name | None = None,
    kind: Name | None = None,
    status: Status | None = None,
    study: Name | None = None,
) -> Page[AnalysisRead]:
    query = paging.visible(Analysis, project).where(Analysis.deleted_at.is_(None))
    query = query.options(selectinload(Analysis.outputs), selectinload(Analysis.input_files))
    return paging.page(query, _describe, kind=kind, status=status, study_id=study)


@router.get("/{id}")
async def read_analysis(id: Name, request: Request, _: Caller, wait: Wait = 0) -> AnalysisRead:
    return await when_ended(request, wait, Analysis, id, _describe)


@router.post("/{id}/cancel")
def cancel_analysis(id: Name, session: Database, caller: Caller) -> AnalysisRead:
    """Its processes stop within about a second."""
    with changing(session):
        analysis = find_resource(session, caller, Analysis, id)
        caller.require_control(analysis)
        if analysis.status in UNFINISHED:
            lifecycle.end(session, analysis, "cancelled", actor=caller)
        elif analysis.status != "cancelled":
            raise Conflict(f"The analysis has already {analysis.status}, so there is nothing to cancel.")
    return _describe(analysis)


@router.delete("/{id}", status_code=204)
def delete_analysis(id: Name, session: Database, caller: Caller) -> None:
    """Frees its files and rows. Refused while an unfinished analysis reads one of them."""
    with changing(session):
        analysis = find_resource(session, caller, Analysis, id)
        caller.require_control(analysis)
        deletion.delete_analysis(session, analysis, caller)


@router.get("/{id}/log", response_class=PlainTextResponse)
def read_log(id: Name, session: Database, caller: Caller) -> str:
    """The last 10,000 entries: each step's time, worker and messages."""
    entries = select(LogEntry).where(LogEntry.analysis_id == find_resource(session, caller, Analysis, id).id)
    latest = session.scalars(entries.order_by(LogEntry.id.desc()).limit(_MAX_LOG_ENTRIES)).all()
    return "".join(f"{entry.created_at:%Y-%m-%dT%H:%M:%SZ} {entry.text}\n" for entry in reversed(latest))


@router.get("/{id}/files/{name}", response_class=FileResponse, responses=BINARY_RESPONSE)
@router.head("/{id}/files/{name}", include_in_schema=False)
def download_output(
    id: Name, name: Name, service: CurrentService, session: Database, caller: Caller
) -> FileResponse:
    """Answers Range requests."""
    return file_response(
        service, find_output(find_resource(session, caller, Analysis, id), name, is_table=False)
    )
