"""Creates runs from checkpoints: forks and uploads. Each gets its own copy of the files and reports."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any, cast

from django.contrib.auth.models import User
from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.db.models.functions import Now

from training.checkpoints.archive import Manifest, check_weights, read_manifest
from training.checkpoints.schema import CheckpointSchema, read_schema
from training.core.errors import InputError, SpecError, refusal
from training.spec import with_settings
from training.spec.continuation import check_continuation
from training.spec.untrusted import with_registry_ids
from webapp import inspector
from webapp.metrics.reports import iter_report_batches
from webapp.runs import services, storage
from webapp.runs.models import Checkpoint, Report, Run, Status
from webapp.runs.services import Document
from webapp.runs.signals import reports_added
from webapp.scheduling.dispatch import dispatch_work

# Two scores are comparable only if these keys of `evaluation` are equal.
SCORING_KEYS = ("metric", "goal", "explore", "max_steps", "env")


def create_fork(user: User, checkpoint: Checkpoint, spec: Any = None, text: str | None = None) -> Run:
    """Queue a run that continues from `checkpoint` with a changed spec, and copy the reports up to it."""
    spec, description = check_fork(checkpoint, spec, text)
    manifest = _read_stored_manifest(str(checkpoint.file))
    score = checkpoint.score if _has_same_scoring(checkpoint.run.unmasked_spec, spec) else None
    with _create_stopped_run(user, spec, description) as run:
        file_name = storage.copy_file(str(checkpoint.file), storage.make_checkpoint_name(run.pk))
        replay = checkpoint.replay.name and storage.copy_file(
            checkpoint.replay.name, storage.make_checkpoint_name(run.pk, suffix=".replay")
        )
        _copy_reports(checkpoint, run)
        initial_checkpoint = Checkpoint(
            file=file_name,
            size=checkpoint.size,
            replay=replay,
            replay_size=checkpoint.replay_size,
            score=score,
        )
        initial_checkpoint.best = score is not None  # retained until the fork scores better
        _attach_initial_checkpoint(
            run, initial_checkpoint, manifest, status=Status.QUEUED, parent=checkpoint.run
        )
    dispatch_work()
    return run


def check_fork(checkpoint: Checkpoint, spec: Any, text: str | None) -> tuple[Document, Document]:
    """Return the validated spec and its description. Raise `SpecError` if the checkpoint does not fit it."""
    checkpoint.run.require_server_run()
    saved_modules = _read_stored_manifest(str(checkpoint.file)).modules
    if len(saved_modules) < len(checkpoint.run.spec["modules"]):
        raise refusal(
            f"this checkpoint contains only {', '.join(saved_modules)}; use it as a module's start_from"
        )
    spec, description = services.check_spec(spec, text, secrets=checkpoint.run.secrets)
    check_continuation(checkpoint.run.unmasked_spec, spec, fork=True)
    if spec["steps"] <= checkpoint.step:
        raise refusal(
            f"must be above the checkpoint's {checkpoint.step:,} steps; got {spec['steps']:,}", "steps"
        )
    return spec, description


@lru_cache(maxsize=16)
def _read_stored_manifest(name: str) -> Manifest:
    """Read a manifest. It is cached because the form validates on every edit and stored files are immutable."""
    with storage.backend.open(name) as file:
        return read_manifest(file, verify=False)


def _has_same_scoring(parent_spec: Document, fork_spec: Document) -> bool:
    has_same_info = parent_spec["env"]["info"] == fork_spec["env"]["info"]
    return has_same_info and all(
        parent_spec["evaluation"][key] == fork_spec["evaluation"][key] for key in SCORING_KEYS
    )


def import_checkpoint(user: User, file: UploadedFile) -> Run:
    """Create a run whose only checkpoint is `file`, so that every checkpoint action applies to it."""
    manifest = read_manifest(cast(IO[bytes], file))
    check_weights(cast(IO[bytes], file))
    try:
        spec, description = services.check_spec(_remove_host_settings(manifest.spec), secrets=[])
    except SpecError as error:
        raise InputError(f"its spec cannot run on this server: {error}") from None
    _check_shapes(spec, read_schema(cast(IO[bytes], file)))
    with _create_stopped_run(user, spec, description) as run:
        file.seek(0)
        initial_checkpoint = Checkpoint(
            file=storage.backend.save(storage.make_checkpoint_name(run.pk), file), size=file.size or 0
        )
        status = Status.FINISHED if manifest.step >= spec["steps"] else Status.STOPPED
        _attach_initial_checkpoint(run, initial_checkpoint, manifest, status=status, ended=Now())
    return run


def _check_shapes(spec: Document, weight_shapes: CheckpointSchema) -> None:
    """Raise `InputError` unless the weights fit `spec`, by checking each module as its own `start_from`."""
    reference = "run:0"
    start_from_settings = [
        (f"modules.{name}.start_from", {"checkpoint": reference, "module": name}) for name in weight_shapes
    ]
    self_started_spec = with_settings(spec, start_from_settings)
    if problems := inspector.check_start_from(self_started_spec, {reference: weight_shapes}).problems:
        raise InputError(f"its weights do not fit its own spec on this server: {problems[0].message}")


def _remove_host_settings(spec: Document) -> Document:
    """Remove the devices, files and Python modules that are specific to the machine that trained `spec`."""
    cleared_start_from = [(f"modules.{name}.start_from", None) for name in spec["modules"]]
    return with_settings(with_registry_ids(spec), [("runtime", {}), *cleared_start_from])


@contextmanager
def _create_stopped_run(user: User, spec: Document, description: Document) -> Iterator[Run]:
    """Create a stopped run, which no worker claims while files are copied. Purge it if the block raises."""
    with transaction.atomic():
        (run,) = services.create_experiment(user, spec, description)
        Run.objects.filter(pk=run.pk).update(status=Status.STOPPED)
    try:
        yield run
    except BaseException:
        services.purge_run(user, run)
        raise


def _attach_initial_checkpoint(run: Run, checkpoint: Checkpoint, manifest: Manifest, **fields: Any) -> None:
    """Save `checkpoint` as the run's first. It sets `fork_step`, because the two specs may differ."""
    checkpoint.run, checkpoint.step = run, manifest.step
    fields |= {"step": manifest.step, "fork_step": manifest.step, "seconds": manifest.seconds}
    with transaction.atomic():
        checkpoint.save()
        Run.objects.filter(pk=run.pk).update(**fields)
    run.refresh_from_db()


def _copy_reports(checkpoint: Checkpoint, run: Run) -> None:
    for batch in iter_report_batches(checkpoint.run_id, until=checkpoint.step):
        with transaction.atomic():
            Report.objects.bulk_create(Report(run=run, **report._asdict()) for report in batch)
            reports_added.send(Run, run_id=run.pk)
