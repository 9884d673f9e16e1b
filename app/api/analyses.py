"""Analyses: submit, follow, cancel, and fetch output files."""

import asyncio
import time
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload
from starlette.concurrency import run_in_threadpool

from app.api.common import Caller, CurrentService, Database, Name, Page, Paged
from app.api.files import BINARY_RESPONSE, FileRead, file_response
from app.api.kinds import ANY_SUBMISSION, Submission
from app.errors import Conflict, NotFound
from app.store import jobs
from app.store.accounts import find_project, visible_to
from app.store.schema import UNFINISHED, Analysis, File, Status, User
from app.store.service import Service
from app.store.submission import submit
from models.catalog import load_kind
from models.steps import phases

router = APIRouter(prefix="/analyses", tags=["analyses"])

MAX_WAIT_S = 3600
_FIRST_POLL_S, _SLOWEST_POLL_S = 0.05, 1.0


class Progress(BaseModel):
    stage: str | None = Field(description="The stage that is running, or at which the analysis stopped.")
    fraction: float = Field(description="The share of the stages that is done, from 0 to 1.")


class TableRead(FileRead):
    """The table's Parquet file. Its id can be an input."""

    rows: int = Field(validation_alias="row_count")


class AnalysisRead(BaseModel):
    id: str
    kind: str
    project: str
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
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


def _describe(analysis: Analysis) -> AnalysisRead:
    return AnalysisRead(
        id=analysis.id,
        kind=analysis.kind,
        project=analysis.project_id,
        status=analysis.status,
        progress=_progress(analysis),
        error=analysis.error,
        summary=analysis.summary,
        tables={
            file.table_name: TableRead.model_validate(file) for file in analysis.outputs if file.table_name
        },
        files={file.name: FileRead.model_validate(file) for file in analysis.outputs if not file.table_name},
        inputs=analysis.inputs,
        input_files=[FileRead.model_validate(file) for file in analysis.input_files],
        params=analysis.request["params"],
        versions=analysis.versions,
        metadata=analysis.client_metadata,
        created_at=analysis.created_at,
        started_at=analysis.started_at,
        finished_at=analysis.finished_at,
    )


def _progress(analysis: Analysis) -> Progress:
    if analysis.status == "succeeded" or analysis.started_at is None:
        return Progress(stage=None, fraction=analysis.status == "succeeded")
    listed = phases(load_kind(analysis.kind))
    phase = min(analysis.phase, len(listed) - 1)  # an earlier release may have had more stages
    done = phase + analysis.phase_steps_done / analysis.phase_steps
    return Progress(stage=listed[phase].stage, fraction=done / len(listed))


def find_analysis(session: Session, user: User, id: str) -> Analysis:
    analysis = session.scalar(
        select(Analysis).where(Analysis.id == id, visible_to(user, Analysis.project_id))
    )
    if analysis is None:
        raise NotFound(f"There is no analysis '{id}'; GET /api/v1/analyses lists yours.")
    return analysis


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


@router.post("", status_code=202)
def submit_analysis(
    body: Annotated[ANY_SUBMISSION, Body(discriminator="kind")],
    service: CurrentService,
    session: Database,
    user: Caller,
    request: Request,
    response: Response,
) -> AnalysisRead:
    """`inputs` maps each role to a file's id or name, or to a list of them."""
    given: Submission = body
    project, kind = find_project(session, user, given.project), load_kind(given.kind)
    analysis = submit(
        service, session, user, project, kind, given.inputs.by_role(), given.params, given.metadata
    )
    response.headers["Location"] = f"{request.url.path}/{analysis.id}"
    return _describe(analysis)


@router.get("")
def list_analyses(
    session: Database,
    user: Caller,
    paging: Paged,
    project: Name | None = None,
    kind: Name | None = None,
    status: Status | None = None,
) -> Page[AnalysisRead]:
    filters = {
        "project_id": project and find_project(session, user, project).id,
        "kind": kind,
        "status": status,
    }
    query = (
        select(Analysis)
        .where(visible_to(user, Analysis.project_id))
        .filter_by(**{column: value for column, value in filters.items() if value})
        .options(selectinload(Analysis.outputs), selectinload(Analysis.input_files))
    )
    analyses, following = paging.fetch(session, Analysis, query)
    return Page(items=[_describe(analysis) for analysis in analyses], next=following)


@router.get("/{id}")
async def read_analysis(
    id: Name,
    service: CurrentService,
    user: Caller,
    request: Request,
    wait: Annotated[
        float, Query(ge=0, le=MAX_WAIT_S, description="Seconds to wait for the analysis to end.")
    ] = 0,
) -> AnalysisRead:
    started = time.monotonic()
    while True:
        waited_s = time.monotonic() - started
        must_answer = waited_s >= wait or await request.is_disconnected()
        if described := await run_in_threadpool(_describe_if_ended, service, user, id, must_answer):
            return described
        await asyncio.sleep(min(_FIRST_POLL_S + waited_s / 50, _SLOWEST_POLL_S, wait - waited_s))


def _describe_if_ended(service: Service, user: User, id: str, must_answer: bool) -> AnalysisRead | None:
    with service.sessions() as session:
        analysis = find_analysis(session, user, id)
        return _describe(analysis) if must_answer or analysis.status not in UNFINISHED else None


@router.post("/{id}/cancel")
def cancel_analysis(id: Name, session: Database, user: Caller) -> AnalysisRead:
    """Its processes stop within about a second."""
    analysis = find_analysis(session, user, id)
    jobs.cancel(session, id)
    session.commit()
    session.refresh(analysis)
    if analysis.status != "cancelled":
        raise Conflict(f"The analysis has already {analysis.status}, so there is nothing to cancel.")
    return _describe(analysis)


@router.get("/{id}/files/{name}", response_class=FileResponse, responses=BINARY_RESPONSE)
@router.head("/{id}/files/{name}", include_in_schema=False)
def download_output(
    id: Name, name: Name, service: CurrentService, session: Database, user: Caller
) -> FileResponse:
    """Answers Range requests."""
    return file_response(service, find_output(find_analysis(session, user, id), name, is_table=False))
