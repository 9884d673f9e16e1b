"""Running the service: probes, metrics, logs, limits, retention, backups and old data folders."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.needs import program
from tests.service.conftest import open_lab
from tests.service.lab import refused, until


def test_probes_metrics_and_workers(lab, analysis):
    assert httpx.get(f"{lab.url}/readyz").json() == {"status": "ready"}
    assert [(worker["queue"], worker["slots"]) for worker in lab.http.get("/workers").json()] == [("cpu", 2)]
    metrics = lab.http.get(f"{lab.url}/metrics").text
    assert 'epipore_worker_slots{queue="cpu"} 2.0' in metrics
    assert 'epipore_http_requests_total{route="submit_analysis",status="202"}' in metrics
    checked = subprocess.run(
        [program("promtool"), "check", "metrics"], input=metrics, text=True, capture_output=True
    )
    assert checked.returncode == 0, checked.stderr


def test_logs_are_json_and_hold_no_secret(lab, analysis):
    entries = [json.loads(line) for line in lab.log.read_text().splitlines() if line.startswith("{")]
    assert any(entry.get("analysis") == analysis["id"] for entry in entries)
    assert any((entry.get("user"), entry.get("status")) == ("admin", 202) for entry in entries)
    assert not [entry for entry in entries if entry["level"] == "error"]
    password = lab.engine.url.password or lab.token
    assert password not in lab.log.read_text()
    own = lab.http.get(f"/analyses/{analysis['id']}/log").text
    assert "Stage alignments" in own
    assert own.endswith("The analysis succeeded\n")


@pytest.mark.parametrize(
    ("limit", "cause"), [({"max_memory_mb": 5}, "5 MB"), ({"max_time_s": 0.01}, "0.01 seconds")]
)
def test_an_analysis_past_its_limit_fails_and_says_so(lab, inputs, limit, cause):
    analysis = lab.analysis(lab.submit("editing", inputs, reuse=False, **limit), wait=500)
    assert analysis["status"] == "failed"
    assert cause in analysis["error"]


def test_retention_deletes_only_what_is_old_and_not_shared(lab):
    lab.create("/projects", name="short-lived", retention_days=30)
    old, shared, new = (
        lab.http.post("/files?name=a&project=short-lived", content=b"x").json()["id"] for _ in range(3)
    )
    lab.http.patch(f"/files/{shared}", json={"shared": True}).raise_for_status()
    lab.scalar(
        f"UPDATE files SET created_at = '2020-01-01 00:00:00.000000' WHERE id IN ('{old}', '{shared}')"
    )
    until(lambda: not (lab.folder / "files" / old).exists(), poll_s=0.2)
    assert {file["id"] for file in lab.http.get("/files?project=short-lived").json()["items"]} == {
        shared,
        new,
    }


def test_a_backup_of_a_live_server_restores_into_the_other_set_up(lab, analysis, inputs, tmp_path):
    backup = tmp_path / "backup"
    assert lab.start("backup", str(backup)).wait() == 0
    unfinished = lab.submit("editing", inputs, params={"seed": 99})
    assert lab.start("backup", str(backup)).wait() == 0
    assert lab.start("restore", str(backup)).wait() == 1

    is_embedded = lab.engine.dialect.name == "sqlite"
    can_move = "EPIPORE_TEST_POSTGRES" in os.environ
    with open_lab("postgresql" if is_embedded and can_move else "embedded", tmp_path) as restored:
        assert restored.start("restore", str(backup)).wait() == 0, restored.log.read_text()
        (restored.folder / "admin-token").write_text(lab.token)
        restored.serve()
        assert restored.analysis(analysis["id"]) == lab.analysis(analysis["id"])
        for table in ("sites", "reads"):
            assert restored.rows(analysis["id"], table) == lab.rows(analysis["id"], table)
        content = f"/files/{inputs['alignments']}/content"
        assert restored.http.get(content).content == lab.http.get(content).content
        assert restored.result(unfinished)["summary"] == lab.result(unfinished)["summary"]
        restored.result(restored.submit("editing", inputs, reuse=False))
        assert "no file" in refused(
            restored.http.post("/analyses", json={"kind": "editing", "inputs": {"reference": "x"}}), 422
        )


def test_a_stopped_server_answers_those_who_wait_and_ends_cleanly(api, simulated):
    id = api.submit("editing", {role: api.upload(path) for role, path in simulated.items()})
    with ThreadPoolExecutor() as pool:
        api.analysis(id)
        waiting = pool.submit(api.analysis, id, wait=300)
        time.sleep(1)
        api.server.terminate()
        assert waiting.result()["status"] == "queued"
    assert api.server.wait(60) == 0
