"""Stores a trainer's events in the database. The caller must hold the lock on the run's row."""

import base64
from collections.abc import Sequence

from training.checkpoints.record import History
from training.checkpoints.retention import select_retained
from training.service.messages import ImageEvent, NoticeEvent, ReportEvent
from webapp.runs import signals, transitions
from webapp.runs.models import Checkpoint, Notice, Reconstruction, Report, Run, SourceHistory
from webapp.runs.sanitize import sanitize_value


def add_reports(run: Run, events: Sequence[ReportEvent]) -> None:
    if not events:
        return
    # A second report of a step, with its late evaluation, replaces the first.
    latest = {event.step: event for event in events}
    transitions.drop_reports(run, after_step=min(latest) - 1)
    Report.objects.bulk_create(
        Report(run=run, step=event.step, seconds=event.seconds, metrics=event.metrics)
        for event in latest.values()
    )
    Run.objects.filter(pk=run.pk).update(step=events[-1].step, seconds=events[-1].seconds)
    signals.reports_added.send(Run, run_id=run.pk)


def set_history(run: Run, history: History) -> None:
    """Store `history`, and invalidate the scores from before a change of the environment's code or data."""
    if not history.records:
        return
    document = sanitize_value(history.model_dump())
    invalidation_steps = [record.step for record in history.records if record.lapsed]
    values = {"document": document, "latest": document["records"][-1], "lapses": invalidation_steps}
    SourceHistory.objects.update_or_create(values, run=run)
    _update_best(run, invalidation_step=max(invalidation_steps, default=-1))


def _update_best(run: Run, invalidation_step: int) -> None:
    """Supersede a best checkpoint at or before `invalidation_step`, or restore one whose change was reverted."""
    invalidated = run.checkpoints.filter(step__lte=invalidation_step)
    invalidated.filter(best=True).update(best=False, superseded_best=True)
    invalidated.filter(superseded_best=False).update(score=None)
    restorable = run.checkpoints.filter(superseded_best=True, step__gt=invalidation_step).last()
    if restorable and not run.checkpoints.filter(best=True).exists():
        run.checkpoints.filter(pk=restorable.pk).update(best=True)


def add_images(run: Run, events: Sequence[ImageEvent]) -> None:
    for event in events:
        values = {"step": event.step, "png": base64.b64decode(event.png)}
        Reconstruction.objects.update_or_create(values, run=run, module=event.module)


def add_notices(run: Run, events: Sequence[NoticeEvent]) -> None:
    latest = {event.kind: event for event in events}
    for kind, event in latest.items():
        values = sanitize_value({"text": event.text, "detail": event.detail})
        Notice.objects.update_or_create(values, run=run, kind=kind)


def add_checkpoints(run: Run, uploaded: Sequence[Checkpoint]) -> None:
    """Save the rows of the `uploaded` checkpoints, and prune older checkpoints."""
    rows = run.checkpoints
    for checkpoint in uploaded:
        if checkpoint.best:
            rows.update(best=False)
        checkpoint.superseded_best |= rows.filter(step=checkpoint.step, superseded_best=True).exists()
        rows.filter(step=checkpoint.step).delete()
        checkpoint.save()
    steps = list(rows.values_list("step", flat=True))
    best = rows.filter(best=True).values_list("step", flat=True).last()
    superseded = list(rows.filter(superseded_best=True).values_list("step", flat=True))
    retention = select_retained(steps, run.spec["checkpoint"]["keep"], best=best, superseded=superseded)
    rows.exclude(step__in=retention.checkpoints).delete()
    rows.exclude(step=retention.with_replay).exclude(replay="").update(replay="")
