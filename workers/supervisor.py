"""A child process that serves successive steps, and the watch that is kept while it does.

The science never runs in the worker itself: a crash, a cancel or a leak then ends only the child.
"""

import contextlib
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from typing import Any, Self

import psutil
from sqlalchemy.exc import SQLAlchemyError

from app.store import jobs
from app.store.service import Service
from models.steps import Step

_WATCH_S = 0.2
_SLOWEST_RENEWAL_S = 1.0
_MAX_MESSAGE_BYTES = 16_000

logger = logging.getLogger(__name__)


class ChildDied(Exception):
    pass


class Child:
    def __init__(self) -> None:
        # The process that parses users' files has no need of the database's password.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("EPIPORE_")}
        self._messages = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "workers.child", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._messages,
            env=environment,
            text=True,
            start_new_session=True,
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def memory_mb(self) -> float:
        """Mapped files are left out, as the system can drop their pages."""
        try:
            memory = psutil.Process(self._process.pid).memory_info()
        except psutil.Error:
            return 0
        return float(memory.rss - getattr(memory, "shared", 0)) / 1e6

    def execute(self, step: Step) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(vars(step)), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        if not line.endswith("\n"):
            self.kill()
            raise ChildDied(f"exit status {self._process.returncode}")
        answer: dict[str, Any] = json.loads(line)
        return answer

    def take_messages(self) -> str:
        """The end of what it has printed since the last call."""
        self._messages.seek(max(self._messages.seek(0, os.SEEK_END) - _MAX_MESSAGE_BYTES, 0))
        text = self._messages.read().decode(errors="replace")
        self._messages.truncate(0)
        return text

    def kill(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._process, self._messages:
            self.kill()


@dataclass(frozen=True)
class Limits:
    memory_mb: int
    time_s: float
    spent_s: float


class Watch:
    """Renews a step's lease. A cancel, a lost lease, a shutdown or a passed limit kills the child."""

    def __init__(
        self, service: Service, claim: jobs.Claim, child: Child, limits: Limits, stopping: threading.Event
    ) -> None:
        self._service, self._claim, self._child, self._limits, self._stopping = (
            service,
            claim,
            child,
            limits,
            stopping,
        )
        self._started = time.monotonic()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self.aborted = threading.Event()
        self.passed_limit: str | None = None

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def check_limits(self) -> str | None:
        limits = self._limits
        if self._child.memory_mb > limits.memory_mb:
            self.passed_limit = (
                f"The analysis needed more than its {limits.memory_mb:,} MB of memory; raise the limit."
            )
        elif limits.spent_s + self.elapsed_s > limits.time_s:
            self.passed_limit = (
                f"The analysis ran for more than its {limits.time_s:g} seconds; raise the limit."
            )
        return self.passed_limit

    def _watch(self) -> None:
        renewal_s, renewed_at_s = min(_SLOWEST_RENEWAL_S, self._service.settings.lease_s / 4), 0.0
        while not self._done.wait(_WATCH_S):
            is_due = self.elapsed_s - renewed_at_s >= renewal_s
            if self._stopping.is_set() or self.check_limits() or (is_due and not self._renew()):
                self.aborted.set()
                self._child.kill()
                return
            renewed_at_s = self.elapsed_s if is_due else renewed_at_s

    def _renew(self) -> bool:
        try:
            with self._service.sessions.begin() as session:
                jobs.renew(session, self._claim, self._service.settings.lease_s)
        except jobs.StaleClaim:
            return False
        except SQLAlchemyError as error:
            # The work goes on: if the lease runs out meanwhile, the fence refuses its result.
            logger.warning("A lease was not renewed: %s", error)
        return True
