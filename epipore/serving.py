"""The commands that work on a data folder: serve, worker, token, backup and restore."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from sqlalchemy.exc import OperationalError

from app.errors import SetupError
from app.logs import configure_logs
from app.settings import Settings
from app.store import backup, events
from app.store.accounts import write_administrator_token
from app.store.database import is_migrated
from app.store.jobs import has_live_worker
from app.store.schema import Queue
from app.store.service import Service
from app.store.setup import prepare
from epipore.errors import EpiporeError
from models.devices import cuda_is_available

_WORKER_RESTART_S = 2
_SHUTDOWN_S = 10


@contextmanager
def _service(data_dir: Path | None) -> Iterator[Service]:
    """Turns what can be wrong with a set-up into a sentence."""
    try:
        settings = Settings(data_dir=data_dir) if data_dir else Settings()
    except ValidationError as error:
        faults = (f"EPIPORE_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors())
        raise EpiporeError("; ".join(faults)) from None
    configure_logs(settings)
    try:
        yield Service(settings)
    except SetupError as error:
        raise EpiporeError(str(error)) from None
    except OperationalError as error:
        cause = str(error.orig).splitlines()[0]
        raise EpiporeError(f"The database cannot be opened ({cause}); check EPIPORE_DATABASE_URL.") from None


def serve(data_dir: Path | None, host: str, port: int, worker_slots: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # uvicorn passes it on once it has shut down
    import uvicorn

    from app.main import create_app

    with _listen(host, port) as listener, _service(data_dir) as service:
        prepare(service)
        app = create_app(service)
        options: dict[str, Any] = {"log_config": None, "access_log": False, "ws": "none"}
        server = uvicorn.Server(uvicorn.Config(app, timeout_graceful_shutdown=_SHUTDOWN_S, **options))
        app.state.is_stopping = lambda: server.should_exit
        with _worker_process(service, worker_slots) if worker_slots else nullcontext():
            address = f"[{host}]" if ":" in host else host
            print(f"epipore is serving at http://{address}:{listener.getsockname()[1]}", flush=True)
            print(f"The administrator's token is in {service.folder.admin_token}", flush=True)
            server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise EpiporeError(
            f"Cannot listen on {host}:{port} ({error}); choose another --port or --host."
        ) from None


@contextmanager
def _worker_process(service: Service, slots: int) -> Iterator[None]:
    """A worker that is started again if it dies, and ends with this process."""
    command = [sys.executable, "-P", "-m", "epipore", f"--parent={os.getpid()}", "worker"]
    command += [f"--data-dir={service.folder.root}", f"--concurrency={slots}"]
    stopping = threading.Event()

    def keep_running() -> None:
        while not stopping.is_set():
            with subprocess.Popen(command, start_new_session=True) as worker:
                while worker.poll() is None and not stopping.wait(0.2):
                    pass
                worker.terminate()
                try:
                    worker.wait(_SHUTDOWN_S)
                except subprocess.TimeoutExpired:
                    worker.kill()
            stopping.wait(_WORKER_RESTART_S)

    keeper = threading.Thread(target=keep_running, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stopping.set()
        keeper.join()


def work(data_dir: Path | None, queue: Queue, slots: int) -> None:
    from workers.worker import Worker

    if queue == "gpu" and not cuda_is_available():
        raise EpiporeError(
            "No CUDA device is usable here; install epipore[gpu], or leave GPU work to CPU workers."
        )
    with _service(data_dir) as service:
        Worker(service, queue, slots).run()


def check_worker(data_dir: Path | None) -> None:
    with _service(data_dir) as service, service.sessions() as session:
        if not has_live_worker(session, socket.gethostname()):
            raise EpiporeError("No worker on this host has reached the database lately; see its log.")


def replace_token(data_dir: Path | None) -> None:
    with _existing_service(data_dir) as service, service.sessions.begin() as session:
        write_administrator_token(session, service.folder.admin_token)
        events.record(session, "token.created", None, None, name=service.folder.admin_token.name)
    print(f"The administrator's new token is in {service.folder.admin_token}")


def back_up(data_dir: Path | None, target: Path) -> None:
    with _existing_service(data_dir) as service:
        backup.back_up(service, target)
    print(f"The backup is in {target}")


def restore(data_dir: Path | None, source: Path) -> None:
    with _service(data_dir) as service:
        backup.restore(service, source)
    print(
        f"{service.folder.root} is restored. Its users' tokens still work; `epipore token` makes a new one."
    )


@contextmanager
def _existing_service(data_dir: Path | None) -> Iterator[Service]:
    with _service(data_dir) as service:
        if not service.folder.work.is_dir():
            raise EpiporeError(f"{service.folder.root} is no epipore data folder; check --data-dir.")
        with service.engine.connect() as connection:
            if not is_migrated(connection):
                raise EpiporeError(
                    "The database is empty or of an earlier version; run `epipore serve` once."
                )
        yield service
