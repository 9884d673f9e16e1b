"""What a woken worker slot does: claim and run steps until none is waiting."""

import io
import logging
import shutil
import threading
from pathlib import Path

import psutil
from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from app.store import jobs
from app.store.folder import flush_to_disk
from app.store.registration import require_unchanged
from app.store.schema import Analysis, Queue, StepRecord
from app.store.service import Service
from models.catalog import load_kind
from models.job import Device
from models.request import map_files
from models.steps import Step, locate, phases
from workers.child import describe_failure
from workers.publishing import publish
from workers.supervisor import Child, ChildDied, Limits, Watch

_DEFAULT_MEMORY_SHARE = 0.8
_LINGERING_POLLS, _POLL_S = 50, 0.1

logger = logging.getLogger(__name__)


class StepFailed(Exception):
    pass


class Runner:
    """One child serves all the steps, since starting Python costs more than a small analysis."""

    def __init__(self, service: Service, name: str, queue: Queue, stopping: threading.Event) -> None:
        self._service, self._name, self._queue, self._stopping = service, name, queue, stopping
        self._child: Child | None = None
        self._last_analysis_id: str | None = None

    def drain(self) -> None:
        try:
            while not self._stopping.is_set() and (claim := self._claim() or self._claim_following()):
                try:
                    self._attempt(claim)
                except jobs.StaleClaim:
                    self._discard(claim)
        finally:
            self._retire_child()

    def _claim(self) -> jobs.Claim | None:
        with self._service.sessions.begin() as session:
            return jobs.claim_next(session, self._queue, self._service.settings.lease_s)

    def _claim_following(self) -> jobs.Claim | None:
        """While others end a phase of the same analysis, the child stays warm for the next."""
        for _ in range(_LINGERING_POLLS if self._child else 0):
            with self._service.sessions() as session:
                is_waiting = jobs.has_waiting_step(session, self._queue)
                status = session.scalar(select(Analysis.status).where(Analysis.id == self._last_analysis_id))
            if is_waiting and (claim := self._claim()):
                return claim
            if status != "running" or self._stopping.wait(_POLL_S):
                break
        return None

    def _attempt(self, claim: jobs.Claim) -> None:
        try:
            self._run(claim)
        except ChildDied as death:
            self._discard(claim)
            note = self._note(f"({death})")
            with self._service.sessions.begin() as session:
                if self._stopping.is_set():
                    jobs.release(session, claim)
                else:
                    jobs.record_death(session, claim, self._service.settings.max_attempts, note)
        except StepFailed as failure:
            self._fail(claim, str(failure), self._note())
        except (jobs.StaleClaim, DBAPIError):
            raise  # once the database is back, the lease runs out and the step runs again
        except Exception as error:
            trace = io.StringIO()
            self._fail(claim, describe_failure(error, trace), self._note(f"\n{trace.getvalue()}"))

    def _run(self, claim: jobs.Claim) -> None:
        analysis, step = self._prepare(claim)
        is_last = claim.phase == len(phases(load_kind(analysis.kind))) - 1
        child, limits = self._child_for(analysis), self._limits(analysis)
        with Watch(self._service, claim, child, limits, self._stopping) as watch:
            try:
                if claim.phase == 0 or is_last:
                    self._require_unchanged_inputs(analysis)
                answer = child.execute(step)
                if error := answer.get("error") or watch.check_limits():
                    self._require_unchanged_inputs(analysis)  # the likelier cause, if so
                    raise StepFailed(error)
                folder = Path(step.folder)
                flush_to_disk(folder, *(path for path in folder.rglob("*") if not path.is_symlink()))
                if is_last:
                    publish(self._service, claim, analysis.kind, folder, watch.aborted)
                    logger.info("An analysis succeeded", extra={"details": {"analysis": analysis.id}})
                    return
            except ChildDied:
                if watch.passed_limit:
                    raise StepFailed(watch.passed_limit) from None
                raise
            with self._service.sessions.begin() as session:
                queued = jobs.complete(session, claim, answer["shards"], watch.elapsed_s, self._note())
        # This slot takes one of the new steps itself.
        self._service.broker.wake(queued.queue, queued.steps - (queued.queue == self._queue))

    def _prepare(self, claim: jobs.Claim) -> tuple[Analysis, Step]:
        data = self._service.folder
        with self._service.sessions() as session:
            analysis = session.get_one(Analysis, claim.analysis_id)
            located = {file.id: locate(data.as_input(file)) for file in analysis.input_files}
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
        request = map_files(analysis.request, located.__getitem__)
        device: Device = "cuda" if self._queue == "gpu" else "cpu"
        must_check = claim.phase == 0 and analysis.study_id is not None
        return analysis, Step(
            request,
            claim.phase,
            claim.shard,
            str(self._folder(claim)),
            finished,
            device,
            must_check=must_check,
        )

    def _limits(self, analysis: Analysis) -> Limits:
        settings = self._service.settings
        memory_mb = settings.max_step_memory_mb or int(
            _DEFAULT_MEMORY_SHARE * psutil.virtual_memory().total / 1e6
        )
        time_s = min(analysis.max_time_s or settings.max_analysis_s, settings.max_analysis_s)
        return Limits(min(analysis.max_memory_mb or memory_mb, memory_mb), time_s, analysis.worked_s)

    def _child_for(self, analysis: Analysis) -> Child:
        # What other analyses have loaded must not count against this one's memory limit.
        is_limited = analysis.max_memory_mb or self._service.settings.max_step_memory_mb
        if (
            self._child is None
            or not self._child.is_alive
            or (is_limited and analysis.id != self._last_analysis_id)
        ):
            self._retire_child()
            self._child = Child()
        self._last_analysis_id = analysis.id
        self._child.take_messages()
        return self._child

    def _require_unchanged_inputs(self, analysis: Analysis) -> None:
        for file in analysis.input_files:
            require_unchanged(self._service.settings, file)

    def _note(self, remark: str = "") -> str:
        """The rest of a step's entry in the analysis's log."""
        messages = self._child.take_messages() if self._child else ""
        return f"on {self._name} {remark}\n{messages}".replace(
            str(self._service.folder.root), "DATA"
        ).rstrip()

    def _folder(self, claim: jobs.Claim) -> Path:
        return self._service.folder.attempt(claim.analysis_id, claim.step_id, claim.attempt)

    def _discard(self, claim: jobs.Claim) -> None:
        shutil.rmtree(self._folder(claim), ignore_errors=True)

    def _fail(self, claim: jobs.Claim, error: str, note: str) -> None:
        self._retire_child()  # a failure may have left a library in any state
        self._discard(claim)  # before the database is written, in case the disk is full
        with self._service.sessions.begin() as session:
            jobs.fail(session, claim, error, note)
        logger.info("An analysis failed: %s", error, extra={"details": {"analysis": claim.analysis_id}})

    def _retire_child(self) -> None:
        if self._child:
            self._child.close()
        self._child = None
