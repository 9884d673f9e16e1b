"""Resumable uploads: tus 1.0, with its creation, checksum and termination extensions."""

import base64
import hashlib
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from app.api.common import Caller, CurrentService, Database, Name, Page, Paged, ProjectItemRead, Text
from app.api.files import BYTES
from app.api.receiving import checked_name, receive_body
from app.errors import ChecksumMismatch, Conflict, Malformed, UnsupportedMediaType, UnsupportedVersion
from app.store import accounts
from app.store.accounts import find_project, find_resource
from app.store.schema import File, Upload
from app.store.service import Service
from app.store.uploads import UploadWriter, begin_upload, discard_upload

router = APIRouter(prefix="/uploads", tags=["uploads"])

TUS_HEADERS = {"Tus-Resumable": "1.0.0", "Tus-Version": "1.0.0", "Cache-Control": "no-store"}
_ALGORITHMS = ("sha1", "sha256", "md5")
_PART_TYPE = "application/offset+octet-stream"
_CHECKPOINT_BYTES = 64 << 20
_Size = Annotated[int, Header(ge=0, lt=2**63)]


async def _check_version(tus_resumable: Annotated[str | None, Header(examples=["1.0.0"])] = None) -> None:
    if tus_resumable != "1.0.0":
        raise UnsupportedVersion("This server speaks tus 1.0.0; send the header Tus-Resumable: 1.0.0.")


_TUS: dict[str, Any] = {"dependencies": [Depends(_check_version)], "response_class": Response}


@router.options("", status_code=204)
def describe_protocol(service: CurrentService, _: Caller, response: Response) -> None:
    response.headers["Tus-Extension"] = "creation,checksum,termination"
    response.headers["Tus-Checksum-Algorithm"] = ",".join(_ALGORITHMS)
    response.headers["Tus-Max-Size"] = str(service.settings.max_upload_bytes)


@router.post("", status_code=201, **_TUS)
def create_upload(
    upload_length: _Size,
    upload_metadata: Annotated[
        Text, Header(description="`filename`, and optionally `project` and `sha256` (hex).")
    ],
    request: Request,
    service: CurrentService,
    session: Database,
    caller: Caller,
) -> Response:
    """The last part of the `Location` is the id that the finished file will have."""
    metadata = _decode_metadata(upload_metadata)
    project = find_project(session, caller, metadata.get("project") or None, "member")
    name = checked_name(metadata.get("filename") or metadata.get("name"))
    if upload_length == 0:
        raise Malformed(f"{name} is empty; check the step that wrote it.")
    upload = Upload(
        project_id=project.id,
        user_id=caller.id,
        name=name,
        length=upload_length,
        expected_sha256=metadata.get("sha256", "").lower() or None,
        tus_metadata=upload_metadata,
    )
    begin_upload(service, upload, upload_length)
    return Response(status_code=201, headers={"Location": f"{request.url.path}/{upload.id}"})


class UploadRead(ProjectItemRead):
    name: str
    length: int
    offset: int


@router.get("")
def list_uploads(
    paging: Paged, caller: Caller, project: Name | None = None, sha256: Name | None = None
) -> Page[UploadRead]:
    """The caller's unfinished uploads, so that a client need not remember them."""
    query = paging.visible(Upload, project).where(Upload.length.is_not(None))
    return paging.page(query, UploadRead.model_validate, user_id=caller.id, expected_sha256=sha256)


def _decode_metadata(header: str) -> dict[str, str]:
    pairs = (pair.strip().partition(" ") for pair in header.split(","))
    try:
        return {
            key: checked_name(base64.b64decode(value, validate=True).decode())
            for key, _, value in pairs
            if value
        }
    except ValueError:
        raise Malformed("Upload-Metadata must list `key base64-value` pairs, separated by commas.") from None


def _find_upload(session: Session, caller: accounts.Caller, id: str) -> Upload:
    upload = find_resource(session, caller, Upload, id)
    caller.require_control(upload)
    return upload


@router.head("/{id}", **_TUS)
def read_offset(id: Name, session: Database, caller: Caller) -> Response:
    if session.get(File, id):
        size = str(find_resource(session, caller, File, id).size)
        return Response(headers={"Upload-Offset": size, "Upload-Length": size})
    upload = _find_upload(session, caller, id)
    state = {
        "Upload-Offset": upload.offset,
        "Upload-Length": upload.length,
        "Upload-Metadata": upload.tus_metadata,
    }
    return Response(headers={name: str(value) for name, value in state.items()})


@router.patch(
    "/{id}",
    status_code=204,
    openapi_extra={"requestBody": {"content": {_PART_TYPE: {"schema": BYTES}}}},
    **_TUS,
)
async def append_part(
    id: Name,
    upload_offset: _Size,
    request: Request,
    service: CurrentService,
    caller: Caller,
    upload_checksum: Annotated[
        str | None, Header(description="`sha1`, `sha256` or `md5`, and base64.")
    ] = None,
) -> Response:
    """A part with a checksum counts only when whole and right. Of one without, what arrives is kept."""
    with await run_in_threadpool(_open_upload, service, caller, id) as writer:
        if request.headers.get("content-type") != _PART_TYPE:
            raise UnsupportedMediaType(f"Send a part with Content-Type: {_PART_TYPE}.")
        if upload_offset != writer.offset:
            raise Conflict(f"The upload stands at {writer.offset} bytes; go on from there.")
        algorithm, _, expected = (upload_checksum or "").partition(" ")
        if upload_checksum and algorithm not in _ALGORITHMS:
            raise Malformed(f"Upload-Checksum must name one of {', '.join(_ALGORITHMS)}.")
        checksum = hashlib.new(algorithm) if upload_checksum else None

        def write(chunks: Sequence[bytes]) -> None:
            writer.write(chunks)
            if checksum:
                checksum.update(b"".join(chunks))
            elif writer.offset - writer.upload.offset >= _CHECKPOINT_BYTES:
                writer.checkpoint()

        try:
            await receive_body(request, write)
        except ClientDisconnect:
            if checksum is None:
                await run_in_threadpool(writer.checkpoint)
            raise
        if checksum and base64.b64encode(checksum.digest()).decode() != expected:
            raise ChecksumMismatch(
                "The part does not match its Upload-Checksum and was discarded; send it again."
            )
        if writer.offset == writer.upload.length:
            await run_in_threadpool(writer.finish, caller, writer.upload.name)
        else:
            await run_in_threadpool(writer.checkpoint)
        return Response(status_code=204, headers={"Upload-Offset": str(writer.offset)})


def _open_upload(service: Service, caller: accounts.Caller, id: str) -> UploadWriter:
    with service.sessions() as session:
        return UploadWriter(service, _find_upload(session, caller, id).id)


@router.delete("/{id}", status_code=204, **_TUS)
def terminate_upload(id: Name, service: CurrentService, session: Database, caller: Caller) -> None:
    discard_upload(service, _find_upload(session, caller, id).id)
