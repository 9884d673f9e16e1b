"""Expiring links to single files, for programs such as IGV and samtools that send no token."""

from datetime import datetime, timedelta
from urllib.parse import quote

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field
from sqlalchemy import select

from app.api.common import Body, Caller, CurrentService, Database, Name, changing
from app.api.files import BINARY_RESPONSE, file_response
from app.errors import NotFound
from app.store import events
from app.store.accounts import digest, find_caller, find_resource, new_secret
from app.store.schema import File, Link, Token, now

router = APIRouter(tags=["files"])
public_router = APIRouter(tags=["files"])

_DAY_S = 86400
_INDEX_SUFFIXES = (".bai", ".csi", ".tbi")


class LinkCreate(Body):
    expires_in_s: float = Field(_DAY_S, gt=0, le=30 * _DAY_S)


class LinkRead(BaseModel):
    url: str = Field(
        description="Whoever has it can read the file, and an output's index by adding its suffix."
    )
    expires_at: datetime


@router.post("/files/{id}/links", status_code=201)
def create_link(
    id: Name, request: Request, session: Database, caller: Caller, body: LinkCreate | None = None
) -> LinkRead:
    """It ends sooner if the caller's token or access to the file does."""
    secret, expires_at = new_secret("link"), now() + timedelta(seconds=(body or LinkCreate()).expires_in_s)
    with changing(session):
        file = find_resource(session, caller, File, id)
        session.add(
            Link(file_id=file.id, token_id=caller.token_id, sha256=digest(secret), expires_at=expires_at)
        )
        events.record(
            session, "file.linked", file.project_id, caller, id=file.id, until=expires_at.isoformat()
        )
    return LinkRead(
        url=f"{request.base_url}links/{secret}/{quote(_last_part(file), safe='')}", expires_at=expires_at
    )


def _last_part(file: File) -> str:
    return file.name.replace("/", "_")


@public_router.get("/links/{secret}/{name}", response_class=FileResponse, responses=BINARY_RESPONSE)
@public_router.head("/links/{secret}/{name}", include_in_schema=False)
def open_link(secret: Name, name: Name, service: CurrentService, session: Database) -> FileResponse:
    """Needs no token, and answers Range requests."""
    link = session.scalar(select(Link).where(Link.sha256 == digest(secret), Link.expires_at > now()))
    maker = link and find_caller(session, Token.id == link.token_id)
    if link and maker:
        readable = select(File).where(maker.sees_file())
        file = session.scalar(readable.where(File.id == link.file_id))
        if file and name == _last_part(file):
            return file_response(service, file)
        if file and file.analysis_id and name.removeprefix(file.name) in _INDEX_SUFFIXES:
            index = session.scalar(readable.where(File.analysis_id == file.analysis_id, File.name == name))
            if index:
                return file_response(service, index)
    raise NotFound("This link has expired or never existed; make a new one.")
