"""The statistics by which rewards are centered and scaled.

They are NumPy values until `move_to` converts them to tensors. From then on they are updated in place, no value is
read on the host, and every transition must be valid.
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from training.data.columns import Experience
from training.ops import collectives
from training.ops.arrays import (
    Array,
    as_double,
    assign_state,
    copy_to_numpy,
    is_tensor,
    maximum,
    may_be_true,
    namespace,
    select_if,
    stack_arrays,
    to_device,
)
from training.ops.moments import Moments
from training.ops.returns import accumulate_discounted

_WINDOW_COUNT = 8
_MAX_DEVIATION_RATIO = 16.0


def get_valid_rows(values: Array, valid: Array) -> Array:
    """Return the valid transitions of the [time, slots, ...] array `values` as [rows, ...]."""
    return values.flatten(0, 1) if is_tensor(values) else values[valid]


def compute_mean_value(step_means: Array, gamma: Any) -> Any:
    """Return the value b of a state that has the mean reward and the termination rate in `step_means`.

    Without discount or termination, values have no finite level and the result is 0.
    """
    ending_rate = 1 - gamma * (1 - step_means[1])
    return step_means[0] / select_if(ending_rate != 0, ending_rate, math.inf)


def compute_unit_value_rewards(terminated: Array, gamma: Any) -> Array:
    """Return the rewards under which every state's value is 1."""
    return namespace(terminated).where(terminated, 1, 1 - gamma)


def center_rewards(reward: Array, terminated: Array, step_means: Array, gamma: Any) -> Array:
    """Return the float64 rewards under which every state's value is lower by `compute_mean_value`."""
    offset = step_means[0]
    if may_be_true(terminates := step_means[1] != 0):
        mean_value = compute_mean_value(step_means, gamma)
        offset = select_if(terminates, mean_value * compute_unit_value_rewards(terminated, gamma), offset)
    return reward - offset


def _compute_returns(
    initial: Array, reward: Array, valid: Array, ended: Array, gamma: Any
) -> tuple[Array, Array]:
    """Return R[t] = r[t] + gamma R[t - 1] of the valid transitions, and the `initial` value of the next call."""
    xp = namespace(reward)
    continues = xp.concat([ended[:1] | True, ~ended])
    rewards = xp.concat([initial[None], reward * valid])
    discounts = xp.concat([continues[:1], xp.where(valid, gamma, 1.0) * continues[:-1]])
    returns = accumulate_discounted(rewards, discounts)
    return get_valid_rows(returns[1:], valid), returns[-1] * continues[-1]


class ReturnMoments:
    """The running moments of R[t] = r[t] + gamma R[t - 1], which restarts after a termination or a truncation."""

    def __init__(self, slots: int) -> None:
        self.moments = Moments.create_empty(())
        self.current_returns = np.zeros(slots)  # of each slot's episode in progress

    def move_to(self, device: Any) -> None:
        self.moments = to_device(self.moments, device)
        self.current_returns = to_device(self.current_returns, device)

    def add_rewards(self, reward: Array, valid: Array, ended: Array, gamma: Any) -> None:
        returns, current_returns = _compute_returns(self.current_returns, reward, valid, ended, gamma)
        self.current_returns = assign_state(self.current_returns, current_returns)
        self.moments = assign_state(self.moments, self.moments.add_rows(returns))

    def reset_moments(self, moments: Moments, condition: Any) -> None:
        """Replace the moments and restart every slot's return, if the scalar `condition` is true."""
        zeros = namespace(self.current_returns).zeros_like(self.current_returns)
        self.moments = assign_state(self.moments, moments, condition)
        self.current_returns = assign_state(self.current_returns, zeros, condition)


class _WindowBuffer:
    """Collects the rollouts of one window on the host."""

    def __init__(self, window_samples: int) -> None:
        self.window_samples = window_samples
        self.rollouts: list[np.ndarray] = []
        self._sample_count = 0

    def add_rollout(self, columns: Array, sample_count: Any) -> tuple[Array, Any]:
        """Append `columns`, which is [4, time, slots]. Return the window, and whether it is complete."""
        self.rollouts.append(columns)
        self._sample_count += sample_count
        if self._sample_count < self.window_samples:
            return None, False
        window = np.concatenate(self.rollouts, axis=1)
        self.rollouts, self._sample_count = [], 0
        return window, True


class _DeviceWindowBuffer:
    """A `_WindowBuffer` of fixed shape. It holds the last steps, which are a window whenever all of them are new."""

    def __init__(self, host_buffer: _WindowBuffer, rollout_length: int, slots: int, device: Any) -> None:
        rollout_count = math.ceil(host_buffer.window_samples / (rollout_length * slots))
        self._length = rollout_count * rollout_length
        columns = np.concatenate([np.zeros((4, self._length, slots)), *host_buffer.rollouts], axis=1)
        self._columns = to_device(columns[:, -self._length :].copy(), device)
        self._new_step_count = to_device(columns.shape[1] - self._length, device)

    def add_rollout(self, columns: Array, sample_count: Any) -> tuple[Array, Any]:
        step_count = columns.shape[1]
        if step_count >= self._length:
            return columns, True
        window = namespace(columns).concat([self._columns[:, step_count:], columns], axis=1)
        new_step_count = self._new_step_count + step_count
        is_complete = new_step_count >= self._length
        self._columns.copy_(window)
        self._new_step_count.copy_(new_step_count * ~is_complete)
        return window, is_complete


class RecentRewards:
    """Summaries of the last 8 windows of at least `window_samples` transitions in which the return varied.

    A window is summarized from its rewards alone, so an outlier affects only the window that contains it.
    """

    def __init__(self, window_samples: int) -> None:
        self.window_samples = window_samples
        self._buffer: _WindowBuffer | _DeviceWindowBuffer = _WindowBuffer(window_samples)
        # Columns: the mean reward, the return's mean and variance, and the window's `max_variance`.
        self._summaries: Array = np.zeros((_WINDOW_COUNT, 4))
        self._median_summary: Array = np.zeros(4)
        # For -reward and for reward: the two highest maxima of all windows, in ascending order.
        self._extremes: Array = np.full((2, 2), np.finfo(np.float64).min)

    def move_to(self, device: Any, rollout_length: int, slots: int) -> None:
        assert isinstance(self._buffer, _WindowBuffer)
        self._buffer = _DeviceWindowBuffer(self._buffer, rollout_length, slots, device)
        self._summaries = to_device(self._summaries, device)
        self._median_summary = to_device(self._median_summary, device)
        self._extremes = to_device(self._extremes, device)

    def add_experience(
        self, experience: Experience, sample_count: Any, termination_rate: Any, gamma: Any
    ) -> None:
        """Buffer an iteration's rewards. `sample_count` is its number of transitions over all ranks."""
        columns = (as_double(experience.reward), experience.terminated, experience.ended, experience.valid)
        window, is_complete = self._buffer.add_rollout(stack_arrays(columns), sample_count)
        if may_be_true(is_complete):
            reward, terminated, ended, valid = window[0], window[1] > 0, window[2] > 0, window[3] > 0
            extremes = self._compute_extremes(get_valid_rows(reward, valid))
            self._extremes = assign_state(self._extremes, extremes, is_complete)
            summary = _summarize_window(reward, terminated, ended, valid, termination_rate, gamma)
            summaries = namespace(summary).concat([self._summaries[1:], summary[None]])
            self._set_summaries(select_if((summary[2] > 0) & is_complete, summaries, self._summaries))

    def _compute_extremes(self, rewards: Array) -> Array:
        xp = namespace(rewards)
        local_maxima = stack_arrays([-rewards.min(), rewards.max()]) if len(rewards) else np.full(2, -np.inf)
        maxima = reduce(xp.maximum, collectives.all_gather_object(local_maxima))
        second, highest = self._extremes[:, 0], self._extremes[:, 1]
        return xp.stack([maxima.clip(second, highest), xp.maximum(highest, maxima)], axis=1)

    def _set_summaries(self, summaries: Array) -> None:
        """Also select the lower median: a critic learns rewards that are too large better than too small ones."""
        self._summaries = assign_state(self._summaries, summaries)
        limits = self._summaries[:, 3]
        # Unused rows are zeros, so they sort first. Without any window the median is one of them.
        unused_count = (limits == 0).sum()
        index = limits.argsort(stable=True)[((unused_count + _WINDOW_COUNT - 1) // 2)[None]]
        self._median_summary = assign_state(self._median_summary, self._summaries[index][0])

    def is_variance_outdated(self, variance: Any) -> Any:
        """Return whether the return's `variance` exceeds the median window's `max_variance`."""
        max_variance = self._median_summary[3]
        return select_if(max_variance > 0, variance > max_variance, False)

    def get_median_window(self) -> tuple[Any, Moments]:
        """Return the mean reward and the return's moments of the median window."""
        mean_reward, mean, variance, _ = self._median_summary
        return mean_reward, Moments(self.window_samples, mean, variance)

    def get_recurring_range(self) -> tuple[Any, Any]:
        """Return the lowest and the highest reward that two windows have reached. It is empty until then."""
        return -self._extremes[0, 0], self._extremes[1, 0]

    def state(self) -> dict[str, Any]:
        return {"summaries": copy_to_numpy(self._summaries), "extremes": copy_to_numpy(self._extremes)}

    def load_state(self, state: dict[str, Any]) -> None:
        self._extremes = assign_state(self._extremes, state["extremes"])
        self._set_summaries(state["summaries"])


def _summarize_window(
    reward: Array, terminated: Array, ended: Array, valid: Array, termination_rate: Any, gamma: Any
) -> Array:
    """Return the mean reward, the return's mean and variance, and the highest variance that is up to date."""
    mean_reward = Moments.from_all_ranks(get_valid_rows(reward, valid)).mean
    step_means = stack_arrays([mean_reward, termination_rate])
    centered = center_rewards(reward, terminated, step_means, gamma)
    returns, _ = _compute_returns(namespace(reward).zeros_like(reward[0]), centered, valid, ended, gamma)
    _, mean, variance = Moments.from_all_ranks(returns)
    # A termination costs a state's whole value, so that is a valid scale even while no episode terminates.
    termination_cost = select_if(termination_rate > 0, compute_mean_value(step_means, gamma), 0.0)
    return stack_arrays(
        [mean_reward, mean, variance, maximum(_MAX_DEVIATION_RATIO**2 * variance, termination_cost**2)]
    )
