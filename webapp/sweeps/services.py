"""User actions on sweeps, shared by the pages and the API."""

from typing import Any

from django.contrib.auth.models import AnonymousUser, User
from django.db import transaction

from training.core.errors import Problem, SpecError, prefix_error_path, refusal
from training.core.redaction.documents import split_secrets
from training.spec import read_document, with_settings
from training.spec.documents import validate_section
from webapp.metrics.scores import score_name
from webapp.runs import services as runs
from webapp.runs.models import Run, RunQuerySet, Status
from webapp.sweeps.models import Sweep, Trial
from webapp.sweeps.plan import Plan
from webapp.sweeps.wake import wake_workers


def create_sweep(owner: User, text: str, plan_document: Any) -> Sweep:
    """Start a sweep over the spec in `text`, after validating each listed value and range bound."""
    plan = validate_section(Plan, plan_document)
    with prefix_error_path("spec"):
        spec, _ = runs.check_spec(text=text)
        runs.find_sources(spec)
    _check_values(read_document(text), plan)
    if "goal" not in plan.model_fields_set:
        plan = plan.model_copy(update={"goal": spec["evaluation"]["goal"]})
    sweep = Sweep.objects.create(
        owner=owner,
        name=spec["name"] or spec["env"]["id"],
        project=spec["project"],
        text=text,
        env_id=spec["env"]["id"],
        seed=spec["seed"],
        metric=score_name(spec),
        plan_document=plan.document(),
    )
    transaction.on_commit(wake_workers, robust=True)
    return sweep


def _check_values(document: dict[str, Any], plan: Plan) -> None:
    """Validate one parameter at a time, with the preceding parameters set to their first values."""
    for index, parameter in enumerate(plan.parameters):
        with prefix_error_path("parameters", index):
            for value in parameter.values_or_bounds:
                if split_secrets({parameter.key: value})[1]:
                    raise refusal(
                        "a swept value is shown to every user, so it must not contain a secret", "values"
                    )
                _check_value(document, parameter.key, value, f"for the value {value}")
            for value in parameter.fractional_samples:
                advice = 'for integers choose "between, integers", or set integer: true'
                _check_value(document, parameter.key, value, f"the range includes {value}; {advice}")
        document = with_settings(document, [(parameter.key, parameter.values_or_bounds[0])])


def _check_value(document: dict[str, Any], key: str, value: Any, hint: str) -> None:
    try:
        spec, _ = runs.check_spec(with_settings(document, [(key, value)]))
        runs.find_sources(spec)
    except SpecError as error:
        raise SpecError(Problem((), f"{problem} ({hint})") for problem in error.problems) from None


def build_trial_spec(trial: Trial) -> dict[str, Any]:
    sweep = trial.sweep
    overrides = {
        "name": f"{sweep.name[:180]} {trial}",
        "project": sweep.project,
        "evaluation.goal": sweep.plan.goal,
    }
    return with_settings(read_document(sweep.text), (trial.settings | overrides).items())


def move_sweeps_with_runs(runs: RunQuerySet, project: str, **kwargs: Any) -> None:
    Sweep.objects.filter(trials__experiment__runs__in=runs).update(project=project)


def end_trial(trial: Trial, status: Trial.Status) -> None:
    """End a trial early, and stop its runs."""
    trial.status = status
    trial.save()
    for run in Run.objects.active().filter(experiment=trial.experiment_id):
        runs.stop_run(trial.sweep.owner, run)


def stop_sweep(user: User | AnonymousUser, sweep: Sweep, reason: str = "") -> None:
    """Stop the running trials and start no new ones. Idempotent."""
    sweep.require_editor(user)
    with transaction.atomic():
        running = Sweep.objects.filter(pk=sweep.pk, status=Sweep.Status.RUNNING)
        running.update(status=Sweep.Status.STOPPED, reason=reason, announcement_pending=True)
        for trial in sweep.trials.filter(status=Trial.Status.RUNNING):
            end_trial(trial, Trial.Status.STOPPED)
    sweep.refresh_from_db()


def resume_sweep(user: User, sweep: Sweep) -> None:
    """Resume the trials that `stop_sweep` interrupted, then start the remaining ones. Idempotent."""
    sweep.require_editor(user)
    with transaction.atomic():
        locked_sweep = Sweep.objects.select_for_update().get(pk=sweep.pk)
        if locked_sweep.status in (Sweep.Status.FINISHED, Sweep.Status.FAILED):
            raise runs.Conflict("The sweep has run all of its trials.")
        if locked_sweep.status == Sweep.Status.STOPPED:
            _resume_trials(user, locked_sweep)
            locked_sweep.status, locked_sweep.reason = Sweep.Status.RUNNING, ""
            locked_sweep.announcement_pending = False
            if not locked_sweep.owner.is_active:
                locked_sweep.owner = user
            locked_sweep.save()
            transaction.on_commit(wake_workers, robust=True)
    sweep.refresh_from_db()


def _resume_trials(user: User, sweep: Sweep) -> None:
    """Resume the stopped trials, except those with an error: they ended before the sweep was stopped."""
    trials = sweep.trials.filter(status=Trial.Status.STOPPED, error="")
    trial_runs = list(Run.objects.filter(experiment__trial__in=trials).order_by("id"))
    if any(run.stop_requested for run in trial_runs):
        raise runs.Conflict("The sweep's runs are still stopping. Resume it once they have stopped.")
    for run in trial_runs:
        if run.status == Status.STOPPED:
            runs.resume_run(user, run)
    trials.update(status=Trial.Status.RUNNING, settled=False)


def delete_sweep(user: User | AnonymousUser, sweep: Sweep) -> None:
    """Stop and delete the sweep. Its runs are not deleted."""
    with transaction.atomic():
        stop_sweep(user, sweep)
        sweep.clear_run_announcements()
        sweep.delete()
