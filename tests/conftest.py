import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pytest

from models.catalog import load_kind
from tests.needs import absent

# Test processes share the cores, and spinning library threads would slow them all.
os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"))

COLUMN_TYPES = {"text": pl.String, "integer": pl.Int64, "real": pl.Float64, "boolean": pl.Boolean}


@pytest.fixture(scope="session")
def data():
    """The folder of real reads and peers' outputs. It is read-only."""
    folder = Path(os.environ.get("EPIPORE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        absent("the real test data (set EPIPORE_TEST_DATA)")
    return folder.resolve()


@dataclass
class Outcome:
    kind: str
    folder: Path

    def table(self, name):
        schema = {
            column.name: COLUMN_TYPES[column.type] for column in load_kind(self.kind).table(name).columns
        }
        return pl.read_csv(self.folder / f"{name}.tsv", separator="\t", schema=schema)

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())


def run_command(kind, folder, options):
    command = [sys.executable, "-P", "-m", "epipore", "run", kind, "--out", str(folder)]
    for name, value in {"threads": 1, **options}.items():
        for item in value if isinstance(value, list | tuple) else [value]:
            command.append(f"--{name.replace('_', '-')}={item}")
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """`run("editing", alignments=bam, reference=fasta).table("sites")`, through the real command."""

    def run(kind, /, **options):
        folder = tmp_path_factory.mktemp(kind)
        process = run_command(kind, folder, options)
        assert process.returncode == 0, process.stderr
        return Outcome(kind, folder)

    return run


@pytest.fixture(scope="session")
def refusal(tmp_path_factory):
    """Like `run`, for bad input: returns the sentence that the command printed."""

    def refusal(kind, /, **options):
        folder = tmp_path_factory.mktemp(kind)
        process = run_command(kind, folder, options)
        assert process.returncode == 1, process.stderr
        assert "Traceback" not in process.stderr, process.stderr
        assert not list(folder.iterdir())
        return process.stderr.strip().splitlines()[-1]

    return refusal


def pytest_collection_modifyitems(items):
    """The service's tests spend long waiting, so they start first and the others fill the gaps."""
    items.sort(key=lambda item: "service" not in item.path.parts)
