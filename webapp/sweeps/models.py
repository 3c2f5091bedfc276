"""Sweeps and trials. All state is in the database, so any worker can advance a sweep after a restart."""

from functools import cached_property
from typing import Any

from django.contrib.auth.models import User
from django.db import models

from training.spec.labels import DEFAULT_PROJECT
from webapp.metrics.scores import merit
from webapp.ownership import Owned
from webapp.runs.fields import OrderedJSONField
from webapp.runs.models import Experiment, Run, Status
from webapp.scheduling.models import Worker
from webapp.sweeps.plan import Plan


class SweepQuerySet(models.QuerySet["Sweep"]):
    def filter_for_worker(self, worker: Worker) -> "SweepQuerySet":
        """Return the sweeps that `worker` can advance: those that are running or have unscored trials.

        The worker validates each trial's spec, so it must have the sweep's environment.
        """
        unscored_sweeps = Trial.objects.filter(settled=False).values("sweep")
        in_progress = models.Q(status=Sweep.Status.RUNNING) | models.Q(pk__in=unscored_sweeps)
        return self.filter(in_progress, env_id__in=worker.environments)

    def with_active_runs(self) -> "SweepQuerySet":
        """Prefetch the active runs, which `Trial.display_status` reads."""
        active_runs = Run.objects.active().only("experiment", "status", "waiting")
        return self.prefetch_related(models.Prefetch("trials__experiment__runs", active_runs))


class Sweep(Owned, models.Model):
    class Status(models.TextChoices):
        RUNNING = "running"
        FINISHED = "finished"
        STOPPED = "stopped"
        FAILED = "failed"

    owner = models.ForeignKey(User, models.PROTECT, related_name="sweeps")
    name = models.TextField()
    project = models.TextField(default=DEFAULT_PROJECT)
    text = models.TextField(help_text="The spec that the trials vary, as it was written.")
    env_id = models.TextField()
    seed = models.BigIntegerField(help_text="The spec's, which also seeds the search.")
    metric = models.TextField(help_text="The reported name of the spec's evaluation.metric.")
    plan_document = OrderedJSONField()
    status = models.CharField(max_length=16, choices=Status, default=Status.RUNNING, db_index=True)
    reason = models.TextField(blank=True, help_text="Why it failed, or stopped unasked.")
    announcement_pending = models.BooleanField(
        default=False, help_text="It has left `running`, and the notifications have not processed that yet."
    )
    created = models.DateTimeField(auto_now_add=True)

    objects = SweepQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.name

    @cached_property
    def plan(self) -> Plan:
        return Plan.model_validate(self.plan_document)

    @property
    def waiting(self) -> str:
        """Return the reason why a running sweep has no running run, or an empty string."""
        if self.status != Sweep.Status.RUNNING:
            return ""
        runs = Run.objects.active().filter(experiment__trial__sweep=self)
        if runs.running().exists():
            return ""
        if not any(self.env_id in worker.environments for worker in Worker.objects.alive()):
            return f"No running worker has the environment {self.env_id}. Start one with: gymdeck worker"
        return runs.exclude(waiting="").values_list("waiting", flat=True).first() or ""

    def clear_run_announcements(self) -> None:
        """Prevent separate notifications for the runs of this sweep that have ended so far."""
        Run.with_deleted.filter(experiment__trial__sweep=self, untold=True).update(untold=False)

    def rank_trials(self) -> list["Trial"]:
        """Return the finished trials, best first, followed by the other trials in order of number."""
        trials = list(self.trials.all())
        finished = [trial for trial in trials if trial.status == Trial.Status.FINISHED]
        others = [trial for trial in trials if trial.status != Trial.Status.FINISHED]
        return sorted(finished, key=lambda trial: -merit(trial.score or 0, self.plan.goal)) + others

    @property
    def best(self) -> "Trial | None":
        return next((trial for trial in self.rank_trials() if trial.status == Trial.Status.FINISHED), None)


class Trial(models.Model):
    """One combination of parameter values, run as an experiment with one run per seed."""

    class Status(models.TextChoices):
        RUNNING = "running"
        FINISHED = "finished"
        PRUNED = "pruned"
        STOPPED = "stopped"
        FAILED = "failed"

    sweep = models.ForeignKey(Sweep, models.CASCADE, related_name="trials", db_index=False)
    number = models.PositiveIntegerField()
    point = models.JSONField(help_text="Per parameter, a position in its values or a number in its range.")
    experiment = models.OneToOneField(Experiment, models.SET_NULL, null=True, related_name="trial")
    status = models.CharField(max_length=16, choices=Status, default=Status.RUNNING)
    score = models.FloatField(null=True, help_text="The mean of the seeds' scores.")
    settled = models.BooleanField(default=False, db_index=True, help_text="Scored since its runs ended.")
    error = models.TextField(blank=True)

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["sweep", "number"], name="trial_once_per_sweep")]

    def __str__(self) -> str:
        return f"trial {self.number}"

    @property
    def display_status(self) -> str:
        """Return `status`, or `queued` if all active runs of the trial are queued."""
        if self.status != Trial.Status.RUNNING or not self.experiment:
            return self.status
        active_statuses = {run.status for run in self.experiment.runs.all() if run.active}
        return Status.QUEUED if active_statuses == {Status.QUEUED} else self.status

    def get_runs(self) -> list[Run]:
        """Query the trial's runs with their scores, ordered by seed."""
        runs = Run.objects.filter(experiment=self.experiment_id).select_related("score__evaluation")
        return list(runs.defer("spec").order_by("seed"))

    @property
    def values(self) -> list[Any]:
        pairs = zip(self.sweep.plan.parameters, self.point, strict=True)
        return [
            parameter.values[coordinate] if parameter.values else coordinate
            for parameter, coordinate in pairs
        ]

    @property
    def settings(self) -> dict[str, Any]:
        """Return the trial's value for each swept key."""
        return dict(
            zip((parameter.key for parameter in self.sweep.plan.parameters), self.values, strict=True)
        )
