"""Variants of CartPole that are hard on running statistics. None of them changes the optimal policy."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

# Functions of a value and the number of steps that one sub-environment has taken.
REWARD_CHANGES: dict[str, Callable[[float, int], float]] = {
    "reward-outlier": lambda reward, step: reward - 1e4 * (step == 50),
    # The sign alternates, since a negative mean reward would make it optimal to fall.
    "recurring-reward-outliers": lambda reward, step: (
        reward - 1e4 * (step % 500 == 50) * (-1) ** (step // 500)
    ),
    "shrinking-rewards": lambda reward, step: reward * 1e3 ** max(1 - step / 500, 0),
    "growing-rewards": lambda reward, step: reward * 1e-3 ** max(1 - step / 500, 0),
}
OBSERVATION_CHANGES: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "observation-outlier": lambda observation, step: observation + 1e4 * (step == 50),
    "rare-features": lambda observation, step: np.append(
        observation, [step % 211 == 0, step % 307 // 306 / 2]
    ),
    "drifting-feature": lambda observation, step: np.append(observation, step / 2500),
}
CONSTANT_FEATURES = "constant-features"
VARIANTS = (*REWARD_CHANGES, *OBSERVATION_CHANGES, CONSTANT_FEATURES)


class HostileCartPole(gymnasium.Wrapper):
    """With `evaluating`, rewards are CartPole's own and the constant features are one float32 step higher."""

    def __init__(self, variant: str, evaluating: bool = False) -> None:
        super().__init__(gymnasium.make("CartPole-v1", disable_env_checker=True))
        self.variant, self.evaluating, self.step_count = variant, evaluating, 0
        shape = self._transform_observation(np.zeros(4)).shape
        self.observation_space = Box(-np.inf, np.inf, shape, np.float32)

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        return self._transform_observation(observation), info

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.step_count += 1
        if self.variant in REWARD_CHANGES and not self.evaluating:
            reward = REWARD_CHANGES[self.variant](float(reward), self.step_count)
        return self._transform_observation(observation), reward, terminated, truncated, info

    def _transform_observation(self, observation: np.ndarray) -> np.ndarray:
        if self.variant == CONSTANT_FEATURES:
            constants = np.array([0.1, 0.5, 2.0], np.float32)
            observation = np.append(observation, constants + self.evaluating * np.spacing(constants))
        elif self.variant in OBSERVATION_CHANGES:
            is_outlier_free = self.evaluating and self.variant == "observation-outlier"
            observation = OBSERVATION_CHANGES[self.variant](
                observation, self.step_count * (not is_outlier_free)
            )
        return observation.astype(np.float32)


gymnasium.register("HostileCartPole-v0", lambda **options: HostileCartPole(**options), max_episode_steps=500)
