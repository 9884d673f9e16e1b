"""Whatever happens to workers and their children, an analysis ends once: whole, or with a clear failure."""

import hashlib
import random

import httpx
import pytest
from sqlalchemy.orm import Session
from tusclient.client import TusClient

from app.store import jobs
from tests.service.lab import has_ended, refused, runs_science, send_head, until


@pytest.fixture(scope="module")
def inputs(api, simulated):
    return {role: api.upload(path) for role, path in simulated.items()}


@pytest.fixture(scope="module")
def undisturbed(run, simulated):
    return run("editing", **simulated).table("sites").to_dicts()


@pytest.fixture
def start_worker(api):
    started = []

    def start(**settings):
        started.append(api.start("worker", "--concurrency=1", **settings))
        return started[-1]

    yield start
    for worker in started:
        api.kill(worker)


def science_child(worker, besides=None):
    return until(lambda: [child for child in worker.children() if child != besides and runs_science(child)])[
        0
    ]


def assert_published_once(api, id, undisturbed):
    api.result(id)
    assert api.rows(id, "sites") == undisturbed
    until(lambda: not (api.folder / "work" / id).exists())
    succeeded = api.scalar("SELECT count(*) FROM analyses WHERE status = 'succeeded'")
    until(lambda: api.scalar("SELECT count(*) FROM results") == succeeded)
    assert len(list((api.folder / "results").iterdir())) == succeeded
    assert api.scalar("SELECT count(*) FROM editing_sites") == succeeded * len(undisturbed)


def test_a_cancel_stops_the_process(api, inputs, start_worker):
    waiting = api.submit("editing", inputs, reuse=False)
    assert api.http.get(f"/analyses/{waiting}/tables/sites").status_code == 409
    assert api.http.post(f"/analyses/{waiting}/cancel").json()["status"] == "cancelled"

    id = api.submit("editing", inputs, reuse=False)
    child = science_child(start_worker())
    child.suspend()
    running = api.analysis(id)
    assert running["status"] == "running"
    assert running["progress"]["stage"]
    assert api.http.post(f"/analyses/{id}/cancel").json()["status"] == "cancelled"
    until(lambda: has_ended(child))
    assert (api.analysis(id)["status"], api.analysis(id)["tables"]) == ("cancelled", {})
    assert api.analysis(waiting)["started_at"] is None


def test_killed_and_stopped_processes_cost_only_time(api, inputs, start_worker, undisturbed):
    id = api.submit("editing", inputs, reuse=False)
    worker = start_worker()
    first = science_child(worker)
    first.kill()
    second = science_child(worker, besides=first)
    worker.kill()
    until(lambda: has_ended(second))

    worker = start_worker()
    third = science_child(worker)
    third.suspend()
    worker.terminate()
    assert worker.wait(60) == 0
    assert has_ended(third)
    assert api.scalar(f"SELECT count(*) FROM steps WHERE analysis_id = '{id}' AND status = 'running'") == 0

    start_worker()
    assert_published_once(api, id, undisturbed)
    assert api.start("worker", "--check").wait() == 0


def test_a_step_that_keeps_dying_fails_with_the_cause(api, inputs, start_worker):
    id = api.submit("editing", inputs, reuse=False)
    worker = start_worker(EPIPORE_MAX_ATTEMPTS="1")
    science_child(worker).kill()
    analysis = api.analysis(id, wait=120)
    assert analysis["status"] == "failed"
    assert "memory" in analysis["error"]


def test_a_worker_that_wakes_after_its_lease_changes_nothing(api, inputs, start_worker, undisturbed):
    id = api.submit("editing", inputs, reuse=False)
    with Session(api.engine) as session, session.begin():
        late = jobs.claim_next(session, "cpu", lease_s=0)
    assert late.analysis_id == id
    worker = start_worker()
    child = science_child(worker)
    child.suspend()
    for act in (
        lambda s: jobs.complete(s, late, [], 0, ""),
        lambda s: jobs.fail(s, late, "late", ""),
        lambda s: jobs.hold_for_result(s, late),
    ):
        with Session(api.engine) as session, pytest.raises(jobs.StaleClaim):
            act(session)
    child.resume()
    assert_published_once(api, id, undisturbed)


def test_a_worker_killed_while_loading_leaves_no_rows(api, inputs, start_worker, undisturbed):
    results = api.folder / "results"
    before = set(results.iterdir())
    id = api.submit("editing", inputs, reuse=False)
    worker = start_worker()
    until(lambda: set(results.iterdir()) - before, poll_s=0.001)
    worker.kill()
    start_worker()
    assert_published_once(api, id, undisturbed)


def test_gpu_steps_go_to_cpu_workers_only_when_no_gpu_worker_lives(api, inputs):
    id = api.submit("editing", inputs, reuse=False)
    with Session(api.engine) as session:
        assert jobs.claim_next(session, "gpu", lease_s=60) is None
        session.connection().exec_driver_sql("UPDATE steps SET wants_gpu = true")
        jobs.announce_worker(session, "gpu@test", "gpu", 1, 0, lease_s=60)
        assert (jobs.has_waiting_step(session, "gpu"), jobs.has_waiting_step(session, "cpu")) == (True, False)
        jobs.announce_worker(session, "gpu@test", "gpu", 1, 0, lease_s=-1)
        assert jobs.claim_next(session, "cpu", lease_s=60).analysis_id == id
    api.http.post(f"/analyses/{id}/cancel").raise_for_status()


def test_one_users_many_analyses_do_not_hold_up_anothers(api, inputs):
    ids = [api.submit("editing", inputs, reuse=False) for _ in range(5)]
    late = api.user("late", admin="member").post(
        "/analyses", json={"kind": "editing", "inputs": inputs, "project": "admin", "reuse": False}
    )
    order = []
    for _ in range(4):  # one worker slot, with each step done before the next claim
        with Session(api.engine) as session, session.begin():
            claim = jobs.claim_next(session, "cpu", lease_s=60)
            jobs.complete(session, claim, [], 0, "")
            order.append(claim.analysis_id)
    assert order[0] == order[2] != order[1] == order[3]
    assert set(order) == {ids[0], late.json()["id"]}
    file = inputs["reference"]
    assert "unfinished analysis reads" in refused(api.http.delete(f"/files/{file}"), 409)
    assert "cancel it first" in refused(api.http.delete(f"/analyses/{ids[0]}"), 409)
    for id in [*ids, late.json()["id"]]:
        api.http.post(f"/analyses/{id}/cancel").raise_for_status()


def test_a_resumable_upload_survives_a_crash_in_mid_part(api, tmp_path):
    content = random.Random(0).randbytes(12 << 20)
    (tmp_path / "run.pod5").write_bytes(content)
    sha256 = hashlib.sha256(content).hexdigest()

    def uploader(**options):
        client = TusClient(f"{api.url}/api/v1/uploads", {"Authorization": f"Bearer {api.token}"})
        return client.uploader(
            str(tmp_path / "run.pod5"), chunk_size=1 << 20, upload_checksum=True, **options
        )

    first = uploader(metadata={"filename": "run.pod5", "sha256": sha256})
    first.upload(stop_at=2 << 20)
    id = first.url.rpartition("/")[2]
    head = (
        f"PATCH /api/v1/uploads/{id} HTTP/1.1\nHost: x\nAuthorization: Bearer {api.token}\n"
        "Tus-Resumable: 1.0.0\nContent-Type: application/offset+octet-stream\n"
        f"Upload-Offset: {2 << 20}\nContent-Length: {10 << 20}\n\n"
    )
    with send_head(api, head) as connection:
        connection.sendall(bytes(6 << 20))  # wrong bytes, so that keeping any of them would show
        until(lambda: (api.folder / "files" / id).stat().st_size > 4 << 20)
        api.kill(api.server)
    api.serve("--no-worker")
    resumed = uploader(url=f"{api.url}/api/v1/uploads/{id}")
    assert resumed.offset == 2 << 20
    resumed.upload()
    assert api.http.get(f"/files/{id}").json()["sha256"] == sha256
    assert api.http.get(f"/files/{id}/content").content == content


def test_a_restart_keeps_everything_and_a_lost_message_is_sent_again(api, inputs, start_worker, undisturbed):
    token = api.token
    api.kill(api.server)
    # A Unix socket that nothing listens on: the broker is down for this server.
    api.serve("--no-worker", EPIPORE_BROKER_URL=f"redis+socket://{api.folder}/absent.sock")
    assert api.token == token
    assert "broker" in refused(httpx.get(f"{api.url}/readyz"), 503)
    id = api.submit("editing", inputs, reuse=False)
    start_worker()
    assert_published_once(api, id, undisturbed)

    assert api.start("token").wait() == 0
    assert api.http.get("/kinds").status_code == 401
    replaced = (api.folder / "admin-token").read_text().strip()
    assert httpx.get(f"{api.url}/api/v1/kinds", headers={"Authorization": f"Bearer {replaced}"}).is_success
