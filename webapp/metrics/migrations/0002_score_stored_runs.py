"""A stored run gets its evaluations from its reports and its summary, and its score from the last of them."""

from django.apps.registry import Apps
from django.db import migrations

from training.spec.metrics import as_metrics
from webapp.metrics.scores import evaluated, merit, score_name


def score_runs(apps: Apps, schema_editor: object) -> None:
    Evaluation, Score = (apps.get_model("metrics", name) for name in ("Evaluation", "Score"))
    for run in apps.get_model("runs", "Run").objects.only("spec", "summary").iterator(chunk_size=200):
        reports = run.reports.filter(metrics__has_key="evaluation/length").order_by("step")
        found = [(step, False, metrics) for step, metrics in reports.values_list("step", "metrics")]
        if run.summary and run.summary["evaluation"]:
            found.append((run.summary["steps"], True, as_metrics(run.summary["evaluation"])))
        evaluations = Evaluation.objects.bulk_create(
            Evaluation(run=run, step=step, final=final, metrics=evaluated(metrics))
            for step, final, metrics in found
        )
        name, goal = score_name(run.spec), run.spec["evaluation"]["goal"]
        if last := next((each for each in reversed(evaluations) if name in each.metrics), None):
            value = last.metrics[name]
            Score.objects.create(run=run, evaluation=last, value=value, goal=goal, merit=merit(value, goal))


class Migration(migrations.Migration):
    dependencies = [("metrics", "0001_initial"), ("runs", "0003_fill_new_spec_keys")]
    operations = [migrations.RunPython(score_runs, migrations.RunPython.noop)]
