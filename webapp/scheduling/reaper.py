"""Closes the tasks of unresponsive workers, and wakes workers again for whatever is queued."""

import logging
import math
import threading
import time
from collections.abc import Callable

from django import db
from django.conf import settings
from django.db import transaction

from webapp.runs.local import fail_timed_out_runs
from webapp.scheduling.dispatch import dispatch_work, remove_worker
from webapp.scheduling.models import Task, Worker
from webapp.scheduling.task import close_tasks

logger = logging.getLogger(__name__)


class Reaper:
    """Any number may run at once: the server and every worker have one."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock  # the wall clock, which also counts a laptop's sleep
        self._last_contact = self._in_contact_since = -math.inf

    def sweep(self) -> None:
        with transaction.atomic():  # on SQLite, this proves that workers could write too
            expired = list(Task.objects.expired().values_list("pk", flat=True))
        now = self._clock()
        if now - self._last_contact > settings.LEASE_SECONDS / 2:
            self._in_contact_since = now
        self._last_contact = now
        # An outage of this process may have affected the workers too, so they get a full lease period.
        if now - self._in_contact_since >= settings.LEASE_SECONDS:
            if expired:
                close_tasks(
                    Task.objects.expired().filter(pk__in=expired), crash="Its worker stopped responding."
                )
            for worker in Worker.objects.unresponsive().filter(tasks=None):
                remove_worker(worker)
            fail_timed_out_runs()
        dispatch_work()


def start_periodic_thread(action: Callable[[], object], until: threading.Event) -> threading.Thread:
    """Call `action` every `REAPER_INTERVAL_SECONDS` in a new thread, until `until` is set. Its errors are logged."""

    def run_periodically() -> None:
        last_error = ""
        while not until.is_set():
            try:
                db.close_old_connections()
                action()
                last_error = ""
            except Exception as error:
                if str(error) != last_error:
                    logger.warning("Will try again: %s", error, exc_info=not isinstance(error, db.Error))
                last_error = str(error)
            until.wait(settings.REAPER_INTERVAL_SECONDS)

    thread = threading.Thread(target=run_periodically, daemon=True)
    thread.start()
    return thread
