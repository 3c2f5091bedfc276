"""Runs that train on a user's machine. The server stores what they send, and executes none of their code."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import IO, Any, cast

from django.conf import settings
from django.contrib.auth.models import User
from django.core.files import File
from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now
from django.shortcuts import get_object_or_404

from training.checkpoints.archive import read_manifest
from training.checkpoints.redaction import redact_checkpoint
from training.service.messages import NoticeEvent, ReportEvent
from training.spec.experiment import get_reported_name
from webapp.runs import recording, signals, storage, transitions
from webapp.runs.local_messages import ChunkPosition, Rewind, RunIdentity, RunState, SentReport
from webapp.runs.models import PUSHED_PHASE, Checkpoint, Experiment, Run, Sender, Status
from webapp.runs.services import Conflict

_TIMEOUT_MESSAGE = (
    "{machine} stopped reporting. If only the connection is down, training continues and will be synced. "
    "Otherwise resume the run on that machine, or upload its results with gymdeck push."
)


class StaleCursor(Conflict):
    """Another sender has changed the run's reports since this one read its cursor."""


def list_branches(user: User, identity: RunIdentity) -> list[dict[str, Any]]:
    """Describe the runs that the copies of one directory have created, oldest first."""
    key = f"{user.pk}:{identity.key}"
    runs = Run.with_deleted.filter(Q(sender__key=key) | Q(sender__key__startswith=f"{key}#"))
    report = identity.last_report
    return [
        {
            "id": run.pk,
            "key": run.sender.key.partition(":")[2],
            "cursor": run.sender.cursor,
            "directory_id": run.sender.directory_id,
            "last_report": run.reports.values("step", "seconds").last(),
            "last_checkpoint_step": run.checkpoints.values_list("step", flat=True).last() or 0,
            "has_summary": run.summary is not None,
            "has_sender_report": report is not None and run.reports.filter(**dict(report)).exists(),
        }
        for run in runs.select_related("sender").order_by("pk")
    ]


def get_fingerprints(run: Run) -> list[str]:
    """Return the stored checkpoints' fingerprints. One that lost its best flag is omitted, so it is resent."""
    checkpoints = run.checkpoints.exclude(best=False, fingerprint__endswith=":True")
    return list(checkpoints.values_list("fingerprint", flat=True))


def find_or_create_run(user: User, identity: RunIdentity) -> Run:
    """Return the user's run with `identity.key`, updated from `identity`, or create it.

    Runs whose specs differ only in `seed` and `tags` join one experiment. Raises `Conflict` if the run is
    deleted.
    """
    spec, key = identity.spec, f"{user.pk}:{identity.key}"
    fields = {"spec": spec, "steps": spec["steps"], "env_id": spec["env"]["id"], "seed": spec["seed"]}
    with transaction.atomic():
        User.objects.select_for_update().filter(pk=user.pk).values("pk").first()  # serializes senders
        if run := Run.with_deleted.filter(sender__key=key).first():
            if run.deleted:
                raise Conflict(f"Run {run.pk} is deleted. Restore or purge it first.")
            if identity.starts_training:
                fields["stop_requested"] = False
            Run.objects.filter(pk=run.pk).update(**fields)
            if identity.rewind:
                _rewind_run(run, identity.rewind)
            run.spec = spec
            signals.spec_changed.send(Run, run=run)
            Sender.objects.filter(run=run).update(machine=identity.machine)
            return run
        name = spec["name"] or spec["env"]["id"].rpartition(":")[2]
        group = hashlib.sha256(
            json.dumps([user.pk, spec | {"seed": None, "tags": None}], sort_keys=True).encode()
        ).hexdigest()
        latest = Experiment.objects.filter(runs__sender__group=group).order_by("pk").last()
        can_join = (
            latest is not None and not Run.with_deleted.filter(experiment=latest, seed=spec["seed"]).exists()
        )
        run = Run.objects.create(
            experiment=latest if latest and can_join else Experiment.objects.create(name=name),
            owner=user,
            name=name,
            origin=identity.origin,
            status=Status.STOPPED,
            **fields,
        )
        Sender.objects.create(run=run, key=key, group=group, machine=identity.machine)
        return run


def _check_cursor(run: Run, *expected_cursors: str) -> None:
    if not Sender.objects.filter(run=run, cursor__in=expected_cursors).exists():
        raise StaleCursor(f"Another sender has changed the reports of run {run.pk}. Push again.")


def _rewind_run(run: Run, rewind: Rewind) -> None:
    """Delete the reports and checkpoints after `rewind.step`, which a resume has abandoned."""
    _check_cursor(run, rewind.cursor)
    transitions.drop_reports(run, after_step=rewind.step)
    abandoned = run.checkpoints.filter(step__gt=rewind.step)
    storage.delete_on_commit(list(abandoned.values_list("file", flat=True)))
    abandoned.delete()
    step, seconds = run.reports.values_list("step", "seconds").last() or (0, 0)
    Run.objects.filter(pk=run.pk).update(step=step, seconds=seconds, summary=None)
    Sender.objects.filter(run=run).update(cursor="")


def _get_local_run(user: User, run_id: int) -> Run:
    return get_object_or_404(Run, pk=run_id, sender__isnull=False, owner=user)


@contextmanager
def _lock_run_with_heartbeat(user: User, run_id: int) -> Iterator[Run]:
    """Yield the user's local run, locked in a transaction, and then record its sender's heartbeat."""
    with transaction.atomic():
        get_object_or_404(Run.objects.select_for_update().only("pk"), pk=run_id)
        yield _get_local_run(user, run_id)
        Sender.objects.filter(run=run_id).update(heard=Now())


def add_reports(user: User, run_id: int, reports: list[SentReport], position: ChunkPosition) -> None:
    """Replace the reports from the first step of `reports` on, or all of them if `position.first`."""
    with _lock_run_with_heartbeat(user, run_id) as run:
        if position.previous_cursor is not None:
            _check_cursor(run, position.previous_cursor, position.cursor)  # the second for a repeated request
        elif position.first and run.reports.exists():
            raise Conflict(
                f"Replacing the reports of run {run.pk} requires previous_cursor. Upgrade Gymdeck."
            )
        if position.first:
            transitions.drop_reports(run, after_step=-1)
        recording.add_reports(run, [ReportEvent.model_construct(**report) for report in reports])
        Sender.objects.filter(run=run).update(cursor=position.cursor, directory_id=position.directory_id)


def add_checkpoint(
    user: User, run_id: int, file: UploadedFile, fingerprint: str, *, best: bool, superseded_best: bool
) -> None:
    _get_local_run(user, run_id)
    manifest = read_manifest(cast(IO[bytes], file))
    with File(redact_checkpoint(cast(IO[bytes], file))) as redacted:
        size = redacted.size
        name = storage.backend.save(storage.make_checkpoint_name(run_id), redacted)
    try:
        with _lock_run_with_heartbeat(user, run_id) as run:
            previous_files = set(run.checkpoints.values_list("file", flat=True))
            checkpoint = Checkpoint(run=run, step=manifest.step, file=name, size=size, best=best)
            checkpoint.fingerprint, checkpoint.superseded_best = fingerprint, superseded_best
            recording.add_checkpoints(run, [checkpoint])
            _score_checkpoints(run)
            storage.delete_on_commit(
                (previous_files | {name}) - set(run.checkpoints.values_list("file", flat=True))
            )
    except BaseException:
        storage.delete_files([name])
        raise


def _score_checkpoints(run: Run) -> None:
    """Copy each checkpoint's score from the report of its step. Either may arrive first."""
    name = get_reported_name(run.spec["evaluation"]["metric"])
    has_score = Q(step__gt=max(run.invalidation_steps, default=-1)) | Q(superseded_best=True)
    unscored = run.checkpoints.filter(has_score, score=None)
    for step, metrics in run.reports.filter(step__in=unscored.values("step")).values_list("step", "metrics"):
        if metrics.get(name) is not None:
            unscored.filter(step=step).update(score=metrics[name])


def set_state(user: User, run_id: int, state: RunState) -> bool:
    """Store the state that a sender reports, and return whether a stop has been requested."""
    with _lock_run_with_heartbeat(user, run_id) as run:
        queryset = Run.objects.filter(pk=run.pk)
        recording.add_notices(run, [NoticeEvent.model_construct(**dict(notice)) for notice in state.notices])
        if state.history:
            recording.set_history(run, state.history)
            queryset.update(resumed_at=sorted({record.step for record in state.history.records} - {0}))
        _score_checkpoints(run)
        if state.status == Status.RUNNING:
            running_fields: dict[str, Any] = {
                "status": Status.RUNNING,
                "error": "",
                "ended": None,
                "summary": None,
            }
            if state.live:
                queryset.exclude(status=Status.RUNNING, phase="training").update(
                    phase="training", **running_fields
                )
            else:
                queryset.exclude(status=Status.RUNNING).update(
                    phase=PUSHED_PHASE, stop_requested=False, **running_fields
                )
            return run.stop_requested
        summary = state.summary
        transitions.finalize_runs(
            queryset, Status(state.status), (summary and summary["error"]) or "", summary=summary
        )
        if summary:
            queryset.update(step=summary["steps"])
            signals.summary_added.send(Run, run_id=run.pk)
        return False


def fail_timed_out_runs() -> None:
    """Mark local runs as failed after `LEASE_SECONDS` without a heartbeat.

    `stop_requested` is preserved, in case the same trainer reconnects.
    """
    cutoff = Now() - timedelta(seconds=settings.LEASE_SECONDS)
    timed_out = Run.objects.running().filter(sender__heard__lt=cutoff).exclude(phase=PUSHED_PHASE)
    for pk, machine in timed_out.values_list("pk", "sender__machine"):
        error = _TIMEOUT_MESSAGE.format(machine=machine)
        timed_out.filter(pk=pk).update(status=Status.FAILED, phase="", error=error, ended=Now(), untold=True)
