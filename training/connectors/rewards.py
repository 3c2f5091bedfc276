"""Connectors that transform the rewards that a learner receives."""

import math
from typing import Any

import numpy as np

from training.connectors.base import RewardConnector
from training.connectors.reward_statistics import (
    RecentRewards,
    ReturnMoments,
    center_rewards,
    compute_mean_value,
    compute_unit_value_rewards,
    get_valid_rows,
)
from training.core.registry import implements
from training.data.columns import Experience
from training.envs.spaces import Spaces
from training.ops.arrays import (
    Array,
    as_double,
    assign_state,
    is_tensor,
    like,
    maximum,
    may_be_true,
    minimum,
    namespace,
    select_if,
    stack_arrays,
    to_device,
    to_numpy,
)
from training.ops.moments import Moments, count_window_samples
from training.spec import connectors as specs


@implements(specs.ClipRewards)
class ClipRewards(RewardConnector):
    is_traceable = True

    def transform(self, reward: Array) -> Array:
        return reward.clip(self.spec.low, self.spec.high)


_OPTIMISM = 10.0
_MAX_PESSIMISM = 32.0
# Bounds on a reward that has not recurred, in standard deviations of the return from the mean reward.
_CLIP_FOR_LEARNER = 50.0
_CLIP_FOR_STATISTICS = 10.0


@implements(specs.ScaleRewards)
class ScaleRewards(RewardConnector):
    running = is_traceable = True

    def __init__(self, spec: specs.ScaleRewards, spaces: Spaces) -> None:
        super().__init__(spec, spaces)
        self.returns = ReturnMoments(spaces.slots)

    def move_statistics(self, device: Any, rollout_length: int) -> None:
        if not is_tensor(self.gamma):
            self.gamma = to_device(self._get_gamma(), device)
            self.returns.move_to(device)

    def _get_gamma(self) -> Any:
        return self.gamma if self.spec.gamma is None or is_tensor(self.gamma) else self.spec.gamma

    def observe(self, experience: Experience) -> None:
        self.returns.add_rewards(experience.reward, experience.valid, experience.ended, self._get_gamma())

    def transform(self, reward: Array) -> Array:
        scale = self.returns.moments.compute_scale()
        return (reward * (scale if is_tensor(reward) else to_numpy(scale))).clip(
            -self.spec.clip, self.spec.clip
        )

    def raw_value(self, value: np.ndarray) -> np.ndarray:
        return value / to_numpy(self.returns.moments.compute_scale())

    def state(self) -> dict[str, Any]:
        return self.returns.moments.to_state()

    def load_state(self, state: dict[str, Any]) -> None:
        self.returns.moments = assign_state(self.returns.moments, Moments(**state))


@implements(specs.NormalizeRewards)
class NormalizeRewards(RewardConnector):
    """Centers and scales rewards.

    Subtracting the mean reward would change the value of ending an episode. This instead lowers every state's
    value by the same b, which changes no advantage (Ng et al. 1999, with a constant potential):

    r' = r - b * (1 - gamma), and r' = r - b on a step that terminates. b makes the mean of r' zero.

    The result is divided by the standard deviation of its discounted return.

    A critic predicts about 0 for states that it has not seen. Where survival is rewarded, centering would make those
    look better than a termination, and draw the policy toward the states in which episodes fail. So with
    `pessimistic`, a task that terminates keeps a positive mean value, of up to 32 standard deviations.

    The moments are cumulative, so that the critic's units change slowly. They restart from a recent window when an
    outlier or an earlier scale dominates them. A reward is clipped only if it is 50 standard deviations from the
    mean and at most one window has reached it, so rewards that recur keep their weight.

    While the return has no variance, every state's value is -10 instead of 0. A new critic then overestimates the
    states that it has not seen, which draws the policy to them. At 0 the policy would follow the critic's noise.
    """

    running = is_traceable = True
    pessimistic: Any = (
        False  # set by `build_module`; a checkpoint replaces it, since its critic depends on it
    )

    def __init__(self, spec: specs.NormalizeRewards, spaces: Spaces) -> None:
        super().__init__(spec, spaces)
        self.steps = Moments.create_empty((2,))  # of reward and terminated
        self.returns = ReturnMoments(spaces.slots)
        self.recent = RecentRewards(count_window_samples(spaces.slots, minimum=256))

    def move_statistics(self, device: Any, rollout_length: int) -> None:
        if not is_tensor(self.gamma):
            self.gamma, self.pessimistic = to_device(self.gamma, device), to_device(self.pessimistic, device)
            self.steps = to_device(self.steps, device)
            self.returns.move_to(device)
            self.recent.move_to(device, rollout_length, self.spaces.slots)

    def observe(self, experience: Experience) -> None:
        terminated, valid = experience.terminated, experience.valid
        reward = self._clip_outliers(experience.reward, _CLIP_FOR_STATISTICS)
        xp = namespace(reward)
        columns = xp.concat([reward[..., None], terminated[..., None]], axis=-1)
        steps = self.steps.add_rows(get_valid_rows(columns, valid))
        centered = center_rewards(reward, terminated, steps.mean, self.gamma)
        self.returns.add_rewards(centered, valid, experience.ended, self.gamma)

        termination_rate = steps.mean[1]
        self.recent.add_experience(
            experience, steps.samples - self.steps.samples, termination_rate, self.gamma
        )
        self.steps = assign_state(self.steps, steps)
        if may_be_true(is_outdated := self.recent.is_variance_outdated(self.returns.moments.variance)):
            mean_reward, returns = self.recent.get_median_window()
            steps = Moments(
                returns.samples, stack_arrays([mean_reward, termination_rate]), xp.zeros_like(steps.mean)
            )
            self.steps = assign_state(self.steps, steps, is_outdated)
            self.returns.reset_moments(returns, is_outdated)

    def _clip_outliers(self, reward: Array, deviations: float) -> Array:
        """Return `reward` as float64, clipped unless it is within `deviations` of the mean or has recurred."""
        samples, _, variance = self.returns.moments
        radius = select_if(samples * variance > 0, deviations * namespace(variance).sqrt(variance), math.inf)
        low, high = self.recent.get_recurring_range()
        mean_reward = self.steps.mean[0]
        return as_double(reward).clip(minimum(low, mean_reward - radius), maximum(high, mean_reward + radius))

    def _compute_retained_value(self) -> Any:
        """Return the part of b that is not subtracted, in the rewards' units."""
        variance = self.returns.moments.variance
        limit = _MAX_PESSIMISM * namespace(variance).sqrt(variance)
        retained_value = minimum(maximum(compute_mean_value(self.steps.mean, self.gamma), 0.0), limit)
        return select_if(self.pessimistic * self.steps.mean[1] > 0, retained_value, 0.0)

    def raw_value(self, value: np.ndarray) -> np.ndarray:
        offset = compute_mean_value(self.steps.mean, self.gamma) - self._compute_retained_value()
        return value / to_numpy(self.returns.moments.compute_scale(epsilon=0)) + to_numpy(offset)

    def transform_steps(self, reward: Array, terminated: Array) -> Array:
        if is_tensor(self.gamma) and not is_tensor(reward):
            return to_numpy(self.transform_steps(like(self.gamma, reward), like(self.gamma, terminated)))
        unit_value_reward = compute_unit_value_rewards(terminated, self.gamma)
        result = -_OPTIMISM * unit_value_reward
        if may_be_true(has_variance := self.returns.moments.variance != 0):
            clipped = self._clip_outliers(reward, _CLIP_FOR_LEARNER)
            centered = center_rewards(clipped, terminated, self.steps.mean, self.gamma)
            shifted = centered + self._compute_retained_value() * unit_value_reward
            result = select_if(has_variance, shifted * self.returns.moments.compute_scale(epsilon=0), result)
        return namespace(result).astype(result, reward.dtype)

    def state(self) -> dict[str, Any]:
        return {
            "steps": self.steps.to_state(),
            "returns": self.returns.moments.to_state(),
            "recent": self.recent.state(),
            "pessimistic": bool(self.pessimistic),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.steps = assign_state(self.steps, Moments(**state["steps"]))
        self.returns.moments = assign_state(self.returns.moments, Moments(**state["returns"]))
        self.pessimistic = assign_state(self.pessimistic, state.get("pessimistic", False))
        if "recent" in state:
            self.recent.load_state(state["recent"])
