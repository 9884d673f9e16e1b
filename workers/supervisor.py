"""A child process that serves successive steps, and the lease that is held while it does.

The science never runs in the worker itself: a crash, a cancel or a leak then ends only the child.
"""

import contextlib
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from app.store import jobs
from app.store.service import Service
from models.steps import SINGLE_THREADED, Step

_SLOWEST_RENEWAL_S = 1.0

logger = logging.getLogger(__name__)


class ChildDied(Exception):
    pass


class Child:
    def __init__(self) -> None:
        # The process that parses users' files has no need of the database's password.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("EPIPORE_")}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "workers.child", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment | SINGLE_THREADED,
            text=True,
            start_new_session=True,
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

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

    def kill(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._process:
            self.kill()


@contextlib.contextmanager
def leased(
    service: Service, claim: jobs.Claim, stopping: threading.Event, abort: Callable[[], None]
) -> Iterator[threading.Event]:
    """Renews the lease meanwhile. A cancel, a lost lease or a shutdown sets the event and calls `abort`."""
    done, aborted = threading.Event(), threading.Event()
    lease_s = service.settings.lease_s

    def keep_renewing() -> None:
        while not done.wait(min(_SLOWEST_RENEWAL_S, lease_s / 4)):
            if stopping.is_set() or not _renew(service, claim):
                aborted.set()
                abort()
                return

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield aborted
    finally:
        done.set()
        renewer.join()


def _renew(service: Service, claim: jobs.Claim) -> bool:
    try:
        with service.sessions.begin() as session:
            jobs.renew(session, claim, service.settings.lease_s)
    except jobs.StaleClaim:
        return False
    except SQLAlchemyError as error:
        # The work goes on: if the lease runs out meanwhile, the fence refuses its result.
        logger.warning("A lease was not renewed: %s", error)
    return True
