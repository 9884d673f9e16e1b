"""From a caller's file ids to a queued analysis."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.store import jobs
from app.store.folder import DataFolder
from app.store.schema import Analysis, File, Project, User
from app.store.service import Service
from models.analysis import Kind, Parameters
from models.errors import InputError
from models.formats.detect import InputFile
from models.request import build_request


class _ProjectFiles:
    """Finds a project's files by id or name, and remembers which were asked for."""

    def __init__(self, session: Session, folder: DataFolder, project: Project) -> None:
        self._session, self._folder, self._project = session, folder, project
        self.used: dict[Path, File] = {}

    def find(self, id_or_name: str) -> InputFile:
        files = select(File).where(File.project_id == self._project.id).order_by(File.created_at)
        # PostgreSQL refuses a NUL even in a comparison, and a sheet's cell can hold one.
        id_or_name = id_or_name.replace("\0", "\ufffd")
        matches = (
            self._session.scalars(files.where(File.id == id_or_name)).all()
            or self._session.scalars(files.where(File.name == id_or_name)).all()
        )
        if not matches:
            raise InputError(
                f"The project '{self._project.name}' has no file '{id_or_name}'; upload it first."
            )
        if len({file.sha256 for file in matches}) > 1:
            raise InputError(f"Several different files are named '{id_or_name}'; give the id of one.")
        file = self._folder.as_input(matches[0])
        self.used[file.path] = matches[0]
        return file

    def id_of(self, file: InputFile) -> str:
        return self.used[file.path].id


def submit(
    service: Service,
    session: Session,
    user: User,
    project: Project,
    kind: Kind,
    file_ids: Mapping[str, Sequence[str]],
    params: Parameters,
    metadata: dict[str, Any],
) -> Analysis:
    files = _ProjectFiles(session, service.folder, project)
    inputs = {role: [files.find(id) for id in ids] for role, ids in file_ids.items()}
    request = build_request(kind, inputs, params, files.find)
    analysis = Analysis(
        project_id=project.id,
        user_id=user.id,
        kind=kind.name,
        inputs={role: [files.id_of(file) for file in given] for role, given in inputs.items()},
        request=request.to_json(files.id_of),
        client_metadata=metadata,
        input_files=list(files.used.values()),
    )
    session.add(analysis)
    session.flush()
    queued = jobs.enqueue_phase(session, analysis, 0, [])
    session.commit()
    service.broker.wake(queued.queue, queued.steps)
    return analysis
