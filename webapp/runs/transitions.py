"""Ends or requeues runs. The caller's transaction must hold the lock on their rows."""

from typing import Any

from django.db import transaction
from django.db.models.functions import Now

from webapp.runs import signals
from webapp.runs.models import Origin, Run, RunQuerySet, Status
from webapp.runs.sanitize import sanitize_value


def finalize_runs(runs: RunQuerySet, status: Status, error: str = "", **fields: Any) -> None:
    ids = list(runs.values_list("pk", flat=True))
    for run in runs.running().filter(origin=Origin.SERVER):
        # A failed run's later reports may show why it failed.
        _rewind_to_checkpoint(run, keep_reports=status == Status.FAILED)
    runs.running().update(untold=True)
    cleared = {"phase": "", "waiting": "", "stop_requested": False, "task": None}
    runs.update(status=status, error=sanitize_value(error), ended=Now(), **cleared, **fields)
    transaction.on_commit(lambda: [signals.run_ended.send_robust(Run, run_id=run_id) for run_id in ids])


def requeue_run(run: Run, crashes: int) -> None:
    _rewind_to_checkpoint(run, keep_reports=False)
    Run.objects.filter(pk=run.pk).update(status=Status.QUEUED, phase="", task=None, crashes=crashes)


def drop_reports(run: Run, after_step: int) -> None:
    deleted_count, _ = run.reports.filter(step__gt=after_step).delete()
    if deleted_count:
        signals.reports_dropped.send(Run, run_id=run.pk, step=after_step)


def _rewind_to_checkpoint(run: Run, *, keep_reports: bool) -> None:
    """Set the run's step to that of its last checkpoint. Unless `keep_reports`, delete the later reports."""
    last = run.checkpoints.last()
    Run.objects.filter(pk=run.pk).update(step=last.step if last else 0)
    if not keep_reports:
        drop_reports(run, after_step=last.step if last else -1)
