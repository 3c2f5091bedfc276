"""Creates announcements: one per run, experiment or sweep that has ended or stalled."""

from collections import Counter
from statistics import fmean
from textwrap import shorten

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.urls import reverse

from webapp.dashboard.templatetags.dashboard import number
from webapp.metrics.scores import score_name
from webapp.news import delivery
from webapp.news.models import Announcement
from webapp.runs.models import Run, Status
from webapp.sweeps.models import Sweep, Trial

MAX_ERROR_LENGTH = 400


def collect_announcements() -> None:
    """Create the pending announcements. Idempotent, also across servers."""
    for run in Run.objects.running().filter(phase="stalled"):
        _announce_stall(run)
    for sweep_id in Sweep.objects.filter(announcement_pending=True).values_list("pk", flat=True):
        _announce_sweep_end(sweep_id)
    # A sweep's announcement covers these runs. A run that is resumed after it gets a separate one.
    covered_trials = Trial.objects.filter(
        Q(sweep__status=Sweep.Status.RUNNING) | Q(sweep__announcement_pending=True) | Q(settled=False)
    )
    ended_runs = Run.objects.filter(untold__in=[True]).exclude(experiment__trial__in=covered_trials)
    for run in {run.experiment_id: run for run in ended_runs.only("experiment", "name")}.values():
        _announce_experiment_end(run)


def _get_sweep_subject(sweep: Sweep) -> tuple[str, str]:
    """Return the name and page path under which `sweep` is announced."""
    return f"Sweep {sweep.name}", reverse("sweeps:sweep", args=[sweep.pk])


def _get_experiment_subject(run: Run) -> tuple[str, str]:
    """Return the name and page path of the experiment of `run`, or of `run` if it is the only seed."""
    if Run.objects.filter(experiment=run.experiment_id).count() > 1:
        return f"Experiment {run.experiment.name}", reverse("dashboard:experiment", args=[run.experiment_id])
    return f"Run {run.name} #{run.pk}", reverse("dashboard:run", args=[run.pk])


def _announce_stall(run: Run) -> None:
    sweep = Sweep.objects.filter(trials__experiment=run.experiment_id).first()
    name, path = _get_sweep_subject(sweep) if sweep else _get_experiment_subject(run)
    body = f"Run #{run.pk} has made no progress since step {run.step:,}. Its environment may hang."
    fields = {"owner": run.owner, "title": f"{name} has stalled", "body": body}
    with transaction.atomic():
        announcement, created = Announcement.objects.get_or_create(
            fields | {"path": reverse("dashboard:run", args=[run.pk])}, once=f"{path}:{run.lease}"
        )
        if created:
            delivery.enqueue_deliveries(announcement)


@transaction.atomic
def _announce_sweep_end(sweep_id: int) -> None:
    """Announce the sweep's status once all its trials are scored, unless a user stopped it."""
    sweep = Sweep.objects.select_for_update().filter(pk=sweep_id, announcement_pending=True).first()
    if not sweep or sweep.trials.filter(settled=False).exists():
        return
    Sweep.objects.filter(pk=sweep_id).update(announcement_pending=False)
    sweep.clear_run_announcements()
    if sweep.status == Sweep.Status.STOPPED and not sweep.reason:
        return
    trials = list(sweep.trials.all())
    failed_trials = [trial for trial in trials if trial.status == Trial.Status.FAILED]
    lines = [sweep.reason] if sweep.reason else []
    lines += _format_status_counts([trial.status for trial in trials], "trials")
    outcome = f"has {sweep.status}"
    if sweep.status == Sweep.Status.FINISHED:
        if failed_trials:
            outcome = "has ended with failures"
        if best := sweep.best:
            lines.append(f"Best {sweep.metric}: {number(best.score)}, with {best}.")
    lines += [_format_failure(f"Trial {trial.number}", trial.error) for trial in failed_trials[:1]]
    _create_announcement(sweep.owner, _get_sweep_subject(sweep), outcome, lines)


def _announce_experiment_end(ended_run: Run) -> None:
    """Announce the experiment of `ended_run` once no run of it is active, unless runs were only stopped."""
    experiment_runs = Run.objects.filter(experiment=ended_run.experiment_id)
    if experiment_runs.active().exists():
        return
    with transaction.atomic():
        unannounced_runs = experiment_runs.filter(untold=True)
        new_statuses = set(unannounced_runs.values_list("status", flat=True))
        if not unannounced_runs.update(untold=False) or new_statuses == {Status.STOPPED}:
            return
        runs = list(experiment_runs.select_related("score").order_by("pk"))
        statuses = [run.status for run in runs]
        failed_runs = [run for run in runs if run.status == Status.FAILED]
        lines = [
            *(_format_status_counts(statuses, "runs") or [f"It took {runs[0].step:,} steps."]),
            *_format_scores(runs),
            *(_format_failure(f"Run #{run.pk}", run.error) for run in failed_runs[:1]),
        ]
        subject = _get_experiment_subject(ended_run)
        _create_announcement(runs[0].owner, subject, _format_outcome(set(statuses)), lines)


def _create_announcement(owner: User, subject: tuple[str, str], outcome: str, lines: list[str]) -> None:
    name, path = subject
    delivery.enqueue_deliveries(
        Announcement.objects.create(owner=owner, title=f"{name} {outcome}", body="\n".join(lines), path=path)
    )


def _format_outcome(statuses: set[str]) -> str:
    if len(statuses) == 1:
        return f"has {next(iter(statuses))}"
    return "has ended with failures" if Status.FAILED in statuses else "has ended with stopped runs"


def _format_status_counts(statuses: list[str], plural_noun: str) -> list[str]:
    """Return one line with the count of each status, or no line for fewer than two `statuses`."""
    counts = ", ".join(f"{count} {status}" for status, count in sorted(Counter(statuses).items()))
    return [f"Of {len(statuses)} {plural_noun}: {counts}."] if len(statuses) > 1 else []


def _format_failure(name: str, error: str) -> str:
    return f"{name} failed: {shorten(error, MAX_ERROR_LENGTH)}"


def _format_scores(runs: list[Run]) -> list[str]:
    """Return one line with the scores of the finished `runs`, or no line if none has a score."""
    metric = score_name(runs[0].spec)
    scores = [run.score.value for run in runs if hasattr(run, "score") and run.status == Status.FINISHED]
    if len(scores) > 1:
        return [
            f"Mean {metric}: {number(fmean(scores))}, from {number(min(scores))} to {number(max(scores))}."
        ]
    return [f"Its {metric} is {number(score)}." for score in scores]
