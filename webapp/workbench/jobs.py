"""Requests and cancels jobs, for both the pages and the API."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models.functions import Now
from django.shortcuts import get_object_or_404

from training.core.errors import format_suggestion, refusal
from training.core.redaction.documents import split_secrets
from training.spec.documents import read_settings
from training.spec.scoring import add_evaluation_options, build_evaluation_spec
from webapp import inspector
from webapp.runs import services
from webapp.runs.models import ACTIVE, Checkpoint, Run, Status
from webapp.runs.resource_requirements import PROCESS_BYTES, estimate_memory_without_replay
from webapp.scheduling.dispatch import dispatch_work
from webapp.scheduling.models import Job, Kind

MAX_EPISODES = 10_000
ENVIRONMENT_CHECK_RETENTION = timedelta(days=1)


def request_video(user: User, checkpoint: Checkpoint) -> Job:
    checkpoint.run.require_editor(user)
    return _get_or_create_job(user, Kind.VIDEO, checkpoint, {}, reusable_statuses=(*ACTIVE, Status.FINISHED))


def ensure_featured_video(checkpoint: Checkpoint) -> Job:
    """Return the checkpoint's video job, queuing one if none exists. A failed or cancelled job is not retried."""
    return _get_or_create_job(
        checkpoint.run.owner, Kind.VIDEO, checkpoint, {}, reusable_statuses=tuple(Status)
    )


def get_featured_checkpoints(run: Run) -> list[Checkpoint]:
    """Return the best and the last checkpoint, without duplicates. A local run has no videos, so it has none."""
    if run.local:
        return []
    candidates = (run.checkpoints.filter(best=True).last(), run.checkpoints.last())
    return list(dict.fromkeys(filter(None, candidates)))


def request_export(user: User, checkpoint: Checkpoint, module: str | None) -> Job:
    checkpoint.run.require_editor(user)
    modules = sorted(checkpoint.run.spec["modules"])
    if module is None and len(modules) == 1:
        module = modules[0]
    if module not in modules:
        raise refusal(
            f"must be one of the run's modules: {', '.join(modules)}"
            + format_suggestion(module or "", modules),
            "module",
        )
    return _get_or_create_job(
        user, Kind.EXPORT, checkpoint, {"module": module}, reusable_statuses=(*ACTIVE, Status.FINISHED)
    )


def request_evaluation(
    user: User,
    checkpoint: Checkpoint,
    episodes: int,
    settings: Iterable[str] = (),
    seed: int | None = None,
    explore: bool = False,
) -> Job:
    """Queue an evaluation. Each item of `settings` is an override `key.key=value`, as on the command line."""
    run = checkpoint.run
    run.require_editor(user)
    if not 1 <= episodes <= MAX_EPISODES:
        raise refusal(f"must be between 1 and {MAX_EPISODES:,}; got {episodes:,}", "episodes")
    arguments: dict[str, Any] = {"episodes": episodes}
    if overrides := add_evaluation_options(read_settings(settings), seed=seed, explore=explore):
        run.require_server_run()
        services.check_spec(build_evaluation_spec(run.unmasked_spec, overrides), secrets=run.secrets)
        arguments["settings"] = dict(overrides)
    return _get_or_create_job(user, Kind.EVALUATE, checkpoint, arguments, reusable_statuses=ACTIVE)


def request_environment_check(user: User, env: dict[str, Any]) -> Job:
    """Queue a job that steps `env` with random actions. The inspector first applies the server's restrictions."""
    env_id = inspector.describe_environment(env).raise_for_problems().description["id"]
    Job.objects.filter(kind=Kind.CHECK_ENVIRONMENT, created__lt=Now() - ENVIRONMENT_CHECK_RETENTION).delete()
    job = Job(owner=user, kind=Kind.CHECK_ENVIRONMENT, env_id=env_id, memory=PROCESS_BYTES)
    job.arguments, job.secrets = split_secrets({"env": env})
    return _enqueue_job(job)


def cancel_job(user: User, job: Job) -> None:
    """Cancel `job`. A running job keeps its status until its environment is closed. Idempotent."""
    job.require_editor(user)
    queryset = Job.objects.filter(pk=job.pk)
    queryset.active().update(stop_requested=True)
    queryset.queued().update(status=Status.STOPPED, waiting="")
    job.refresh_from_db()


def _get_or_create_job(
    user: User,
    kind: Kind,
    checkpoint: Checkpoint,
    arguments: dict[str, Any],
    reusable_statuses: tuple[str, ...],
) -> Job:
    """Return an identical job whose status is in `reusable_statuses`, or queue a new one.

    A new job replaces identical failed and cancelled jobs.
    """
    checkpoint.run.require_server_run()
    arguments, secrets = split_secrets(arguments)
    with transaction.atomic():
        # Workers prune checkpoints under this lock, so the checkpoint cannot be deleted before the commit.
        get_object_or_404(Run.objects.select_for_update().only("pk"), pk=checkpoint.run_id)
        get_object_or_404(Checkpoint.objects, pk=checkpoint.pk)
        matching_jobs = checkpoint.jobs.filter(kind=kind, arguments=arguments, secrets=secrets)
        if existing := matching_jobs.filter(status__in=reusable_statuses).last():
            return existing
        matching_jobs.filter(status__in=(Status.FAILED, Status.STOPPED)).delete()
        job = Job(owner=user, kind=kind, checkpoint=checkpoint, arguments=arguments, secrets=secrets)
        description = checkpoint.run.experiment.description
        job.memory = estimate_memory_without_replay(description)
        if kind != Kind.EXPORT:
            job.env_id = checkpoint.run.env_id
            job.exclusive = description.get("single_instance", False)
        return _enqueue_job(job)


def _enqueue_job(job: Job) -> Job:
    def wake_workers() -> None:
        dispatch_work()
        job.refresh_from_db(fields=["waiting"])

    job.save()
    transaction.on_commit(wake_workers, robust=True)
    return job
