"""The replay buffer of every off-policy learner."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from training.core.errors import refusal
from training.data import raw_steps
from training.data.batches import to_tensor
from training.data.columns import Experience
from training.data.rollout_buffer import get_observation_bytes
from training.data.sum_tree import SumTree
from training.envs.spaces import Spaces, get_action_format, get_storage_dtype
from training.ops.arrays import Array, Parts, concatenate_arrays, to_numpy, to_torch_dtype
from training.ops.trees import map_leaves
from training.spec import limits

WINDOW_ROW_BYTES = 32  # per reward of a sampled window, including its indices and flags
_REWARD_AND_FLAG_BYTES = 7
_PRIORITY_BYTES = 9  # a leaf of the sum tree, and its share of the levels above


class Windows(NamedTuple):
    """Sampled transitions, each with the rows that follow it. The NumPy arrays are [n_step, samples]."""

    observation: Parts
    action: Tensor
    next_observation: Parts  # the observation after the window's last row
    reward: np.ndarray
    terminated: np.ndarray
    in_window: np.ndarray  # false past the end of the episode or of the stored rows

    def to(self, device: torch.device) -> "Windows":
        stored = self.observation, self.action, self.next_observation
        moved = map_leaves(lambda tensor: tensor.to(device), stored)
        return Windows(*moved, self.reward, self.terminated, self.in_window)


def _has_free_memory(device: torch.device, size: int) -> bool:
    """Return whether `size` bytes fit on `device`, reserving half of a GPU's free memory for the updates."""
    if device.type != "cuda":
        return True
    free, _ = torch.cuda.mem_get_info(device)
    return size <= free / 2


class Replay:
    """A ring buffer per agent slot that stores each observation once, in chronological order.

    An episode's final observation has its own row, so the next observation is always in the next row. Only the newest
    frame of a frame stack is stored; sampling reads the others from earlier rows. Observations and actions are on the
    learner's device if they fit, and the small columns that sampling depends on are on the host.
    """

    def __init__(
        self,
        spaces: Spaces,
        capacity: int,
        rollout_length: int,
        prioritized: bool,
        device: torch.device,
        *,
        hindsight: bool = False,
    ) -> None:
        self.slots, self.frames = spaces.slots, spaces.frames
        self._look_back = max(self.frames.values(), default=1) - 1
        min_rows = 2 * rollout_length + self._look_back + 2  # one rollout must fit
        self.rows = max(-(-capacity // self.slots), min_rows)
        size, (width, action_type) = self.rows * self.slots, get_action_format(spaces.action)
        observation_bytes = sum(
            get_observation_bytes({name: space}) // self.frames.get(name, 1)
            for name, space in spaces.parts.items()
        )
        host_bytes = _REWARD_AND_FLAG_BYTES + (_PRIORITY_BYTES if prioritized else 0)
        host_bytes += raw_steps.ROW_BYTES if hindsight else 0
        self.bytes = size * (observation_bytes + width * np.dtype(action_type).itemsize + host_bytes)
        if self.bytes > limits.REPLAY_BYTES:
            limit = f"the limit is {limits.REPLAY_BYTES // 2**30} GB"
            raise refusal(f"replay would take {self.bytes / 2**30:,.1f} GB, and {limit}", "learner", "buffer")

        self.device = device if _has_free_memory(device, self.bytes) else torch.device("cpu")
        self._is_on_host = self.device.type == "cpu"
        try:
            self._allocate_columns(spaces, 0 if device.type == "meta" else size, prioritized)
            self.raw_steps = raw_steps.RawSteps(len(self.reward)) if hindsight else None
        except (MemoryError, RuntimeError):  # PyTorch's allocators raise RuntimeError
            message = f"replay would take {self.bytes / 2**30:,.1f} GB, which this machine cannot allocate"
            raise refusal(message, "learner", "buffer") from None
        self.head = np.zeros(self.slots, np.int64)  # the total number of rows that each slot has written
        self._head_offsets = np.arange((self._look_back + 1) * self.slots).reshape(-1, self.slots)
        self.transition_count = 0  # counts the `usable` rows
        self.max_priority = 1.0

    def _allocate_columns(self, spaces: Spaces, size: int, prioritized: bool) -> None:
        def allocate_column(shape: tuple[int, ...], dtype: np.dtype | type) -> Tensor:
            return torch.empty((size, *shape), dtype=to_torch_dtype(dtype), device=self.device)

        self.observation = {
            name: allocate_column(
                self._get_newest_frame(name, np.empty(space.shape, bool)).shape, get_storage_dtype(space)
            )
            for name, space in spaces.parts.items()
        }
        width, action_type = get_action_format(spaces.action)
        self.action = allocate_column((width,), action_type)
        # On the host they are indexed through NumPy views, which cost less per call.
        self._observation_rows = {name: self._to_storage(rows) for name, rows in self.observation.items()}
        self._action_rows = self._to_storage(self.action)
        self.reward = np.zeros(size, np.float32)
        self.terminated = np.zeros(size, bool)
        self.linked = np.zeros(size, bool)  # the row is a transition to the slot's next row
        self.usable = np.zeros(size, bool)  # `linked`, and its earlier frames are still stored
        self.tree = SumTree(size) if prioritized else None

    @property
    def fill_fraction(self) -> float:
        return float(np.minimum(self.head, self.rows).mean() / self.rows)

    def _get_newest_frame(self, name: str, values: np.ndarray) -> np.ndarray:
        return values[..., -(values.shape[-1] // self.frames[name]) :] if name in self.frames else values

    def _to_storage(self, values: Array) -> Array:
        """Return `values` as a NumPy array if replay is on the host, and else as a tensor on its device."""
        return to_numpy(values) if self._is_on_host else to_tensor(values, self.device)

    def _select_rows(self, rows: Array, index: Array) -> Tensor:
        """Return `rows[index]` as a tensor. Both arguments are results of `_to_storage`."""
        return torch.from_numpy(rows.take(index, 0)) if self._is_on_host else rows.index_select(0, index)

    def _shift_index(self, index: np.ndarray, rows: np.ndarray | int) -> np.ndarray:
        return (index + rows * self.slots) % len(self.reward)

    def append(self, experience: Experience, first_slot: int = 0) -> None:
        ended, valid = experience.ended, experience.valid
        columns = np.arange(valid.shape[1])
        slots, head = first_slot + columns, self.head[first_slot : first_slot + len(columns)]
        next_rows = head + np.add(valid, ended, dtype=np.int64).cumsum(axis=0)
        row_index = self._shift_index(slots, next_rows - 1 - ended)
        head[:] = next_rows[-1]
        # The observation after a slot's last transition is stored at its head, and the next call overwrites it.
        index, finals, heads = (
            row_index[valid],
            self._shift_index(row_index[ended], 1),
            self._shift_index(slots, head),
        )
        last = np.add.reduce(valid | ended)

        target = self._to_storage(np.concatenate([index, finals, heads]))
        for name, stored in self._observation_rows.items():
            newest_frames = self._get_newest_frame(name, experience.observation[name])
            rows = [
                newest_frames[:-1][valid],
                self._get_newest_frame(name, experience.final[name]),
                newest_frames[last, columns],
            ]
            stored[target] = self._to_storage(concatenate_arrays(rows))
        self._action_rows[target[: len(index)]] = self._to_storage(experience.action[valid])
        self.reward[index], self.terminated[index] = experience.reward[valid], experience.terminated[valid]
        if self.raw_steps:
            self.raw_steps.append(index, experience)
        self.linked[index], self.linked[finals], self.linked[heads] = True, False, False
        self._set_usable(index, usable=True)
        self._set_usable(np.concatenate([finals, self._get_stale_rows()]), usable=False)

    def _get_stale_rows(self) -> np.ndarray:
        """Return the indices of the heads, and of the oldest rows, whose earlier frames have been overwritten."""
        return self._shift_index(self._head_offsets, self.head).ravel()

    def _set_usable(self, index: np.ndarray, *, usable: bool) -> None:
        self.transition_count -= int(np.count_nonzero(self.usable[index]))
        if usable:
            self.transition_count += len(index)
        self.usable[index] = usable
        if self.tree:
            self.tree.set(index, self.max_priority if usable else 0.0)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the indices of `count` transitions, sampled uniformly or by priority."""
        if self.tree:
            return self.tree.sample(count, rng)
        filled = min(int(self.head.max()), self.rows) * self.slots
        index = np.empty(0, np.int64)
        while len(index) < count:
            candidates = rng.integers(
                filled, size=(count - len(index)) * filled // self.transition_count + 16
            )
            index = np.concatenate([index, candidates[self.usable[candidates]]])
        return index[:count]

    def compute_importance_weights(self, index: np.ndarray, beta: float) -> np.ndarray:
        """Return the importance weights of prioritized replay (Schaul et al. 2016), scaled to a maximum of 1."""
        assert self.tree
        priority = self.tree.leaves[index]
        return ((priority.min() / priority) ** beta).astype(np.float32)

    def update_priorities(self, index: np.ndarray, priority: np.ndarray) -> None:
        assert self.tree
        self.tree.set(index, priority)
        self.max_priority = max(self.max_priority, float(priority.max()))

    def read_windows(self, index: np.ndarray, n_step: int) -> Windows:
        rows = self._shift_index(index, np.arange(n_step)[:, None])
        in_window = np.logical_and.accumulate(self.linked[rows], axis=0)
        next_observation = self.read_observations(self._shift_index(index, np.add.reduce(in_window)))
        action = self._select_rows(self._action_rows, self._to_storage(index))
        return Windows(
            self.read_observations(index),
            action,
            next_observation,
            self.reward[rows],
            self.terminated[rows],
            in_window,
        )

    def get_next_index(self, index: np.ndarray) -> np.ndarray:
        return self._shift_index(index, 1)

    def read_key(self, key: str, index: np.ndarray) -> Tensor:
        return self._select_rows(self._observation_rows[key], self._to_storage(index))

    def read_observations(self, index: np.ndarray) -> Parts:
        frame_indices = [index]
        for _ in range(self._look_back):  # repeats an episode's first frame, as frame stacking does
            previous = self._shift_index(frame_indices[0], -1)
            frame_indices.insert(0, np.where(self.linked[previous], previous, frame_indices[0]))
        rows = [self._to_storage(index) for index in frame_indices]
        parts = {}
        for name, stored in self._observation_rows.items():
            if name in self.frames:
                frames = [
                    self._select_rows(stored, frame_index) for frame_index in rows[-self.frames[name] :]
                ]
                parts[name] = torch.stack(frames, dim=-2).flatten(-2)
            else:
                parts[name] = self._select_rows(stored, rows[-1])
        return parts

    def _get_columns(self) -> dict[str, Tensor]:
        host = {name: getattr(self, name) for name in ("reward", "terminated", "linked", "usable")}
        host |= {"priority": self.tree.leaves[: len(self.reward)]} if self.tree else {}
        observations = {f"observation/{name}": stored for name, stored in self.observation.items()}
        return {**observations, "action": self.action} | {
            name: torch.from_numpy(array) for name, array in host.items()
        }

    def state(self) -> dict[str, Tensor]:
        """Return views of the filled rows, and the counters."""
        filled = (int(self.head.max()) + 1) * self.slots
        counters = {"head": torch.from_numpy(self.head), "rows": torch.tensor(self.rows)}
        counters["top_priority"] = torch.tensor(self.max_priority, dtype=torch.float64)
        columns = {name: column[:filled] for name, column in self._get_columns().items()}
        return columns | counters | (self.raw_steps.get_state(filled) if self.raw_steps else {})

    def load_state(self, state: dict[str, Tensor]) -> bool:
        """Load `state` to resume a run. Return False, and change nothing, if its size or columns differ."""
        if state.keys() - raw_steps.STATE_KEYS != self.state().keys() - raw_steps.STATE_KEYS:
            return False
        if state["rows"] != self.rows or len(state["head"]) != self.slots:
            return False
        self.copy_state(state)
        # Environments are reset on resume, so the observation at each head becomes its episode's final one.
        self.head += 1
        self.linked[self._shift_index(np.arange(self.slots), self.head)] = False
        self._set_usable(self._get_stale_rows(), usable=False)
        return True

    def copy_state(self, state: dict[str, Tensor]) -> None:
        """Load `state` exactly, without ending its unfinished episodes."""
        for name, column in self._get_columns().items():
            column[: len(state[name])] = state[name]
        if self.raw_steps:
            self.raw_steps.load_state(state)
        self.transition_count, self.max_priority = int(self.usable.sum()), state["top_priority"].item()
        if self.tree:
            self.tree.set(index := self.usable.nonzero()[0], self.tree.leaves[index])
        self.head = state["head"].numpy().copy()
