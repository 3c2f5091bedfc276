"""The rollout of a `TensorEnv`, in which policy, connectors and environment are one step for the runner."""

from collections.abc import Callable
from functools import partial, reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from training.accel.runner import scan
from training.acting.actors import TrainingActor
from training.acting.rollout import EpisodeResult, Rollout
from training.connectors.base import ActionConnector, ObservationConnector
from training.data.rollout_buffer import DenseRolloutBuffer
from training.envs.adapters import Episode
from training.envs.checks import require_finite
from training.envs.info import EpisodeInfo
from training.envs.layout import SOLE_AGENT, format_observation_name
from training.envs.tensor import Carry, TensorEnv
from training.networks.policies import Policy, RandomPolicy
from training.ops.arrays import Array, Parts, to_numpy, to_torch_dtype
from training.ops.trees import map_leaves

# Transitions between two reads by the host. This bounds their memory and the delay of a stop.
MAX_CHUNK_ROWS = 2**16


class RolloutCarry(NamedTuple):
    env: Carry
    policy_input: Parts  # the observation for the next step, after all connectors
    episode_return: Tensor  # [num_envs], so far


class Transitions(NamedTuple):
    """The results of one step or, with time as the first axis, of several."""

    raw: Parts  # the next observation, before any connector
    stored: Parts  # the next observation, as the rollout buffer stores it
    final: Parts  # the next observation before any reset, as the rollout buffer stores it
    action: Tensor
    outcome: Tensor  # [num_envs, 5]: reward, terminated, truncated, and the episode's length and return
    info: dict[str, Tensor]


def split_outcome(outcome: Array) -> tuple[Array, Array, Array]:
    """Return the reward, and the terminated and truncated masks."""
    return outcome[..., 0], outcome[..., 1] > 0, outcome[..., 2] > 0


class TracedRollout(Rollout):
    """Runs one learning module whose connectors accept tensors. Their statistics are constant within a chunk."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        ((self.module, actor),) = self.actors.items()
        assert isinstance(actor, TrainingActor)
        self.actor = actor
        self._adapter: Any = self.environments.adapters[0]
        self._env: TensorEnv = self._adapter.env
        self._agent = self.environments.layout.agents[SOLE_AGENT]
        route = self.pipelines.get_route(self.module, [SOLE_AGENT])
        record_index = route.env_to_module.index(actor.pipelines.record)
        self._before_record = _select_type(route.env_to_module[:record_index], ObservationConnector)
        self._after_record = route.env_to_module[record_index + 1 :]
        self._action_connectors = _select_type(route.module_to_env, ActionConnector)
        observation = map_leaves(Tensor.clone, actor.to_tensors(actor.columns.observation))
        episode_return = torch.zeros(self._env.num_envs, dtype=torch.float64, device=actor.device)
        self.carry = RolloutCarry(self._env.carry, observation, episode_return)
        self.run_policy_step = partial(self._run_step, actor.learner.policy)
        self._scan_policy_steps = actor.learner.context.runner.scan(self.run_policy_step)
        self._step_count = 0

    def collect_steps(self, steps: int, on_steps: Callable[[int], None]) -> list[EpisodeResult]:
        results = []
        while steps:
            # The first chunks are short, so that a normalizer soon knows the observations' scale.
            length = min(steps, max(1, min(self._step_count, MAX_CHUNK_ROWS // self._env.num_envs)))
            policy = self.actor.learner.exploration_policy
            is_random = isinstance(policy, RandomPolicy)
            run = partial(scan, partial(self._run_step, policy)) if is_random else self._scan_policy_steps
            self.carry, transitions = run(self.carry, self.draw_noise(length))
            results += self.store_transitions(transitions)
            steps -= length
            self._step_count += length
            on_steps(length)
        return results

    def draw_noise(self, step_count: int) -> tuple[Tensor, Tensor]:
        """Return the policy's and the environment's noise, each with a row per step."""
        return self.actor.sample_noise(self.actor.learner.exploration_policy, step_count), self._env.draw(
            step_count
        )

    @torch.no_grad()
    def _run_step(
        self, policy: Policy, carry: RolloutCarry, noise: tuple[Tensor, Tensor]
    ) -> tuple[RolloutCarry, Transitions]:
        policy_noise, env_noise = noise
        action = env_action = policy.act(carry.policy_input, policy_noise).action
        for connector in self._action_connectors:
            env_action = connector(env_action)
        space = self._agent.action
        env_action = env_action.reshape(-1, *space.shape).to(to_torch_dtype(space.dtype))
        env_carry, step = self._env.transition(carry.env, env_action, env_noise)

        raw = self._split_observation(step.observation)
        stored = _apply_connectors(raw, self._before_record)
        episode_return = carry.episode_return + step.reward
        columns = (step.reward, step.terminated, step.truncated, carry.env.length + 1, episode_return)
        transitions = Transitions(
            raw=raw,
            stored=stored,
            final=_apply_connectors(self._split_observation(step.final), self._before_record),
            action=action,
            outcome=torch.stack([column.double() for column in columns], dim=1),
            info=step.info,
        )
        episode_return = torch.where(step.terminated | step.truncated, 0, episode_return)
        return RolloutCarry(
            env_carry, _apply_connectors(stored, self._after_record), episode_return
        ), transitions

    def _split_observation(self, observation: Any) -> Parts:
        return {
            name: reduce(getitem, self._agent.paths[name], observation)
            .reshape(-1, *space.shape)
            .to(to_torch_dtype(space.dtype))
            for name, space in self._agent.parts.items()
        }

    def store_transitions(self, transitions: Transitions) -> list[EpisodeResult]:
        """Append `transitions` to the rollout buffer and to the statistics. Returns the episodes that ended."""
        actor, outcome = self.actor, to_numpy(transitions.outcome)
        raw, stored, final, action = (
            transitions[:4] if actor.on_device else map_leaves(to_numpy, transitions[:4])
        )
        results = self.read_episodes(raw, outcome, transitions.info)
        assert isinstance(actor.buffer, DenseRolloutBuffer)
        actor.buffer.extend(action, *split_outcome(outcome), stored, final, actor.learner.policy_version)
        self.update_statistics(raw, np.ones(outcome[..., 0].size, bool))
        return results

    def update_statistics(self, raw: Parts, acting: np.ndarray | None) -> None:
        """Add the observations `raw` [time, num_envs, ...] to the connectors' statistics, as `observe` does."""
        connectors = [*self._before_record, *self._after_record]
        if not any(connector.running for connector in connectors):
            return
        parts = {name: values.reshape(-1, *values.shape[2:]) for name, values in raw.items()}
        for connector in connectors:
            if connector.running:
                connector.observe(parts, acting)
            parts = connector.transform(parts)

    def read_episodes(self, raw: Parts, outcome: np.ndarray, info: dict[str, Tensor]) -> list[EpisodeResult]:
        """Return the episodes that ended, or raise if an observation or a reward is not finite."""
        reward, terminated, truncated = split_outcome(outcome)
        for name, values in raw.items():
            require_finite(values, format_observation_name(SOLE_AGENT, name))
        require_finite(reward, "reward")
        ended, results = terminated | truncated, []
        env_indices, infos = ended.nonzero()[1].tolist(), self._read_infos(ended, info)
        for env_index, (length, total), episode_info in zip(
            env_indices, outcome[ended, 3:].tolist(), infos, strict=True
        ):
            episode = Episode(env_index, int(length), {SOLE_AGENT: total}, episode_info)
            results.append(EpisodeResult(episode, {self.module: [total]}, {}))
            self.episode_numbers[env_index] += self.mapping.num_envs
        return results

    def _read_infos(self, ended: np.ndarray, info: dict[str, Tensor]) -> list[EpisodeInfo]:
        """Return the `info` of each episode that ended, in order."""
        if not info:
            return [EpisodeInfo({}, frozenset())] * np.count_nonzero(ended)
        aggregator, columns = self._adapter.aggregator, map_leaves(to_numpy, info)
        infos: list[EpisodeInfo] = []
        for time, has_ended in enumerate(ended):
            aggregator.add({key: values[time] for key, values in columns.items()}, np.ones_like(has_ended))
            infos += map(aggregator.pop_result, np.flatnonzero(has_ended))
        return infos


def _select_type[Connector](connectors: list[Any], type_: type[Connector]) -> list[Connector]:
    return [connector for connector in connectors if isinstance(connector, type_)]


def _apply_connectors(parts: Parts, connectors: list[ObservationConnector]) -> Parts:
    for connector in connectors:
        parts = connector.transform(parts)
    return parts
