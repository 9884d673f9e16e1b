"""`epipore.run`: one analysis on this machine, from Python."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from epipore.errors import EpiporeError

Scalar = str | float | bool | os.PathLike[str]


class Result:
    """`folder` holds each table as Parquet, `report.html` and the kind's files."""

    def __init__(self, out: str | os.PathLike[str] | None) -> None:
        self._scratch = None if out else tempfile.TemporaryDirectory(prefix="epipore-")
        self.folder = Path(self._scratch.name if self._scratch else out or "").absolute()

    @property
    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = json.loads((self.folder / "summary.json").read_text())
        return summary

    def table(self, name: str) -> pl.DataFrame:
        return pl.read_parquet(self.table_path(name), glob=False)

    def table_path(self, name: str) -> Path:
        """To give a table to the next analysis, or to scan one that is larger than memory."""
        path = self.folder / f"{name}.parquet"
        if not path.is_file():
            known = sorted(each.stem for each in self.folder.glob("*.parquet"))
            raise EpiporeError(f"The result has no table '{name}'; choose from {', '.join(known)}.")
        return path


def run(
    kind: str, /, *, out: str | os.PathLike[str] | None = None, **options: Scalar | Sequence[Scalar] | None
) -> Result:
    """Takes the kind's inputs and parameters, `threads` and `device`, as `epipore run` does.

    Without `out`, the files are deleted with the returned object. The work happens in a child process, so a
    models.py of your own, or a notebook's threads, cannot disturb it.
    """
    result = Result(out)
    flags = [f"--out={result.folder}", "--table-format=parquet"]
    for name, given in options.items():
        values = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
        flags += [f"--{name.replace('_', '-')}={value}" for value in values if value is not None]
    command = [sys.executable, "-P", "-m", "epipore", f"--parent={os.getpid()}", "run", kind, *flags]
    process = subprocess.run(command, stderr=subprocess.PIPE, text=True, errors="replace")
    if process.returncode:
        lines = process.stderr.strip().splitlines() or [f"The analysis was killed ({process.returncode})."]
        is_bug = any(line.startswith("Traceback") for line in lines)
        raise EpiporeError(process.stderr if is_bug else lines[-1].removeprefix("epipore: "))
    return result
