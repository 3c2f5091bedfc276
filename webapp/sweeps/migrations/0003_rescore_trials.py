"""Ended trials take their runs' scores, and a sweep in which no trial finished has failed."""

from statistics import fmean

from django.apps.registry import Apps
from django.db import migrations


def rescore(apps: Apps, schema_editor: object) -> None:
    Sweep, Trial = (apps.get_model("sweeps", name) for name in ("Sweep", "Trial"))
    Run, Score = apps.get_model("runs", "Run"), apps.get_model("metrics", "Score")
    for trial in Trial.objects.exclude(status="running").select_related("sweep"):
        runs = Run.objects.filter(experiment=trial.experiment_id)
        statuses = list(runs.values_list("status", flat=True))
        evaluations = Score.objects.filter(run__in=runs).values_list("evaluation__metrics", flat=True)
        scores = [metrics[trial.sweep.metric] for metrics in evaluations if trial.sweep.metric in metrics]
        seeds = trial.sweep.plan_document["seeds"]

        finished = trial.status == "finished"
        trained_further = any(run.evaluations.filter(final=False).count() > len(trial.curve) for run in runs)
        if scores and len(statuses) == seeds and not (finished and trained_further):
            trial.score = fmean(scores)
        if statuses == ["finished"] * seeds and len(scores) == seeds:
            trial.status, trial.error = "finished", ""
        trial.settled = finished or not {"queued", "running"} & set(statuses)
        trial.save()
    fruitless = Sweep.objects.filter(status="finished").exclude(trials__status="finished")
    fruitless.update(status="failed", reason="None of its trials finished.")


class Migration(migrations.Migration):
    dependencies = [("sweeps", "0002_settle_trials"), ("metrics", "0002_score_stored_runs")]
    operations = [migrations.RunPython(rescore, migrations.RunPython.noop)]
