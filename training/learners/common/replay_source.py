"""An off-policy learner's data source: the replay buffer, its warm-up, and the count of gradient steps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from training.connectors.pipelines import ModulePipelines
from training.data.batches import ReplayBatch, to_tensor
from training.data.columns import BATCH_BYTES, Experience
from training.data.hindsight import Relabeler
from training.data.replay import WINDOW_ROW_BYTES, Replay
from training.data.rollout_buffer import get_observation_bytes
from training.ops import collectives
from training.ops.trees import map_leaves, unflatten_rows
from training.spec.learners import OffPolicySpec
from training.spec.scalars import interpolate_schedule


class ReplaySource:
    """Stores transitions and samples minibatches. `step` is always the run's count of environment steps.

    Every rank holds the entire replay buffer and samples the same minibatches, of which it uses its shard.
    """

    def __init__(
        self,
        spec: OffPolicySpec,
        pipelines: ModulePipelines,
        rollout_length: int,
        device: torch.device,
        rng: np.random.Generator,
    ) -> None:
        self.spec, self.pipelines, self.device, self.rng = spec, pipelines, device, rng
        spaces = replace(pipelines.stored_spaces, slots=pipelines.spaces.slots * collectives.get_world_size())
        self.replay = Replay(
            spaces,
            spec.buffer,
            rollout_length,
            prioritized=bool(spec.prioritized),
            device=device,
            hindsight=bool(spec.hindsight),
        )
        self.relabeler = Relabeler(spec.hindsight, self.replay, rng) if spec.hindsight else None
        sample_bytes = (
            2 * get_observation_bytes(pipelines.spaces.parts) + (spec.n_step - 1) * WINDOW_ROW_BYTES
        )
        batch_bytes = spec.minibatch * sample_bytes
        self.max_gathered_batches = 1 if spec.prioritized else max(1, BATCH_BYTES // batch_bytes)
        self.random_until = spec.warmup  # the step from which the policy acts instead of random actions
        self.warmup_start_step = 0  # the step at which the replay buffer was last empty
        self.update_remainder = 0.0  # the fraction of a gradient step carried over to the next iteration

    def append(self, experience: Experience) -> int:
        """Append every rank's `experience` to the replay buffer, and return the number of new transitions."""
        shards = collectives.all_gather_object(
            experience if collectives.get_world_size() == 1 else experience.to_numpy()
        )
        for rank, shard in enumerate(shards):
            self.replay.append(shard, first_slot=rank * self.pipelines.spaces.slots)
        return sum(int(np.count_nonzero(shard.valid)) for shard in shards)

    def is_warm(self, step: int) -> bool:
        return step >= self.warmup_start_step + self.spec.warmup and self.replay.transition_count > 0

    def count_due_updates(self, transition_count: int, updates_per_transition: float) -> int:
        """Return the number of gradient steps to take for `transition_count` new transitions."""
        new_updates = self.spec.updates or updates_per_transition * transition_count
        update_count, self.update_remainder = divmod(self.update_remainder + new_updates, 1)
        return int(update_count)

    def iter_minibatches(
        self, count: int, step: int, noise_width: int
    ) -> Iterator[tuple[np.ndarray, ReplayBatch]]:
        """Yield `count` minibatches in stacks, or one at a time if updated priorities affect the next sample."""
        for start in range(0, count, self.max_gathered_batches):
            yield self.sample_minibatches(min(self.max_gathered_batches, count - start), step, noise_width)

    def sample_minibatches(self, count: int, step: int, noise_width: int) -> tuple[np.ndarray, ReplayBatch]:
        """Return the indices in replay [count, rows], and this rank's shard of each minibatch [count, rows, ...]."""
        index = self.replay.sample(count * self.spec.minibatch, self.rng)
        batches = unflatten_rows(self.gather_batch(index, step, noise_width), count)
        if collectives.get_world_size() > 1:
            batches = map_leaves(
                lambda rows: rows.chunk(collectives.get_world_size(), dim=1)[collectives.get_rank()], batches
            )
        return index.reshape(count, -1), batches

    def gather_batch(self, index: np.ndarray, step: int = 0, noise_width: int = 0) -> ReplayBatch:
        windows = self.replay.read_windows(index, self.spec.n_step)
        if self.relabeler:
            changed = self.relabeler.relabel(index, windows)
            windows.reward[0, changed] = self.pipelines.transform_stored_reward(
                windows.reward[0, changed], windows.terminated[0, changed]
            )
        if self.replay.device != self.device:
            windows = windows.to(self.device)
        rewards = np.where(
            windows.in_window, self.pipelines.transform_sampled_reward(windows.reward, windows.terminated), 0
        )
        weight = np.full(len(index), collectives.get_world_size() / self.spec.minibatch, np.float32)
        if priorities := self.spec.prioritized:
            weight *= self.replay.compute_importance_weights(
                index, interpolate_schedule(priorities.beta, step)
            )
        noise = None
        if noise_width:
            noise = self._to_tensor(self.rng.standard_normal((len(index), noise_width), np.float32))
        return ReplayBatch(
            observation=self.pipelines.transform_sampled_observation(windows.observation),
            action=windows.action,
            rewards=self._to_tensor(np.ascontiguousarray(rewards.T, np.float32)),
            steps=self._to_tensor(np.add.reduce(windows.in_window, dtype=np.float32)),
            terminated=self._to_tensor(np.logical_or.reduce(windows.in_window & windows.terminated)),
            next_observation=self.pipelines.transform_sampled_observation(windows.next_observation),
            weight=self._to_tensor(weight),
            noise=noise,
        )

    def _to_tensor(self, values: np.ndarray) -> Tensor:
        return to_tensor(values, self.device)

    def update_priorities(self, index: np.ndarray, td_errors: Tensor) -> None:
        if priorities := self.spec.prioritized:
            # `Metrics` detects a NaN, and fails the run with the metric's name.
            errors = collectives.all_gather_rows(td_errors).nan_to_num().cpu().numpy()
            self.replay.update_priorities(index, (errors + 1e-6) ** priorities.alpha)

    def state(self) -> dict[str, float]:
        """Return the entries for a checkpoint's `counters`. The replay buffer is saved in a separate file."""
        return {
            "_owed": self.update_remainder,
            "_random_until": self.random_until,
            "_waited": self.warmup_start_step,
        }

    def load_state(self, counters: dict[str, Any]) -> None:
        """Load the entries of `state`. A module that was frozen has saved none, and skips the random actions."""
        self.update_remainder = counters.get("_owed", 0.0)
        self.random_until = counters.get("_random_until", 0)
        self.warmup_start_step = counters.get("_waited", 0)
