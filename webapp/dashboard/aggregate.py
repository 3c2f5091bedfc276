"""Compares methods across environments, on scores that are normalized per environment."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from webapp.dashboard.comparison import Comparison, Group, Score
from webapp.dashboard.differences import find_differences, flatten_spec
from webapp.dashboard.indexing import as_text
from webapp.metrics import statistics
from webapp.metrics.scores import merit
from webapp.metrics.statistics import Estimate

THRESHOLDS = np.arange(51) / 50  # linspace gives 0.7000000000000001, which a score of 0.7 would miss


@dataclass
class Method:
    label: str
    colour: int
    scores: dict[str, list[float]] = field(default_factory=dict)  # by environment


@dataclass
class MethodResult:
    label: str
    colour: int
    runs: int
    environments: list[Estimate]  # of the raw scores
    iqm: Estimate
    profile: dict[
        str, list[float]
    ]  # thresholds `x`, and the fraction of runs that reach each: `value`, `low` and `high`


@dataclass
class Aggregate:
    """`standings` is empty with fewer than two `environments`, or if all of them are `tied`."""

    environments: list[str]  # the environments in which every method has scores
    left_out: list[str]
    tied: list[str] = field(default_factory=list)  # the `environments` in which all runs have the same score
    standings: list[MethodResult] = field(default_factory=list)


def aggregate_scores(comparison: Comparison) -> Aggregate:
    """Rank the methods by scores that are normalized to 0 for an environment's worst run and 1 for its best.

    An environment in which all runs tie has no such scale, so it has no effect on the ranking.
    """
    methods = _group_by_method(comparison)
    names = sorted({name for method in methods for name in method.scores})
    shared = [name for name in names if all(name in method.scores for method in methods)]
    result = Aggregate(shared, [name for name in names if name not in shared])
    if len(shared) < 2:
        return result

    bounds = {}
    for name in shared:
        signed_scores = [merit(score, comparison.goal) for method in methods for score in method.scores[name]]
        worst, best = min(signed_scores), max(signed_scores)
        if math.isclose(worst, best, rel_tol=statistics.ROUNDING_TOLERANCE):
            result.tied.append(name)
        else:
            bounds[name] = worst, best
    if not bounds:
        return result

    for method in methods:
        strata = [
            np.array(
                [(merit(score, comparison.goal) - worst) / (best - worst) for score in method.scores[name]]
            )
            for name, (worst, best) in bounds.items()
        ]
        value, low, high = statistics.compute_performance_profile(strata, THRESHOLDS).tolist()
        method_result = MethodResult(
            method.label,
            method.colour,
            runs=sum(len(method.scores[name]) for name in shared),
            environments=[
                statistics.compute_estimate(method.scores[name], comparison.statistic) for name in shared
            ],
            iqm=statistics.compute_stratified_iqm(strata),
            profile={"x": THRESHOLDS.tolist(), "value": value, "low": low, "high": high},
        )
        result.standings.append(method_result)
    result.standings.sort(key=lambda method_result: -method_result.iqm.value)
    return result


def _group_by_method(comparison: Comparison) -> list[Method]:
    scores = comparison.scores
    labelers: dict[str, Callable[[Group], str]] = {
        "settings": _make_settings_labeler(scores),
        "name": lambda group: group.runs[0].name,
        "tag": _join_tags,
    }
    methods: dict[str, Method] = {}
    for score in sorted(scores, key=lambda score: score.group.runs[0].pk):
        label = labelers[comparison.method](score.group)
        method = methods.setdefault(label, Method(label, score.group.colour))
        method.scores.setdefault(score.group.environment, []).extend(score.scores)
    return list(methods.values())


def _join_tags(group: Group) -> str:
    return ", ".join(sorted({tag.name for run in group.runs for tag in run.tags.all()})) or "untagged"


def _make_settings_labeler(scores: list[Score]) -> Callable[[Group], str]:
    """Return a function that labels a group by its learner and its distinguishing settings.

    A setting is distinguishing if it differs between groups with the same learner and environment.
    """
    runs_by_learner_and_env = defaultdict(list)
    for score in scores:
        runs_by_learner_and_env[score.group.runs[0].learners, score.group.environment].append(
            score.group.runs[:1]
        )
    keys: dict[str, set[str]] = defaultdict(set)
    for (learners, _), groups in runs_by_learner_and_env.items():
        keys[learners] |= find_differences(groups).keys() - {"seed"}

    def format_label(group: Group) -> str:
        run = group.runs[0]
        settings = dict(flatten_spec(run.spec))
        assignments = [
            f"{key.rpartition('.')[2]}={as_text(settings.get(key))}" for key in sorted(keys[run.learners])
        ]
        return " ".join([run.learners.upper(), *assignments])

    return format_label
