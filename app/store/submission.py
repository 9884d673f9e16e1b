"""From a caller's file ids to queued analyses."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.errors import Conflict, TooMany
from app.store import events, lifecycle
from app.store.accounts import Caller
from app.store.database import serialize
from app.store.idempotency import Idempotency
from app.store.isolation import isolated
from app.store.quota import free_bytes, require_room
from app.store.registration import require_unchanged
from app.store.schema import UNFINISHED, Analysis, File, Project, Study, new_id
from app.store.service import Service
from models.analysis import Kind, Parameters
from models.errors import InputError
from models.formats.detect import InputFile
from models.request import Request, build_request
from models.studies.draft import Pending
from models.studies.plan import plan_study

MAX_UNFINISHED_PER_USER = 10_000


class ProjectFiles:
    """Finds the files that a project can use, by id or name, and remembers which were asked for."""

    def __init__(self, service: Service, project: Project) -> None:
        self._service, self._project = service, project
        self._by_content: dict[tuple[str, str | None], File] = {}
        self.used: dict[tuple[Path, str], File] = {}

    def find_record(self, id_or_name: str) -> File:
        is_own = File.project_id == self._project.id
        files = select(File).where(File.deleted_at.is_(None)).order_by(File.created_at.desc())
        # PostgreSQL refuses a NUL even in a comparison, and a sheet's cell can hold one.
        wanted = id_or_name.replace("\0", "\ufffd")
        is_named = File.name == wanted
        with self._service.sessions() as session:
            for condition in (
                (File.id == wanted) & (is_own | File.is_shared),
                is_named & is_own,
                is_named & File.is_shared,
            ):
                matches = session.scalars(files.where(condition)).all()
                if len({file.sha256 or file.signature for file in matches}) > 1:
                    raise InputError(f"Several different files are named '{wanted}'; give the id of one.")
                if matches:
                    return matches[0]
        raise InputError(f"The project '{self._project.name}' has no file '{wanted}'; upload it first.")

    def find(self, id_or_name: str) -> InputFile:
        record = self.find_record(id_or_name)
        # Two uploads of one file are one file, so that giving both is noticed.
        record = self._by_content.setdefault((record.name, record.signature or record.sha256), record)
        file = self._service.folder.as_input(record)
        if (file.path, file.name) not in self.used:
            require_unchanged(self._service.settings, record)
            self.used[file.path, file.name] = record
        return file

    def find_all(self, ids_by_role: Mapping[str, Sequence[str]]) -> dict[str, list[InputFile]]:
        return {role: [self.find(id) for id in ids] for role, ids in ids_by_role.items()}

    def record_of(self, file: InputFile) -> File:
        return self.used[file.path, file.name]


@dataclass(frozen=True)
class Order:
    """What the submission of an analysis and of a study have in common."""

    service: Service
    caller: Caller
    project: Project
    idempotency: Idempotency
    metadata: dict[str, Any]
    may_reuse: bool
    max_memory_mb: int | None
    max_time_s: float | None

    def submit_analysis(
        self, session: Session, kind: Kind, file_ids: Mapping[str, Sequence[str]], params: Parameters
    ) -> str:
        """Returns the analysis's id, which on a retry is the first one's."""
        if earlier_id := self.idempotency.earlier_id(session):
            return earlier_id
        session.close()  # the check may take a while
        files = ProjectFiles(self.service, self.project)
        inputs = files.find_all(file_ids)
        request = isolated(partial(build_request, kind, inputs, params), files.find)
        if earlier_id := self._admit(session, files, 1):
            return earlier_id
        analysis = self._add_analysis(session, request, files)
        analysis.inputs = {
            role: [files.record_of(file).id for file in given] for role, given in inputs.items()
        }
        lifecycle.start(session, analysis)
        return self._commit(session, analysis.id, [analysis])

    def submit_study(
        self,
        session: Session,
        design: str,
        file_ids: Mapping[str, Sequence[str]],
        params: Mapping[str, Mapping[str, Any]],
    ) -> str:
        if earlier_id := self.idempotency.earlier_id(session):
            return earlier_id
        session.close()
        files = ProjectFiles(self.service, self.project)
        parts = isolated(partial(plan_study, design, files.find_all(file_ids), params), files.find)
        if earlier_id := self._admit(session, files, len(parts)):
            return earlier_id
        study = Study(id=new_id(), design=design, client_metadata=self.metadata, **self._owner())
        session.add(study)
        events.record(session, "study.submitted", self.project.id, self.caller, id=study.id, design=design)
        analyses = [
            self._add_analysis(
                session,
                request,
                files,
                study_id=study.id,
                study_part=name,
                study_order=order,
                is_waiting=True,
            )
            for order, (name, request) in enumerate(parts.items())
        ]
        lifecycle.advance_study(session, study.id)
        return self._commit(session, study.id, analyses)

    def _admit(self, session: Session, files: ProjectFiles, count: int) -> str | None:
        """Takes the lock, and checks what may have changed while the inputs were read."""
        serialize(session)
        if earlier_id := self.idempotency.earlier_id(session):
            session.rollback()
            return earlier_id
        ids = [file.id for file in files.used.values()]
        if name := session.scalar(select(File.name).where(File.id.in_(ids), File.deleted_at.is_not(None))):
            raise Conflict(f"{name} has just been deleted; upload it again.")
        require_room(free_bytes(session, self.project.id), 1)
        unfinished = select(func.count()).where(
            Analysis.user_id == self.caller.id, Analysis.status.in_(UNFINISHED)
        )
        if session.execute(unfinished).scalar_one() + count > MAX_UNFINISHED_PER_USER:
            raise TooMany(
                f"A user may have {MAX_UNFINISHED_PER_USER:,} unfinished analyses; wait for some to end."
            )
        return None

    def _add_analysis(
        self, session: Session, request: Request[Parameters], files: ProjectFiles, **study: Any
    ) -> Analysis:
        used: dict[str, File] = {}

        def describe(file: InputFile) -> str | list[str]:
            if isinstance(file, Pending):
                return [file.part, file.name]
            record = files.record_of(file)
            used[record.id] = session.merge(record, load=False)
            return record.id

        described = request.to_json(describe)
        analysis = Analysis(
            kind=request.kind.name,
            inputs={},
            request=described,
            client_metadata=self.metadata,
            may_reuse=self.may_reuse,
            max_memory_mb=self.max_memory_mb,
            max_time_s=self.max_time_s,
            input_files=list(used.values()),
            **self._owner(),
            **study,
        )
        session.add(analysis)
        session.flush()
        lifecycle.announce(session, "analysis.submitted", analysis, self.caller)
        return analysis

    def _owner(self) -> dict[str, str]:
        return {"project_id": self.project.id, "user_id": self.caller.id}

    def _commit(self, session: Session, id: str, analyses: Iterable[Analysis]) -> str:
        self.idempotency.remember(session, id)
        session.commit()
        self.service.broker.wake(
            "cpu", sum(each.status == "queued" and not each.is_waiting for each in analyses)
        )
        return id
