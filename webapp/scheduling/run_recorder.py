"""Writes a trainer's events to the database and the storage."""

import threading
import time
from collections import deque
from collections.abc import Callable

from django.conf import settings

from training.service.messages import CheckpointEvent
from webapp.scheduling.recorder import Recorder
from webapp.scheduling.run_lease import Recordable, RunLease


class RunRecorder(Recorder):
    """Checkpoints have a second thread, so that the heartbeat never waits for an upload.

    What cannot be written yet stays in memory, or in the run's scratch directory, and is retried.
    """

    def __init__(self, lease: RunLease, run_count: int = 1) -> None:
        super().__init__(f"Run {lease.run.pk}", run_count)
        self.lease = lease
        self.phase = "starting"
        self._log: deque[str] = deque(maxlen=settings.LOG_LINES)
        self._unwritten: deque[str] = deque(maxlen=settings.LOG_LINES)  # of the log, while a write is tried
        self._events: list[Recordable] = []
        self._checkpoints: list[CheckpointEvent] = []
        self._flushing = threading.Lock()

    def add_event(self, event: Recordable) -> None:
        self._events.append(event)
        self._has_new_data.set()

    def add_checkpoint(self, event: CheckpointEvent) -> None:
        self._checkpoints.append(event)
        self.reset_shutdown_timeout()

    def add_log(self, lines: list[str]) -> None:
        """Queue `lines` for the next report or heartbeat."""
        self._log.extend(lines)

    def wait_until_stored(self) -> bool:
        """Wait until everything is stored. Return False if the worker gives up first."""
        self.reset_shutdown_timeout()
        self._has_new_data.set()
        self._ending.set()
        while self._checkpoints or self._events or self._log or self._unwritten:
            self.raise_error()
            if self.should_give_up():
                return False
            time.sleep(0.02)
        return True

    def _get_periodic_tasks(self) -> list[Callable[[], None]]:
        return [self._send_heartbeat, self._upload_checkpoints]

    def _log_warning(self, text: str) -> None:
        super()._log_warning(text)
        self.add_log([text])

    def _flush_pending(self) -> None:
        with self._flushing:
            self._unwritten.extend(self._log.popleft() for _ in range(len(self._log)))
            events = self._events[:]
            self.stop_requested = self.lease.record(events, self.phase, log=list(self._unwritten))
            del self._events[: len(events)]
            self._unwritten.clear()

    def _upload_checkpoints(self) -> None:
        if not (count := len(self._checkpoints)):
            self._sleep_between_writes(0.05 * self.run_count)
            return
        # Only the newest replay is kept, and an outage should not fill the disk with the others.
        for index, older in enumerate(self._checkpoints[: count - 1]):
            if older.replay:
                self._checkpoints[index] = older.model_copy(update={"replay": None})
                older.replay.unlink()
        batch = self._checkpoints[:count]
        self._flush_pending()  # a checkpoint counts only after the reports that lead up to it
        uploaded = [self.lease.upload(event, self.reset_shutdown_timeout) for event in batch]
        self.retry_action(lambda: self.lease.add_checkpoints(uploaded), unless=self._done.is_set)
        for event in batch:
            event.delete_files()
        del self._checkpoints[:count]
        self.lease.delete_leftovers()
