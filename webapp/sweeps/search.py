"""Samples a sweep's next point. The Optuna study is rebuilt from the stored trials on each call."""

from itertools import islice, product

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from webapp.sweeps.models import Trial
from webapp.sweeps.plan import Parameter, Plan

TPE_STARTUP_TRIALS = 5

OPTUNA_STATES: dict[str, TrialState] = {
    Trial.Status.RUNNING: TrialState.RUNNING,
    Trial.Status.FINISHED: TrialState.COMPLETE,
    Trial.Status.PRUNED: TrialState.PRUNED,
}

optuna.logging.set_verbosity(optuna.logging.WARNING)


def sample_next_point(plan: Plan, trials: list[Trial], seed: int) -> list[float]:
    if plan.method == "grid":
        grid = product(*(range(len(parameter.values_or_bounds)) for parameter in plan.parameters))
        return list(next(islice(grid, len(trials), None)))
    seed = (seed * 1_000_003 + len(trials)) % 2**32  # a constant seed would repeat the same point
    sampler = (
        optuna.samplers.TPESampler(seed=seed, n_startup_trials=TPE_STARTUP_TRIALS, constant_liar=True)
        if plan.method == "tpe"
        else optuna.samplers.RandomSampler(seed)
    )
    study = optuna.create_study(direction=plan.goal, sampler=sampler)
    study.add_trials(_to_frozen_trial(plan, trial) for trial in trials if trial.status in OPTUNA_STATES)
    samples = study.ask(_make_search_space(plan)).params
    return [parameter.round_sample(samples[parameter.key]) for parameter in plan.parameters]


def _make_distribution(parameter: Parameter) -> BaseDistribution:
    if parameter.values:  # by index, because Optuna accepts no lists or mappings as choices
        return CategoricalDistribution(list(range(len(parameter.values))))
    low, high = parameter.values_or_bounds
    return (IntDistribution if parameter.integer else FloatDistribution)(low, high, log=parameter.log)


def _make_search_space(plan: Plan) -> dict[str, BaseDistribution]:
    return {parameter.key: _make_distribution(parameter) for parameter in plan.parameters}


def _to_frozen_trial(plan: Plan, trial: Trial) -> FrozenTrial:
    space = _make_search_space(plan)
    return optuna.trial.create_trial(
        state=OPTUNA_STATES[trial.status],
        params=dict(zip(space, trial.point, strict=True)),
        distributions=space,
        value=trial.score if trial.status == Trial.Status.FINISHED else None,
        # TPE ranks pruned trials by this value, below all finished trials.
        intermediate_values={} if trial.score is None else {0: trial.score},
    )
