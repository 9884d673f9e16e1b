import json

import pytest


@pytest.fixture(scope="session")
def standin(data):
    return data / "nanoid" / "standin"


@pytest.fixture(scope="session")
def reads_of(standin):
    """`reads_of("control_", "ivet_unmod")` gives that role's options."""
    return lambda prefix, name: {
        f"{prefix}alignments": standin / f"{name}.bam",
        f"{prefix}signal": standin / f"{name}.pod5",
    }


@pytest.fixture(scope="session")
def has_figures():
    def has_figures(outcome):
        figures = json.loads((outcome.folder / "figures.json").read_text())
        return len(figures) >= 2 and all("data" in figure for figure in figures)

    return has_figures
