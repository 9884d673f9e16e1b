"""Backups that restore into either set-up.

A backup is a folder with a SQLite copy of the service's tables, the uploads and the results. The rows of
result tables are left out: a restore loads them again from their Parquet records.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, Table, delete, func, insert, select, update
from sqlalchemy.orm import Session

from app.errors import SetupError
from app.store.database import connect_sqlite, is_postgresql, migrate, serialize
from app.store.folder import flush_to_disk
from app.store.lifecycle import restart_unfinished
from app.store.loading import attach_rows, drop_rows, load_rows
from app.store.result_tables import result_tables
from app.store.schema import Analysis, Base, File, Result, StepRecord, Upload, User, Worker
from app.store.service import Service
from models.parts import read_batches

_DATABASE = "backup.sqlite"
_MARKER = "epipore-backup"
_TRANSIENT = {StepRecord.__tablename__, Upload.__tablename__, Worker.__tablename__}
_BATCH_ROWS = 2000
_SNAPSHOT_TRIES = 5


def back_up(service: Service, target: Path) -> None:
    """Stored files never change, so a repeat copies only what is new. The database is replaced last."""
    if target.exists() and any(target.iterdir()) and not (target / _MARKER).exists():
        raise SetupError(f"{target} is neither empty nor a backup; choose another folder.")
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    _claim_target(service, target)
    for _ in range(_SNAPSHOT_TRIES):
        with tempfile.TemporaryDirectory(prefix=".snapshot-", dir=target) as scratch:
            snapshot = _open_database(Path(scratch, _DATABASE))
            with service.engine.connect() as live, snapshot.begin() as copy:
                _copy_tables(live, copy)
            files = _stored_files(snapshot)
            snapshot.dispose()
            try:
                _copy_files(files, service.folder.root, target)
            except FileNotFoundError as error:
                missing = error.filename  # most likely deleted since the snapshot
                continue
            Path(scratch, _DATABASE).replace(target / _DATABASE)
            _remove_others(target, files)
            return
    raise SetupError(f"{missing} is missing from the data folder; restore it, or delete it through the API.")


def restore(service: Service, source: Path) -> None:
    """The tables are filled last, in one transaction, so an interrupted restore can simply run again."""
    if not (source / _DATABASE).is_file():
        raise SetupError(f"{source} holds no complete backup; give a folder that `epipore backup` wrote.")
    service.folder.create()
    service.broker.create()
    migrate(service.engine)
    with service.sessions() as session:
        if session.scalar(select(func.count(User.id))) or service.folder.admin_token.exists():
            raise SetupError(
                "The database or data folder is in use; restore into a new folder and an empty database."
            )
    with tempfile.TemporaryDirectory(prefix=".snapshot-", dir=service.folder.root) as scratch:
        snapshot = _open_database(Path(shutil.copyfile(source / _DATABASE, Path(scratch, _DATABASE))))
        try:
            _copy_files(_stored_files(snapshot), source, service.folder.root)
        except FileNotFoundError as error:
            raise SetupError(f"{error.filename} is missing from the backup; use another copy.") from None
        loaded = _load_results(service, snapshot)
        with snapshot.connect() as copy, service.sessions.begin() as session:
            serialize(session)
            _copy_tables(copy, session.connection())
            for table, result_id in loaded:
                attach_rows(session.connection(), table, result_id)
            restart_unfinished(session)
        snapshot.dispose()


def _claim_target(service: Service, target: Path) -> None:
    """Bringing another installation's backup up to date would destroy it."""
    with service.sessions() as session:
        installation = str(session.scalar(select(User.id).order_by(User.created_at).limit(1)))
    marker = target / _MARKER
    if marker.exists() and marker.read_text() != installation:
        raise SetupError(f"{target} is the backup of another installation; choose another folder.")
    marker.write_text(installation)


def _open_database(path: Path) -> Engine:
    engine = connect_sqlite(path)
    migrate(engine)
    return engine


def _copy_tables(source: Connection, target: Connection) -> None:
    if is_postgresql(source):
        source.execution_options(isolation_level="REPEATABLE READ")
    else:
        source.exec_driver_sql("BEGIN")
    for table in Base.metadata.sorted_tables:
        if table.name in _TRANSIENT:
            continue
        for rows in (
            source.execute(select(table).execution_options(yield_per=_BATCH_ROWS)).mappings().partitions()
        ):
            target.execute(insert(table), [dict(row) for row in rows])
        if is_postgresql(target) and (counter := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, counter.name)
            target.execute(select(func.setval(sequence, func.max(counter))))
    published = select(Analysis.result_id).where(Analysis.result_id.is_not(None))
    target.execute(delete(Result).where(Result.id.not_in(published)))
    target.execute(update(File).values(must_unlink=False))


def _stored_files(engine: Engine) -> dict[str, str]:
    """Each path's SHA-256. Registered files belong to their owners' backups."""
    with engine.connect() as connection:
        stored = select(File.path, File.sha256).where(File.deleted_at.is_(None), File.signature.is_(None))
        return {path: str(sha256) for path, sha256 in connection.execute(stored)}


def _copy_files(files: dict[str, str], source: Path, target: Path) -> None:
    for path, sha256 in files.items():
        original, copy = source / path, target / path
        if copy.exists() and _looks_same(original, copy):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(shutil.copy2(original, copy.with_name(f".{copy.name}.part")))
        with partial.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != sha256:
                raise SetupError(
                    f"{original} is damaged: its SHA-256 has changed; replace it from another copy."
                )
        flush_to_disk(partial)
        partial.replace(copy)


def _looks_same(original: Path, copy: Path) -> bool:
    """After a restore to an earlier state, a result's number can be given out again."""
    first, second = original.stat(), copy.stat()
    return (first.st_size, int(first.st_mtime)) == (second.st_size, int(second.st_mtime))


def _remove_others(target: Path, kept: Iterable[str]) -> None:
    paths = {target / path for path in kept}
    for path in [*target.glob("files/*"), *target.glob("results/*/*/*")]:
        if path not in paths:
            path.unlink()


def _load_results(service: Service, snapshot: Engine) -> list[tuple[Table, int]]:
    with Session(snapshot) as session:
        records: Any = session.execute(
            select(Analysis.result_id, Analysis.kind, File.table_name, File.path)
            .join(File, File.analysis_id == Analysis.id)
            .where(Analysis.result_id.is_not(None), File.table_name.is_not(None))
            .distinct()
        ).all()
    loaded = []
    for result_id, kind, name, path in records:
        table = result_tables(kind)[name]
        drop_rows(service.engine, table, result_id)
        load_rows(service.engine, table, result_id, read_batches(service.folder.root / path))
        loaded.append((table, result_id))
    return loaded
