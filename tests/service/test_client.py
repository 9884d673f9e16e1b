"""`epipore.Client` and `epipore.run`."""

import hashlib
import subprocess
import sys

import polars as pl
import pytest

import epipore
from tests.service.test_access import TUS, encoded
from tests.service.test_big_files import PART


def test_the_client_and_run_give_the_same_frames(lab, simulated):
    with epipore.Client(lab.url, lab.token) as client:
        files = {role: client.upload(path) for role, path in simulated.items()}
        analysis = client.wait(
            client.submit("editing", files, {"min_depth": 25}, metadata={"from": "a notebook"})
        )
        local = epipore.run("editing", **simulated, min_depth=25, threads=1)
        assert client.table(analysis, "sites").equals(local.table("sites"))
        strong = client.table(analysis, "sites", called=True, level__ge=0.2)
        assert strong.equals(local.table("sites").filter(pl.col("called"), pl.col("level") >= 0.2))
        assert len(strong)
        assert analysis["summary"] == local.summary
        assert client.log(analysis) == lab.http.get(f"/analyses/{analysis['id']}/log").text != ""
        with pytest.raises(epipore.ServerError, match="no 'site'"):
            client.table(analysis, "site")


def test_an_upload_sends_only_what_the_server_lacks(lab, tmp_path):
    path = tmp_path / "half.txt"
    path.write_bytes(b"first half, second half")
    metadata = encoded(filename=path.name, sha256=hashlib.sha256(path.read_bytes()).hexdigest())
    begun = lab.http.post("/uploads", headers={**TUS, "Upload-Length": "23", "Upload-Metadata": metadata})
    location = begun.headers["location"]
    lab.http.patch(
        lab.url + location, content=b"first half", headers={**PART, "Upload-Offset": "0"}
    ).raise_for_status()
    with epipore.Client(lab.url, lab.token) as client:
        file = client.upload(path)
        assert location.endswith(file["id"])
        assert client.upload(path) == file
    assert lab.http.get(f"/files/{file['id']}/content").content == path.read_bytes()


def test_a_script_beside_its_own_models_gets_a_sentence(tmp_path):
    for name in ("models", "app", "workers"):
        (tmp_path / f"{name}.py").write_text("mine = True")
    (tmp_path / "script.py").write_text(
        "import epipore, models\n"
        "assert models.mine and epipore.Client\n"
        "try: epipore.run('editing', alignments='absent.bam', reference='absent.fa')\n"
        "except epipore.EpiporeError as error: print(error)\n"
    )
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert printed.startswith("absent.bam cannot be read")
