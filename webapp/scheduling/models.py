"""Workers, their tasks, and the jobs that a task may own in place of runs."""

import uuid
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import models
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now
from django.db.models.signals import post_delete
from django.dispatch import receiver

from webapp.runs import storage
from webapp.runs.models import Checkpoint, Work, WorkQuerySet


def get_lease_cutoff() -> models.Expression:
    """Return the time of the oldest valid heartbeat, by the database's clock, since the machines' may differ."""
    return Now() - timedelta(seconds=settings.LEASE_SECONDS)


class WorkerQuerySet(models.QuerySet["Worker"]):
    def alive(self) -> "WorkerQuerySet":
        return self.filter(heartbeat__gte=get_lease_cutoff())

    def unresponsive(self) -> "WorkerQuerySet":
        return self.filter(heartbeat__lt=get_lease_cutoff())


class Worker(models.Model):
    """The resources and environments that one worker process has announced."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.TextField()
    slots = models.PositiveIntegerField(help_text="Runs at once.")
    cores = models.PositiveIntegerField()
    memory = models.BigIntegerField(help_text="In bytes.")
    gpus = models.JSONField(default=list, help_text="Values for CUDA_VISIBLE_DEVICES.")
    refused_gpus = models.JSONField(default=dict, help_text="Why PyTorch cannot use each of the others.")
    environments = models.JSONField(default=list)
    plugin_errors = models.JSONField(default=dict, help_text="Of those that do not load, by name.")
    heartbeat = models.DateTimeField(db_default=Now())

    objects = WorkerQuerySet.as_manager()

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def queue(self) -> str:
        """The Celery queue that only this worker listens to."""
        return f"gymdeck-{self.id.hex}"


class TaskQuerySet(models.QuerySet["Task"]):
    def expired(self) -> "TaskQuerySet":
        return self.filter(heartbeat__lt=get_lease_cutoff())


class Task(models.Model):
    """A share of one worker, leased to its `runs` or its `jobs`. Only their current task may write to them.

    The row is created by a claim, renewed by heartbeats, and deleted when the work ends or the lease expires.
    """

    worker = models.ForeignKey(Worker, models.SET_NULL, null=True, related_name="tasks")
    trains = models.BooleanField(help_text="It takes one of the worker's slots, and otherwise its job slot.")
    cores = models.PositiveIntegerField(default=0)
    memory = models.BigIntegerField(default=0, help_text="In bytes.")
    gpu = models.TextField(blank=True)
    small = models.BooleanField(default=False, help_text="Other small tasks may share its GPU.")
    heartbeat = models.DateTimeField(db_default=Now())

    objects = TaskQuerySet.as_manager()

    def __str__(self) -> str:
        return f"task {self.pk}"


class Kind(models.TextChoices):
    VIDEO = "video"
    EXPORT = "export"
    EVALUATE = "evaluate"
    CHECK_ENVIRONMENT = "check_environment"


SUFFIXES: dict[str, str] = {Kind.VIDEO: ".webm", Kind.EXPORT: ".onnx"}
TITLES: dict[str, str] = {
    Kind.VIDEO: "video",
    Kind.EXPORT: "export",
    Kind.EVALUATE: "evaluation",
    Kind.CHECK_ENVIRONMENT: "check",
}


class JobQuerySet(WorkQuerySet["Job"]):
    pass


class _UndeletedJobManager(models.Manager["Job"]):
    """Hides the jobs of deleted runs, which are not executed unless the run is restored."""

    def get_queryset(self) -> JobQuerySet:
        undeleted = Exists(Checkpoint.objects.filter(pk=OuterRef("checkpoint")))
        return JobQuerySet(self.model, using=self._db).filter(Q(checkpoint=None) | undeleted)


JobManager = _UndeletedJobManager.from_queryset(JobQuerySet)


class Job(Work):
    """Work other than training."""

    kind = models.CharField(max_length=32, choices=Kind)
    owner = models.ForeignKey(User, models.CASCADE, related_name="jobs")
    checkpoint = models.ForeignKey(Checkpoint, models.CASCADE, null=True, related_name="jobs")
    arguments = models.JSONField(default=dict)
    exclusive = models.BooleanField(default=False, help_text="It needs its run's only environment instance.")
    created = models.DateTimeField(auto_now_add=True)

    done = models.PositiveIntegerField(null=True, help_text="Episodes so far, of an evaluation.")
    total = models.PositiveIntegerField(null=True)
    result = models.JSONField(null=True)
    file = models.FileField(blank=True)

    objects = JobManager()
    with_deleted = JobQuerySet.as_manager()

    class Meta:
        db_table = "workbench_job"
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.kind} job {self.pk}"

    @property
    def module_returns(self) -> list[tuple[str, float]]:
        """The mean return of each module in a finished evaluation."""
        return sorted((self.result or {})["modules"].items())

    @property
    def title(self) -> str:
        if not self.checkpoint:
            return f"{TITLES[self.kind]} of {self.env_id}"
        run = self.checkpoint.run
        return f"{TITLES[self.kind]} of {run.name} #{run.pk} at step {self.checkpoint.step:,}"


@receiver(post_delete, sender=Job)
def _delete_file(instance: Job, **signal: Any) -> None:
    storage.delete_on_commit([instance.file.name])
