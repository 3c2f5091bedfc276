"""A run's tags, note and indexed settings."""

from django.db import models

from webapp.runs.models import Run


class Tag(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="tags", db_index=False)
    name = models.TextField(db_index=True)

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["run", "name"], name="tag_once_per_run")]

    def __str__(self) -> str:
        return self.name


class Note(models.Model):
    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="note")
    text = models.TextField()

    def __str__(self) -> str:
        return self.text


class SettingKey(models.Model):
    name = models.TextField(unique=True, help_text="With dots.")

    def __str__(self) -> str:
        return self.name


class Setting(models.Model):
    pk = models.CompositePrimaryKey("run", "key")
    run = models.ForeignKey(Run, models.CASCADE, related_name="+", db_index=False)
    key = models.ForeignKey(SettingKey, models.PROTECT, related_name="+", db_index=False)
    text = models.TextField()
    number = models.FloatField(null=True)

    class Meta:
        indexes = [models.Index(fields=["key", "run", "number", "text"], name="setting_by_key")]

    def __str__(self) -> str:
        return self.text
