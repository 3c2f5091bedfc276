"""The rollout buffer: a module's preallocated [time, slot] storage for one iteration."""

import math
from typing import Any

import numpy as np

from training.data.columns import Columns, Experience
from training.envs.info_codec import EMPTY_INFO
from training.envs.spaces import Spaces, get_action_format, get_storage_dtype
from training.ops import collectives
from training.ops.arrays import Array, Parts, concatenate_arrays, make_zeros_factory


def get_observation_bytes(parts: Parts) -> int:
    """Return the stored size in bytes of one observation from the spaces `parts`."""
    return sum(math.prod(space.shape) * get_storage_dtype(space).itemsize for space in parts.values())


class RolloutBuffer:
    """Stores a rollout. Each agent slot fills its own column, so agents may be inactive, terminate and join.

    A transition is open from its action until the slot next acts or its episode ends, and accumulates the rewards
    received meanwhile. One that is open at the end of an iteration moves to the first row of the next.

    A transition whose outcome is lost becomes invalid: truncated and not `valid`, with its own observation as the final
    one. The previous row therefore keeps its true next observation, and is not linked to the next episode.
    """

    def __init__(
        self, spaces: Spaces, length: int, device: Any = None, *, records_info: bool = False
    ) -> None:
        """With `device`, observations and actions are tensors on it. Hindsight replay needs `records_info`."""
        shape, zeros = (length + 1, spaces.slots), make_zeros_factory(device)
        width, dtype = get_action_format(spaces.action)
        self.observation = {
            name: zeros((*shape, *space.shape), get_storage_dtype(space))
            for name, space in spaces.parts.items()
        }
        self.action = zeros((*shape, width), dtype)
        self.log_prob: np.ndarray | None = None
        self.policy_version: int | None = None  # of the weights that chose the rollout's first action
        self.reward = np.zeros(shape, np.float32)
        self.terminated, self.truncated = np.zeros(shape, bool), np.zeros(shape, bool)
        self.invalid = np.zeros(shape, bool)
        self.info = np.full(shape, EMPTY_INFO, object) if records_info else None
        # The number of closed transitions per slot, which is also the index of the slot's current row.
        self.closed = np.zeros(spaces.slots, np.int64)
        self._slots, self._open = np.arange(spaces.slots), np.zeros(spaces.slots, bool)
        self._acting = self._slots[:0]
        self._finals: list[tuple[np.ndarray, Parts]] = []

    def observe(self, columns: Columns, acting: np.ndarray) -> None:
        """Store a step's outcome. `acting` marks the slots whose next action is used for training."""
        self.reward[self.closed, self._slots] += columns.reward * self._open
        if self.info is not None:
            self.info[self.closed, self._slots] = columns.info
        closing = self._open & acting
        if columns.final is not None:
            ended = self._open & (columns.terminated | columns.truncated)
            self._end_episodes(columns, ended.nonzero()[0])
            closing |= ended
        self.closed += closing
        self._open &= ~closing
        self._acting = slots = acting.nonzero()[0]
        rows = self.closed[slots]
        for name, values in self.observation.items():
            values[rows, slots] = columns.observation[name][slots]

    def record_actions(
        self, action: np.ndarray, log_prob: np.ndarray | None, policy_version: int = 0
    ) -> None:
        """Store the actions that follow the last `observe` call. Each array has one row per slot."""
        if self.policy_version is None:
            self.policy_version = policy_version
        if log_prob is not None and self.log_prob is None:
            self.log_prob = np.zeros_like(self.reward)
        self._write_column(self.action, action)
        if log_prob is not None and self.log_prob is not None:
            self._write_column(self.log_prob, log_prob)
        self._open_transitions()

    def _open_transitions(self) -> None:
        self._open[self._acting] = True

    def _write_column(self, column: np.ndarray, values: np.ndarray) -> None:
        slots = self._acting
        column[self.closed[slots], slots] = values[slots]

    def abort_episodes(self, slots: np.ndarray) -> None:
        """Invalidate the open transitions of `slots`, whose episodes were aborted."""
        slots = slots[self._open[slots]]
        self._invalidate_rows(self.closed[slots], slots)
        self.closed[slots] += 1
        self._open[slots] = False

    def _invalidate_rows(self, rows: np.ndarray, slots: np.ndarray) -> None:
        self.invalid[rows, slots] = self.truncated[rows, slots] = True
        final = {name: values[rows, slots] for name, values in self.observation.items()}
        self._finals.append((rows * len(self._slots) + slots, final))

    def _end_episodes(self, columns: Columns, slots: np.ndarray) -> None:
        assert columns.final is not None
        rows = self.closed[slots]
        self.terminated[rows, slots], self.truncated[rows, slots] = (
            columns.terminated[slots],
            columns.truncated[slots],
        )
        final = {name: columns.final[name][slots] for name in self.observation}
        self._finals.append((rows * len(self._slots) + slots, final))

    def get_experience(self) -> Experience:
        """Return views of the closed transitions, which are valid until `restart`.

        If any rank has a row, the result has at least one row on every rank.
        """
        length = int(self.closed.max())
        if any(collectives.all_gather_object(length)):
            length = max(length, 1)
        valid = (np.arange(length)[:, None] < self.closed) & ~self.invalid[:length]
        order = np.concatenate([self._slots[:0], *(index for index, _ in self._finals)]).argsort()
        final = {
            name: concatenate_arrays([values[0, :0], *(final[name] for _, final in self._finals)])[order]
            for name, values in self.observation.items()
        }
        return Experience(
            {name: values[: length + 1] for name, values in self.observation.items()},
            self.action[:length],
            None if self.log_prob is None else self.log_prob[:length],
            self.reward[:length] * valid,
            self.terminated[:length],
            self.truncated[:length],
            valid,
            final,
            policy_version=self.policy_version or 0,
            raw_reward=self.reward[:length],
            info=None if self.info is None else self.info[:length],
        )

    def restart(self) -> None:
        """Start the next iteration, with each slot's current row as its first."""
        for values in (*self.observation.values(), self.action, self.reward, self.log_prob):
            if values is not None:
                values[0] = values[self.closed, self._slots]
        self.reward[1:] = self.terminated[:] = self.truncated[:] = self.invalid[:] = self.closed[:] = 0
        self._finals.clear()
        self.policy_version = None


class DenseRolloutBuffer(RolloutBuffer):
    """A rollout buffer for slots that all act on every step, so that a step costs only a few slice writes."""

    _row = -1

    def observe(self, columns: Columns, acting: np.ndarray) -> None:
        row = self._row
        if row >= 0:
            self.reward[row] = columns.reward
            if self.info is not None:
                self.info[row] = columns.info
            if columns.final is not None:
                self.closed[:] = row
                self._end_episodes(columns, (columns.terminated | columns.truncated).nonzero()[0])
        self._row = row = row + 1
        for name, values in self.observation.items():
            values[row] = columns.observation[name]

    def extend(
        self,
        action: Array,
        reward: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        observation: Parts,
        final: Parts,
        policy_version: int,
    ) -> None:
        """Store several steps' actions and outcomes at once. Each array is [time, slots, ...]."""
        start, end = self._row, self._row + len(reward)
        self.policy_version, self._row = policy_version, end
        self.action[start:end], self.reward[start:end] = action, reward
        self.terminated[start:end], self.truncated[start:end] = terminated, truncated
        for name, values in self.observation.items():
            values[start + 1 : end + 1] = observation[name]
        rows, slots = (terminated | truncated).nonzero()
        if len(rows):
            finals = {name: final[name][rows, slots] for name in self.observation}
            self._finals.append(((start + rows) * len(self._slots) + slots, finals))

    def continue_from(self, previous: RolloutBuffer) -> None:
        """Copy the current observation from `previous`, which has just been restarted."""
        self._row = 0
        for name, values in self.observation.items():
            values[0] = previous.observation[name][0]

    def _write_column(self, column: np.ndarray, values: np.ndarray) -> None:
        column[self._row] = values

    def _open_transitions(self) -> None:
        """Do nothing, because every slot always has an open transition."""

    def abort_episodes(self, slots: np.ndarray) -> None:
        self._invalidate_rows(np.full_like(slots, self._row), slots)

    def get_experience(self) -> Experience:
        self.closed[:] = self._row
        return super().get_experience()

    def restart(self) -> None:
        self.closed[:], self._row = self._row, 0
        super().restart()
