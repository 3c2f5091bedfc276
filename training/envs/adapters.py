"""Adapters that step one Gymnasium or PettingZoo environment and write the results into the slot buffers."""

import math
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from training.core.errors import RunError
from training.envs.checks import (
    SpaceValidator,
    WarningCallback,
    as_reward,
    require_finite,
    require_info,
    unpack_reset_result,
)
from training.envs.info import EpisodeInfo, InfoAggregator, aggregate_agent_infos
from training.envs.info_codec import EMPTY_INFO, encode_info
from training.envs.layout import SOLE_AGENT, Layout, ObservationWriter, format_observation_name
from training.envs.spaces import DEFAULT_KEY, STATE, get_storage_dtype
from training.ops.arrays import Parts, make_zeros_factory


class Episode(NamedTuple):
    env_index: int
    length: int
    returns: dict[str, float]  # by agent, for those that acted or were rewarded
    info: EpisodeInfo

    @property
    def mean_return(self) -> float:
        return fmean(self.returns.values() or [0])


class SlotBuffers:
    """Holds the latest step of every agent slot. `reward` and each flag have shape [agents, num_envs].

    One step may end a slot's episode (`terminated` or `truncated`, with `final`) and start its next (`acting` and
    `first`, with `observation`), so a reset is never a transition. `reward` is what arrived in this step, and
    belongs to the slot's last action.
    """

    def __init__(
        self,
        layout: Layout,
        num_envs: int,
        with_state: bool,
        zeros: Callable[..., np.ndarray],
        device: Any = None,
    ) -> None:
        """If `device` is set, observations and actions are tensors on that device."""
        self.device, allocate_large = device, make_zeros_factory(device) if device else zeros
        spaces = layout.get_spaces(num_envs, with_state)
        self.observation, self.final = (
            {
                agent: {
                    name: allocate_large((num_envs, *space.shape), get_storage_dtype(space))
                    for name, space in agent_spaces.parts.items()
                }
                for agent, agent_spaces in spaces.items()
            }
            for _ in range(2)
        )
        self.action = {
            agent: allocate_large((num_envs, *agent_spaces.action.shape), agent_spaces.action.dtype)
            for agent, agent_spaces in spaces.items()
        }
        self.reward = zeros((len(spaces), num_envs), np.float32)
        self.flags = zeros((4, len(spaces), num_envs), bool)
        self.terminated, self.truncated, self.acting, self.first = self.flags
        # While the shared flag is set, each step of a Gymnasium environment writes its encoded `info`.
        self.records_info = zeros((1,), bool)
        self.info = np.full(num_envs, EMPTY_INFO, object)  # not shared: a process sends its rows as a message


class EnvAdapter:
    """Steps one environment, and writes its results into column `index` of `slots`."""

    env: Any
    auto_reset = True  # reset as soon as an episode ends

    def __init__(
        self,
        index: int,
        layout: Layout,
        slots: SlotBuffers,
        step_limit: int | None,
        notify: WarningCallback,
        reductions: Mapping[str, str],
    ) -> None:
        """`reductions` is the spec's `env.info`. Episodes are truncated after `step_limit` steps."""
        self.index, self.layout, self.agents, self.slots = index, layout, layout.agents, slots
        self.on_device = slots.device is not None
        self.writers = {
            name: ObservationWriter(name, agent, notify, on_device=self.on_device)
            for name, agent in self.agents.items()
        }
        self.reductions = reductions
        self.aggregators = {name: InfoAggregator(reductions) for name in self.agents}
        self.step_limit, self.notify = step_limit or math.inf, notify
        self.length = 0

    def start(self, env: Any, seed: int | None) -> None:
        """Reset `env` and write its first observations."""
        raise NotImplementedError

    def step(self) -> Episode | None:
        """Take one step, and return the episode if it ended."""
        raise NotImplementedError

    def render(self) -> Any:
        return self.env.render()

    def clear(self) -> None:
        """Zero the flags and rewards of the latest step."""
        self.slots.flags[:, :, self.index] = False
        self.slots.reward[:, self.index] = 0

    def _make_action_reader(self, agent: str) -> Callable[[int], Any]:
        actions = self.slots.action[agent]
        return (
            actions.item
            if isinstance(self.agents[agent].action, Discrete)
            else lambda row: actions[row].copy()
        )

    def _check_final_observation(self, agent: str, rows: int | np.ndarray) -> None:
        for name, values in self.slots.final[agent].items():
            if self.on_device or values.dtype.kind == "f":
                require_finite(values[rows, ...], "final " + format_observation_name(agent, name))


class GymnasiumAdapter(EnvAdapter):
    """Adapts a Gymnasium environment, whose only agent acts on every step."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        slots = self.slots
        self.write, self.read = self.writers[SOLE_AGENT].write, self._make_action_reader(SOLE_AGENT)
        self.observation, self.reward = slots.observation[SOLE_AGENT], slots.reward[0]
        self.aggregator, self.array_validator = (
            self.aggregators[SOLE_AGENT],
            self.writers[SOLE_AGENT].array_validator,
        )
        self.records_info = memoryview(slots.records_info)  # faster to index than the array
        self.episode_return = 0.0

    def start(self, env: Any, seed: int | None) -> None:
        self.env = env
        self.write(self.observation, self.index, *unpack_reset_result(env.reset(seed=seed)))
        self.slots.acting[0, self.index] = self.slots.first[0, self.index] = True
        self.length, self.episode_return = 0, 0.0
        self.aggregator.clear()

    def step(self) -> Episode | None:
        index = self.index
        observation, reward, terminated, truncated, info = self.env.step(self.read(index))
        if self.length == 0:
            self.slots.flags[:, 0, index] = False, False, True, False
        if type(reward) is not float:
            reward = as_reward(reward)
        self.reward[index] = reward
        if self.records_info[0]:
            require_info(info)
            self.slots.info[index] = encode_info(info)
        self.episode_return += reward
        self.length += 1
        if not (terminated or truncated or self.length >= self.step_limit):
            if self.array_validator and type(info) is dict:  # inlines `write` to save a call per step
                self.observation[DEFAULT_KEY][index] = self.array_validator.validate(observation)
            else:
                self.write(self.observation, index, observation, info)
            if info:
                self.aggregator.add(info)
            return None
        self.slots.terminated[0, index], self.slots.truncated[0, index] = (
            terminated,
            truncated or not terminated,
        )
        self.write(self.slots.final[SOLE_AGENT], index, observation, info)
        self._check_final_observation(SOLE_AGENT, index)
        self.aggregator.add(info)
        return Episode(index, self.length, {SOLE_AGENT: self.episode_return}, self.aggregator.get_result())


class _PettingZooAdapter(EnvAdapter):
    """Base class for both PettingZoo APIs. `agent` is the environment's key, and `name` the layout's."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.env = None
        self.with_state = any(STATE in parts for parts in self.slots.observation.values())
        if self.with_state:
            self.state_validator = SpaceValidator(self.layout.state, "overall state", self.notify)
        self.active_agents: dict[
            Any, None
        ] = {}  # agents with an active episode, in order of first observation
        self.returns: dict[Any, float] = {}
        self.infos: list[EpisodeInfo] = []  # of the agents that have ended
        self.state: np.ndarray | None = None

    def start(self, env: Any, seed: int | None) -> None:
        if env is not self.env:
            self.env, self.names = env, dict(zip(env.possible_agents, self.agents, strict=True))
            self.rows = {agent: row for row, agent in enumerate(self.names)}
            self.readers = {agent: self._make_action_reader(name) for agent, name in self.names.items()}
        # A previous `start` that raised may have marked some agents as acting.
        self.slots.acting[:, self.index] = self.slots.first[:, self.index] = False
        self.length, self.active_agents, self.returns, self.infos, self.state = 0, {}, {}, [], None
        self._reset_env(seed)

    def step(self) -> Episode | None:
        self.clear()
        self.length += 1
        self.state = None
        if self._apply_actions():
            return None
        returns = {self.names[agent]: episode_return for agent, episode_return in self.returns.items()}
        return Episode(self.index, self.length, returns, aggregate_agent_infos(self.infos))

    def _reset_env(self, seed: int | None) -> None:
        raise NotImplementedError

    def _apply_actions(self) -> bool:
        """Apply the acting agents' actions, and return False if the episode ended."""
        raise NotImplementedError

    def _add_rewards(self, rewards: dict[Any, Any]) -> None:
        column = self.slots.reward[:, self.index]
        for agent, reward in rewards.items():
            if reward := as_reward(reward):
                column[self.rows[agent]] += reward
                self.returns[agent] = self.returns.get(agent, 0.0) + reward

    def _write_observation(
        self, target: dict[str, Parts], agent: Any, observation: Any, info: dict[str, Any]
    ) -> None:
        name = self.names[agent]
        self.writers[name].write(target[name], self.index, observation, info)
        if self.with_state:
            if self.state is None:
                self.state = self.state_validator.validate(self.env.state())
            target[name][STATE][self.index] = self.state

    def _request_action(self, agent: Any, observation: Any, info: dict[str, Any]) -> None:
        self._write_observation(self.slots.observation, agent, observation, info)
        self.slots.acting[self.rows[agent], self.index] = True
        if agent not in self.active_agents:
            self.slots.first[self.rows[agent], self.index] = True
            self.active_agents[agent] = None
            self.returns.setdefault(agent, 0.0)
            self.aggregators[self.names[agent]].clear()
        elif info:
            self._aggregate_info(agent, info)

    def _aggregate_info(self, agent: Any, info: dict[str, Any]) -> None:
        require_info(info)
        self.aggregators[self.names[agent]].add(info)

    def _end_agent_episode(
        self, agent: Any, terminated: bool, observation: Any, info: dict[str, Any]
    ) -> None:
        """End the episode of `agent`. If `observation` is None, its previous observation is the final one."""
        name = self.names[agent]
        del self.active_agents[agent]
        (self.slots.terminated if terminated else self.slots.truncated)[self.rows[agent], self.index] = True
        if observation is None:
            for part, values in self.slots.observation[name].items():
                self.slots.final[name][part][self.index] = values[self.index]
        else:
            self._write_observation(self.slots.final, agent, observation, info)
            self._check_final_observation(name, self.index)
        self._aggregate_info(agent, info)
        self.infos.append(self.aggregators[name].get_result())


class ParallelAdapter(_PettingZooAdapter):
    """Adapts a PettingZoo `ParallelEnv`. A live agent that gets no observation skips the step."""

    def _reset_env(self, seed: int | None) -> None:
        observations, infos = unpack_reset_result(self.env.reset(seed=seed))
        self._request_actions(observations, infos, ended=set())

    def _request_actions(self, observations: dict[Any, Any], infos: dict[Any, Any], ended: set[Any]) -> None:
        self.acting_agents = [
            agent for agent in self.env.agents if agent in observations and agent not in ended
        ]
        for agent in self.acting_agents:
            self._request_action(agent, observations[agent], infos.get(agent, {}))

    def _apply_actions(self) -> bool:
        actions = {agent: self.readers[agent](self.index) for agent in self.acting_agents}
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        require_info(infos)
        self._add_rewards(rewards)
        ended = {agent for flags in (terminations, truncations) for agent, flag in flags.items() if flag}
        live_agents, limit_reached = set(self.env.agents), self.length >= self.step_limit
        for agent in [
            agent
            for agent in self.active_agents
            if limit_reached or agent in ended or agent not in live_agents
        ]:
            was_removed = agent not in ended and agent not in live_agents
            self._end_agent_episode(
                agent, terminations.get(agent) or was_removed, observations.get(agent), infos.get(agent, {})
            )
        if limit_reached or live_agents <= ended:
            return False
        for agent in self.active_agents:
            if agent not in observations and (info := infos.get(agent)):
                self._aggregate_info(agent, info)
        self._request_actions(observations, infos, ended)
        return True


class AECAdapter(_PettingZooAdapter):
    """Adapts a PettingZoo `AECEnv`. A step is one move, including the removal of finished agents."""

    def _reset_env(self, seed: int | None) -> None:
        self.env.reset(seed=seed)
        if not self._select_next_agent():
            raise RunError("the environment has no live agent after a reset")

    def _apply_actions(self) -> bool:
        self.env.step(self.readers[self.current_agent](self.index))
        self._add_rewards(self.env.rewards)
        return self._select_next_agent()

    def _select_next_agent(self) -> bool:
        env = self.env
        while env.agents:
            agent = self.current_agent = env.agent_selection
            terminated = env.terminations[agent]
            if not (terminated or env.truncations[agent]):
                break
            if agent in self.active_agents:
                self._end_agent_episode(agent, terminated, env.observe(agent), env.infos[agent])
            env.step(None)
            self._add_rewards(env.rewards)
        live_agents = env.agents
        if live_agents and self.length < self.step_limit:
            self._request_action(
                self.current_agent, env.observe(self.current_agent), env.infos[self.current_agent]
            )
            return True
        for agent in list(self.active_agents):
            if agent in live_agents:
                self._end_agent_episode(agent, env.terminations[agent], env.observe(agent), env.infos[agent])
            else:
                self._end_agent_episode(agent, True, None, {})
        return False


ADAPTER_CLASSES: dict[str, type[EnvAdapter]] = {
    "single": GymnasiumAdapter,
    "parallel": ParallelAdapter,
    "turns": AECAdapter,
}
