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
        **dict.fromkeys([str, Status, Queue, Format], Text),
        float: Double,
        datetime: UtcTime,
        dict[str, Any]: JSON,
    }


class Resource(Base):
    __abstract__ = True

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id, sort_order=-1)
    created_at: Mapped[datetime] = mapped_column(default=now)


class Project(Resource):
    __tablename__ = "projects"

    name: Mapped[str] = mapped_column(unique=True)


class User(Resource):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(unique=True)
    is_administrator: Mapped[bool]
    own_project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"))


class Token(Resource):
    __tablename__ = "tokens"

    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"))
    sha256: Mapped[str] = mapped_column(unique=True)


class File(Resource):
    """An upload, or an analysis's output: a file, or the Parquet record of the table `table_name`."""

    __tablename__ = "files"
    __table_args__ = (Index(None, "project_id", "name"), Index(None, "created_at", "id"))

    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"))
    name: Mapped[str]
    format: Mapped[Format]
    size: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str]
    path: Mapped[str]  # inside the data folder, which each host may mount elsewhere
    analysis_id: Mapped[str | None] = mapped_column(ForeignKey("analyses.id"), index=True)
    table_name: Mapped[str | None]
    row_count: Mapped[int | None] = mapped_column(BigInteger)


class AnalysisInput(Base):
    __tablename__ = "analysis_inputs"

    analysis_id: Mapped[str] = mapped_column(ForeignKey("analyses.id"), primary_key=True)
    file_id: Mapped[str] = mapped_column(ForeignKey("files.id"), primary_key=True, index=True)


class Analysis(Resource):
    __tablename__ = "analyses"
    __table_args__ = (Index(None, "created_at", "id"),)

    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"), index=True)
    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"))
    kind: Mapped[str]
    inputs: Mapped[dict[str, Any]]  # role to file ids, as submitted
    request: Mapped[dict[str, Any]]  # `Request.to_json`, with file ids
    client_metadata: Mapped[dict[str, Any]]
    status: Mapped[Status] = mapped_column(default="queued")
    phase: Mapped[int] = mapped_column(default=0)
    phase_steps: Mapped[int] = mapped_column(default=1)
    phase_steps_done: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    summary: Mapped[dict[str, Any] | None]
    versions: Mapped[dict[str, Any] | None]
    result_id: Mapped[int | None] = mapped_column(ForeignKey("results.id"), unique=True)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    input_files: Mapped[list[File]] = relationship(secondary="analysis_inputs")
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


class Result(Base):
    """One attempt's rows and folder. It counts once an analysis points to it, and is swept up otherwise."""

    __tablename__ = "results"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    step_id: Mapped[int]
    attempt: Mapped[int]


class Worker(Base):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    queue: Mapped[Queue]
    lease_ends_s: Mapped[float]
