"""Tests an environment with random actions: a few steps before every run, and many for a custom environment."""

import json
import math
import time
from contextlib import closing
from functools import lru_cache
from typing import Any

import numpy as np

from training.core import seeds
from training.core.errors import RunError, SpecError, prefix_error_path, refusal
from training.envs.errors import EnvErrorInfo
from training.envs.group import EnvCallbacks
from training.envs.layout import MAX_PROBE_ATTEMPTS, Layout, probe_layout
from training.envs.spaces import MASK, get_choice_counts
from training.envs.vector import Environments
from training.spec import Spec
from training.spec.environment import EnvSpec

DRY_STEPS, CHECK_STEPS = 5, 500


class RandomRollout:
    """Takes random steps, and keeps the first warning of each kind. An unrecoverable error rejects the spec."""

    def __init__(self, spec: EnvSpec) -> None:
        self.spec, self.step = spec, 0
        self._warnings: dict[str, str] = {}

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings.values())

    def run(self, steps: int, seconds: float = math.inf) -> Layout:
        """Step until `steps` or `seconds` is reached and `DRY_STEPS` consecutive steps have succeeded.

        Return the layout, or raise `SpecError` if the environment fails.
        """
        try:
            layout = probe_layout(self.spec)
            callbacks = EnvCallbacks(on_fault=self._add_error_warning, on_notice=self._add_warning)
            with closing(
                Environments(self.spec, layout, [0], max_errors=MAX_PROBE_ATTEMPTS, callbacks=callbacks)
            ) as environments:
                self._take_steps(environments, steps, time.monotonic() + seconds)
        except RunError as error:
            raise refusal(f"at step {self.step}: {error}", "env") from None
        return layout

    def _take_steps(self, environments: Environments, steps: int, deadline: float) -> None:
        rng, consecutive_successes = seed_random_actions(environments.layout), 0
        while consecutive_successes < DRY_STEPS or (self.step < steps and time.monotonic() < deadline):
            self.step += 1
            write_random_actions(environments, rng)
            previous_abort_count = environments.aborted_episode_count
            environments.step()
            consecutive_successes = (
                0 if environments.aborted_episode_count > previous_abort_count else consecutive_successes + 1
            )
            for text in environments.iter_bounds_warnings():
                self._add_warning(text)

    def _add_warning(self, text: str) -> None:
        self._warnings.setdefault(text.partition(":")[0], text)

    def _add_error_warning(self, error_info: EnvErrorInfo) -> None:
        self._warnings.setdefault(
            error_info.error, f"at step {self.step}: the environment raised {error_info.error}"
        )


def seed_random_actions(layout: Layout) -> np.random.Generator:
    """Seed the agents' action spaces, and return the generator for `write_random_actions`."""
    for agent, seed in zip(layout.agents.values(), seeds.generate_seeds(len(layout.agents), 0), strict=True):
        agent.action.seed(seed)
    return seeds.make_generator(0)


def write_random_actions(environments: Environments, rng: np.random.Generator) -> None:
    """Write a random legal action for each agent of a single sub-environment."""
    for name, agent in environments.layout.agents.items():
        mask = environments.slots.observation[name].get(MASK)
        environments.slots.action[name].flat[:] = _sample_action(agent.action, mask, rng)


def _sample_action(space: Any, mask: np.ndarray | None, rng: np.random.Generator) -> Any:
    if mask is None or not (sizes := get_choice_counts(space)):
        return space.sample()
    scores = np.split(mask[0] * rng.uniform(1, 2, sum(sizes)), np.cumsum(sizes)[:-1])
    return np.array([*map(np.argmax, scores)]) + np.ravel(getattr(space, "start", 0))


def dry_run(spec: EnvSpec) -> Layout:
    """Return the layout after `DRY_STEPS` random steps. Cached, because the builder calls it on every edit."""
    return _dry_run_cached(json.dumps(spec.document() | {"copies": 1}, sort_keys=True))


@lru_cache(maxsize=64)
def _dry_run_cached(document: str) -> Layout:
    return RandomRollout(EnvSpec.model_validate_json(document)).run(DRY_STEPS)


def try_spec(spec: Spec, seconds: float) -> tuple[Layout, list[str]]:
    """Return the training layout, and the warnings from random steps in both `env` and `evaluation.env`."""
    rollout = RandomRollout(spec.env)
    layout = rollout.run(CHECK_STEPS, seconds)
    warnings = rollout.warnings
    if spec.evaluation.env:
        rollout = RandomRollout(spec.evaluation_env)
        with prefix_error_path("evaluation"):
            rollout.run(CHECK_STEPS, seconds)
        warnings += [f"evaluation.env: {warning}" for warning in rollout.warnings]
    return layout, warnings


def check_environment(spec: EnvSpec) -> dict[str, Any]:
    """Return the step count and the problems found: exceptions, NaNs and wrong shapes, dtypes or bounds."""
    rollout, error_messages = RandomRollout(spec), []
    try:
        rollout.run(CHECK_STEPS)
    except SpecError as error:
        error_messages = [problem.message for problem in error.problems]
    return {"steps": rollout.step, "problems": rollout.warnings + error_messages}
