"""Assigns runs and jobs to workers, and sends the messages that wake them."""

import logging
import math
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import F, QuerySet
from kombu.exceptions import OperationalError

from training.core.redaction.documents import restore_secrets
from webapp.celery import app
from webapp.runs.models import Run, RunQuerySet, Status
from webapp.runs.resource_requirements import BATCHED_RUN_BYTES, PROCESS_BYTES
from webapp.scheduling import single_instance
from webapp.scheduling.capacity import Capacity
from webapp.scheduling.models import Job, Task, Worker

logger = logging.getLogger(__name__)

WAKE_TASK_NAME = "gymdeck.work"


def claim_task(worker: Worker) -> Task | None:
    """Return a new task that owns the oldest queued run that fits, or else the oldest job, or else None."""
    with transaction.atomic():
        # Claims for one worker are serialized, so that two cannot be given the same cores or GPU.
        if not Worker.objects.select_for_update().filter(pk=worker.pk).values_list("pk"):
            return None
        capacity = Capacity.get_free(worker)
        return _claim_run(capacity) or _claim_job(capacity)


def _claim_run(capacity: Capacity) -> Task | None:
    if capacity.slots < 1:
        return None
    ready = Run.objects.queued().exclude(pk__in=single_instance.get_blocked_runs())
    for run in ready.defer("spec"):
        if capacity.get_missing_resource(run):
            continue
        task = capacity.build_task(run)
        runs = _select_run_batch(run, ready, task, capacity)
        if claimed := _assign_rows(ready.filter(pk__in=runs), task, phase="starting", lease=F("lease") + 1):
            return claimed
    return None


def _select_run_batch(run: Run, ready: RunQuerySet, task: Task, capacity: Capacity) -> list[int]:
    """Return the IDs of `run` and the runs to batch with it, and add their memory to `task`.

    Runs with the same batch key, `Run.kin`, are spread evenly over the free slots of all workers. A run that has
    crashed is not batched, since it may crash the others.
    """
    if run.members == 1 or run.crashes:
        return [run.pk]
    candidates = list(ready.filter(kin=run.kin, crashes=0).exclude(pk=run.pk).values_list("pk", "memory"))
    others = [Capacity.get_free(worker) for worker in Worker.objects.alive().exclude(pk=capacity.worker.pk)]
    slots = sum(free.count_slots(run) for free in (capacity, *others))
    batch_size = min(run.members, settings.MAX_RUN_BATCH_SIZE, math.ceil((1 + len(candidates)) / slots))
    runs = [run.pk]
    for pk, memory in candidates[: batch_size - 1]:
        extra_memory = memory - PROCESS_BYTES + BATCHED_RUN_BYTES
        if task.memory + extra_memory <= capacity.memory:
            task.memory += extra_memory
            runs.append(pk)
    return runs


def _claim_job(capacity: Capacity) -> Task | None:
    ready = Job.objects.queued().exclude(pk__in=single_instance.get_blocked_jobs())
    for job in ready.select_related("checkpoint"):
        if capacity.get_missing_resource(job):
            continue
        single_instance.lock_run_of(job)
        if task := _assign_rows(ready.filter(pk=job.pk), capacity.build_task(job)):
            return task
    return None


def _assign_rows(ready: QuerySet, task: Task, **fields: Any) -> Task | None:
    """Assign the rows of `ready` to `task` in one conditional UPDATE. Return None if another worker was faster."""
    task.save()
    if ready.update(status=Status.RUNNING, waiting="", task=task, **fields):
        return _load_task(task.pk)
    task.delete()
    return None


def _load_task(task_id: int) -> Task:
    """Return the task with its runs and jobs, whose secrets are restored in memory for its child processes."""
    task = Task.objects.prefetch_related("runs", "jobs").get(pk=task_id)
    for run in task.runs.all():
        run.spec = run.unmasked_spec
    for job in task.jobs.all():
        job.arguments = restore_secrets(job.arguments, job.secrets)
    return task


def dispatch_work(**signal: Any) -> None:
    """Wake a worker for each queued run or job that can start, and store on the others why they wait."""
    queued: list[Run | Job] = [*Run.objects.queued().defer("spec"), *Job.objects.queued()]
    if not queued:
        return
    capacities = [Capacity.get_free(worker) for worker in Worker.objects.alive()]
    blocked = single_instance.get_wait_reasons()
    workers_to_wake = []
    for work in queued:
        if work in blocked:
            waiting = blocked[work]
        elif eligible := _rank_capacities(work, capacities):
            eligible[0].reserve_task(eligible[0].build_task(work))
            # All of them, since one may have died since its heartbeat.
            workers_to_wake += [free.worker for free in eligible]
            waiting = ""
        elif isinstance(work, Run):
            waiting = _describe_run_wait(work, capacities)
        else:
            waiting = _describe_job_wait(work, capacities)
        if waiting != work.waiting:
            type(work).objects.queued().filter(pk=work.pk).update(waiting=waiting)
    try:
        for worker in workers_to_wake:
            app.send_task(WAKE_TASK_NAME, queue=worker.queue, expires=settings.LEASE_SECONDS)
    except OperationalError as error:
        logger.warning(
            "The broker is unreachable, so queued work waits for the reaper's next pass: %s", error
        )


def remove_worker(worker: Worker) -> None:
    """Delete a worker that has exited, and its unread messages."""
    Worker.objects.filter(pk=worker.pk).delete()
    with app.connection_for_write() as broker:
        broker.default_channel.queue_purge(worker.queue)


def _rank_capacities(work: Run | Job, capacities: list[Capacity]) -> list[Capacity]:
    """Return the capacities where `work` can start now, best first. A CPU run avoids workers with a free GPU."""
    eligible = [free for free in capacities if not free.get_missing_resource(work)]
    if isinstance(work, Run):
        wants_gpu = work.device != "cpu"
        eligible = [free for free in eligible if bool(free.gpus) == wants_gpu] or eligible
    return sorted(eligible, key=lambda free: free.slots, reverse=True)


def _describe_run_wait(run: Run, capacities: list[Capacity]) -> str:
    if not capacities:
        return "No worker is running. Start one with: gymdeck worker"
    missing = {free.worker: Capacity.get_total(free.worker).get_missing_resource(run) for free in capacities}
    if busy := {free.get_missing_resource(run) for free in capacities if not missing[free.worker]}:
        return f"Waiting for {' or '.join(sorted(map(str, busy)))} to become free."
    reasons = sorted({f"{worker.name} lacks {resource}" for worker, resource in missing.items()})
    return f"No worker can take this run: {'; '.join(reasons)}."


def _describe_job_wait(job: Job, capacities: list[Capacity]) -> str:
    workers = [free.worker for free in capacities]
    if job.env_id and not any(job.env_id in worker.environments for worker in workers):
        return f"No running worker has {job.env_id}."
    if not workers:
        return "No worker is running."
    missing = {worker: Capacity.get_total(worker).get_missing_resource(job) for worker in workers}
    if all(missing.values()):
        return f"No running worker has {' and '.join(sorted(map(str, set(missing.values()))))}."
    eligible = [worker for worker in workers if not missing[worker]]
    ahead = Job.objects.filter(task__worker__in=eligible).select_related("checkpoint__run")
    titles = [other.title for other in ahead]
    return f"Waiting for the {' or the '.join(titles)}." if titles else ""
