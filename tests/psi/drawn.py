import json


def drawn(outcome):
    """The titles of a run's figures, all of which must have been drawn."""
    figures = json.loads((outcome.folder / "figures.json").read_text())
    assert all("data" in figure for figure in figures)
    return [figure["title"] for figure in figures]
