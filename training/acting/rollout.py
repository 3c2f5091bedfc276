"""The rollout loop that training and evaluation share, for one agent or many."""

from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

from training.acting.actors import Actor, Opponent
from training.connectors.base import Key, ModuleKey
from training.connectors.mapping import group_teams
from training.connectors.pipelines import Pipelines
from training.data.columns import Columns
from training.envs.adapters import Episode
from training.envs.vector import Environments
from training.ops.arrays import Parts

OpponentSelector = Callable[[int], tuple[int, Opponent] | None]
"""Maps an episode number to the index of the module's team, modulo the team count, and the other teams' policy."""


class EpisodeResult(NamedTuple):
    episode: Episode
    modules: dict[str, list[float]]  # the returns of each module's agents
    margins: dict[str, float]  # in self-play: the module's return minus that of the best opposing team


class Rollout:
    """Steps environments with actors. Episode k of a sub-environment is `first_episode + k * num_envs + env_index`."""

    def __init__(
        self,
        environments: Environments,
        pipelines: Pipelines,
        actors: dict[str, Actor],
        rng: np.random.Generator,
        opponents: Mapping[str, OpponentSelector] | None = None,
        first_episode: int = 0,
    ) -> None:
        self.environments, self.pipelines, self.mapping = environments, pipelines, pipelines.mapping
        self.actors, self.rng, self.opponents = actors, rng, opponents or {}
        self._keyed_actors = [(ModuleKey(name), actor) for name, actor in actors.items()]
        self._slots = slots = environments.slots
        slots.records_info[0] = any(actor.records_info for actor in actors.values())
        info = slots.info if slots.records_info[0] else None
        self._agents: list[tuple[str, Parts, Parts, tuple[Any, ...]]] = [
            (
                agent,
                slots.observation[agent],
                slots.final[agent],
                (slots.reward[row], *slots.flags[:, row], None, info),
            )
            for row, agent in enumerate(slots.observation)
        ]
        self._actions = {agent: values.reshape(len(values), -1) for agent, values in slots.action.items()}
        self._ends = slots.flags[:2]
        self._ends_with_episode = len(self._agents) == 1 and pipelines.every_slot_acts
        self._inference = torch.inference_mode()
        self.episode_numbers = [first_episode + env_index for env_index in range(self.mapping.num_envs)]
        self._start_episodes(range(self.mapping.num_envs))
        self._dispatch_observations(ended=False)

    def collect_steps(self, steps: int, on_steps: Callable[[int], None]) -> list[EpisodeResult]:
        """Take `steps` steps, and return the episodes that ended. `on_steps` receives each increment of the count."""
        results = []
        for _ in range(steps):
            results += self.step()
            on_steps(1)
        return results

    def step(self) -> list[EpisodeResult]:
        """Step every sub-environment once, and return the episodes that ended.

        Only the policies run in inference mode, since an environment may use autograd.
        """
        with self._inference:
            actions: dict[Key, np.ndarray] = {key: actor.act() for key, actor in self._keyed_actors}
        for agent, action in self.pipelines.to_agents(actions).items():
            self._actions[agent][:] = action  # type: ignore[index]
        episodes, aborted_indices = self.environments.step()
        results = []
        if episodes:
            results = [self._build_result(episode) for episode in episodes]
            for episode in episodes:
                self.episode_numbers[episode.env_index] += self.mapping.num_envs
            self._start_episodes(episode.env_index for episode in episodes)
        if aborted_indices:
            self._restart_episodes(aborted_indices)
        self._dispatch_observations(
            bool(episodes) or (not self._ends_with_episode and bool(self._ends.any()))
        )
        return results

    def _restart_episodes(self, env_indices: list[int]) -> None:
        """Discard the aborted episodes of `env_indices`. The next episodes reuse their numbers."""
        for actor in self.actors.values():
            slots = np.arange(actor.slots)
            actor.discard_pending_steps(slots[np.isin(slots % self.mapping.num_envs, env_indices)])
        self._start_episodes(env_indices)

    def _dispatch_observations(self, ended: bool) -> None:
        batch: dict[Key, Columns] = {
            agent: Columns(observation, final if ended else None, *rest)
            for agent, observation, final, rest in self._agents
        }
        batch = self.pipelines.to_modules(batch)
        for key, actor in self._keyed_actors:
            actor.observe(batch[key])

    def _start_episodes(self, env_indices: Iterable[int]) -> None:
        for env_index in env_indices:
            self.mapping.assign_agents(env_index, self.episode_numbers[env_index], self.rng)
            for name, choose in self.opponents.items():
                actor, agent_slots = self.actors[name], self.mapping.get_agent_slots(name, env_index)
                for slot in range(env_index, actor.slots, self.mapping.num_envs):
                    actor.opponents.pop(slot, None)
                agent_teams = group_teams(self._get_team_globs(name), agent_slots)
                if len(agent_teams) > 1 and (selection := choose(self.episode_numbers[env_index])):
                    team_index, opponent = selection
                    del agent_teams[team_index % len(agent_teams)]
                    actor.opponents |= {
                        agent_slots[agent]: opponent for side in agent_teams for agent in side
                    }

    def _get_team_globs(self, module: str) -> list[str]:
        self_play = self.mapping.spec.modules[module].self_play
        return self_play.teams if self_play else []

    def _build_result(self, episode: Episode) -> EpisodeResult:
        modules: dict[str, list[float]] = {}
        opponent_returns: dict[str, dict[str, float]] = {}
        agent_slots = {name: self.mapping.get_agent_slots(name, episode.env_index) for name in self.opponents}
        for agent, total in episode.returns.items():
            name = self.mapping.get_assigned_module(agent, episode.env_index)
            if name in agent_slots and agent_slots[name][agent] in self.actors[name].opponents:
                opponent_returns.setdefault(name, {})[agent] = total
            elif name:
                modules.setdefault(name, []).append(total)
        margins = {
            name: compute_return_margin(fmean(modules[name]), returns, self._get_team_globs(name))
            for name, returns in opponent_returns.items()
            if name in modules
        }
        return EpisodeResult(episode, modules, margins)


def compute_return_margin(
    team_return: float, other_returns: dict[str, float], team_globs: list[str]
) -> float:
    """Return `team_return` minus the mean return of the best opposing team.

    Without `team_globs`, an agent with an equal return counts as a teammate.
    """
    scores = [
        fmean(other_returns[agent] for agent in team) for team in group_teams(team_globs, other_returns)
    ]
    if not team_globs:
        scores = [score for score in scores if score != team_return]
    return team_return - max(scores, default=team_return)
