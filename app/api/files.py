"""Files: uploads, and the outputs of analyses, which can be inputs in their turn."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from app.api.common import Caller, CurrentService, Database, Name, Page, Paged
from app.api.multipart import FileForm
from app.errors import NotFound, Refusal
from app.store.accounts import find_project, visible_to
from app.store.schema import File, User
from app.store.service import Service
from app.store.uploads import Upload, check_upload_size
from models.formats.detect import Format

router = APIRouter(prefix="/files", tags=["files"])

_WRITE_BYTES = 4 << 20
_NAME: TypeAdapter[str] = TypeAdapter(Name)
_BYTES = {"type": "string", "format": "binary"}
_UPLOAD_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": _BYTES},
        "multipart/form-data": {
            "schema": {"type": "object", "properties": {"file": _BYTES}, "required": ["file"]}
        },
    },
}
BINARY_RESPONSE: dict[int | str, dict[str, object]] = {200: {"content": {"application/octet-stream": {}}}}


class FileRead(BaseModel, from_attributes=True):
    id: str
    name: str
    format: Format = Field(description="Recognised from the content.")
    size: int = Field(description="In bytes.")
    sha256: str
    project: str = Field(validation_alias="project_id")
    analysis: str | None = Field(validation_alias="analysis_id", description="The analysis that wrote it.")
    created_at: datetime


@router.post("", status_code=201, openapi_extra={"requestBody": _UPLOAD_BODY})
async def upload_file(
    request: Request,
    service: CurrentService,
    user: Caller,
    name: Annotated[Name | None, Query(description="Required, unless a form's file has a name.")] = None,
    project: Annotated[Name | None, Query(description="An id or name. Default: the caller's own.")] = None,
) -> FileRead:
    """Send the file as the body, or as a form. It streams to disk."""
    content_type = request.headers.get("content-type", "")
    form = FileForm(content_type) if content_type.lower().startswith("multipart/form-data") else None
    if form is None and name is None:
        raise Refusal("The file has no name; add ?name=NAME to the address.")
    check_upload_size(service, int(request.headers.get("content-length", 0)))
    project_id = await run_in_threadpool(_project_id, service, user, project)
    with Upload(service) as upload:
        await _receive(request, form, upload)
        if form:
            fields = form.fields()
            name = name or fields.get("name") or form.filename
            if project is None and "project" in fields:
                project_id = await run_in_threadpool(
                    _project_id, service, user, _checked_name(fields["project"])
                )
        return FileRead.model_validate(await run_in_threadpool(upload.keep, _checked_name(name), project_id))


async def _receive(request: Request, form: FileForm | None, upload: Upload) -> None:
    pending: list[bytes | memoryview] = []
    pending_bytes = 0
    async for chunk in request.stream():
        pending += form.feed(chunk) if form else [chunk]
        pending_bytes += len(chunk)
        if pending_bytes >= _WRITE_BYTES:
            await run_in_threadpool(upload.write, pending)
            pending, pending_bytes = [], 0
    await run_in_threadpool(upload.write, pending)


def _project_id(service: Service, user: User, project: str | None) -> str:
    with service.sessions() as session:
        return find_project(session, user, project).id


def _checked_name(text: str | None) -> str:
    try:
        return _NAME.validate_python(text)
    except ValidationError:
        raise Refusal("A name has 1 to 255 characters and no control character; give another.") from None


@router.get("")
def list_files(
    session: Database,
    user: Caller,
    paging: Paged,
    project: Name | None = None,
    name: Name | None = None,
    format: Annotated[Format | None, Query(description="`model` lists the models.")] = None,
    sha256: Name | None = None,
) -> Page[FileRead]:
    project_id = project and find_project(session, user, project).id
    filters = {"project_id": project_id, "name": name, "format": format, "sha256": sha256}
    query = select(File).where(visible_to(user, File.project_id))
    files, following = paging.fetch(session, File, query.filter_by(**{k: v for k, v in filters.items() if v}))
    return Page(items=[FileRead.model_validate(file) for file in files], next=following)


@router.get("/{id}")
def read_file(id: Name, session: Database, user: Caller) -> FileRead:
    return FileRead.model_validate(_find_file(session, user, id))


@router.get("/{id}/content", response_class=FileResponse, responses=BINARY_RESPONSE)
@router.head("/{id}/content", include_in_schema=False)
def download_file(id: Name, service: CurrentService, session: Database, user: Caller) -> FileResponse:
    return file_response(service, _find_file(session, user, id))


def _find_file(session: Session, user: User, id: str) -> File:
    file = session.scalar(select(File).where(File.id == id, visible_to(user, File.project_id)))
    if file is None:
        raise NotFound(f"There is no file '{id}'; GET /api/v1/files lists yours.")
    return file


def file_response(service: Service, file: File) -> FileResponse:
    """Always a download, so that a browser never runs a user's file as a page of this server."""
    headers = {"X-Content-Type-Options": "nosniff", "ETag": f'"{file.sha256}"'}
    return FileResponse(
        service.folder.path(file), 200, headers, "application/octet-stream", filename=file.name
    )
