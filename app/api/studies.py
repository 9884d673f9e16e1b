"""Studies: one request and one sample sheet run many analyses, each as soon as its inputs exist."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from app.api.analyses import Wait, place_order, when_ended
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
from app.api.kinds import Work, listed_ids
from app.api.samples import Selection, store_sheet
from app.errors import Conflict, Refusal
from app.store import lifecycle
from app.store.accounts import find_resource
from app.store.schema import Status, Study
from models.studies.plan import DESIGN_NAMES

router = APIRouter(prefix="/studies", tags=["studies"])


class StudyCreate(Work):
    design: Name = Field(
        description=f"One of {', '.join(DESIGN_NAMES)}; or a kind, to run it once per sample."
    )
    inputs: dict[Name, Name | list[Name]] = Field(
        default_factory=dict, description="The sheet as `samples`, and the inputs that all samples share."
    )
    samples: Selection | None = Field(None, description="Build the sheet from the project's saved samples.")
    params: dict[Name, dict[Name, Any]] = Field(default_factory=dict, description="By kind.")


class PartRead(BaseModel, from_attributes=True):
    id: str = Field(description="The analysis.")
    kind: str
    status: Status
    error: str | None
    reused_from: str | None


class StudyRead(ProjectItemRead):
    design: str
    status: Status
    metadata: dict[str, Any]
    parts: dict[str, PartRead]


def _describe(study: Study) -> StudyRead:
    stored = {
        field: getattr(study, field) for field in ("id", "created_at", "project_id", "design", "status")
    }
    parts = {analysis.study_part: analysis for analysis in study.analyses if analysis.deleted_at is None}
    return StudyRead.model_validate({**stored, "metadata": study.client_metadata, "parts": parts})


@router.post("", status_code=202)
def submit_study(
    body: StudyCreate,
    service: CurrentService,
    session: Database,
    caller: Caller,
    request: Request,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> StudyRead:
    """Parts whose inputs and parameters are unchanged take the results of earlier studies."""
    order, inputs = place_order(service, session, caller, body, idempotency_key), listed_ids(body.inputs)
    id = order.idempotency.earlier_id(session)
    if id is None:
        if (body.samples is None) == ("samples" not in inputs):
            raise Refusal("A study has one sheet; give either inputs.samples or a selection as samples.")
        if body.samples is not None:
            inputs["samples"] = [store_sheet(service, session, caller, order.project, body.samples).id]
        id = order.submit_study(session, body.design, inputs, body.params)
    response.headers["Location"] = f"{request.url.path}/{id}"
    return _describe(find_resource(session, caller, Study, id))


@router.get("")
def list_studies(paging: Paged, project: Name | None = None, status: Status | None = None) -> Page[StudyRead]:
    return paging.page(paging.visible(Study, project), _describe, status=status)


@router.get("/{id}")
async def read_study(id: Name, request: Request, _: Caller, wait: Wait = 0) -> StudyRead:
    return await when_ended(request, wait, Study, id, _describe)


@router.post("/{id}/cancel")
def cancel_study(id: Name, session: Database, caller: Caller) -> StudyRead:
    """Parts that have succeeded keep their results."""
    with changing(session):
        study = find_resource(session, caller, Study, id)
        caller.require_control(study)
        if study.status in ("succeeded", "failed"):
            raise Conflict(f"The study has already {study.status}, so there is nothing to cancel.")
        lifecycle.cancel_study(session, study, caller)
    return _describe(study)
