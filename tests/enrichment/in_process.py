"""`epipore run` without a new interpreter, for tests that try many small inputs."""

import json
import tempfile
from pathlib import Path

import pytest

from epipore.flags import KindParser
from epipore.local import run_locally
from models.errors import InputError
from tests.conftest import Outcome


def analyse(kind, scratch, /, **options):
    flags = [
        f"--{name.replace('_', '-')}={item}"
        for name, value in options.items()
        for item in (value if isinstance(value, list) else [value])
    ]
    parser, folder = KindParser("run", kind), Path(tempfile.mkdtemp(dir=scratch))
    run_locally(parser.request(parser.parse_args(flags)), folder, 1, "cpu", "tsv")
    return Outcome(kind, folder)


def refuse(kind, scratch, /, **options):
    with pytest.raises(InputError) as refusal:
        analyse(kind, scratch, **options)
    return str(refusal.value)


def drawn_figures(outcome):
    """The number of figures, none of which may have failed."""
    figures = json.loads((outcome.folder / "figures.json").read_text())
    assert all("data" in figure for figure in figures)
    return len(figures)
