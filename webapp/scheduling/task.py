"""Executes and closes a claimed task."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from django.db import close_old_connections, connection, transaction
from django.db.models import Q

from webapp.runs.models import Origin, Run
from webapp.scheduling.child import worker_closing
from webapp.scheduling.job_lease import JobLease
from webapp.scheduling.job_supervisor import JobSupervisor
from webapp.scheduling.lease import LeaseLost
from webapp.scheduling.models import Job, Task, TaskQuerySet
from webapp.scheduling.outages import retry_during_outage
from webapp.scheduling.run_lease import RunLease
from webapp.scheduling.run_supervisor import RunSupervisor, training_task_ids
from webapp.scheduling.shared_child import SharedChild

logger = logging.getLogger(__name__)


def execute_task(task: Task, scratch: Path) -> None:
    """Execute the task's runs or jobs. If this raises, the task's heartbeat stops, and a reaper closes it."""
    if runs := list(task.runs.all()):
        training_task_ids.add(task.pk)
        try:
            _train_runs(task, runs, scratch)
        finally:
            training_task_ids.discard(task.pk)
    for job in task.jobs.all():
        JobSupervisor(task, job).supervise_attempt(scratch)
    _retry_action(lambda: close_tasks(Task.objects.filter(pk=task.pk)))


def _retry_action[T](action: Callable[[], T]) -> T:
    """Return the result of `action`, retrying through a database outage unless the worker is shutting down."""
    close_old_connections()  # this thread's connection is idle while runs train, and a restart breaks it
    return retry_during_outage(action, should_give_up=worker_closing.is_set, warn=logger.warning)


def _train_runs(task: Task, runs: list[Run], scratch: Path) -> None:
    for run in runs:
        logger.info("Run %s starts with cores: %s, GPU: %s", run.pk, task.cores, task.gpu or "none")
    if len(runs) == 1:
        burst_cores = _retry_action(lambda: count_idle_cores(task))
        RunSupervisor(task, runs[0], task.cores, burst_cores=burst_cores).supervise_attempt(scratch)
        return
    # Small networks are bound by Python, so on the CPU each core gets a process.
    processes = 1 if task.gpu else max(1, min(task.cores // runs[0].min_cores, len(runs)))
    with ExitStack() as stack:
        # A batched run that has lost its lease may write once more, after its own directory is deleted.
        directory = Path(stack.enter_context(TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)))
        supervisors = []
        for start in range(processes):
            batch = runs[start::processes]
            child = stack.enter_context(SharedChild(len(batch), task.gpu))
            for run, channel in zip(batch, child.channels, strict=True):
                supervisors.append(RunSupervisor(task, run, task.cores // processes, run_count=len(runs)))
                supervisors[-1].channel = channel
        with ThreadPoolExecutor(len(runs)) as threads:
            list(threads.map(partial(_supervise_batched_run, directory), supervisors))


def _supervise_batched_run(scratch: Path, supervisor: RunSupervisor) -> None:
    assert supervisor.channel
    with closing(connection), supervisor.channel:
        supervisor.supervise_attempt(scratch)


def count_idle_cores(task: Task) -> int:
    """Return the worker's other cores if the task's run is the only one there and none is queued, and else 0."""
    competing_runs = Run.objects.active().filter(
        Q(task=None) | Q(task__worker=task.worker), origin=Origin.SERVER
    )
    return task.worker.cores - task.cores if task.worker and competing_runs.count() == 1 else 0


def close_tasks(tasks: TaskQuerySet, crash: str = "") -> None:
    """Delete `tasks`, which frees their resources, and release the runs and jobs that they still own."""
    with transaction.atomic():
        for task in tasks.select_for_update().order_by("pk"):
            runs, jobs = Run.objects.filter(task=task), Job.with_deleted.filter(task=task)
            for lease in [*map(RunLease, runs), *map(JobLease, jobs)]:
                with suppress(LeaseLost):  # it has just been deleted
                    lease.release(crash)
            task.delete()
