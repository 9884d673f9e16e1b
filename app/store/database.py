"""Connections to SQLite or PostgreSQL, the database's clock, and migration."""

import json
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Double, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.functions import FunctionElement

from app.errors import SetupError
from app.settings import Settings

_SQLITE_BUSY_TIMEOUT_S = 30
_MIGRATION_LOCK, _STATE_LOCK = 0x657069, 0x65706A
_LOCK_HOLDER_PATIENCE = "15s"


class DatabaseSeconds(FunctionElement[float]):
    """Seconds since 1970 by the database's clock, since hosts disagree."""

    type = Double()
    inherit_cache = True


@compiles(DatabaseSeconds, "postgresql")
def _postgresql_seconds(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


@compiles(DatabaseSeconds, "sqlite")
def _sqlite_seconds(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400)"


_create_engine = partial(
    create_engine, json_serializer=partial(json.dumps, allow_nan=False), hide_parameters=True
)


def connect_sqlite(path: Path) -> Engine:
    url = URL.create("sqlite", database=str(path))
    engine = _create_engine(url, connect_args={"timeout": _SQLITE_BUSY_TIMEOUT_S}, max_overflow=-1)
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def connect(settings: Settings) -> Engine:
    if settings.database_url is None:
        return connect_sqlite(settings.data_dir / "epipore.sqlite")
    return _create_engine(
        _postgresql_url(settings.database_url.get_secret_value()),
        # A prepared statement's generic plan would lock every partition of a result table.
        connect_args={"connect_timeout": 10, "prepare_threshold": None},
        pool_pre_ping=True,
        max_overflow=35,
    )


def _postgresql_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise SetupError(
            "EPIPORE_DATABASE_URL must read postgresql://USER:PASSWORD@HOST/NAME; unset it for SQLite."
        )
    return url.set(drivername="postgresql+psycopg")


def _configure_sqlite(connection: Any, _: Any) -> None:
    for pragma in ("journal_mode = WAL", "foreign_keys = ON", "cache_size = -16000"):
        connection.execute(f"PRAGMA {pragma}")


def is_postgresql(bind: Engine | Connection) -> bool:
    return bind.dialect.name == "postgresql"


def serialize(session: Session) -> None:
    """Wait for, and until the commit exclude, every other transaction that calls this.

    Changes of state are short and rare beside the work that they order, so one lock serves them all. It also
    makes events commit in the order of their ids.
    """
    connection = session.connection()
    if is_postgresql(connection):
        # A process that freezes while it holds the lock loses its connection, and the lock with it.
        patience = func.set_config("idle_in_transaction_session_timeout", _LOCK_HOLDER_PATIENCE, True)
        connection.execute(select(patience, func.pg_advisory_xact_lock(_STATE_LOCK)))
    elif not connection.connection.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def alembic_config(connection: Connection | None = None) -> Any:
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(files("migrations")).replace("%", "%%"))
    return config


def migrate(engine: Engine) -> None:
    """In one transaction, and one process at a time."""
    from alembic import command

    with engine.begin() as connection:
        if is_postgresql(engine):
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        else:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        if not is_migrated(connection):
            command.upgrade(alembic_config(connection), "head")


def is_migrated(connection: Connection) -> bool:
    from alembic.runtime.migration import MigrationContext
    from alembic.script import ScriptDirectory

    scripts = ScriptDirectory.from_config(alembic_config())
    current = MigrationContext.configure(connection).get_current_revision()
    if current and current not in {script.revision for script in scripts.walk_revisions()}:
        raise SetupError("The database was written by a newer epipore; upgrade this installation.")
    return current == scripts.get_current_head()
