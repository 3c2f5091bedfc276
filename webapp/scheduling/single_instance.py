"""Gives a run or one of its jobs exclusive use of an environment that may exist only once. The run has priority."""

from django.db.models import Q

from webapp.runs.models import ACTIVE, Checkpoint, Run, RunQuerySet
from webapp.scheduling.models import Job, JobQuerySet

SINGLE_INSTANCE_MESSAGE = "Only one instance of this environment may exist at a time."


def _get_exclusive_jobs() -> JobQuerySet:
    return Job.objects.running().filter(exclusive=True)


def get_blocked_runs() -> RunQuerySet:
    return Run.objects.filter(pk__in=_get_exclusive_jobs().values("checkpoint__run"))


def get_blocked_jobs() -> JobQuerySet:
    in_use = Checkpoint.objects.filter(Q(run__status__in=ACTIVE) | Q(run__in=get_blocked_runs()))
    return Job.objects.filter(exclusive=True, checkpoint__in=in_use)


def lock_run_of(job: Job) -> None:
    """Lock the job's run. A resume takes this lock too, so that only one of them gets the environment."""
    if job.exclusive and job.checkpoint:
        Run.objects.select_for_update().filter(pk=job.checkpoint.run_id).values("pk").first()


def get_wait_reasons() -> dict[Run | Job, str]:
    """Return what each blocked run or job in the queue waits for."""
    reasons: dict[Run | Job, str] = {}
    for run in get_blocked_runs().queued().only("pk"):
        reasons[run] = (
            f"{SINGLE_INSTANCE_MESSAGE} Waiting for the evaluation or the video of one of this run's checkpoints, "
            "which the Workers page can cancel."
        )
    for job in get_blocked_jobs().queued().select_related("checkpoint__run"):
        assert job.checkpoint
        if job.checkpoint.run.active:
            reasons[job] = f"{SINGLE_INSTANCE_MESSAGE} Waiting for the run to finish or be stopped."
        elif holder := _get_exclusive_jobs().filter(checkpoint__run=job.checkpoint.run).first():
            reasons[job] = f"{SINGLE_INSTANCE_MESSAGE} Waiting for the {holder.title}."
    return reasons
