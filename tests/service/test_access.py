"""Who may do what."""

import base64
import re
import secrets
import time

import httpx
import pytest

from tests.service.lab import refused, until

TUS = {"Tus-Resumable": "1.0.0"}
OPEN_TO_ALL = {"GET /healthz", "GET /readyz", "GET /links/{secret}/{name}"}
OPEN_TO_USERS = {
    "GET /kinds",
    "GET /kinds/{name}",
    "GET /me",
    "GET /workers",
    "GET /metrics",
    "OPTIONS /uploads",
}
OWN_THINGS = {"POST /session", "DELETE /session", "GET /projects", "GET /tokens"}
VIEWERS_WRITE = {"POST /session", "DELETE /session", "POST /files/{id}/links"}
VIEWERS_CANNOT_READ = {"GET /users", "GET /webhooks", "GET /webhooks/{id}/deliveries", "HEAD /uploads/{id}"}


def encoded(**metadata):
    return ",".join(f"{key} {base64.b64encode(value.encode()).decode()}" for key, value in metadata.items())


@pytest.fixture(scope="module")
def requests(lab, analysis, inputs):
    """A request that would work for the project's administrator, for every route in the OpenAPI document."""
    sample = lab.create("/samples", name="walked", files={"alignments": inputs["alignments"]})
    study = {
        "design": "editing",
        "inputs": {"reference": inputs["reference"]},
        "samples": {"names": ["walked"]},
    }
    tus_headers = {
        **TUS,
        "Upload-Length": "9",
        "Upload-Offset": "0",
        "Upload-Metadata": encoded(name="a", project="admin"),
    }
    ids = {
        "files": inputs["reference"],
        "analyses": analysis["id"],
        "samples": sample["id"],
        "studies": lab.create("/studies", **study)["id"],
        "uploads": lab.http.post("/uploads", headers=tus_headers).headers["location"].rpartition("/")[2],
        "webhooks": lab.create("/webhooks", url=f"{lab.url}/healthz", events=["project.created"])["id"],
        "tokens": lab.create("/tokens", name="walked")["id"],
    }
    bodies = {
        "POST /analyses": {"kind": "editing", "inputs": inputs, "project": "admin"},
        "POST /studies": {**study, "project": "admin"},
        "POST /files/register": {"path": str(lab.log), "project": "admin"},
        "PATCH /files/{id}": {"shared": True},
        "POST /samples": {"name": "new", "project": "admin"},
        "POST /samples/sheets": {"project": "admin"},
        "POST /projects": {"name": "new"},
        "PUT /projects/{project}/members/{user}": {"role": "administrator"},
        "POST /users": {"name": "new"},
        "POST /tokens": {"name": "new", "user": "admin"},
        "POST /webhooks": {"url": lab.url, "project": "admin"},
    }
    found = {}
    for path, methods in httpx.get(f"{lab.url}/openapi.json").json()["paths"].items():
        route = path.removeprefix("/api/v1")
        name = "editing" if "kinds" in route else "report.html"
        values = {
            "id": ids.get(route.split("/")[1]),
            "project": "admin",
            "user": "admin",
            "table": "sites",
            "name": name,
        }
        url = lab.url + re.sub(r"\{(\w+)\}", lambda match, values=values: values.get(match[1]) or "x", path)
        for method, operation in methods.items():
            label = f"{method.upper()} {route}"
            taken = {each["name"] for each in operation.get("parameters", []) if each["in"] == "query"}
            wanted = {"project": "admin"} | ({"name": "a"} if method == "post" else {}) | ({"gene": "g"})
            query = {key: value for key, value in wanted.items() if key in taken}
            found[label] = {
                "method": method,
                "url": url,
                "params": query,
                "headers": tus_headers,
                "json": bodies.get(label, {}),
            }
    assert len(found) > 50
    yield found
    lab.http.delete(f"/uploads/{ids['uploads']}", headers=TUS).raise_for_status()


def statuses(client, requests):
    return {label: client.request(**request).status_code for label, request in requests.items()}


def test_every_route_as_a_stranger_an_outsider_and_a_viewer(lab, requests):
    outsider, viewer = lab.user("outsider"), lab.user("viewer", admin="viewer")
    for stranger in (httpx.Client(), lab.client("epi_wrong")):
        assert {
            label for label, status in statuses(stranger, requests).items() if status != 401
        } == OPEN_TO_ALL

    seen = statuses(outsider, requests)
    allowed = {label for label, status in seen.items() if status not in (403, 404)}
    assert allowed == OPEN_TO_USERS | OWN_THINGS | {"GET /healthz", "GET /readyz"}
    for route in ("files", "analyses", "samples", "studies"):
        assert [item for item in outsider.get(f"/{route}").json()["items"] if not item.get("shared")] == []
    assert outsider.get("/events").json()["items"] == []
    assert [project["name"] for project in outsider.get("/projects").json()["items"]] == ["outsider"]
    assert len(outsider.get("/tokens").json()["items"]) == 1

    for label, status in statuses(viewer, requests).items():
        if label in ("GET /links/{secret}/{name}", "DELETE /tokens/{id}"):
            assert status == 404, label
        elif (
            label.startswith(("GET", "OPTIONS")) and label not in VIEWERS_CANNOT_READ
        ) or label in VIEWERS_WRITE:
            assert status < 300, label
        else:
            assert status == 403, label


def test_members_control_only_what_they_made(lab, inputs):
    member = lab.user("member", admin="member")
    own = member.post("/files?name=notes.txt&project=admin", content=b"mine").json()["id"]
    assert "administrator" in refused(member.delete(f"/files/{inputs['reference']}"), 403)
    assert member.delete(f"/files/{own}").status_code == 204
    lab.http.delete("/projects/admin/members/member").raise_for_status()
    assert member.get(f"/files/{inputs['reference']}").status_code == 404

    log = lab.http.get("/events", params={"actor": "member"}).json()["items"]
    assert [(event["type"], event["data"]["id"]) for event in log] == [
        ("file.created", own),
        ("file.deleted", own),
    ]
    assert log[0]["token"] == member.get("/tokens").json()["items"][0]["id"]


def test_tokens_expire_and_are_revoked(lab):
    lims = lab.user("lims")
    short = lims.post("/tokens", json={"name": "short", "expires_in_s": 2}).json()
    child = lab.client(short["token"]).post("/tokens", json={"name": "child", "expires_in_s": None}).json()
    assert child["expires_at"] == short["expires_at"]
    until(lambda: lab.client(child["token"]).get("/me").status_code == 401, poll_s=0.3)

    revoked = lims.post("/tokens", json={"name": "revoked"}).json()
    assert lab.client(revoked["token"]).get("/me").json()["name"] == "lims"
    lims.delete(f"/tokens/{revoked['id']}").raise_for_status()
    assert lab.client(revoked["token"]).get("/me").status_code == 401
    lab.http.patch("/users/lims", json={"disabled": True}).raise_for_status()
    assert lims.get("/me").status_code == 401


def test_a_quota_counts_uploads_and_reservations_until_they_are_deleted(lab):
    lab.create("/projects", name="small", quota_bytes=1000)
    first = lab.http.post("/files?name=a&project=small", content=b"x" * 600).json()["id"]
    assert "400 bytes left" in refused(lab.http.post("/files?name=b&project=small", content=b"x" * 600), 413)
    assert "quota" in refused(lab.http.post("/files?name=b&project=small", content=iter([b"x" * 600])), 413)
    reserve = {**TUS, "Upload-Length": "300", "Upload-Metadata": encoded(filename="c", project="small")}
    location = lab.http.post("/uploads", headers=reserve).headers["location"]
    assert lab.http.post("/uploads", headers=reserve).status_code == 413
    assert lab.http.get("/projects/small").json()["used_bytes"] == 900
    lab.http.delete(f"/files/{first}").raise_for_status()
    lab.http.delete(lab.url + location, headers=TUS).raise_for_status()
    assert lab.http.get("/projects/small").json()["used_bytes"] == 0
    until(lambda: not (lab.folder / "files" / first).exists())


def test_a_shared_reference_serves_other_projects(lab, simulated):
    guest = lab.user("guest")
    reference = lab.upload(simulated["reference"], name="lab.fa")
    guest.post("/files?name=reads.bam", content=simulated["alignments"].read_bytes()).raise_for_status()
    request = {"kind": "editing", "inputs": {"alignments": "reads.bam", "reference": reference}}
    assert "no file" in refused(guest.post("/analyses", json=request), 422)
    lab.http.patch(f"/files/{reference}", json={"shared": True}).raise_for_status()
    assert guest.delete(f"/files/{reference}").status_code == 403
    analysis = lab.result(guest.post("/analyses", json=request).json()["id"])
    assert analysis["reused_from"] is None

    lab.http.delete(f"/files/{reference}").raise_for_status()
    assert guest.get(f"/analyses/{analysis['id']}/tables/sites").json()["rows"]
    assert "lab.fa" in [file["name"] for file in lab.analysis(analysis["id"])["input_files"]]


def test_a_flood_of_changes_is_refused_quickly(api):
    api.kill(api.server)
    api.serve("--no-worker", EPIPORE_MAX_WRITES_PER_S="0.5")
    started = time.monotonic()
    answers = [api.http.post("/tokens", json={"name": secrets.token_hex(4)}) for _ in range(40)]
    assert 10 <= sum(answer.status_code == 201 for answer in answers) <= 12 + (time.monotonic() - started) / 2
    assert any(answer.status_code == 429 and answer.headers["retry-after"] for answer in answers)
    assert api.http.get("/me").is_success
