"""The assembly of what stages wrote into one result folder.

A result folder holds `tables/NAME.FORMAT`, `files/NAME` and `result.json`.
"""

import json
import os
import platform
import shutil
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

from models.analysis import Parameters
from models.figures import Results, draw_figures
from models.job import FILES_FOLDER, QUALITY_FILE, SUMMARY_FILE, Job
from models.parts import join_parts, read_parts
from models.quality import merge_quality
from models.report import FIGURES_FILE, REPORT_FILE, render_report

_PREVIEW_ROWS = 15
_RECORDED_PACKAGES = ("epipore", "numpy", "numba", "pysam", "pod5", "scikit-learn", "scipy", "torch")


def assemble(job: Job[Parameters]) -> None:
    """Join what every stage wrote into `job.folder`."""
    tables_folder, files_folder = job.folder / "tables", job.folder / "files"
    tables_folder.mkdir()
    files_folder.mkdir()
    parts = {table.name: job.written_parts(table.name) for table in job.kind.tables}
    row_counts = {
        table.name: join_parts(table, parts[table.name], tables_folder / f"{table.name}.{job.table_format}")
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
    previews = {name: _preview(paths) for name, paths in parts.items()}
    figures = draw_figures(Results(job, summary))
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


def _preview(parts: Sequence[Path]) -> list[dict[str, Any]]:
    rows = (row for batch in read_parts(parts) for row in batch[:_PREVIEW_ROWS].to_pylist())
    return list(islice(rows, _PREVIEW_ROWS))
