"""A task's ownership of one run or job. Each write renews the lease, or raises `LeaseLost`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from webapp.runs.models import Status, Work
from webapp.scheduling.models import Task


class LeaseLost(Exception):
    """The run or job has been deleted, or this task no longer owns it."""


class Lease(ABC):
    """Every method is idempotent, since a commit may succeed and its acknowledgment be lost."""

    def __init__(self, work: Work, table: QuerySet) -> None:
        """`work` is the run or job as loaded when its task claimed it. `table` is a queryset that contains it."""
        assert work.task_id
        self._task = Task.objects.filter(pk=work.task_id)
        self.row = table.filter(pk=work.pk, task=work.task_id)  # empty once the task no longer owns it

    @contextmanager
    def _lock_row(self) -> Iterator[None]:
        """Open a transaction that renews the heartbeat, and locks the task and then the row."""
        with transaction.atomic():
            if not self._task.update(heartbeat=Now()):
                raise LeaseLost
            if not self.row.select_for_update(no_key=True).values_list("pk"):
                raise LeaseLost
            yield

    def release(self, crash: str = "") -> None:
        """Requeue the work, unless it has a stop request or has reached `MAX_CRASHES`.

        `crash` is the error message if the work crashed, and otherwise empty.
        """
        with self._lock_row():
            stop_requested, crashes = self.row.values_list("stop_requested", "crashes").get()
            if crash:
                crashes += 1
                self._log_crash(crash)
            if stop_requested:
                self._finalize_work(Status.STOPPED)
            elif crashes >= settings.MAX_CRASHES:
                self._finalize_work(Status.FAILED, self._format_crash_limit_error(crashes, crash))
            else:
                self._requeue_work(crashes)

    def _log_crash(self, crash: str) -> None:  # noqa: B027
        """Write `crash` to the run's log. A job has no log, so the default does nothing."""

    @abstractmethod
    def _format_crash_limit_error(self, crashes: int, crash: str) -> str: ...

    @abstractmethod
    def _finalize_work(self, status: Status, error: str = "") -> None: ...

    @abstractmethod
    def _requeue_work(self, crashes: int) -> None: ...

    @abstractmethod
    def delete_leftovers(self) -> None:
        """Delete stored files that no row references. This needs no lease."""
