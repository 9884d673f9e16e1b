"""Files: uploads, registered paths, and the outputs of analyses, which can be inputs in their turn."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import FileResponse
from pydantic import Field
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from app.api.common import (
    Body,
    Caller,
    CurrentService,
    Database,
    IdempotencyKey,
    Name,
    Page,
    Paged,
    ProjectField,
    ProjectItemRead,
    Text,
    changing,
)
from app.api.multipart import FileForm
from app.api.receiving import checked_name, receive_body
from app.errors import Conflict, Refusal
from app.store import accounts, deletion, events
from app.store.accounts import find_project, find_resource
from app.store.idempotency import Idempotency
from app.store.registration import describe_path, require_unchanged
from app.store.schema import File, Upload
from app.store.service import Service
from app.store.uploads import UploadWriter, add_file, begin_upload
from models.formats.detect import Format

router = APIRouter(prefix="/files", tags=["files"])

BYTES = {"type": "string", "format": "binary"}
_UPLOAD_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": BYTES},
        "multipart/form-data": {
            "schema": {"type": "object", "properties": {"file": BYTES}, "required": ["file"]}
        },
    },
}
BINARY_RESPONSE: dict[int | str, dict[str, object]] = {200: {"content": {"application/octet-stream": {}}}}


class FileRead(ProjectItemRead):
    name: str
    format: Format = Field(description="Recognised from the content.")
    size: int = Field(description="In bytes.")
    sha256: str | None = Field(description="Null for a registered path, until a worker has read it.")
    shared: bool = Field(
        validation_alias="is_shared", description="Every user can read it and use it as input."
    )
    analysis: str | None = Field(validation_alias="analysis_id", description="The analysis that wrote it.")


class Registration(Body):
    path: Text = Field(
        description="A file or run folder under an allowed root, as the server and workers see it."
    )
    name: Name | None = None
    project: ProjectField = None


class FileChange(Body):
    shared: bool


@router.post("", status_code=201, openapi_extra={"requestBody": _UPLOAD_BODY})
async def upload_file(
    request: Request,
    service: CurrentService,
    caller: Caller,
    name: Annotated[Name | None, Query(description="Required, unless a form's file has a name.")] = None,
    project: ProjectField = None,
    idempotency_key: IdempotencyKey = None,
) -> FileRead:
    """Send the file as the body, or as a form. It streams to disk."""
    content_type = request.headers.get("content-type", "")
    form = FileForm(content_type) if content_type.lower().startswith("multipart/form-data") else None
    if form is None and name is None:
        raise Refusal("The file has no name; add ?name=NAME to the address.")
    announced_bytes = int(request.headers.get("content-length", 0))
    with await run_in_threadpool(_open_upload, service, caller, project, announced_bytes) as writer:

        def write(chunks: Sequence[bytes]) -> None:
            writer.write((part for chunk in chunks for part in form.feed(chunk)) if form else chunks)

        await receive_body(request, write)
        form_name = form.name() if form else None
        file = await run_in_threadpool(
            writer.finish, caller, checked_name(name or form_name), idempotency_key
        )
    return FileRead.model_validate(file)


def _open_upload(
    service: Service, caller: accounts.Caller, project: str | None, announced_bytes: int
) -> UploadWriter:
    with service.sessions() as session:
        project_id = find_project(session, caller, project, "member").id
    upload = begin_upload(service, Upload(project_id=project_id, user_id=caller.id, name=""), announced_bytes)
    return UploadWriter(service, upload.id)


@router.post("/register", status_code=201)
def register_file(
    body: Registration,
    service: CurrentService,
    session: Database,
    caller: Caller,
    idempotency_key: IdempotencyKey = None,
) -> FileRead:
    """Use a file or folder where it lies, with no copy. An analysis refuses it if it has changed since."""
    project = find_project(session, caller, body.project, "member")
    file = describe_path(service.settings, body.path, body.name)
    file.name, file.project_id, file.user_id = checked_name(file.name), project.id, caller.id
    idempotency = Idempotency(caller.id, idempotency_key, body.model_dump())
    with changing(session):
        if earlier_id := idempotency.earlier_id(session):
            return FileRead.model_validate(find_resource(session, caller, File, earlier_id))
        idempotency.remember(session, add_file(session, file, caller).id)
    return FileRead.model_validate(file)


@router.get("")
def list_files(
    caller: Caller,
    paging: Paged,
    project: Name | None = None,
    name: Name | None = None,
    format: Annotated[Format | None, Query(description="`model` lists the models.")] = None,
    sha256: Name | None = None,
    shared: bool | None = None,
    outputs: Annotated[bool, Query(description="False leaves out what analyses wrote.")] = True,
) -> Page[FileRead]:
    query = (paging.visible(File, project) if project else select(File)).where(caller.sees_file())
    if not outputs:
        query = query.where(File.analysis_id.is_(None))
    return paging.page(
        query, FileRead.model_validate, name=name, format=format, sha256=sha256, is_shared=shared
    )


@router.get("/{id}")
def read_file(id: Name, session: Database, caller: Caller) -> FileRead:
    return FileRead.model_validate(find_resource(session, caller, File, id))


@router.patch("/{id}")
def share_file(id: Name, body: FileChange, session: Database, caller: Caller) -> FileRead:
    """For a project's administrators: share a reference or model with the whole lab, or stop."""
    with changing(session):
        file = find_resource(session, caller, File, id)
        caller.require(file.project_id, "administrator")
        file.is_shared = body.shared
        events.record(session, "file.changed", file.project_id, caller, id=file.id, shared=body.shared)
    return FileRead.model_validate(file)


@router.delete("/{id}", status_code=204)
def delete_file(id: Name, session: Database, caller: Caller) -> None:
    """Refused while an unfinished analysis reads it. Finished ones keep their results and its hash."""
    with changing(session):
        file = find_resource(session, caller, File, id)
        caller.require_control(file)
        deletion.delete_file(session, file, caller)


@router.get("/{id}/content", response_class=FileResponse, responses=BINARY_RESPONSE)
@router.head("/{id}/content", include_in_schema=False)
def download_file(id: Name, service: CurrentService, session: Database, caller: Caller) -> FileResponse:
    """Answers Range requests."""
    return file_response(service, find_resource(session, caller, File, id))


def file_response(service: Service, file: File) -> FileResponse:
    """Always a download, so that a browser never runs a user's file as a page of this server."""
    if file.format == "folder":
        raise Conflict(f"{file.name} is a registered folder; read it where it lies.")
    require_unchanged(service.settings, file)
    headers = {"X-Content-Type-Options": "nosniff", "ETag": f'"{file.signature or file.sha256}"'}
    return FileResponse(
        service.folder.path(file), 200, headers, "application/octet-stream", filename=file.name
    )
