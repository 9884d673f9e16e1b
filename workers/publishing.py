"""Load an assembled result, then show all of it in one fenced transaction."""

import hashlib
import threading
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from app.store import jobs, lifecycle
from app.store.folder import DataFolder, flush_to_disk
from app.store.loading import attach_rows, load_rows
from app.store.result_tables import result_tables
from app.store.schema import File, Result
from app.store.service import Service
from models.errors import InputError
from models.formats.detect import Format, detect_format
from models.parts import read_batches
from models.results import read_result
from workers.supervisor import ChildDied


def publish(
    service: Service, claim: jobs.Claim, kind: str, assembled: Path, aborted: threading.Event
) -> None:
    # The row comes first, so that the sweeper finds whatever a dead attempt leaves.
    result = Result(kind=kind, step_id=claim.step_id, attempt=claim.attempt)
    with service.sessions.begin() as session:
        session.add(result)
    folder = assembled.rename(service.folder.result(result.id))
    flush_to_disk(folder.parent)
    record = read_result(folder)

    outputs = [_output(service.folder, path) for path in sorted((folder / "files").iterdir())]
    for name, table in result_tables(kind).items():
        path = folder / "tables" / f"{name}.parquet"
        outputs.append(_output(service.folder, path, table_name=name, row_count=record["rows"][name]))
        load_rows(service.engine, table, result.id, _batches_until(aborted, path))

    with service.sessions.begin() as session:
        analysis = jobs.hold_for_result(session, claim)
        lifecycle.attach_result(analysis, result.id, record["summary"], record["versions"], outputs)
        lifecycle.end(session, analysis, "succeeded")
        for table in result_tables(kind).values():
            attach_rows(session.connection(), table, result.id)


def _batches_until(aborted: threading.Event, path: Path) -> Iterator[pa.RecordBatch]:
    for batch in read_batches(path):
        if aborted.is_set():
            raise ChildDied("stopped while loading rows")
        yield batch


def _output(
    data: DataFolder, path: Path, table_name: str | None = None, row_count: int | None = None
) -> File:
    with path.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    return File(
        name=path.name,
        format=_format(path),
        size=path.stat().st_size,
        sha256=sha256,
        path=data.relative(path),
        table_name=table_name,
        row_count=row_count,
    )


def _format(path: Path) -> Format:
    try:
        return detect_format(path, path.name)
    except InputError:  # an output may be empty, as a BED file of no sites is
        return "text"
