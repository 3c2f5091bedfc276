"""Supervises a run, which a child process trains."""

import math
import time
from pathlib import Path

from django.conf import settings
from django.db import connection

from training.service.messages import CheckpointEvent, EndEvent, LimitThreads, PhaseEvent, TrainRequest
from webapp.runs import storage
from webapp.runs.models import Run, Status
from webapp.scheduling.child import Child
from webapp.scheduling.models import Task
from webapp.scheduling.run_lease import Recordable, RunLease
from webapp.scheduling.run_recorder import RunRecorder
from webapp.scheduling.shared_child import RunChannel
from webapp.scheduling.supervisor import STOPPED_EVENT, Supervisor

RECOVERY_UPLOAD_DELAY_SECONDS = (
    4.0  # of stopping, after which the recovery checkpoint is stored in case a kill follows
)

training_task_ids: set[int] = set()  # of this worker


class RunSupervisor(Supervisor):
    lease: RunLease
    recorder: RunRecorder
    retry_advice = "resume the run"

    def __init__(self, task: Task, run: Run, cores: int, burst_cores: int = 0, run_count: int = 1) -> None:
        """`run_count` is the number of the task's runs."""
        super().__init__(task)
        self.run, self.cores, self.burst_cores = run, cores, burst_cores
        self.lease = RunLease(run)
        self.recorder = RunRecorder(self.lease, run_count)
        self._crash = ""  # how the trainer died, if it did
        # The trainer's newest checkpoint, if it is a recovery checkpoint, which is uploaded only when needed.
        self._recovery_checkpoint: CheckpointEvent | None = None

    def _prepare_request(self, directory: Path) -> TrainRequest:
        checkpoint, sources = None, {}
        if last_checkpoint := self.lease.rewind():
            checkpoint = storage.download_file(str(last_checkpoint.file), directory / "start.zip")
            if last_checkpoint.replay:
                storage.download_file(str(last_checkpoint.replay), checkpoint.with_suffix(".replay"))
        else:
            for source in self.run.experiment.sources.all():
                path = storage.download_file(str(source.file), directory / f"{source.pk}.zip")
                sources[source.reference] = str(path)
        request = TrainRequest(
            spec=self.run.spec,
            out=directory / "out",
            cores=self.cores + self.burst_cores,
            checkpoint=checkpoint,
            fork=last_checkpoint is not None and last_checkpoint.step == self.run.fork_step,
            best=last_checkpoint.score if last_checkpoint and last_checkpoint.best else None,
            sources=sources,
        )
        if self.channel:
            connection.close()  # this thread needs none until the run ends
        return request

    def _handle_events(self, child: Child | RunChannel) -> EndEvent:
        """Handle events until the trainer exits. A trainer that responds is never killed."""
        phase, end = "starting", None
        last_event_time, stopping_since = time.monotonic(), math.inf
        for event in child.iter_events():
            self.recorder.raise_error()
            self.recorder.add_log(child.pop_log_lines())
            now = time.monotonic()
            if event is not None:
                last_event_time = now
            if isinstance(event, PhaseEvent):
                phase = event.phase
            elif isinstance(event, EndEvent):
                end = event
            elif isinstance(event, CheckpointEvent):
                self._handle_checkpoint(event)
            elif isinstance(event, Recordable):
                self.recorder.add_event(event)
            if self._should_stop() and stopping_since == math.inf:
                child.request_stop()
                stopping_since = now
            if self.burst_cores and len(training_task_ids) > 1 and isinstance(child, Child):
                child.send_message(LimitThreads(max_threads=self.cores))
                self.burst_cores = 0
            if now - stopping_since > RECOVERY_UPLOAD_DELAY_SECONDS:
                self._store_recovery_checkpoint()
            stalled = now - last_event_time > settings.STALL_SECONDS and phase != "compiling"
            self.recorder.phase = "stalled" if stalled else phase
        self.recorder.add_log(child.pop_log_lines())
        if end is None and not child.stop_requested:
            self._crash = child.describe_exit()
        return end or STOPPED_EVENT

    def _handle_checkpoint(self, event: CheckpointEvent) -> None:
        if self._recovery_checkpoint:
            self._recovery_checkpoint.delete_files()
        self._recovery_checkpoint = event if event.is_recovery else None
        if not event.is_recovery:
            self.recorder.add_checkpoint(event)

    def _store_recovery_checkpoint(self) -> None:
        if self._recovery_checkpoint:
            self.recorder.add_checkpoint(self._recovery_checkpoint)
            self._recovery_checkpoint = None

    def _store_outputs(self, end: EndEvent, directory: Path) -> EndEvent:
        self._store_recovery_checkpoint()
        self.recorder.phase = "saving"
        return end if self.recorder.wait_until_stored() else STOPPED_EVENT

    def _record_end(self, end: EndEvent) -> None:
        self._delete_leftovers()
        stopped_by_user = self.recorder.stop_requested and not self._crash
        if end.status == "stopped" and not stopped_by_user:
            self.recorder.retry_action(lambda: self.lease.release(self._crash))
        else:
            self.recorder.retry_action(
                lambda: self.lease.end(Status(end.status), end.error or "", end.summary)
            )
