"""A whole analysis in this process, for tests and benchmarks that run many small ones."""

import json
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import polars as pl

from models.catalog import load_kind
from models.formats.detect import InputFile
from models.request import build_request
from models.results import assemble, read_result
from tests.formats.layer import run_stages


@dataclass
class Analysis:
    tables: dict
    files: dict
    summary: dict

    def table(self, name):
        return self.tables[name]


@contextmanager
def run_until(stage_name, kind_name, /, **options):
    """The job that a stage would see. With no stage's name, that of the assembly."""
    kind = load_kind(kind_name)
    kind = replace(kind, stages=tuple(takewhile(lambda stage: stage.name != stage_name, kind.stages)))
    given = {role.name: options.pop(role.name) for role in kind.input_roles if role.name in options}
    inputs = {
        role: [InputFile.from_path(path) for path in (paths if isinstance(paths, list) else [paths])]
        for role, paths in given.items()
    }
    params = kind.parameters(**options)
    request = build_request(
        kind, inputs, params, lambda cell: InputFile.from_path(given["samples"].parent / cell)
    )
    with tempfile.TemporaryDirectory() as scratch:
        yield run_stages(request, Path(scratch))


def figure_titles(outcome):
    """Of the `run` fixture's result. Every figure must have been drawn."""
    figures = json.loads((outcome.folder / "figures.json").read_text())
    assert all("data" in figure for figure in figures)
    return [figure["title"] for figure in figures]


def analyse(kind_name, /, **options):
    """Takes what the `run` fixture takes. Bad input raises InputError."""
    with run_until(None, kind_name, **options) as job:
        assemble(job)
        return Analysis(
            {path.stem: pl.read_parquet(path.read_bytes()) for path in (job.folder / "tables").iterdir()},
            {path.name: path.read_bytes() for path in (job.folder / "files").iterdir()},
            read_result(job.folder)["summary"],
        )
