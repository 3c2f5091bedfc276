"""Computes the reward and termination that a replayed step would have had under another goal."""

import logging
from typing import Any, NamedTuple

import numpy as np

from training.core.errors import RunError
from training.data.replay import Replay
from training.envs.goals import ACHIEVED, DESIRED, Goals
from training.envs.info_codec import decode_infos
from training.ops.arrays import to_numpy

log = logging.getLogger(__name__)

_MIN_VERIFIED_STEPS, _MAX_VERIFIED_STEPS = 64, 2048
_MIN_CORRELATION = 0.9  # above this, the residual is treated as a function of the other variable


class _InfoAccessed(BaseException):
    """Signals a read of `info`. It is a `BaseException` so that handlers in and around a goal method miss it."""


class _InfoProbe(dict[str, Any]):
    """An empty `info` that raises `_InfoAccessed` when it is read."""

    def _raise_accessed(self, *arguments: Any) -> Any:
        raise _InfoAccessed

    __getitem__ = __contains__ = __iter__ = __len__ = _raise_accessed
    get = pop = setdefault = copy = keys = values = items = _raise_accessed


class _Steps(NamedTuple):
    """Real steps from replay. `desired` is the goal that the step's reward refers to."""

    achieved: np.ndarray
    desired: np.ndarray
    infos: np.ndarray
    terminated: np.ndarray
    computed_reward: np.ndarray
    residual: np.ndarray  # the real reward minus `computed_reward`; NaN if the real reward was not stored


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the absolute correlation, or 0 if either variable is constant but for rounding."""
    if any(np.allclose(values, values[0], rtol=1e-4, atol=1e-6) for values in (first, second)):
        return 0.0
    return abs(float(np.corrcoef(first, second)[0, 1]))


class GoalOutcomes:
    """Computes `reward + scale * (compute_reward(new goal) - compute_reward(real goal))`.

    So a term that `step` or a wrapper adds to the result of `compute_reward`, such as an action cost, is
    retained. `scale` is 1 unless real steps show that a wrapper multiplies the reward.
    """

    def __init__(self, replay: Replay, rng: np.random.Generator) -> None:
        assert replay.raw_steps
        self._replay, self._raw_steps, self._rng = replay, replay.raw_steps, rng
        self._scale = 1.0
        self._reads_info = self._has_residual = self._ignores_compute_terminated = False
        self._next_verification_count = 0

    def compute_outcomes(
        self, goals: Goals, index: np.ndarray, new_goal: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the reward and the termination flag of the transitions at `index` under `new_goal`.

        The reward is NaN where it depends on an `info` or a real reward that replay does not hold.
        """
        try:
            if self._raw_steps.appended_count >= self._next_verification_count:
                self._verify_methods(goals)
                self._next_verification_count = 2 * self._raw_steps.appended_count + 1
            reward = np.full(len(index), np.nan, np.float32)
            terminated = self._replay.terminated[index]
            if (rows := self._has_required_info(index)).any():
                reward[rows], terminated[rows] = self._compute_rows(goals, index[rows], new_goal[rows])
        except _InfoAccessed:
            self._reads_info = True
            return self.compute_outcomes(goals, index, new_goal)
        self._raw_steps.stores_info = self._reads_info
        return reward, terminated

    def _has_required_info(self, index: np.ndarray) -> np.ndarray:
        return self._raw_steps.info[index] != "" if self._reads_info else np.ones(len(index), bool)

    def _compute_rows(
        self, goals: Goals, index: np.ndarray, new_goal: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        steps = self._read_steps(goals, index)
        reward = goals.compute_reward(steps.achieved, new_goal, steps.infos)
        if self._has_residual:
            reward += steps.residual + (self._scale - 1) * (reward - steps.computed_reward)
        terminated = steps.terminated
        if not self._ignores_compute_terminated:
            reached = goals.compute_terminated(steps.achieved, new_goal, steps.infos)
            # A termination that the real goal does not explain, such as a crash, is retained.
            if reached is not None and terminated.any():
                columns = (column[terminated] for column in (steps.achieved, steps.desired, steps.infos))
                reached_real_goal = goals.compute_terminated(*columns)
                assert reached_real_goal is not None
                terminated[terminated.copy()] = np.logical_not(reached_real_goal)
            if reached is not None:
                terminated |= reached
        return reward, terminated

    def _read_steps(self, goals: Goals, index: np.ndarray) -> _Steps:
        replay, next_index = self._replay, self._replay.get_next_index(index)
        achieved, desired = (to_numpy(replay.read_key(key, next_index)) for key in (ACHIEVED, DESIRED))
        if self._reads_info:
            infos = decode_infos(self._raw_steps.info[index])
        else:
            infos = np.empty(len(index), object)
            infos.fill(_InfoProbe())
        real_reward = self._raw_steps.reward[index]
        computed_reward = goals.compute_reward(achieved, desired, infos)

        # An environment that samples a new goal on success computes the reward for the previous one.
        previous = to_numpy(replay.read_key(DESIRED, index))
        if len(rows := np.flatnonzero((previous != desired).reshape(len(index), -1).any(axis=1))):
            previous_reward = goals.compute_reward(achieved[rows], previous[rows], infos[rows])
            errors = np.abs(real_reward[rows] - [previous_reward, computed_reward[rows]])
            is_closer = errors[0] < errors[1]
            rows = rows[is_closer]
            desired[rows], computed_reward[rows] = previous[rows], previous_reward[is_closer]

        residual = real_reward - computed_reward
        residual[np.isclose(real_reward, computed_reward, rtol=1e-4, atol=1e-6)] = 0
        if not self._has_residual and np.nan_to_num(residual).any():
            self._has_residual = True
            row = np.nanargmax(np.abs(residual))
            log.warning(
                "A step's reward was %g, and compute_reward returns %g for it. Hindsight retains such "
                "differences under other goals, so they must not depend on the goal.",
                real_reward[row],
                computed_reward[row],
            )
        return _Steps(achieved, desired, infos, replay.terminated[index], computed_reward, residual)

    def _verify_methods(self, goals: Goals) -> None:
        """Compare the goal methods with a sample of real steps."""
        index = np.flatnonzero(self._replay.usable & ~np.isnan(self._raw_steps.reward))
        index = index[self._has_required_info(index)]
        if len(index) > _MAX_VERIFIED_STEPS:
            index = self._rng.choice(index, _MAX_VERIFIED_STEPS, replace=False)
        if not len(index):
            return
        steps = self._read_steps(goals, index)
        if not self._ignores_compute_terminated:
            reached = goals.compute_terminated(steps.achieved, steps.desired, steps.infos)
            if reached is not None and (reached & ~steps.terminated).any():
                self._ignores_compute_terminated = True
                log.warning(
                    "Hindsight ignores compute_terminated: it is true for steps that did not terminate."
                )
        if len(index) >= _MIN_VERIFIED_STEPS:
            self._fit_residual(steps)

    def _fit_residual(self, steps: _Steps) -> None:
        """Set `scale`, and raise `RunError` if the remaining residual depends on the goal."""
        computed_reward, residual = steps.computed_reward.astype(float), steps.residual.astype(float)
        if np.ptp(computed_reward) > 0:
            is_scaled = _compute_correlation(computed_reward, residual) > _MIN_CORRELATION
            self._scale = 1 + (float(np.polyfit(computed_reward, residual, 1)[0]) if is_scaled else 0)
        residual -= (self._scale - 1) * computed_reward
        difference = steps.achieved.astype(float) - steps.desired
        distance = np.linalg.norm(difference.reshape(len(difference), -1), axis=1)
        if self._scale < 1e-6 or _compute_correlation(distance, residual) > _MIN_CORRELATION:
            row = np.argmax(np.abs(steps.residual))
            raise RunError(
                f"hindsight cannot reproduce the reward: a step's reward was "
                f"{computed_reward[row] + steps.residual[row]:g}, compute_reward returns {computed_reward[row]:g} "
                "for it, and the difference depends on the goal. Add the missing term to compute_reward, or "
                "override compute_reward in the wrapper that adds it"
            )
