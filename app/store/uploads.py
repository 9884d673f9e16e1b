"""An upload on its way to disk."""

import hashlib
from collections.abc import Iterable
from types import TracebackType
from typing import Self

from app.errors import TooLarge
from app.store.folder import flush_to_disk
from app.store.schema import File, new_id
from app.store.service import Service
from models.formats.detect import detect_format


class Upload:
    """Leaves nothing behind unless `keep` is called."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._id = new_id()
        self._path = service.folder.incoming / self._id
        self._stream = self._path.open("xb")
        self._sha256 = hashlib.sha256()
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self._path.unlink(missing_ok=True)
        self._stream.close()

    def write(self, chunks: Iterable[bytes | memoryview]) -> None:
        for chunk in chunks:
            self._size += len(chunk)
            check_upload_size(self._service, self._size)
            self._sha256.update(chunk)
            self._stream.write(chunk)

    def keep(self, name: str, project_id: str) -> File:
        self._stream.close()
        format = detect_format(self._path, name)
        folder = self._service.folder
        stored = folder.uploads / self._id
        flush_to_disk(self._path)
        self._path.rename(stored)
        flush_to_disk(folder.uploads)
        file = File(
            id=self._id,
            project_id=project_id,
            name=name,
            format=format,
            size=self._size,
            sha256=self._sha256.hexdigest(),
            path=folder.relative(stored),
        )
        with self._service.sessions.begin() as session:
            session.add(file)
        return file


def check_upload_size(service: Service, size: int) -> None:
    if size > (limit := service.settings.max_upload_bytes):
        raise TooLarge(
            f"The file is larger than {limit:,} bytes; split it, or raise EPIPORE_MAX_UPLOAD_BYTES."
        )
