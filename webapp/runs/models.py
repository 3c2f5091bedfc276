"""Experiments, runs and their results. The database is the source of truth for a run's state."""

from datetime import datetime
from typing import Any, Self

from django.conf import settings
from django.contrib.auth.models import User
from django.db import models
from django.db.models.functions import Now
from django.utils.text import slugify

from training.checkpoints.record import History
from training.core.errors import refusal
from training.core.redaction.documents import restore_secrets, split_secrets
from training.spec.experiment import EvaluationSpec
from training.spec.labels import DEFAULT_PROJECT
from webapp.ownership import Owned
from webapp.runs.fields import OrderedJSONField
from webapp.runs.signals import run_created


class Status(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"
    FAILED = "failed"


ACTIVE = (Status.QUEUED, Status.RUNNING)
# The phase of a local run that was training when it was pushed. It has no heartbeat and cannot be stopped.
PUSHED_PHASE = "pushed"


class Origin(models.TextChoices):
    SERVER = "server"
    LOCAL = "local"  # trained by Gymdeck on a user's machine
    TENSORBOARD = "tensorboard"  # imported from another program; the spec has little more than names


class Experiment(models.Model):
    """The runs of one submitted spec, which differ only in their seeds."""

    name = models.TextField()
    description = models.JSONField(default=dict, help_text="Agents, modules and layers, from the inspector.")
    created = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name


class Source(models.Model):
    """An experiment's private copy of a module's `start_from` checkpoint."""

    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="sources")
    reference = models.TextField(help_text="As the spec has it: run:ID or run:ID@STEP.")
    file = models.FileField()

    def __str__(self) -> str:
        return self.reference


class Work(Owned, models.Model):
    """A run or a job. It is queued until a worker's task claims it, and is requeued if that task is lost."""

    status = models.CharField(max_length=16, choices=Status, default=Status.QUEUED, db_index=True)
    waiting = models.TextField(blank=True, help_text="Why it is queued and has not started.")
    stop_requested = models.BooleanField(default=False)
    error = models.TextField(blank=True, help_text="Why it failed.")
    secrets = models.JSONField(
        default=list, help_text="The values that are masked in its spec or arguments. Never shown to users."
    )

    env_id = models.TextField(blank=True, help_text="The environment that its worker must have, if any.")
    memory = models.BigIntegerField(default=0, help_text="Estimated, in bytes.")
    task = models.ForeignKey(
        "workers.Task",
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="%(class)ss",
        help_text="While it runs.",
    )
    crashes = models.PositiveIntegerField(default=0, help_text="Since it last made lasting progress.")

    class Meta:
        abstract = True

    @property
    def active(self) -> bool:
        return self.status in ACTIVE


class WorkQuerySet[WorkT: Work](models.QuerySet[WorkT]):
    def active(self) -> Self:
        return self.filter(status__in=ACTIVE)

    def queued(self) -> Self:
        return self.filter(status=Status.QUEUED).order_by("pk")

    def running(self) -> Self:
        return self.filter(status=Status.RUNNING)


class RunQuerySet(WorkQuerySet["Run"]):
    def deleted(self) -> "RunQuerySet":
        return self.filter(deleted__isnull=False)


class _UndeletedRunManager(models.Manager["Run"]):
    def get_queryset(self) -> RunQuerySet:
        return RunQuerySet(self.model, using=self._db).filter(deleted=None)


RunManager = _UndeletedRunManager.from_queryset(RunQuerySet)


class Run(Work):
    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="runs")
    owner = models.ForeignKey(User, models.PROTECT, related_name="runs")
    name = models.TextField()
    project = models.TextField(default=DEFAULT_PROJECT, db_index=True)
    seed = models.BigIntegerField(default=0)
    spec = OrderedJSONField(help_text="With its defaults filled in.")
    steps = models.BigIntegerField()
    parent = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="forks")
    fork_step = models.BigIntegerField(null=True, blank=True)
    created = models.DateTimeField(auto_now_add=True)
    deleted = models.DateTimeField(null=True, blank=True, db_index=True)
    learners = models.TextField(blank=True, help_text="The spec's learner types, for the search.")
    origin = models.CharField(max_length=16, choices=Origin, default=Origin.SERVER)

    # Further resource requirements
    device = models.CharField(max_length=16, default="cpu", help_text="cpu, cuda, or auto: a GPU if free.")
    min_cores = models.PositiveIntegerField(default=1)
    ranks = models.PositiveIntegerField(default=1, help_text="It takes so many GPUs, or none.")
    members = models.PositiveIntegerField(default=1, help_text="The most runs of its kin in one process.")
    kin = models.TextField(
        blank=True, help_text="Equal for runs that differ only in seeds and learners' numbers."
    )

    # Progress
    phase = models.CharField(max_length=16, blank=True, help_text="The trainer's, or `stalled`.")
    step = models.BigIntegerField(default=0)
    seconds = models.FloatField(default=0)
    resumed_at = models.JSONField(default=list, help_text="The steps at which it went on from a checkpoint.")
    summary = models.JSONField(null=True, blank=True)
    ended = models.DateTimeField(null=True, blank=True)
    untold = models.BooleanField(default=False, db_index=True, help_text="Its end is yet to be announced.")
    lease = models.PositiveIntegerField(default=0, help_text="Counts claims, and marks the files of each.")

    objects = RunManager()  # also used by related managers such as `experiment.runs`, but not by joins
    with_deleted = RunQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    def save(self, **options: Any) -> None:
        self.learners = " ".join(module["learner"]["type"] for module in self.spec["modules"].values())
        is_new = self._state.adding
        if is_new:
            self.spec, self.secrets = split_secrets(self.spec)
            self.project = self.spec.get("project", self.project)
        super().save(**options)
        if is_new:
            run_created.send(Run, run=self)

    @property
    def unmasked_spec(self) -> dict[str, Any]:
        """The spec with its secrets restored. Never include it in a response."""
        return restore_secrets(self.spec, self.secrets)

    @property
    def local(self) -> bool:
        """Whether the run trains on another machine. If so, no worker may load its spec or checkpoints."""
        return self.origin != Origin.SERVER

    @property
    def history(self) -> History:
        document = SourceHistory.objects.filter(run=self).values_list("document", flat=True).first()
        return History.model_validate(document or {})

    @property
    def invalidation_steps(self) -> list[int]:
        """The steps at which its environment's code or data changed."""
        return SourceHistory.objects.filter(run=self).values_list("lapses", flat=True).first() or []

    @property
    def imported(self) -> bool:
        return self.origin == Origin.TENSORBOARD

    def require_server_run(self) -> None:
        if self.local:
            raise refusal("this run was trained on another machine, and the server runs none of its code")

    @property
    def resumable(self) -> bool:
        return self.status in (Status.STOPPED, Status.FAILED) and not self.local

    @property
    def met_stop_at(self) -> bool:
        evaluation = EvaluationSpec.model_validate(self.spec["evaluation"])
        if evaluation.stop_at is None:
            return False
        if self.status == Status.FINISHED and self.step < self.steps:
            return True
        best = self.checkpoints.filter(best=True).values_list("score", flat=True).last()
        return best is not None and evaluation.has_reached(best, evaluation.stop_at)

    @property
    def restorable_until(self) -> datetime | None:
        return self.deleted + settings.DELETED_RUN_RETENTION if self.deleted else None


class Sender(models.Model):
    """The machine and directory that send a local run's reports, and their upload position."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="sender")
    key = models.TextField(unique=True, help_text="The member, and the run's folder.")
    group = models.TextField(db_index=True, help_text="What the seeds of one experiment share.")
    machine = models.TextField()
    heard = models.DateTimeField(db_default=Now())
    cursor = models.TextField(blank=True, help_text="The sender's own mark of the last report that it sent.")
    directory_id = models.TextField(blank=True, help_text="Of the directory that sent that report.")

    def __str__(self) -> str:
        return f"sender of run {self.run_id}"


class SourceHistory(models.Model):
    """A run's code, data and package records.

    `latest` and `lapses` duplicate parts of `document`, which includes the source texts and may be large.
    """

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="+")
    document = models.JSONField()
    latest = models.JSONField()
    lapses = models.JSONField()

    def __str__(self) -> str:
        return f"history of run {self.run_id}"


class Report(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="reports", db_index=False)
    step = models.BigIntegerField()
    seconds = models.FloatField()
    metrics = models.JSONField()

    class Meta:
        ordering = ["step"]
        constraints = [models.UniqueConstraint(fields=["run", "step"], name="one_report_per_step")]

    def __str__(self) -> str:
        return f"report of run {self.run_id} at step {self.step}"


class _UndeletedCheckpointManager(models.Manager["Checkpoint"]):
    def get_queryset(self) -> models.QuerySet["Checkpoint"]:
        return super().get_queryset().filter(run__deleted=None)


class Checkpoint(models.Model):
    """A stored checkpoint. Its file is immutable, and is valid only once this row is committed."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="checkpoints", db_index=False)
    step = models.BigIntegerField()
    file = models.FileField()
    size = models.BigIntegerField()
    replay = models.FileField(blank=True, help_text="Kept beside the latest checkpoint only.")
    replay_size = models.BigIntegerField(default=0)
    best = models.BooleanField(default=False)
    superseded_best = models.BooleanField(
        default=False, help_text="It was the best when a change of code or data invalidated the scores."
    )
    score = models.FloatField(null=True, blank=True)
    fingerprint = models.TextField(blank=True, help_text="Of a local run's, so that it is sent only once.")
    created = models.DateTimeField(auto_now_add=True)

    # The default manager. `run.checkpoints` must be complete for a deleted run, since workers delete unlisted files.
    with_deleted = models.Manager["Checkpoint"]()
    objects = _UndeletedCheckpointManager()

    class Meta:
        ordering = ["step"]
        constraints = [models.UniqueConstraint(fields=["run", "step"], name="one_checkpoint_per_step")]

    def __str__(self) -> str:
        return f"checkpoint of run {self.run_id} at step {self.step}"

    def make_download_name(self, module: str | None, suffix: str) -> str:
        return slugify(f"{self.run.name[:100]} {self.run_id} {module or ''} step {self.step}") + suffix


class LogLine(models.Model):
    """A line of a trainer's output. Ids increase monotonically, so clients use the last id as a cursor."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="log")
    text = models.TextField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.text


class Notice(models.Model):
    """A trainer's message that is shown apart from the log. Only the latest of each `kind` is stored."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="notices", db_index=False)
    kind = models.TextField()
    text = models.TextField()
    detail = models.TextField(blank=True, help_text="Such as a traceback.")

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["run", "kind"], name="one_notice_per_kind")]

    def __str__(self) -> str:
        return self.text


class Reconstruction(models.Model):
    """A module's latest image of inputs above their reconstructions."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="reconstructions", db_index=False)
    module = models.TextField()
    step = models.BigIntegerField()
    png = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "module"], name="one_image_per_module")]

    def __str__(self) -> str:
        return f"reconstruction by {self.module} of run {self.run_id}"
