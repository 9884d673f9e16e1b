"""Samples, under the LIMS's own ids, and the sample sheets that they make."""

from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import Field
from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from app.api.common import (
    Body,
    Caller,
    CurrentService,
    Database,
    Metadata,
    Name,
    Page,
    Paged,
    ProjectField,
    ProjectItemRead,
    changing,
)
from app.api.files import FileRead
from app.api.kinds import listed_ids
from app.errors import Refusal
from app.store import accounts, events
from app.store.accounts import find_project, find_resource
from app.store.schema import File, Project, SampleRecord, SampleValue
from app.store.service import Service
from app.store.submission import ProjectFiles
from app.store.uploads import store_bytes
from models.samples import sheet_text

router = APIRouter(prefix="/samples", tags=["samples"])

_FILTER_PREFIX = "metadata."
_MAX_FILTERS = 100


class SampleSave(Body):
    name: Name = Field(
        description="The LIMS's own id. Saving it again replaces the sample's metadata and files."
    )
    project: ProjectField = None
    metadata: Metadata = Field(default_factory=dict)
    files: dict[Name, Name | list[Name]] = Field(
        default_factory=dict,
        max_length=100,
        description="By sheet column, such as `alignments`: ids or names.",
    )


class SampleRead(ProjectItemRead):
    name: str
    metadata: dict[str, Any] = Field(validation_alias="client_metadata")
    files: dict[str, list[str]]


class Selection(Body):
    names: Annotated[list[Name], Field(max_length=10_000)] | None = Field(
        None, description="Default: any name."
    )
    metadata: Metadata = Field(default_factory=dict, description="Values that a sample must have.")


class SheetCreate(Selection):
    project: ProjectField = None


@router.post("")
def save_sample(body: SampleSave, service: CurrentService, session: Database, caller: Caller) -> SampleRead:
    project = find_project(session, caller, body.project, "member")
    known = ProjectFiles(service, project)
    files = {
        column: [known.find_record(id).id for id in ids] for column, ids in listed_ids(body.files).items()
    }
    with changing(session):
        identity = {"project_id": project.id, "name": body.name}
        sample = session.scalar(select(SampleRecord).filter_by(**identity)) or SampleRecord(
            **identity, user_id=caller.id
        )
        sample.client_metadata, sample.files = body.metadata, files
        sample.values = [SampleValue(key=key, text=_as_text(value)) for key, value in body.metadata.items()]
        session.add(sample)
        session.flush()
        events.record(session, "sample.saved", project.id, caller, id=sample.id, name=sample.name)
    return SampleRead.model_validate(sample)


def _as_text(value: Any) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _having(query: Select[SampleRecord], metadata: Mapping[str, Any]) -> Select[SampleRecord]:
    if len(metadata) > _MAX_FILTERS or any("\0" in f"{key}{value}" for key, value in metadata.items()):
        raise Refusal(f"Give at most {_MAX_FILTERS} metadata filters, with no NUL character.")
    return query.where(
        *(SampleRecord.values.any(key=key, text=_as_text(value)) for key, value in metadata.items())
    )


@router.get("")
def list_samples(
    request: Request, paging: Paged, project: Name | None = None, name: Name | None = None
) -> Page[SampleRead]:
    """`metadata.KEY=VALUE` keeps the samples that have that value."""
    query = request.query_params
    wanted = {key.removeprefix(_FILTER_PREFIX): query[key] for key in query if key.startswith(_FILTER_PREFIX)}
    return paging.page(
        _having(paging.visible(SampleRecord, project), wanted), SampleRead.model_validate, name=name
    )


@router.get("/{id}")
def read_sample(id: Name, session: Database, caller: Caller) -> SampleRead:
    return SampleRead.model_validate(find_resource(session, caller, SampleRecord, id))


@router.delete("/{id}", status_code=204)
def delete_sample(id: Name, session: Database, caller: Caller) -> None:
    """Its files and analyses stay."""
    with changing(session):
        sample = find_resource(session, caller, SampleRecord, id)
        caller.require_control(sample)
        session.delete(sample)
        events.record(session, "sample.deleted", sample.project_id, caller, id=sample.id, name=sample.name)


@router.post("/sheets", status_code=201)
def create_sheet(body: SheetCreate, service: CurrentService, session: Database, caller: Caller) -> FileRead:
    """Store a sample sheet of the chosen samples, with a column per metadata key and kind of file."""
    project = find_project(session, caller, body.project, "member")
    return FileRead.model_validate(store_sheet(service, session, caller, project, body))


def store_sheet(
    service: Service, session: Session, caller: accounts.Caller, project: Project, selection: Selection
) -> File:
    query = _having(select(SampleRecord).filter_by(project_id=project.id), selection.metadata)
    if selection.names is not None:
        query = query.where(SampleRecord.name.in_(selection.names))
    samples = session.scalars(query.order_by(SampleRecord.created_at)).all()
    if missing := sorted(set(selection.names or ()) - {sample.name for sample in samples}):
        raise Refusal(f"The project has no matching sample '{missing[0]}'; save it first, or leave it out.")
    if not samples:
        raise Refusal("No sample of the project matches; check the metadata that you ask for.")
    described = (
        (
            {key: _as_text(value) for key, value in sample.client_metadata.items()} | {"sample": sample.name},
            sample.files,
        )
        for sample in samples
    )
    return store_bytes(service, caller, project.id, "samples.tsv", sheet_text(described).encode())
