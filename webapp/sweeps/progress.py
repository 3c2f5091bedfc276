"""Advances a sweep: scores and prunes its trials, and starts new ones. Idempotent on any worker."""

from statistics import fmean
from typing import Any

from django.conf import settings
from django.db import transaction

from training.spec import SpecError
from webapp.metrics.scores import get_final_metric
from webapp.runs import services as runs
from webapp.runs.models import Source, Status
from webapp.sweeps import pruning, search, services
from webapp.sweeps.models import Sweep, Trial


def advance_sweep(sweep_id: int) -> None:
    while True:
        with transaction.atomic():
            if not (sweep := Sweep.objects.select_for_update().filter(pk=sweep_id).first()):
                return
            if not sweep.owner.is_active:
                services.stop_sweep(sweep.owner, sweep, f"Its owner, {sweep.owner}, is no longer a member.")
            trials = list(sweep.trials.all())
            _update_sweep(sweep, trials)
        if sweep.status != Sweep.Status.RUNNING or len(trials) == sweep.plan.trial_count:
            return
        available_count = min(
            sweep.plan.at_once - len(_get_running_trials(trials)), sweep.plan.trial_count - len(trials)
        )
        if available_count <= 0:
            return
        new_trials: list[Trial] = []
        for _ in range(min(available_count, settings.MAX_RUN_BATCH_SIZE)):
            previous_trials = [*trials, *new_trials]
            new_trials.append(
                Trial(
                    sweep=sweep,
                    number=len(previous_trials) + 1,
                    point=search.sample_next_point(sweep.plan, previous_trials, sweep.seed),
                )
            )
        _start_trials(sweep, new_trials)


def mark_trial_for_rescoring(run_id: int, **kwargs: Any) -> None:
    """Have the run's trial scored again, because a user may resume its runs. Finished trials are exempt."""
    trials = Trial.objects.filter(experiment__runs=run_id, settled=True)
    trials.exclude(status=Trial.Status.FINISHED).update(settled=False)


def _get_running_trials(trials: list[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.status == Trial.Status.RUNNING]


def _update_sweep(sweep: Sweep, trials: list[Trial]) -> None:
    for trial in trials:
        if not trial.settled:
            _update_trial(trial)
    if sweep.plan.prune:
        for trial in pruning.find_trials_to_prune(sweep, trials):
            services.end_trial(trial, Trial.Status.PRUNED)
    is_complete = len(trials) == sweep.plan.trial_count and all(trial.settled for trial in trials)
    if is_complete and sweep.status != Sweep.Status.STOPPED:
        previous_status = sweep.status
        if any(trial.status == Trial.Status.FINISHED for trial in trials):
            sweep.status, sweep.reason = Sweep.Status.FINISHED, ""
        else:
            sweep.status, sweep.reason = Sweep.Status.FAILED, "None of its trials finished."
        sweep.announcement_pending |= sweep.status != previous_status
        sweep.save()


def _update_trial(trial: Trial) -> None:
    """Update the score and status. A trial whose runs all finish is finished, even if it was just stopped."""
    sweep, trial_runs = trial.sweep, trial.get_runs()
    scores = [score for run in trial_runs if (score := get_final_metric(run, sweep.metric)) is not None]
    trial.score = fmean(scores) if scores else None
    trial.settled = not any(run.active for run in trial_runs)
    has_missing_runs = len(trial_runs) < sweep.plan.seeds

    if not has_missing_runs and all(run.status == Status.FINISHED for run in trial_runs):
        if len(scores) == len(trial_runs):
            trial.status, trial.error = Trial.Status.FINISHED, ""
        else:
            trial.status, trial.error = Trial.Status.FAILED, f"A run reported no {sweep.metric}."
    elif trial.status == Trial.Status.RUNNING:
        if failed_run := next((run for run in trial_runs if run.status == Status.FAILED), None):
            trial.error = f"Seed {failed_run.seed} failed: {failed_run.error}"
            services.end_trial(trial, Trial.Status.FAILED)
        elif has_missing_runs or any(run.status == Status.STOPPED for run in trial_runs):
            trial.error = "One of its runs was stopped or deleted."
            services.end_trial(trial, Trial.Status.STOPPED)
    trial.save()


def _start_trials(sweep: Sweep, trials: list[Trial]) -> None:
    """Queue `trials` in one transaction, so that a worker can batch their runs.

    Validation is slow, so it happens before the sweep is locked.
    """
    checked_specs = [_check_trial(trial) for trial in trials]
    with transaction.atomic():
        locked = Sweep.objects.select_for_update(of=["self"])
        still_running = locked.filter(pk=sweep.pk, status=Sweep.Status.RUNNING, owner__is_active=True)
        if not still_running.first() or sweep.trials.filter(number=trials[0].number).exists():
            return
        for trial, checked_spec in zip(trials, checked_specs, strict=True):
            if checked_spec:
                spec, description, sources = checked_spec
                first_run, *_ = runs.create_experiment(
                    sweep.owner, spec, description, sweep.plan.seeds, sources
                )
                trial.experiment = first_run.experiment
            trial.save()


def _check_trial(trial: Trial) -> tuple[runs.Document, runs.Document, dict[str, str]] | None:
    """Return the trial's spec, description and sources, or mark it failed and return None if it is invalid."""
    try:
        spec, description = runs.check_spec(services.build_trial_spec(trial))
        # Reuse earlier trials' files, so that all start from the same weights even if the source run changes.
        sources = Source.objects.filter(experiment__in=trial.sweep.trials.values("experiment"))
        return spec, description, runs.find_sources(spec, dict(sources.values_list("reference", "file")))
    except SpecError as error:
        trial.status, trial.error, trial.settled = Trial.Status.FAILED, str(error), True
        return None
