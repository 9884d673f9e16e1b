"""Uploads on their way to disk, whole or in resumable parts.

The recorded offset is the truth: bytes count once they are flushed and recorded, and a writer starts by
cutting off any others.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterable
from typing import Any, Self

from sqlalchemy import delete, update
from sqlalchemy.orm import Session

from app.errors import ChecksumMismatch, Locked, NotFound, TooLarge
from app.store import events
from app.store.accounts import Caller
from app.store.database import serialize
from app.store.folder import flush_to_disk
from app.store.idempotency import Idempotency
from app.store.quota import free_bytes, require_room
from app.store.schema import File, Upload
from app.store.service import Service
from models.errors import InputError
from models.formats.detect import detect_format

# The running SHA-256 of resumable uploads, by id and offset. It cannot be stored, so after a restart
# the finished file is read once more.
_running_hashes: dict[tuple[str, int], Any] = {}
_MAX_RUNNING_HASHES = 1000
_CACHED_BYTES, _RELEASE_BYTES = 128 << 20, 32 << 20


def begin_upload(service: Service, upload: Upload, announced_bytes: int) -> Upload:
    _check_size(service, announced_bytes)
    with service.sessions.begin() as session:
        serialize(session)
        require_room(free_bytes(session, upload.project_id), announced_bytes)
        session.add(upload)
        session.flush()
        (service.folder.uploads / upload.id).touch(mode=0o600)
    return upload


def discard_upload(service: Service, id: str) -> None:
    """Does nothing once the upload has become a file."""
    with service.sessions.begin() as session:
        if session.scalar(delete(Upload).where(Upload.id == id).returning(Upload.id)):
            (service.folder.uploads / id).unlink(missing_ok=True)


def store_bytes(service: Service, caller: Caller, project_id: str, name: str, content: bytes) -> File:
    upload = begin_upload(service, Upload(project_id=project_id, user_id=caller.id, name=name), len(content))
    with UploadWriter(service, upload.id) as writer:
        writer.write([content])
        return writer.finish(caller, name)


def _check_size(service: Service, size: int) -> None:
    if size > (limit := service.settings.max_upload_bytes):
        raise TooLarge(f"The file is larger than {limit:,} bytes; register it in place, or split it.")


class UploadWriter:
    """The one writer of an upload. One that cannot resume leaves nothing behind unless it is finished."""

    def __init__(self, service: Service, id: str) -> None:
        self._service, self._path = service, service.folder.uploads / id
        self._stream = self._path.open("r+b")
        try:
            self.upload, self._free_bytes = self._lock(id)
        except BaseException:
            self._stream.close()
            raise
        self._is_stored = False
        self.offset = self._stream.seek(self._stream.truncate(self.upload.offset))
        self._sha256 = _running_hashes.pop((id, self.offset), None) if self.offset else hashlib.sha256()

    def _lock(self, id: str) -> tuple[Upload, int | None]:
        try:
            fcntl.flock(self._stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Locked("Another request is writing this upload; try again once it has ended.") from None
        with self._service.sessions() as session:
            upload = session.get(Upload, id)
            if upload is None:
                raise _ended()
            return upload, free_bytes(session, upload.project_id) if upload.length is None else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._stream.close()
        finally:
            if self.upload.length is None and not self._is_stored:
                discard_upload(self._service, self.upload.id)

    def write(self, chunks: Iterable[bytes | memoryview]) -> None:
        for chunk in chunks:
            size = self.offset + len(chunk)
            _check_size(self._service, size)
            require_room(self._free_bytes, size)
            if self.upload.length is not None and size > self.upload.length:
                raise TooLarge("The upload is longer than its Upload-Length; start it again.")
            self._stream.write(chunk)
            if self._sha256:
                self._sha256.update(chunk)
            if size > _CACHED_BYTES and size // _RELEASE_BYTES > self.offset // _RELEASE_BYTES:
                # A large run would push all else out of the page cache, and fresh pages are slow to fill.
                os.posix_fadvise(self._stream.fileno(), _CACHED_BYTES, 0, os.POSIX_FADV_DONTNEED)
            self.offset = size

    def checkpoint(self) -> None:
        """Only `finish` records the last byte, so that an upload never looks complete without a file."""
        if self.offset == self.upload.length:
            return
        self._flush()
        with self._service.sessions.begin() as session:
            session.execute(update(Upload).where(Upload.id == self.upload.id).values(offset=self.offset))
        _running_hashes.pop((self.upload.id, self.upload.offset), None)
        self.upload.offset = self.offset
        if self._sha256:
            if len(_running_hashes) >= _MAX_RUNNING_HASHES:
                _running_hashes.clear()
            _running_hashes[self.upload.id, self.offset] = self._sha256.copy()

    def finish(self, caller: Caller, name: str, idempotency_key: str | None = None) -> File:
        self._flush()
        self._stream.seek(0)
        sha256 = (self._sha256 or hashlib.file_digest(self._stream, "sha256")).hexdigest()
        try:
            if self.upload.expected_sha256 not in (None, sha256):
                raise ChecksumMismatch(
                    f"What arrived of {name} has another SHA-256 than was announced; send it again."
                )
            format = detect_format(self._path, name)
        except (ChecksumMismatch, InputError):
            discard_upload(self._service, self.upload.id)
            raise
        file = File(
            id=self.upload.id,
            project_id=self.upload.project_id,
            user_id=caller.id,
            name=name,
            format=format,
            size=self.offset,
            sha256=sha256,
            path=self._service.folder.relative(self._path),
        )
        idempotency = Idempotency(caller.id, idempotency_key, ["file", file.project_id, name, sha256])
        with self._service.sessions.begin() as session:
            serialize(session)
            if earlier_id := idempotency.earlier_id(session):
                return session.get_one(File, earlier_id)
            if not session.scalar(delete(Upload).where(Upload.id == file.id).returning(Upload.id)):
                raise _ended()
            if self.upload.length is None:
                require_room(free_bytes(session, file.project_id), file.size)
            idempotency.remember(session, file.id)
            add_file(session, file, caller)
        self._is_stored = True
        return file

    def _flush(self) -> None:
        self._stream.flush()
        os.fsync(self._stream.fileno())
        flush_to_disk(self._path.parent)


def add_file(session: Session, file: File, caller: Caller) -> File:
    session.add(file)
    session.flush()
    events.record(
        session, "file.created", file.project_id, caller, id=file.id, name=file.name, sha256=file.sha256
    )
    return file


def _ended() -> NotFound:
    return NotFound("This upload has ended; ask for its offset, or start another.")
