"""What each release stored must open whole in this one.

`python -m tests.service.test_stored_data` writes the current version's fixture, from simulated data.
"""

import json
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import polars as pl
import pytest

from models.simulate import comparing
from models.simulate.enrichment import clock_example, cohort_example
from tests.service.lab import Lab, until

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("data-folder-*.tar.xz")), ids=lambda path: path.name)
def test_a_data_folder_and_its_model_still_work(fixture, tmp_path):
    with tarfile.open(fixture) as archive:
        archive.extractall(tmp_path, filter="data")
    then = json.loads((tmp_path / "expected.json").read_text())
    with Lab(tmp_path, {}) as lab:
        lab.serve("--concurrency=1")
        for id, tables in then["tables"].items():
            for name, rows in tables.items():
                record = pl.read_parquet(lab.http.get(f"/analyses/{id}/tables/{name}?format=parquet").content)
                for now in (lab.rows(id, name), record.to_dicts()):
                    assert len(now) == len(rows)
                    assert all(old.items() <= new.items() for old, new in zip(rows, now, strict=True))
        assert lab.http.get("/samples").json()["items"][0]["metadata"] == {"tissue": "liver"}
        again = lab.result(lab.submit("clock", then["clock_inputs"], reuse=False))
        [prediction] = lab.rows(again["id"], "predictions")
        assert prediction["predicted_age"] == pytest.approx(then["predicted_age"], abs=1e-6)


def write_fixture(folder):
    for name in ("cohort", "clock", "compare"):
        (folder / name).mkdir()
    with Lab(folder, {}) as lab:
        lab.serve()
        cohort = cohort_example(folder / "cohort")
        inputs = {role: lab.upload(path) for role, path in cohort.inputs.items()}
        training = lab.result(
            lab.submit(
                "clock-train",
                {"features": inputs["counts"], "samples": inputs["samples"]},
                params=cohort.params,
            )
        )
        model = training["files"]["model.safetensors"]["id"]
        donor = {
            role: lab.upload(path)
            for role, path in clock_example(folder / "clock").inputs.items()
            if role != "model"
        }
        clock = lab.result(lab.submit("clock", {**donor, "model": model}))
        comparing.example(folder / "compare")
        uploaded = {path.name: lab.upload(path) for path in sorted((folder / "compare").iterdir())}
        compared = lab.result(lab.submit("compare", {"samples": uploaded["samples.csv"]}))
        lab.create("/samples", name="S-1", metadata={"tissue": "liver"})
        tables = {
            each["id"]: {name: lab.rows(each["id"], name) for name in each["tables"]}
            for each in (training, clock, compared)
        }
        predicted_age = tables[clock["id"]]["predictions"][0]["predicted_age"]
        expected = {"tables": tables, "clock_inputs": clock["inputs"], "predicted_age": predicted_age}
        until(lambda: not list(lab.folder.glob("work/*")))
        lab.server.terminate()
        lab.server.wait()
        lab.scalar("DELETE FROM log_entries")  # they name this machine
        lab.scalar("DELETE FROM workers")
        with lab.engine.connect() as connection:
            connection.exec_driver_sql("VACUUM")
    (folder / "expected.json").write_text(json.dumps(expected))

    def kept(member):
        """A report holds plotly.js, which is not ours to commit."""
        return (
            None
            if member.name.endswith("report.html") or "broker" in member.name
            else member.replace(uid=0, gid=0, uname="", gname="", deep=False)
        )

    FIXTURES.mkdir(exist_ok=True)
    with tarfile.open(FIXTURES / f"data-folder-{version('epipore')}.tar.xz", "w:xz") as archive:
        for name in ("data", "expected.json"):
            archive.add(folder / name, name, filter=kept)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_fixture(Path(scratch))
