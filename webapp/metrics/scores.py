"""Derives a run's evaluations and score from its reports and summary.

Migrations import `score_name`, `merit` and `evaluated`, so these names must not change.
"""

import math
from collections.abc import Iterable
from typing import Any

from training.spec.experiment import get_reported_name
from training.spec.metrics import as_metrics
from webapp.metrics.models import Evaluation, Goal, Score
from webapp.metrics.reports import ReportRow
from webapp.runs.models import Run

Curve = dict[int, float]  # values by step, in ascending step order


def score_name(spec: dict[str, Any]) -> str:
    """Return the reported name of the spec's `evaluation.metric`."""
    return get_reported_name(spec["evaluation"]["metric"])


def merit(value: float, goal: Goal) -> float:
    """Return `value`, signed so that higher is better."""
    return value if goal == "maximize" else -value


def evaluated(metrics: dict[str, Any]) -> dict[str, float]:
    """Return the finite evaluation metrics among `metrics`."""
    return {
        name: value
        for name, value in metrics.items()
        if name.startswith("evaluation/") and value is not None and math.isfinite(value)
    }


def add_reports(run_id: int, reports: Iterable[ReportRow]) -> None:
    """Store the periodic evaluations in `reports`, and update the score. This is idempotent."""
    evaluations = [
        Evaluation(run_id=run_id, step=report.step, final=False, metrics=metrics)
        for report in reports
        if (metrics := evaluated(report.metrics))
    ]
    if evaluations:
        Evaluation.objects.bulk_create(evaluations, ignore_conflicts=True)
        _update_score(run_id)


def add_summary(run_id: int, **signal: Any) -> None:
    summary = Run.objects.values_list("summary", flat=True).get(pk=run_id)
    if summary and summary["evaluation"]:
        metrics = evaluated(as_metrics(summary["evaluation"]))
        Evaluation.objects.update_or_create(
            {"metrics": metrics}, run_id=run_id, step=summary["steps"], final=True
        )
        _update_score(run_id)


def truncate_evaluations(run_id: int, step: int, **signal: Any) -> None:
    """Delete the evaluations after `step`, and update the score."""
    Evaluation.objects.filter(run_id=run_id, step__gt=step).delete()
    _update_score(run_id)


def _update_score(run_id: int) -> None:
    spec = Run.objects.values_list("spec", flat=True).get(pk=run_id)
    name, goal = score_name(spec), spec["evaluation"]["goal"]
    last = Evaluation.objects.filter(run_id=run_id, metrics__has_any_keys=[name, "evaluation/errors"]).last()
    if last and name not in last.metrics:
        # Aborted episodes left it without a score, and an earlier error-free evaluation would be a biased one.
        Score.objects.filter(run_id=run_id).delete()
    elif last:
        value = last.metrics[name]
        Score(run_id=run_id, evaluation=last, value=value, goal=goal, merit=merit(value, goal)).save()


def get_final_metric(run: Run, metric: str) -> float | None:
    """Return `metric` from the evaluation that scores the run, or None."""
    return run.score.evaluation.metrics.get(metric) if hasattr(run, "score") else None


def get_evaluation_curves(runs: Iterable[Run], metric: str) -> dict[int, Curve]:
    """Return each run's periodic evaluations of `metric`, by run id."""
    curves_by_run: dict[int, Curve] = {run.pk: {} for run in runs}
    periodic = Evaluation.objects.filter(run__in=list(curves_by_run), final=False)
    for run_id, step, metrics in periodic.values_list("run", "step", "metrics"):
        if metric in metrics:
            curves_by_run[run_id][step] = metrics[metric]
    return curves_by_run
