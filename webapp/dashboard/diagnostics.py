"""Detects common training problems from a run's metrics.

Each check reads a complete, downsampled series, and reports only a persistent pattern.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from training.spec import SpecError, validate
from training.spec.experiment import EvaluationSpec
from training.spec.learners import TRPO
from webapp.metrics import series
from webapp.metrics.bins import COUNT, HIGH, STEP, VALUE, Bins
from webapp.metrics.ingest import RETURN
from webapp.metrics.models import Digest
from webapp.runs.models import Run

MIN_REPORTS = 8
WINDOW = series.Window(points=100)


@dataclass(frozen=True)
class Notice:
    kind: str
    module: str
    metric: str
    title: str
    finding: str
    setting: str
    advice: str


class CheckInput(NamedTuple):
    """The metrics and settings of one module that a check reads."""

    bins: Bins  # of the check's own metric
    learner: dict[str, Any]
    shared: bool  # whether policy and critic share an encoder
    kl_limit: float | None
    returns: Bins
    steps_per_iteration: int
    solved: bool

    @property
    def values(self) -> np.ndarray:
        return self.bins[:, VALUE]

    @property
    def recent(self) -> Bins:
        """The bins of the last quarter of the run, and at least four."""
        return self.bins[-max(len(self.bins) // 4, 4) :]


class Finding(NamedTuple):
    text: str
    key: str  # the learner setting to change
    advice: str


def _check_kl(inputs: CheckInput) -> Finding | None:
    if inputs.learner["type"] not in ("ppo", "trpo"):
        return None
    bound = 4 * inputs.kl_limit if inputs.kl_limit else 0.2
    excessive_values = inputs.values[inputs.values > bound]
    if len(excessive_values) < max(len(inputs.values) / 5, 3):
        return None
    reference = f"its limit is {inputs.kl_limit:.3g}" if inputs.kl_limit else "0.01 to 0.03 is usual"
    text = f"Many updates had a KL divergence of about {np.median(excessive_values):.3g}, where {reference}."
    return Finding(text, "kl_slack" if inputs.learner["type"] == "trpo" else "lr", "Lower")


def _check_entropy(inputs: CheckInput) -> Finding | None:
    if "entropy" not in inputs.learner or inputs.solved:
        return None
    first, recent = inputs.values[0], inputs.recent[:, VALUE]
    is_deterministic = (
        recent.min() >= 0 and np.median(recent) < 0.02
    )  # discrete actions: entropy ends at zero
    is_narrow = np.median(recent) < -2 * max(
        first, 1
    )  # Gaussian actions: a standard deviation near 1% of the initial one
    if not (is_deterministic or is_narrow):
        return None
    text = f"Entropy is down to {np.median(recent):.3g}, so the policy has stopped exploring."
    return Finding(text, "entropy", "Unless the task is solved, raise")


def _check_explained_variance(inputs: CheckInput) -> Finding | None:
    # Once a task is solved its returns may not vary at all, so a critic that was ever accurate passes.
    was_accurate = inputs.bins[:, HIGH].max() > 0.3 or np.quantile(inputs.values, 0.9) > 0.05
    if was_accurate or inputs.bins[:, COUNT].sum() < 3 * MIN_REPORTS:
        return None
    text = (
        f"Explained variance has stayed near {np.median(inputs.values):.2g}, so advantages are mostly noise."
    )
    return Finding(text, "value_weight" if inputs.shared else "lr_vf", "Scale large rewards down, or raise")


def _check_line_search(inputs: CheckInput) -> Finding | None:
    span = inputs.recent[-1] - inputs.recent[0]
    iteration_count = max(span[STEP] / inputs.steps_per_iteration, 1)
    if span[VALUE] < iteration_count / 2:
        return None
    text = f"The line search rejected {min(span[VALUE] / iteration_count, 1):.0%} of the recent steps."
    return Finding(text, "max_kl", "Allow more line_search_steps, or lower")


def _check_q_values(inputs: CheckInput) -> Finding | None:
    largest = np.abs(inputs.returns[:, VALUE]).max(initial=0)
    magnitude = np.median(np.abs(inputs.recent[:, VALUE]))
    if not len(inputs.returns) or magnitude < 10 * max(largest, 20):
        return None
    text = f"Q values have grown to {magnitude:.3g} in magnitude, and returns only to {largest:.3g}."
    return Finding(
        text, "lr" if inputs.learner["type"] == "dqn" else "lr_vf", "Keep gamma below 1, and lower"
    )


CHECKS: dict[str, tuple[str, Callable[[CheckInput], Finding | None]]] = {
    "kl": ("KL divergence is too high", _check_kl),
    "entropy": ("Entropy has collapsed", _check_entropy),
    "explained_variance": ("Explained variance is near zero", _check_explained_variance),
    "refused_steps": ("Trust-region steps are being rejected", _check_line_search),
    "q_value": ("Q values are diverging", _check_q_values),
}


def _is_solved(run: Run) -> bool:
    evaluation = EvaluationSpec.model_validate(run.spec["evaluation"])
    if evaluation.stop_at is None or not hasattr(run, "score"):
        return False
    return evaluation.has_reached(run.score.value, evaluation.stop_at)


def _is_valid_spec(spec: dict[str, Any]) -> bool:
    try:
        return validate(spec).document() == spec
    except SpecError:
        return False


def diagnose_run(run: Run, digest: Digest) -> list[Notice]:
    """Return a notice for each detected problem.

    The list is empty for a local run whose spec this server cannot validate, such as an imported run or one
    that needs a user's plugin.
    """
    if run.local and not _is_valid_spec(run.spec):
        return []
    spec = run.spec
    checked_metrics = {
        metric: (module, kind)
        for module in sorted(spec["modules"])
        for kind in CHECKS
        if (metric := f"module/{module}/{kind}") in digest.latest
    }
    returns = {
        module: module_return if (module_return := f"module/{module}/return") in digest.latest else RETURN
        for module in spec["modules"]
    }
    history = series.read_series(digest, {*checked_metrics, *returns.values()}, WINDOW)
    solved = _is_solved(run)
    notices = []
    for metric, (module, kind) in checked_metrics.items():
        if len(history[metric]) < MIN_REPORTS:
            continue
        settings = spec["modules"][module]
        title, check = CHECKS[kind]
        inputs = CheckInput(
            bins=history[metric],
            learner=settings["learner"],
            shared=settings["network"]["shared"],
            kl_limit=digest.latest.get(f"module/{module}/kl_limit"),
            returns=history[returns[module]],
            steps_per_iteration=(spec["rollout"] or TRPO.rollout) * spec["env"]["copies"],
            solved=solved,
        )
        if finding := check(inputs):
            setting = f"modules.{module}.learner.{finding.key}"
            notices.append(Notice(kind, module, metric, title, finding.text, setting, finding.advice))
    return notices
