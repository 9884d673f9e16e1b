"""A Celery worker. Its slots are threads, since they only supervise child processes."""

import logging
import os
import socket
import threading
import time
import warnings
from collections.abc import Callable, Sequence

from celery import signals

from app.errors import SetupError
from app.store import jobs
from app.store.broker import WORK_TASK
from app.store.database import is_migrated
from app.store.schema import Queue
from app.store.service import Service
from workers.runner import Runner
from workers.sweeper import CLEANING, hash_registered_files, requeue_expired_steps
from workers.webhooks import deliver_webhooks

_SWEEP_S = 2.0
_DELIVERY_S = 0.5
_MIGRATION_WAIT_S = 60

logger = logging.getLogger(__name__)


class Worker:
    def __init__(self, service: Service, queue: Queue, slots: int) -> None:
        self._service, self._queue, self._slots = service, queue, slots
        self._name = f"{queue}-{os.getpid()}@{socket.gethostname()}"
        self._stopping = threading.Event()
        self._busy: set[Runner] = set()

    def run(self) -> None:
        """Until SIGTERM or SIGINT, which hand the running steps back to the queue."""
        self._wait_for_server()
        # Celery's warning is about pickled messages; these hold nothing, and are JSON.
        warnings.filterwarnings("ignore", "You're running the worker with superuser")
        celery = self._service.broker.celery
        celery.task(name=WORK_TASK, shared=False, typing=False)(self._work)
        signals.worker_shutting_down.connect(lambda **_: self._stopping.set(), weak=False)
        signals.setup_logging.connect(lambda **_: None, weak=False)  # or Celery would replace ours
        self._repeat([self._announce, requeue_expired_steps, self._wake_if_idle], _SWEEP_S)
        # Each in a thread of its own, so that slow work never delays a lease.
        self._repeat(CLEANING, _SWEEP_S)
        self._repeat([hash_registered_files], _SWEEP_S)
        self._repeat([deliver_webhooks], _DELIVERY_S)
        logger.info("Worker %s runs %d steps at a time", self._name, self._slots)
        celery.Worker(
            hostname=self._name,
            queues=[self._queue],
            pool="threads",
            concurrency=self._slots,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
        with self._service.sessions.begin() as session:
            jobs.announce_worker(session, self._name, self._queue, self._slots, 0, lease_s=0)

    def _wait_for_server(self) -> None:
        for _ in range(_MIGRATION_WAIT_S):
            if self._service.folder.work.is_dir():
                with self._service.engine.connect() as connection:
                    if is_migrated(connection):
                        return
            time.sleep(1)
        raise SetupError(
            "No server of this version has set up this data folder and database; "
            "start `epipore serve` first, with the same settings."
        )

    def _work(self) -> None:
        runner = Runner(self._service, self._name, self._queue, self._stopping)
        self._busy.add(runner)
        try:
            runner.drain()
        finally:
            self._busy.remove(runner)

    def _announce(self, service: Service) -> None:
        with service.sessions.begin() as session:
            lease_s = max(service.settings.lease_s, 3 * _SWEEP_S)
            jobs.announce_worker(session, self._name, self._queue, self._slots, len(self._busy), lease_s)

    def _wake_if_idle(self, service: Service) -> None:
        """Makes up for messages that were lost, never sent, or are held by a busy worker."""
        with service.sessions() as session:
            is_needed = jobs.has_waiting_step(session, self._queue)
        if is_needed:
            service.broker.wake(self._queue, self._slots - len(self._busy))

    def _repeat(self, duties: Sequence[Callable[[Service], None]], interval_s: float) -> None:
        def loop() -> None:
            while not self._stopping.is_set():
                for duty in duties:
                    try:
                        duty(self._service)
                    except Exception as error:  # the database or the disk may be back by the next round
                        logger.warning("%s failed: %s", duty.__name__, error)
                self._stopping.wait(interval_s)

        threading.Thread(target=loop, daemon=True).start()
