"""Data derived from a run's reports: evaluations, the score, and precomputed series for charts."""

from typing import Literal

from django.db import models

from webapp.runs.models import Run

Goal = Literal["maximize", "minimize"]


class Evaluation(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="evaluations", db_index=False)
    step = models.BigIntegerField()
    final = models.BooleanField(
        help_text="Made as the run ended, on fresh episodes. A periodic one may have ended it by luck."
    )
    metrics = models.JSONField(help_text="By their reported names.")

    class Meta:
        ordering = ["step", "final"]
        constraints = [models.UniqueConstraint(fields=["run", "step", "final"], name="evaluation_once")]

    def __str__(self) -> str:
        return f"evaluation of run {self.run_id} at step {self.step}"


class Score(models.Model):
    """The spec's `evaluation.metric` in the run's last evaluation. A run that had none has no score."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="score")
    evaluation = models.OneToOneField(Evaluation, models.CASCADE, related_name="+")
    value = models.FloatField()
    goal = models.CharField(max_length=16)
    merit = models.FloatField(help_text="The value, signed so that higher is better. Lists sort by it.")

    def __str__(self) -> str:
        return f"score of run {self.run_id}"

    @property
    def step(self) -> int:
        return self.evaluation.step


class Digest(models.Model):
    """A one-row summary of a run's reports. Readers stop at its steps, so they need no lock."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="digest")
    revision = models.PositiveIntegerField(default=0, help_text="Rises when reports are dropped.")
    step = models.BigIntegerField(default=-1, help_text="Of the last report.")
    fine_step = models.BigIntegerField(default=-1, help_text="Of the last report in a fine block.")
    coarse_step = models.BigIntegerField(default=-1, help_text="Of the last report in a coarse block.")
    episode_return = models.FloatField(null=True)
    sparkline = models.BinaryField(default=b"", help_text="Bins of the episode return.")
    latest = models.JSONField(default=dict, help_text="The last value of each metric.")

    class Meta:
        db_table = "dashboard_digest"

    def __str__(self) -> str:
        return f"digest of run {self.run_id}"

    @classmethod
    def get_or_build(cls, run_id: int) -> "Digest":
        return cls.objects.filter(run_id=run_id).first() or cls(run_id=run_id)


class Block(models.Model):
    """One metric over a range of reports, as float64: every point in a fine block, bins in a coarse one.

    All blocks of a range have the same bounds, even if only some of its reports contain their metric.
    """

    run = models.ForeignKey(Run, models.CASCADE, related_name="blocks", db_index=False)
    metric = models.TextField()
    coarse = models.BooleanField()
    first_step = models.BigIntegerField()
    last_step = models.BigIntegerField()
    first_seconds = models.FloatField()
    last_seconds = models.FloatField()
    data = models.BinaryField()

    class Meta:
        db_table = "dashboard_block"
        constraints = [
            models.UniqueConstraint(fields=["run", "metric", "coarse", "last_step"], name="block_once")
        ]

    def __str__(self) -> str:
        return f"{self.metric} of run {self.run_id} up to step {self.last_step}"
