"""Renews a lease while its work runs, and retries through outages of the database and the storage."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

from django import db
from django.conf import settings

from webapp.scheduling.child import worker_closing
from webapp.scheduling.outages import retry_during_outage

logger = logging.getLogger(__name__)

BATCH_SECONDS = 0.2  # the minimum time between two heartbeats


class Recorder(ABC):
    """Inside its `with` block it writes from background threads, so the child never waits for a write."""

    def __init__(self, name: str, run_count: int = 1) -> None:
        """The `run_count` recorders of one task together write about as often as a single one."""
        self.run_count = run_count
        self.name = name  # for the worker's log
        self.stop_requested = False
        self.error: Exception | None = None  # what ended a thread
        self._waiting_since = math.inf  # in a shutdown: the time of the last new data or upload progress
        self._done = threading.Event()
        self._ending = threading.Event()  # shortens the pauses before the last writes
        self._has_new_data = threading.Event()  # triggers the next heartbeat early

    @abstractmethod
    def _flush_pending(self) -> None:
        """Write the pending data under the lease, and update `stop_requested`."""

    def _get_periodic_tasks(self) -> list[Callable[[], None]]:
        """Return the functions to repeat, each in its own thread."""
        return [self._send_heartbeat]

    def __enter__(self) -> Self:
        self._threads = [
            threading.Thread(target=self._run_periodically, args=[periodic_task], daemon=True)
            for periodic_task in self._get_periodic_tasks()
        ]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._ending.set()
        self._has_new_data.set()
        for thread in self._threads:
            while thread.is_alive() and not self.should_give_up():
                thread.join(timeout=0.1)

    def should_give_up(self) -> bool:
        """Return whether a shutdown has timed out. It waits for an upload that progresses, but not for an outage."""
        if worker_closing.is_set():
            self._waiting_since = min(self._waiting_since, time.monotonic())
        return time.monotonic() - self._waiting_since > settings.SHUTDOWN_SECONDS

    def reset_shutdown_timeout(self) -> None:
        self._waiting_since = math.inf

    def raise_error(self) -> None:
        if self.error:
            raise self.error

    def retry_action[T](self, action: Callable[[], T], unless: Callable[[], bool] = lambda: False) -> T:
        """Return the result of `action`, retrying through an outage until the worker gives up or `unless()` is
        true.
        """
        return retry_during_outage(
            action, should_give_up=lambda: self.should_give_up() or unless(), warn=self._log_warning
        )

    def _log_warning(self, text: str) -> None:
        logger.warning("%s: %s", self.name, text)

    def _run_periodically(self, periodic_task: Callable[[], None]) -> None:
        try:
            while not self._done.is_set():
                self.retry_action(periodic_task, unless=self._done.is_set)
        except Exception as error:
            self.error = self.error or error
        finally:
            db.connection.close()

    def _send_heartbeat(self) -> None:
        sleep_seconds = min(BATCH_SECONDS * self.run_count, 2 * settings.HEARTBEAT_SECONDS + BATCH_SECONDS)
        # Each heartbeat also polls for a stop request, so the two waits overlap to keep that latency low.
        self._has_new_data.wait(max(0, settings.HEARTBEAT_SECONDS - sleep_seconds))
        self._has_new_data.clear()
        self._flush_pending()
        self._sleep_between_writes(sleep_seconds)

    def _sleep_between_writes(self, seconds: float) -> None:
        if self.run_count > 1:  # PostgreSQL allows only a hundred connections by default
            db.connection.close()
        if self._ending.wait(seconds):
            self._done.wait(0.02)
