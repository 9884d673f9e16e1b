"""A real server and its workers as processes, on either set-up. The benchmarks use it too."""

import itertools
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import httpx
import psutil
import psycopg

from app.settings import Settings
from app.store.database import connect

_redis_databases = itertools.count()


def until(condition, timeout_s=120, poll_s=0.02):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(poll_s)
    return value


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def runs_science(process):
    try:
        return "workers.child" in process.cmdline()
    except psutil.NoSuchProcess:
        return False


def refused(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


def send_head(lab, head):
    address = urlsplit(lab.url)
    connection = socket.create_connection((address.hostname, address.port), timeout=60)
    connection.sendall(head.replace("\n", "\r\n").encode())
    return connection


@contextmanager
def lab_settings():
    """A new PostgreSQL database and a Redis database, as environment variables."""
    postgres, redis = os.environ["EPIPORE_TEST_POSTGRES"], os.environ["EPIPORE_TEST_REDIS"]
    name = f"test_{secrets.token_hex(6)}"
    test_process = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])

    def execute(statement):
        with psycopg.connect(f"{postgres}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    execute(f"CREATE DATABASE {name}")
    try:
        yield {
            "EPIPORE_DATABASE_URL": f"{postgres}/{name}",
            "EPIPORE_BROKER_URL": f"{redis}/{100 * test_process + next(_redis_databases)}",
        }
    finally:
        execute(f"DROP DATABASE {name} WITH (FORCE)")


class Lab:
    def __init__(self, folder, settings):
        self.folder = folder / "data"
        self.settings = settings
        self.log = folder / "log.txt"
        self._processes = []
        self.engine = connect(
            Settings(data_dir=self.folder, database_url=settings.get("EPIPORE_DATABASE_URL"))
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            self.kill(process)
        self.engine.dispose()

    def start(self, *arguments, **settings):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("EPIPORE_")}
        with self.log.open("a") as log:
            process = psutil.Popen(
                [sys.executable, "-P", "-m", "epipore", *arguments],
                env={**inherited, "EPIPORE_DATA_DIR": str(self.folder), **self.settings, **settings},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self._processes.append(process)
        return process

    def serve(self, *flags, **settings):
        self.server = self.start("serve", "--port=0", *flags, **settings)
        announcement = self.server.stdout.readline()
        assert announcement, self.log.read_text()
        self.url = announcement.split()[-1]
        self.token = (self.folder / "admin-token").read_text().strip()
        self.http = self.client(self.token)
        return self

    def client(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=600)

    def create(self, route, **body):
        response = self.http.post(route, json=body)
        assert response.is_success, response.text
        return response.json()

    def user(self, name, **roles):
        """A new user's client. `roles` maps projects to the user's role in each."""
        self.create("/users", name=name)
        for project, role in roles.items():
            self.http.put(f"/projects/{project}/members/{name}", json={"role": role}).raise_for_status()
        return self.client(self.create("/tokens", name="tests", user=name)["token"])

    def kill(self, process):
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()
        process.stdout.close()

    def upload(self, path, **query):
        response = self.http.post("/files", params={"name": path.name, **query}, content=path.read_bytes())
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def submit(self, kind, inputs, **body):
        return self.create("/analyses", kind=kind, inputs=inputs, **body)["id"]

    def analysis(self, id, wait=0):
        return self.http.get(f"/analyses/{id}", params={"wait": wait}).raise_for_status().json()

    def result(self, id):
        analysis = self.analysis(id, wait=500)
        assert analysis["status"] == "succeeded", (
            self.http.get(f"/analyses/{id}/log").text + self.log.read_text()[-2000:]
        )
        return analysis

    def rows(self, id, table, **query):
        rows = []
        while True:
            response = self.http.get(f"/analyses/{id}/tables/{table}", params=query)
            assert response.status_code == 200, response.text
            rows += response.json()["rows"]
            if response.json()["next"] is None:
                return rows
            query["cursor"] = response.json()["next"]

    def scalar(self, sql):
        with self.engine.begin() as connection:
            result = connection.exec_driver_sql(sql)
            return result.scalar() if result.returns_rows else None
