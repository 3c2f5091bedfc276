"""Operations on runs, shared by the pages and the API."""

import uuid
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.contrib.auth.models import AnonymousUser, User
from django.db import transaction
from django.utils import timezone

from training.core.errors import KeyPath, Problem, SpecError, refusal
from training.core.redaction.documents import Secret, find_masked_paths, restore_secrets, split_secrets
from training.core.redaction.masker import Masker
from training.core.redaction.patterns import MASK
from training.spec import read_document, with_settings
from training.spec.untrusted import RUN_REFERENCE
from webapp import inspector
from webapp.runs import storage
from webapp.runs.models import PUSHED_PHASE, Checkpoint, Experiment, Run, RunQuerySet, Source, Status
from webapp.runs.resource_requirements import get_resource_requirements
from webapp.runs.signals import runs_queued, spec_changed
from webapp.runs.start_from import check_compatibility
from webapp.runs.transitions import finalize_runs

Document = dict[str, Any]


class Conflict(Exception):
    """The current state does not allow the operation. The message explains why."""


def check_spec(
    spec: Any = None, text: str | None = None, *, secrets: list[Secret] | None = None
) -> tuple[Document, Document]:
    """Return the complete spec and its description for a document `spec` or YAML `text`, or raise `SpecError`.

    `secrets` are those of the stored run that the spec continues. Without them, a masked value is an error.
    """
    document = read_document(text) if text and MASK in text else spec
    if secrets is None and (paths := find_masked_paths(document)):
        raise SpecError(
            Problem(path, f"{MASK} replaces a hidden value; enter the real one") for path in paths
        )
    if secrets and document is not None:
        spec, text = restore_secrets(document, secrets), None
    try:
        response = inspector.check_spec(spec=spec, text=text).raise_for_problems()
    except SpecError as error:
        if not secrets:
            raise
        masker = Masker(secrets)  # a constructor's exception may quote its arguments
        raise SpecError(
            Problem(problem.path, masker.mask_text(problem.message)) for problem in error.problems
        ) from None
    if (device := response.spec["runtime"]["device"]).startswith("cuda:"):
        raise refusal(
            f"{device!r} is not allowed, since the worker selects the GPU; use cuda", "runtime", "device"
        )
    if problems := list(_find_nul_characters(response.spec)):
        raise SpecError(problems)
    return response.spec, response.description


def _find_nul_characters(value: Any, path: KeyPath = ()) -> Iterator[Problem]:
    """Yield a problem for each string in `value` with a NUL character, which PostgreSQL cannot store."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _find_nul_characters(key, path)
            yield from _find_nul_characters(item, (*path, key))
    elif isinstance(value, str) and "\0" in value:
        yield Problem(path, "a server cannot store a NUL character")


def launch_experiment(owner: User, *, spec: Any = None, text: str | None = None, seeds: int = 1) -> list[Run]:
    """Check a spec and queue one experiment of `seeds` runs, counting up from the spec's seed."""
    if not 1 <= seeds <= settings.MAX_SEEDS:
        raise refusal(f"must be between 1 and {settings.MAX_SEEDS}, got {seeds}", "seeds")
    spec, description = check_spec(spec, text)
    return create_experiment(owner, spec, description, seeds, sources=find_sources(spec))


def create_experiment(
    owner: User,
    spec: Document,
    description: Document,
    seeds: int = 1,
    sources: dict[str, str] | None = None,
) -> list[Run]:
    """Queue the runs of a validated spec. Workers are woken when the outermost transaction commits."""
    # Copy the source checkpoints, so that pruning or deleting their run cannot break this one.
    files = {
        reference: storage.copy_file(file, f"sources/{uuid.uuid4().hex}.zip")
        for reference, file in (sources or {}).items()
    }
    name = spec["name"] or spec["env"]["id"]
    with transaction.atomic():
        experiment = Experiment.objects.create(name=name, description=description)
        Source.objects.bulk_create(
            Source(experiment=experiment, reference=reference, file=file) for reference, file in files.items()
        )
        runs = [
            Run.objects.create(
                experiment=experiment,
                owner=owner,
                name=name,
                seed=seed,
                spec=spec | {"seed": seed},
                steps=spec["steps"],
                **get_resource_requirements(spec, description),
            )
            for seed in range(spec["seed"], spec["seed"] + seeds)
        ]
        _wake_workers_on_commit()
    return runs


def _wake_workers_on_commit() -> None:
    transaction.on_commit(lambda: runs_queued.send_robust(Run))


def find_sources(spec: Document, copies: dict[str, str] | None = None) -> dict[str, str]:
    """Map each module's `start_from` reference, `run:ID` or `run:ID@STEP`, to its file in storage.

    `run:ID` selects the latest checkpoint. `copies` has the files of previously resolved references. Raises
    `SpecError` if a checkpoint is missing or incompatible with its module.
    """
    sources, problems = {}, []
    for module_id, module in spec["modules"].items():
        if start_from := module["start_from"]:
            reference = start_from["checkpoint"]
            if copies and reference in copies:
                sources[reference] = copies[reference]
            elif checkpoint := _find_checkpoint(reference):
                sources[reference] = str(checkpoint.file)
            else:
                path = ("modules", module_id, "start_from", "checkpoint")
                problems.append(Problem(path, f"no checkpoint {reference}; write run:ID or run:ID@STEP"))
    if problems:
        raise SpecError(problems)
    check_compatibility(spec, sources)
    return sources


def _find_checkpoint(reference: str) -> Checkpoint | None:
    if not (match := RUN_REFERENCE.fullmatch(reference)):
        return None
    checkpoints = Checkpoint.objects.filter(run_id=int(match["run"]))
    return (checkpoints.filter(step=int(match["step"])) if match["step"] else checkpoints).last()


def stop_run(user: User | AnonymousUser, run: Run) -> None:
    """Request that a running run save a checkpoint and stop, or dequeue a queued one. This is idempotent."""
    run.require_editor(user)
    queryset = Run.objects.filter(pk=run.pk)
    with transaction.atomic():
        queryset.active().exclude(phase=PUSHED_PHASE).update(stop_requested=True)
        finalize_runs(queryset.queued(), Status.STOPPED)
    run.refresh_from_db()


def resume_run(user: User | AnonymousUser, run: Run, steps: int | None = None) -> None:
    """Requeue a run from its last checkpoint, with `steps` as its new total if set. This is idempotent."""
    run.require_editor(user)
    if run.local:
        raise Conflict("This run trains on another machine. Resume it there.")
    spec = run.spec if steps is None else _extend_spec(run, steps)
    with transaction.atomic():
        current = Run.objects.select_for_update().get(pk=run.pk)
        if current.stop_requested:
            raise Conflict("The run is still stopping. Resume it once it has stopped.")
        if steps is not None and current.active:
            raise Conflict("Stop the run before changing its steps.")
        if steps is not None and steps <= current.step:
            raise Conflict(
                f"steps must exceed the {current.step} that the run has already taken, got {steps}."
            )
        if steps is None and current.status == Status.FINISHED:
            raise Conflict("The run has finished. Give it more steps to continue.")
        if not current.active:
            Run.objects.filter(pk=run.pk).update(
                status=Status.QUEUED,
                spec=spec,
                steps=spec["steps"],
                error="",
                crashes=0,
                ended=None,
                summary=None,
            )
            current.spec = spec
            spec_changed.send(Run, run=current)
            _wake_workers_on_commit()
    run.refresh_from_db()


def _extend_spec(run: Run, steps: int) -> Document:
    """Return the run's spec with `steps` as its total. A `stop_at` that the run has met is cleared."""
    cleared = [("evaluation.stop_at", None)] if run.met_stop_at else []
    spec, _ = check_spec(with_settings(run.spec, [("steps", steps), *cleared]), secrets=run.secrets)
    return split_secrets(spec)[0]


def delete_run(user: User | AnonymousUser, run: Run) -> None:
    """Soft-delete a run until it is restored or purged. Its worker loses the lease and stops the trainer."""
    run.require_editor(user)
    queryset = Run.objects.filter(pk=run.pk)
    with transaction.atomic():
        if queryset.select_for_update().first():
            finalize_runs(queryset.active(), Status.STOPPED)
            queryset.update(deleted=timezone.now())


def restore_run(user: User | AnonymousUser, run: Run) -> None:
    """Undo a run's deletion. A run that was training remains stopped. This is idempotent."""
    run.require_editor(user)
    Run.with_deleted.filter(pk=run.pk).update(deleted=None)
    run.deleted = None


def purge_run(user: User | AnonymousUser, run: Run) -> None:
    """Permanently remove a run and its files, whether or not it is soft-deleted."""
    run.require_editor(user)
    _purge_runs(Run.with_deleted.filter(pk=run.pk))


def purge_expired() -> None:
    expired = Run.with_deleted.filter(deleted__lt=timezone.now() - settings.DELETED_RUN_RETENTION)
    for pk in list(expired.values_list("pk", flat=True)):
        _purge_runs(expired.filter(pk=pk))


def _purge_runs(runs: RunQuerySet) -> None:
    with transaction.atomic():
        # Update forks first to avoid a deadlock: a fork that ends locks its own row and then its parent's.
        Run.with_deleted.filter(parent__in=runs).update(parent=None)
        # The lock keeps the worker from adding rows while these are deleted.
        for run in runs.select_for_update():
            storage.delete_on_commit(storage.walk_directory(storage.get_run_directory(run.pk)))
            run.delete()
            empty_experiments = Experiment.objects.filter(pk=run.experiment_id, runs=None)
            files = Source.objects.filter(experiment__in=empty_experiments).values_list("file", flat=True)
            storage.delete_on_commit(list(files))
            empty_experiments.delete()
