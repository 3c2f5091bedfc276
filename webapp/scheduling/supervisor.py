"""One attempt at a run or a job, in a child process: from its claim to its end or its return to the queue."""

import logging
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path

from django import db

from training.service.messages import EndEvent, WorkRequest
from webapp.scheduling.child import Child, warm_processes, worker_closing
from webapp.scheduling.lease import Lease, LeaseLost
from webapp.scheduling.models import Task
from webapp.scheduling.outages import is_disk_full, is_outage
from webapp.scheduling.recorder import Recorder
from webapp.scheduling.shared_child import RunChannel

logger = logging.getLogger(__name__)

RESERVE_BYTES = 2**21  # freed when the attempt ends, so that a full disk has room to record why
STOPPED_EVENT = EndEvent(status="stopped")


def make_failure_event(error: str) -> EndEvent:
    return EndEvent(status="failed", error=error)


class Supervisor(ABC):
    lease: Lease
    recorder: Recorder
    retry_advice: str  # after a failure

    def __init__(self, task: Task) -> None:
        self.task = task
        self.channel: RunChannel | None = None  # to a shared child, which replaces a dedicated one

    @abstractmethod
    def _prepare_request(self, directory: Path) -> WorkRequest:
        """Download the child's inputs into `directory`, and return its request."""

    @abstractmethod
    def _handle_events(self, child: Child | RunChannel) -> EndEvent:
        """Handle the child's events, and return its `EndEvent` or a substitute. The child is then killed."""

    @abstractmethod
    def _store_outputs(self, end: EndEvent, directory: Path) -> EndEvent:
        """Store the child's outputs in `directory`, and return the final outcome of the attempt."""

    @abstractmethod
    def _record_end(self, end: EndEvent) -> None:
        """End the work, or requeue it."""

    def supervise_attempt(self, scratch: Path) -> None:
        try:
            self._record_end(self._run_attempt(scratch))
        except LeaseLost:
            logger.warning("%s is no longer this worker's; its process has been ended.", self.recorder.name)
            self._delete_leftovers()

    def _run_attempt(self, scratch: Path) -> EndEvent:
        try:
            with tempfile.TemporaryDirectory(dir=scratch) as name, self.recorder:
                directory = Path(name)
                (directory / "reserve").write_bytes(bytes(RESERVE_BYTES))
                request = self.recorder.retry_action(
                    lambda: self._prepare_request(directory), unless=self._should_stop
                )
                with self.channel or warm_processes.acquire_child(self.task.gpu) as child:
                    child.start(request)
                    end = self._handle_events(child)
                return self._store_outputs(end, directory)
        except LeaseLost:
            raise
        except Exception as error:
            if is_disk_full(error):
                return make_failure_event(
                    f"The disk is full ({error}). Free some space, then {self.retry_advice}."
                )
            # Any other outage has been retried until it ended.
            if is_outage(error) and self._should_stop():
                return STOPPED_EVENT
            logger.exception("%s failed in its worker", self.recorder.name)
            return make_failure_event(f"The worker failed: {type(error).__name__}: {error}")

    def _delete_leftovers(self) -> None:
        if self.recorder.should_give_up():
            return
        try:
            db.close_old_connections()  # the database may have restarted during the attempt
            self.lease.delete_leftovers()
        except Exception as error:
            logger.warning("%s may have left unused files in the storage: %s", self.recorder.name, error)

    def _should_stop(self) -> bool:
        return self.recorder.stop_requested or worker_closing.is_set() or self.recorder.error is not None
