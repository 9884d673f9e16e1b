"""The service's own tables. Those of results are in `result_tables`."""

import secrets
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from models.formats.detect import Format

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Queue = Literal["cpu", "gpu"]
ProjectRole = Literal["viewer", "member", "administrator"]
UNFINISHED: tuple[Status, ...] = ("queued", "running")


def new_id() -> str:
    return secrets.token_hex(12)


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """SQLite forgets a time's zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pk",
            "fk": "%(table_name)s_%(column_0_name)s_fk",
            "uq": "%(table_name)s_%(column_0_N_name)s_unique",
            "ix": "%(table_name)s_by_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        **dict.fromkeys([str, Status, Queue, Format, ProjectRole], Text),
        float: Double,
        datetime: UtcTime,
        dict[str, Any]: JSON(none_as_null=True),
        list[Any]: JSON,
    }


class Resource(Base):
    __abstract__ = True

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id, sort_order=-1)
    created_at: Mapped[datetime] = mapped_column(default=now)


class Project(Resource):
    __tablename__ = "projects"

    name: Mapped[str] = mapped_column(unique=True)
    quota_bytes: Mapped[int | None] = mapped_column(BigInteger)
    retention_days: Mapped[int | None]


class ProjectResource(Resource):
    __abstract__ = True

    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"), index=True)
    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"))


class User(Resource):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(unique=True)
    is_administrator: Mapped[bool]
    is_disabled: Mapped[bool] = mapped_column(default=False)
    own_project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"))


class Membership(Base):
    __tablename__ = "memberships"

    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"), primary_key=True)
    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    role: Mapped[ProjectRole]


class Token(Resource):
    __tablename__ = "tokens"

    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"))
    name: Mapped[str]
    sha256: Mapped[str] = mapped_column(unique=True)
    expires_at: Mapped[datetime | None]


class BrowserSession(Resource):
    """A cookie that stands for a token, so that no page ever stores the token itself."""

    __tablename__ = "browser_sessions"

    token_id: Mapped[str] = mapped_column(ForeignKey("tokens.id", ondelete="CASCADE"))
    sha256: Mapped[str] = mapped_column(unique=True)
    expires_at: Mapped[datetime]


class File(ProjectResource):
    """An upload, a registered path, or an output: a file, or the Parquet record of the table `table_name`.

    A deleted file keeps its row, so that the analyses that read it still name it and its hash.
    """

    __tablename__ = "files"
    __table_args__ = (Index(None, "project_id", "name"), Index(None, "created_at", "id"))

    name: Mapped[str]
    format: Mapped[Format]
    size: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str | None]  # of a registered path, once a worker has read it
    path: Mapped[
        str
    ]  # relative to the data folder, which each host may mount elsewhere; absolute if registered
    signature: Mapped[str | None]  # of a registered path's names, sizes and times
    hashing_due_s: Mapped[float | None] = mapped_column(index=True)
    is_shared: Mapped[bool] = mapped_column(default=False)
    analysis_id: Mapped[str | None] = mapped_column(ForeignKey("analyses.id"), index=True)
    table_name: Mapped[str | None]
    row_count: Mapped[int | None] = mapped_column(BigInteger)
    deleted_at: Mapped[datetime | None]
    must_unlink: Mapped[bool] = mapped_column(default=False, index=True)  # deleted, but still on disk


class Upload(ProjectResource):
    """A file that has not all arrived. It becomes the File of the same id."""

    __tablename__ = "uploads"

    name: Mapped[str]
    length: Mapped[int | None] = mapped_column(BigInteger)  # known only when it is resumable
    offset: Mapped[int] = mapped_column(BigInteger, default=0)
    expected_sha256: Mapped[str | None]
    tus_metadata: Mapped[str | None]


class Link(Resource):
    """Opens one file without a token, for as long as the token that made it could."""

    __tablename__ = "links"

    file_id: Mapped[str] = mapped_column(ForeignKey("files.id"))
    token_id: Mapped[str] = mapped_column(ForeignKey("tokens.id", ondelete="CASCADE"))
    sha256: Mapped[str] = mapped_column(unique=True)
    expires_at: Mapped[datetime]


class SampleRecord(ProjectResource):
    __tablename__ = "samples"
    __table_args__ = (UniqueConstraint("project_id", "name"),)

    name: Mapped[str]
    client_metadata: Mapped[dict[str, Any]]
    files: Mapped[dict[str, Any]]  # sheet column to file ids

    values: Mapped[list["SampleValue"]] = relationship(cascade="all, delete-orphan")


class SampleValue(Base):
    """A sample's metadata as text, which both databases compare alike."""

    __tablename__ = "sample_values"

    sample_id: Mapped[str] = mapped_column(ForeignKey("samples.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    text: Mapped[str]


class Study(ProjectResource):
    __tablename__ = "studies"

    design: Mapped[str]
    client_metadata: Mapped[dict[str, Any]]
    status: Mapped[Status] = mapped_column(default="running")

    analyses: Mapped[list["Analysis"]] = relationship(order_by="Analysis.study_order")


class AnalysisInput(Base):
    __tablename__ = "analysis_inputs"

    analysis_id: Mapped[str] = mapped_column(ForeignKey("analyses.id"), primary_key=True)
    file_id: Mapped[str] = mapped_column(ForeignKey("files.id"), primary_key=True, index=True)


class Analysis(ProjectResource):
    __tablename__ = "analyses"
    __table_args__ = (Index(None, "created_at", "id"), Index(None, "status", "user_id"))

    kind: Mapped[str]
    inputs: Mapped[dict[str, Any]]  # role to file ids, as submitted
    request: Mapped[dict[str, Any]]  # `Request.to_json`, with file ids
    client_metadata: Mapped[dict[str, Any]]
    max_memory_mb: Mapped[int | None]
    max_time_s: Mapped[float | None]
    may_reuse: Mapped[bool]
    study_id: Mapped[str | None] = mapped_column(ForeignKey("studies.id"), index=True)
    study_part: Mapped[str | None]
    study_order: Mapped[int | None]
    is_waiting: Mapped[bool] = mapped_column(default=False)  # for other parts of its study

    status: Mapped[Status] = mapped_column(default="queued")
    release: Mapped[str | None]  # whose stages the phases count
    phase: Mapped[int] = mapped_column(default=0)
    phase_steps: Mapped[int] = mapped_column(default=1)
    phase_steps_done: Mapped[int] = mapped_column(default=0)
    worked_s: Mapped[float] = mapped_column(default=0)
    fingerprint: Mapped[str | None] = mapped_column(index=True)
    reused_from: Mapped[str | None]
    error: Mapped[str | None]
    summary: Mapped[dict[str, Any] | None]
    versions: Mapped[dict[str, Any] | None]
    result_id: Mapped[int | None] = mapped_column(ForeignKey("results.id"), index=True)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    deleted_at: Mapped[datetime | None]

    input_files: Mapped[list[File]] = relationship(secondary="analysis_inputs", order_by=File.id)
    outputs: Mapped[list[File]] = relationship(order_by=File.name)


class StepRecord(Base):
    """A `models.steps.Step` of an unfinished analysis. Times are the database's, in seconds."""

    __tablename__ = "steps"
    __table_args__ = (
        UniqueConstraint("analysis_id", "phase", "number"),
        Index(None, "status", "user_id", "id"),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    analysis_id: Mapped[str] = mapped_column(ForeignKey("analyses.id"))
    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"))
    phase: Mapped[int]
    number: Mapped[int]
    shard: Mapped[Any] = mapped_column(JSON)
    wants_gpu: Mapped[bool]
    status: Mapped[Status] = mapped_column(default="queued")
    attempt: Mapped[int] = mapped_column(default=0)
    deaths: Mapped[int] = mapped_column(default=0)
    lease_ends_s: Mapped[float | None]


class Turn(Base):
    """When each user's work last got a worker."""

    __tablename__ = "turns"

    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"), primary_key=True)
    claimed_s: Mapped[float]


class Result(Base):
    """One attempt's rows and folder. It counts while an analysis points to it, and is swept up otherwise."""

    __tablename__ = "results"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    step_id: Mapped[int]
    attempt: Mapped[int]


class LogEntry(Base):
    __tablename__ = "log_entries"

    id: Mapped[int] = mapped_column(primary_key=True)
    analysis_id: Mapped[str] = mapped_column(ForeignKey("analyses.id"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    text: Mapped[str]


class Worker(Base):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    queue: Mapped[Queue]
    slots: Mapped[int]
    busy_slots: Mapped[int]
    lease_ends_s: Mapped[float]


class Event(Base):
    """A change. These rows are the audit log, the change feed and the webhooks' payloads."""

    __tablename__ = "events"
    __table_args__ = (Index(None, "project_id", "id"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    type: Mapped[str]
    project_id: Mapped[str | None]
    actor: Mapped[str | None]
    token_id: Mapped[str | None]
    data: Mapped[dict[str, Any]]


class Webhook(ProjectResource):
    __tablename__ = "webhooks"

    url: Mapped[str]
    secret: Mapped[str]
    event_types: Mapped[list[Any]]
    is_enabled: Mapped[bool] = mapped_column(default=True)


class Delivery(Resource):
    __tablename__ = "deliveries"

    webhook_id: Mapped[str] = mapped_column(ForeignKey("webhooks.id", ondelete="CASCADE"), index=True)
    event_id: Mapped[int] = mapped_column(ForeignKey("events.id"))
    status: Mapped[Status] = mapped_column(default="queued")
    due_s: Mapped[float | None] = mapped_column(index=True)
    attempts: Mapped[list[Any]] = mapped_column(default=list)


class IdempotencyRecord(Base):
    __tablename__ = "idempotency_keys"

    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    request_sha256: Mapped[str]
    resource_id: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now, index=True)
