"""What a woken worker slot does: claim and run steps until none is waiting."""

import logging
import shutil
import threading
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from app.store import jobs
from app.store.folder import flush_to_disk
from app.store.schema import Analysis, Queue, StepRecord
from app.store.service import Service
from models.catalog import load_kind
from models.job import Device
from models.request import request_from_json
from models.steps import Step, locate, phases
from workers.child import describe_failure
from workers.publishing import publish
from workers.supervisor import Child, ChildDied, leased

logger = logging.getLogger(__name__)


class Runner:
    """One child serves all the steps, since starting Python costs more than a small analysis."""

    def __init__(self, service: Service, queue: Queue, stopping: threading.Event) -> None:
        self._service, self._queue, self._stopping = service, queue, stopping
        self._child: Child | None = None

    def drain(self) -> None:
        try:
            while not self._stopping.is_set() and (claim := self._claim()):
                try:
                    self._attempt(claim)
                except jobs.StaleClaim:
                    logger.info(
                        "Analysis %s: step %s is no longer this worker's", claim.analysis_id, claim.step_id
                    )
                    self._discard(claim)
        finally:
            self._retire_child()

    def _claim(self) -> jobs.Claim | None:
        with self._service.sessions() as session:
            return jobs.claim_next(session, self._queue, self._service.settings.lease_s)

    def _attempt(self, claim: jobs.Claim) -> None:
        try:
            self._run(claim)
        except ChildDied as death:
            self._discard(claim)
            with self._service.sessions.begin() as session:
                if self._stopping.is_set():
                    jobs.release(session, claim)
                else:
                    jobs.record_death(session, claim, self._service.settings.max_attempts)
                    logger.warning("Analysis %s: step %s died (%s)", claim.analysis_id, claim.step_id, death)
        except (jobs.StaleClaim, OperationalError):
            raise  # once the database is back, the lease runs out and the step runs again
        except Exception as error:
            self._fail(claim, describe_failure(error))

    def _run(self, claim: jobs.Claim) -> None:
        step, is_last = self._prepare(claim)
        if self._child is None or not self._child.is_alive:
            self._retire_child()
            self._child = Child()
        with leased(self._service, claim, self._stopping, abort=self._child.kill) as aborted:
            answer = self._child.execute(step)
            if "error" in answer:
                self._retire_child()  # a failure may have left a library in any state
                self._fail(claim, answer["error"])
                return
            folder = Path(step.folder)
            flush_to_disk(folder, *(path for path in folder.rglob("*") if not path.is_symlink()))
            if is_last:
                publish(self._service, claim, step.request["kind"], folder, aborted)
                logger.info("Analysis %s succeeded", claim.analysis_id)
                return
            with self._service.sessions.begin() as session:
                queued = jobs.complete(session, claim, answer["shards"])
        # This slot takes one of the new steps itself.
        self._service.broker.wake(queued.queue, queued.steps - (queued.queue == self._queue))

    def _prepare(self, claim: jobs.Claim) -> tuple[Step, bool]:
        data = self._service.folder
        with self._service.sessions() as session:
            analysis = session.get_one(Analysis, claim.analysis_id)
            files = {file.id: data.as_input(file) for file in analysis.input_files}
            earlier = session.execute(
                select(StepRecord.phase, StepRecord.id, StepRecord.attempt)
                .where(StepRecord.analysis_id == claim.analysis_id, StepRecord.phase < claim.phase)
                .order_by(StepRecord.phase, StepRecord.number)
            ).all()
        listed = phases(load_kind(analysis.kind))
        finished: dict[str, list[str]] = {}
        for phase, step_id, attempt in earlier:
            if listed[phase].action != "plan":
                finished.setdefault(listed[phase].stage, []).append(
                    str(data.attempt(analysis.id, step_id, attempt))
                )
        request = request_from_json(analysis.request, files.__getitem__).to_json(locate)
        device: Device = "cuda" if self._queue == "gpu" else "cpu"
        step = Step(request, claim.phase, claim.shard, str(self._folder(claim)), finished, device)
        return step, claim.phase == len(listed) - 1

    def _folder(self, claim: jobs.Claim) -> Path:
        return self._service.folder.attempt(claim.analysis_id, claim.step_id, claim.attempt)

    def _discard(self, claim: jobs.Claim) -> None:
        shutil.rmtree(self._folder(claim), ignore_errors=True)

    def _fail(self, claim: jobs.Claim, error: str) -> None:
        self._discard(claim)  # first, in case the disk is full
        with self._service.sessions.begin() as session:
            jobs.fail(session, claim, error)
        logger.info("Analysis %s failed: %s", claim.analysis_id, error)

    def _retire_child(self) -> None:
        if self._child:
            self._child.close()
        self._child = None
