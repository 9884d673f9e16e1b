"""What a LIMS relies on: samples, safe retries, reuse, events, webhooks and summaries."""

import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import polars as pl
import pytest
from standardwebhooks import Webhook

from tests.service.lab import refused, until


@pytest.fixture
def project(lab, simulated, request):
    """A new project that holds reads.bam and genome.fa."""
    name = request.node.originalname
    lab.create("/projects", name=name)
    lab.upload(simulated["alignments"], name="reads.bam", project=name)
    lab.upload(simulated["reference"], name="genome.fa", project=name)
    return name


def editing(project, **more):
    return {
        "kind": "editing",
        "inputs": {"alignments": "reads.bam", "reference": "genome.fa"},
        "project": project,
        **more,
    }


def test_a_retry_with_the_same_key_creates_nothing(lab, project):
    def send(body):
        return lab.http.post("/analyses", json=body, headers={"Idempotency-Key": "order-1"})

    with ThreadPoolExecutor(4) as pool:
        ids = {answer.json()["id"] for answer in pool.map(send, [editing(project)] * 4)}
    assert ids == {
        each["id"] for each in lab.http.get("/analyses", params={"project": project}).json()["items"]
    }
    assert len(ids) == 1
    assert "different request" in refused(send(editing(project, params={"seed": 1})), 422)

    query, key = {"name": "a.txt", "project": project}, {"Idempotency-Key": "upload-1"}
    uploads = [
        lab.http.post("/files", params=query, content=content, headers=key) for content in (b"a", b"a", b"b")
    ]
    assert uploads[0].json() == uploads[1].json()
    assert uploads[2].status_code == 422


def test_identical_work_is_reused_and_freed_with_its_last_user(lab, project):
    before = lab.http.get(f"/projects/{project}").json()["used_bytes"]
    first = lab.result(lab.create("/analyses", **editing(project))["id"])
    used, sites = lab.http.get(f"/projects/{project}").json()["used_bytes"], lab.rows(first["id"], "sites")
    second = lab.create("/analyses", **editing(project, params={"seed": 0}, metadata={"order": 2}))
    assert (second["status"], second["reused_from"], second["metadata"]) == (
        "succeeded",
        first["id"],
        {"order": 2},
    )
    assert lab.http.get(f"/projects/{project}").json()["used_bytes"] == used > before
    for changed in (editing(project, params={"seed": 1}), editing(project, reuse=False)):
        other = lab.result(lab.create("/analyses", **changed)["id"])
        assert other["reused_from"] is None
        lab.http.delete(f"/analyses/{other['id']}").raise_for_status()

    def result_of(analysis):
        return lab.scalar(f"SELECT result_id FROM analyses WHERE id = '{analysis['id']}'")

    result = result_of(first)
    lab.http.delete(f"/analyses/{first['id']}").raise_for_status()
    assert lab.http.get(f"/analyses/{first['id']}").status_code == 404
    until(
        lambda: (
            lab.scalar("SELECT count(*) FROM results")
            <= lab.scalar("SELECT count(DISTINCT result_id) FROM analyses")
        )
    )
    assert lab.rows(second["id"], "sites") == sites
    assert lab.http.get(f"/analyses/{second['id']}/files/report.html").is_success
    lab.http.delete(f"/analyses/{second['id']}").raise_for_status()
    until(lambda: not lab.scalar(f"SELECT count(*) FROM results WHERE id = {result}"))
    assert not lab.scalar(f"SELECT count(*) FROM editing_sites WHERE result_id = {result}")
    assert not (lab.folder / "results" / str(result)).exists()
    assert lab.http.get(f"/projects/{project}").json()["used_bytes"] == before


def test_saved_samples_make_a_batch_and_its_summaries(lab, project):
    for name, tissue in (
        ("LIMS/1", "liver"),
        ("=LIMS/2", "brain"),
        ("=LIMS/2", "liver"),
        ("LIMS/3", "brain"),
    ):
        metadata = {"tissue": tissue, "lane": 2, "spiked": True}
        lab.create(
            "/samples", name=name, project=project, metadata=metadata, files={"alignments": "reads.bam"}
        )
    query = {"project": project, "metadata.tissue": "liver", "metadata.lane": "2", "metadata.spiked": "true"}
    assert {each["name"] for each in lab.http.get("/samples", params=query).json()["items"]} == {
        "LIMS/1",
        "=LIMS/2",
    }

    request = {"design": "editing", "project": project, "inputs": {"reference": "genome.fa"}}
    assert "no matching sample 'LIMS/9'" in refused(
        lab.http.post("/studies", json={**request, "samples": {"names": ["LIMS/9"]}}), 422
    )
    id = lab.create("/studies", **request, samples={"metadata": {"tissue": "liver"}})["id"]
    study = lab.http.get(f"/studies/{id}?wait=500").json()
    assert (study["status"], set(study["parts"])) == ("succeeded", {"editing:LIMS/1", "editing:=LIMS/2"})

    route = f"/projects/{project}/quality"
    rows = lab.http.get(route).json()
    assert [(row["sample"], row["verdict"]) for row in rows] == [("=LIMS/2", "pass"), ("LIMS/1", "pass")]
    assert any(key.startswith("editing.") for key in rows[0])
    table = pl.read_csv(lab.http.get(route, params={"format": "tsv"}).content, separator="\t")
    assert (table.columns, table["sample"].to_list()) == (list(rows[0]), ["'=LIMS/2", "LIMS/1"])
    assert lab.http.get(route, params={"format": "multiqc"}).json()["data"]["LIMS/1"]["verdict"] == "pass"

    site = lab.rows(study["parts"]["editing:LIMS/1"]["id"], "sites", called=True)[0]
    query, found = {"region": f"{site['chrom']}:{site['position']}", "limit": 1}, []
    while True:
        page = lab.http.get(f"/projects/{project}/search", params=query).json()
        found += page["items"]
        if not page["next"]:
            break
        query["cursor"] = page["next"]
    assert [match["row"] for match in found] == [{**site, "sample": name} for name in ("LIMS/1", "=LIMS/2")]


def test_the_feed_skips_nothing_while_writers_race(lab, project):
    def save(number):
        return lab.create("/samples", name=str(number), project=project)["id"]

    seen, after = [], 0
    with ThreadPoolExecutor(8) as pool:
        saved = [pool.submit(save, number) for number in range(60)]
        while True:
            is_last = all(each.done() for each in saved)
            feed = lab.http.get(
                "/events", params={"after": after, "type": "sample.saved", "project": project}
            ).json()
            seen, after = seen + [event["data"]["id"] for event in feed["items"]], feed["after"]
            if is_last:
                break
    assert sorted(seen) == sorted(each.result() for each in saved)


@pytest.fixture
def receiver():
    """A LIMS's endpoint that gives the statuses in `answers`, and then 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.calls.append(
                (self.path, dict(self.headers), self.rfile.read(int(self.headers["Content-Length"])))
            )
            self.send_response(server.answers.pop(0) if server.answers else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.answers, server.url = [], [], f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_webhooks_are_signed_retried_and_logged(lab, project, receiver):
    unlisted = {"url": receiver.url.replace("127.0.0.1", "localhost"), "project": project}
    assert "EPIPORE_WEBHOOK_HOSTS" in refused(lab.http.post("/webhooks", json=unlisted), 422)
    webhook = lab.create("/webhooks", url=receiver.url, project=project)
    route = f"/webhooks/{webhook['id']}/deliveries"
    receiver.answers += [500, 307]
    id = lab.create("/analyses", **editing(project, metadata={"order": "A-1"}))["id"]
    [delivery] = until(
        lambda: [each for each in lab.http.get(route).json()["items"] if each["status"] == "succeeded"],
        poll_s=0.2,
    )
    assert [attempt["status"] for attempt in delivery["attempts"]] == [500, 307, 200]
    assert len(receiver.calls) == 3
    for path, headers, body in receiver.calls:
        event = Webhook(webhook["secret"]).verify(body, headers)
        assert (path, headers["webhook-id"], event["type"]) == ("/hook", delivery["id"], "analysis.succeeded")
        assert (event["data"]["id"], event["data"]["metadata"]) == (id, {"order": "A-1"})

    receiver.answers.append(410)
    lab.http.post(f"{route}/{delivery['id']}/retry").raise_for_status()
    until(lambda: not lab.http.get("/webhooks", params={"project": project}).json()["items"][0]["enabled"])
    lab.create("/analyses", **editing(project))
    assert len(lab.http.get(route).json()["items"]) == 1
    assert webhook["secret"] not in lab.log.read_text() + json.dumps(
        lab.http.get("/events?limit=1000").json()
    )


def test_the_walkthrough_in_the_docs_works(lab, simulated, tmp_path):
    page = (Path(__file__).parents[2] / "docs/lims.md").read_text(encoding="utf-8")
    walkthrough = page.partition("## Walkthrough")[2].partition("\n## ")[0]
    for name, role in (("reads.bam", "alignments"), ("genome.fa", "reference")):
        (tmp_path / name).symlink_to(simulated[role])
    (tmp_path / "lims.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", walkthrough, re.S)))
    script = "\n".join([*re.findall(r"```sh\n(.*?)```", walkthrough, re.S), f"{sys.executable} lims.py"])
    environment = {**os.environ, "EPIPORE_URL": lab.url, "ADMIN_TOKEN": lab.token}
    printed = subprocess.check_output(
        ["bash", "-euo", "pipefail", "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert "S-1042 pass" in printed
    assert pl.read_csv(tmp_path / "S-1042.sites.tsv", separator="\t")["called"].all()
