"""The parts that stages write, and their assembly into one result folder.

A result folder holds `tables/NAME.parquet`, `files/NAME` and `result.json`.
"""

import json
import os
import platform
import shutil
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from models.analysis import Parameters, Table
from models.figures import Results, draw_figures
from models.job import FILES_FOLDER, QUALITY_FILE, SUMMARY_FILE, Job
from models.quality import merge_quality
from models.report import FIGURES_FILE, REPORT_FILE, render_report

ARROW_TYPES = {"text": pa.string(), "integer": pa.int64(), "real": pa.float64(), "boolean": pa.bool_()}
BATCH_ROWS = 1 << 17
_PREVIEW_ROWS = 15
_RECORDED_PACKAGES = ("epipore", "numpy", "numba", "pysam", "pod5", "scikit-learn", "scipy", "torch")


def arrow_schema(table: Table) -> pa.Schema:
    return pa.schema([(column.name, ARROW_TYPES[column.type]) for column in table.columns])


def write_part(table: Table, rows: Any, path: Path) -> None:
    given = pa.table(rows)
    if undeclared := set(given.column_names) - set(table.column_names):
        raise KeyError(f"the table {table.name} does not declare {sorted(undeclared)}")
    schema = arrow_schema(table)
    columns = [
        _conform(given[field.name], field.type)
        if field.name in given.column_names
        else pa.nulls(len(given), field.type)
        for field in schema
    ]
    pq.write_table(
        pa.table(columns, schema=schema),
        path,
        compression="lz4",
        use_dictionary=False,
        write_statistics=False,
    )


def _conform(values: pa.ChunkedArray, type: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_floating(values.type):
        # JSON has no NaN or infinity, and every view of a table must agree.
        values = pc.if_else(pc.is_finite(values), values, pa.scalar(None, values.type))
    return values.cast(type)


def read_batches(path: Path) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path) as parquet:
        yield from parquet.iter_batches(BATCH_ROWS, use_threads=False)


def assemble(job: Job[Parameters]) -> None:
    """Join what every stage wrote into `job.folder`."""
    tables_folder, files_folder = job.folder / "tables", job.folder / "files"
    tables_folder.mkdir()
    files_folder.mkdir()
    paths = {table.name: tables_folder / f"{table.name}.parquet" for table in job.kind.tables}
    row_counts = {
        table.name: _join_parts(table, job.written_parts(table.name), paths[table.name])
        for table in job.kind.tables
    }
    summary: dict[str, Any] = {}
    quality: list[dict[str, Any]] = []
    for stage in job.kind.stages:
        for folder in job.shard_folders(stage.name):
            if (folder / SUMMARY_FILE).exists():
                summary |= _from_json((folder / SUMMARY_FILE).read_text())
            if (folder / QUALITY_FILE).exists():
                quality += map(_from_json, (folder / QUALITY_FILE).read_text().splitlines())
            for file in (folder / FILES_FOLDER).glob("*"):
                link_or_copy(file, files_folder / file.name)
    summary["quality"] = merge_quality(quality)
    versions = {"python": platform.python_version()} | {name: version(name) for name in _RECORDED_PACKAGES}
    previews = {name: _preview(path) for name, path in paths.items()}
    figures = draw_figures(Results(job, summary, paths))
    (files_folder / FIGURES_FILE).write_text(json.dumps(figures))
    report = render_report(job, summary, versions, row_counts, previews, figures)
    (files_folder / REPORT_FILE).write_text(report, encoding="utf-8")
    (job.folder / "result.json").write_text(
        json.dumps({"summary": summary, "versions": versions, "rows": row_counts})
    )


def read_result(folder: Path) -> Mapping[str, Any]:
    """`summary`, `versions`, and the number of `rows` in each table."""
    result: Mapping[str, Any] = json.loads((folder / "result.json").read_text())
    return result


def link_or_copy(source: Path, target: Path) -> None:
    """The source stays, since a step that is killed runs again. Some network file systems have no links."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _from_json(text: str) -> Any:
    return json.loads(text, parse_constant=lambda _: None)


def _join_parts(table: Table, parts: Sequence[Path], path: Path) -> int:
    row_count = 0
    # A dictionary of numbers doubles the time of writing and statistics add half again, for little gain.
    texts = [column.name for column in table.columns if column.type == "text"]
    with pq.ParquetWriter(
        path, arrow_schema(table), compression="zstd", use_dictionary=texts, write_statistics=False
    ) as writer:
        for part in parts:
            for batch in read_batches(part):
                writer.write_batch(batch)
                row_count += len(batch)
    return row_count


def _preview(path: Path) -> list[dict[str, Any]]:
    with pq.ParquetFile(path) as parquet:
        return next(
            (batch.to_pylist() for batch in parquet.iter_batches(_PREVIEW_ROWS, use_threads=False)), []
        )
