"""Actors compute a module's actions from its columns, and record the experience for its learner."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from training.connectors.base import ObservationConnector
from training.connectors.feedback import FeedbackConnector
from training.connectors.pipelines import ModulePipelines
from training.data.columns import Columns
from training.data.rollout_buffer import DenseRolloutBuffer, RolloutBuffer
from training.learners.common.base import Learner
from training.networks.exploration import IndependentNoise
from training.networks.policies import Policy, PolicyOutput, RandomPolicy
from training.ops import collectives
from training.ops.arrays import Array, Parts


@dataclass(frozen=True, eq=False)
class Opponent:
    """A policy for some of a module's agent slots, with its own copies of the stateful connectors, by name."""

    policy: Policy
    connectors: dict[str, ObservationConnector] = field(default_factory=dict)


class Actor:
    """Acts with a learner's policy. The agent slots in `opponents` use other policies, and are not learned from."""

    records_info = False  # whether it needs each step's `info` in `Columns.info`
    on_device = False  # whether observations and actions are tensors on the learner's device

    def __init__(
        self, learner: Learner, pipelines: ModulePipelines, rng: np.random.Generator, explore: bool
    ) -> None:
        self.learner, self.pipelines, self.rng, self.explore = learner, pipelines, rng, explore
        self.slots, self.device = pipelines.spaces.slots, learner.device
        self.opponents: dict[int, Opponent] = {}
        self._stateful_connector_names = {
            connector: name for name, connector in pipelines.running_observation_connectors.items()
        }
        self._feedback_connectors = [
            connector for connector in pipelines.env_to_module if isinstance(connector, FeedbackConnector)
        ]
        self._noise: tuple[Policy | None, Iterator[Tensor]] = None, iter(())
        self._processes: dict[Policy, IndependentNoise] = {}
        self._first_slot, self._total_slot_count = 0, self.slots  # across all ranks
        self._on_host = self.device.type == "cpu"

    def observe(self, columns: Columns) -> None:
        for connector in self.pipelines.env_to_module:
            inputs = columns.observation
            connector(columns)
            if self.opponents and connector in self._stateful_connector_names:
                self._transform_opponent_observations(
                    self._stateful_connector_names[connector], inputs, columns
                )
        self.columns = columns

    def _transform_opponent_observations(self, name: str, inputs: Parts, columns: Columns) -> None:
        """Overwrite each opponent's rows with the output of its own copy of the connector `name` on `inputs`."""
        columns.observation = {key: values.copy() for key, values in columns.observation.items()}
        for opponent, slots in self._group_slots_by_opponent(columns.acting).items():
            if name in opponent.connectors:
                outputs = opponent.connectors[name].transform(
                    {key: values[slots] for key, values in inputs.items()}
                )
                for key, values in outputs.items():
                    columns.observation[key][slots] = values

    def discard_pending_steps(self, slots: np.ndarray) -> None:
        """Discard the last actions of `slots`, which have no outcome because their episodes were aborted."""

    def act(self) -> np.ndarray:
        """Return an action for every agent slot. The actions of inactive slots are ignored."""
        acting = self.columns.acting
        parts = self.to_tensors(self.columns.observation)
        output = self._run_policy(parts)
        action: Array = output.action if self.on_device else self._to_array(output.action)
        memory = output.memory
        if memory:
            memory = {name: self._to_array(state) for name, state in memory.items()}
        if self.opponents:
            self._apply_opponent_actions(parts, action, memory, acting)
        self._record_action(action, output.log_prob)
        for connector in self._feedback_connectors:
            connector.update_state(action, memory, acting)
        for connector in self.pipelines.module_to_env:
            action = connector(action)
        return action

    def _run_policy(self, parts: Parts) -> PolicyOutput:
        policy = self.learner.policy
        explores = self.explore or isinstance(policy, RandomPolicy)
        return policy.act(parts, self._get_next_noise(policy) if explores else None)

    def _record_action(self, action: np.ndarray, log_prob: Tensor | None) -> None:
        pass

    def to_tensors(self, parts: Parts) -> Parts:
        if self.on_device:
            return parts
        tensors = {name: torch.from_numpy(values) for name, values in parts.items()}
        return (
            tensors if self._on_host else {name: values.to(self.device) for name, values in tensors.items()}
        )

    def _to_array(self, tensor: Tensor) -> np.ndarray:
        return (tensor if self._on_host else tensor.cpu()).numpy()

    def sample_noise(self, policy: Policy, steps: int) -> Tensor:
        """Return the exploration noise for the next steps: [steps, slots, ...].

        Each rank samples the noise of all ranks, so the result does not depend on the world size.
        """
        if policy not in self._processes:
            self._processes[policy] = policy.noise_process(self._total_slot_count)
        all_noise = self._processes[policy].sample_steps(self.rng, steps)
        shard = all_noise[:, self._first_slot : self._first_slot + self.slots]
        return torch.from_numpy(np.ascontiguousarray(shard)).to(self.device)

    def _get_next_noise(self, policy: Policy) -> Tensor:
        """Return one step's noise, from a block that is sampled for many steps at once."""
        owner, block = self._noise
        if owner is not policy or (noise := next(block, None)) is None:
            values = self._total_slot_count * math.prod(policy.noise_shape)
            steps = max(1, min(128, 2**14 // self._total_slot_count, 2**22 // values))
            self._noise = policy, iter(self.sample_noise(policy, steps).unbind())
            return next(self._noise[1])
        return noise

    def _group_slots_by_opponent(self, acting: np.ndarray) -> dict[Opponent, list[int]]:
        slot_groups: dict[Opponent, list[int]] = {}
        for slot, opponent in self.opponents.items():
            if acting[slot]:
                slot_groups.setdefault(opponent, []).append(slot)
        return slot_groups

    def _apply_opponent_actions(
        self, parts: Parts, action: np.ndarray, memory: Parts, acting: np.ndarray
    ) -> None:
        for opponent, slots in self._group_slots_by_opponent(acting).items():
            policy = opponent.policy
            tensors = self.to_tensors({"slots": np.array(slots), "noise": policy.noise(self.rng, len(slots))})
            output = policy.act(
                {name: values[tensors["slots"]] for name, values in parts.items()}, tensors["noise"]
            )
            action[slots] = self._to_array(output.action)
            for name, state in output.memory.items():
                memory[name][slots] = self._to_array(state)


class TrainingActor(Actor):
    """Acts with the learner's exploration policy, and fills a rollout buffer."""

    def __init__(
        self,
        learner: Learner,
        pipelines: ModulePipelines,
        rng: np.random.Generator,
        dense: bool,
        *,
        on_device: bool = False,
    ) -> None:
        """Set `dense` if every agent slot acts on every step."""
        super().__init__(learner, pipelines, rng, explore=True)
        self.on_device = on_device
        self._first_slot, self._total_slot_count = (
            collectives.get_rank() * self.slots,
            collectives.get_world_size() * self.slots,
        )
        self.records_info = bool((source := learner.context.source) and source.relabeler)
        self.buffer = (DenseRolloutBuffer if dense else RolloutBuffer)(
            pipelines.stored_spaces,
            learner.context.rollout_length,
            self.device if on_device else None,
            records_info=self.records_info,
        )
        assert pipelines.record
        pipelines.record.write = self._record_step

        # A slot that does not act on every step may complete a transition only after an update.
        self._run_act = learner.context.runner.wrap(partial(learner.act, weights_may_lag=not dense))

    def learn_from_rollout(self, measure: bool) -> None:
        """Pass the rollout buffer's experience to the learner, and restart the buffer."""
        experience = self.buffer.get_experience()
        if len(experience.valid):
            self.learner.learn(self.pipelines.prepare(experience), measure)
            self.learner.metrics.flush_steps()
        self.buffer.restart()

    def discard_pending_steps(self, slots: np.ndarray) -> None:
        self.buffer.abort_episodes(slots)

    def _run_policy(self, parts: Parts) -> PolicyOutput:
        policy = self.learner.exploration_policy
        if isinstance(policy, RandomPolicy):
            return policy.act(parts, self._get_next_noise(policy))
        return self._run_act(parts, self._get_next_noise(policy))

    def _record_step(self, columns: Columns) -> None:
        learning = columns.acting
        if self.opponents:
            learning = learning.copy()
            learning[list(self.opponents)] = False
        self.buffer.observe(columns, learning)

    def _record_action(self, action: np.ndarray, log_prob: Tensor | None) -> None:
        recorded = None if log_prob is None else self._to_array(log_prob)
        self.buffer.record_actions(action, recorded, self.learner.policy_version)
