"""Analyses and uploads under seeded faults. A test runs a short form, and a benchmark the long one."""

import hashlib
import os
import random
import re
import shlex
import sqlite3
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import psutil
import redis

from tests.service.lab import until


@contextmanager
def small_disk(folder, size_mb=400):
    """Makes `folder` a file system that can be filled, if this user may mount one. Gives whether it did."""
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={size_mb}m,mode=700", "tmpfs", folder]
    is_mounted = os.geteuid() == 0 and subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


class Chaos:
    def __init__(self, lab, lease_s, can_fill_disk, may_restart_postgresql=False):
        self.lab, self.lease_s, self.random = lab, lease_s, random.Random(0)
        # These faults strike one step far more often than a real lab's would.
        lab.settings |= {"EPIPORE_LEASE_S": str(lease_s), "EPIPORE_MAX_ATTEMPTS": "10"}
        lab.serve("--no-worker")
        self.workers = [self.start_worker(), self.start_worker()]
        self.faults = [
            self.kill_api,
            self.kill_worker,
            self.kill_child,
            self.freeze_worker,
            self.empty_broker,
        ]
        if lab.engine.dialect.name == "postgresql":
            self.faults.append(self.restart_postgresql if may_restart_postgresql else self.cut_connections)
        if can_fill_disk:
            self.faults.append(self.fill_disk)
        self.struck = Counter()

    def start_worker(self):
        return self.lab.start("worker", "--concurrency=1")

    def kill_api(self):
        self.lab.kill(self.lab.server)
        self.lab.serve("--no-worker")

    def kill_worker(self):
        self.workers.pop(self.random.randrange(2)).kill()
        self.workers.append(self.start_worker())

    def kill_child(self):
        for child in self.random.choice(self.workers).children():
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def freeze_worker(self):
        worker = self.workers[0]
        worker.suspend()
        time.sleep(self.lease_s + 3)
        worker.resume()

    def empty_broker(self):
        if url := self.lab.settings.get("EPIPORE_BROKER_URL"):
            redis.from_url(url).flushdb()
        else:
            with sqlite3.connect(self.lab.folder / "broker.sqlite", timeout=60) as broker:
                broker.execute("DELETE FROM kombu_message WHERE visible")

    def cut_connections(self):
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        self.lab.scalar(f"SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE {others}")

    def restart_postgresql(self):
        subprocess.run(
            shlex.split(os.environ["EPIPORE_TEST_POSTGRES_RESTART"]),
            cwd="/",
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def fill_disk(self):
        filler = self.lab.folder / "filler"
        with suppress(OSError), filler.open("wb", buffering=0) as stream:
            while True:
                stream.write(bytes(1 << 20))
        time.sleep(2)
        filler.unlink()

    def send(self, method, route, key=None, **request):
        """As a careful client does: again with the same key, until the server takes or refuses it."""

        def attempt():
            with suppress(httpx.TransportError):
                answer = self.lab.http.request(
                    method, route, headers={"Idempotency-Key": key} if key else {}, **request
                )
                assert answer.status_code != 500, self.lab.log.read_text()[-6000:]
                return answer.status_code < 500 and answer.raise_for_status()

        return until(attempt, timeout_s=300, poll_s=0.5).json()

    def run(self, paths, count, pause_s):
        """Returns each analysis as it ended, once the uploads and the bookkeeping are verified."""
        inputs = {role: self.lab.upload(path) for role, path in paths.items()}
        request = {"kind": "editing", "inputs": inputs, "reuse": False}
        self.undisturbed = self.lab.result(self.lab.create("/analyses", **request)["id"])
        is_over, uploads = threading.Event(), {}

        def strike():
            while not is_over.is_set():
                for fault in self.random.sample(self.faults, len(self.faults)):
                    if not is_over.wait(pause_s) or not self.struck[fault.__name__]:
                        fault()
                        self.struck[fault.__name__] += 1

        def analyse(number):
            content = random.Random(number).randbytes(200_000)
            uploads[self.send("POST", "/files?name=noise", f"file-{number}", content=content)["id"]] = content
            id = self.send("POST", "/analyses", f"analysis-{number}", json=request)["id"]
            return until(
                lambda: (seen := self.send("GET", f"/analyses/{id}?wait=20"))["finished_at"] and seen, 900
            )

        with ThreadPoolExecutor(1) as striker, ThreadPoolExecutor(4) as clients:
            striking = striker.submit(strike)
            try:
                ended = list(clients.map(analyse, range(count)))
            finally:
                is_over.set()
            striking.result()
        self.verify(ended, uploads)
        return ended

    def verify(self, ended, uploads):
        lab = self.lab
        assert len(uploads) == len(ended) == lab.scalar("SELECT count(*) FROM files WHERE name = 'noise'")
        for id, content in uploads.items():
            assert lab.http.get(f"/files/{id}/content").content == content
            assert lab.http.get(f"/files/{id}").json()["sha256"] == hashlib.sha256(content).hexdigest()
        endings = "type IN ('analysis.succeeded', 'analysis.failed')"
        assert lab.scalar(f"SELECT count(*) FROM events WHERE {endings}") == len(ended) + 1
        assert lab.scalar("SELECT count(*) FROM analyses") == len(ended) + 1

        expected = {
            table: lab.rows(self.undisturbed["id"], table, limit=10_000)
            for table in self.undisturbed["tables"]
        }
        for analysis in ended:
            log = lab.http.get(f"/analyses/{analysis['id']}/log").text
            finished_steps = re.findall(r"Z (Stage .*) took", log)
            assert len(finished_steps) == len(set(finished_steps)), log
            if analysis["status"] == "failed":
                assert "disk is full" in analysis["error"], log
                assert not analysis["tables"]
            else:
                assert {
                    table: lab.rows(analysis["id"], table, limit=10_000) for table in expected
                } == expected
        succeeded = 1 + sum(analysis["status"] == "succeeded" for analysis in ended)
        until(lambda: lab.scalar("SELECT count(*) FROM results") == succeeded, poll_s=0.5)
        until(lambda: not list((lab.folder / "work").iterdir()), poll_s=0.5)
        assert lab.scalar("SELECT count(*) FROM editing_sites") == succeeded * len(expected["sites"])
