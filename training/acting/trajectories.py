"""Identifies the trajectories of an evaluation, so that deterministic repeats count as one sample."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np

from training.acting.rollout import EpisodeResult, Rollout


class Trajectory(NamedTuple):
    start: Hashable  # the first observations' checksum, and the module that plays each agent
    content: Hashable  # the checksum of all observations and actions, the length and the returns


class TrajectoryRecorder:
    """Steps a rollout and appends one entry to `trajectories` per result, in the order of the results."""

    def __init__(self) -> None:
        self.trajectories: list[Trajectory] = []
        # Of the episode in progress, by sub-environment index.
        self._checksums: dict[int, int] = {}
        self._starts: dict[int, Hashable] = {}

    def record_step(self, rollout: Rollout) -> list[EpisodeResult]:
        slots, checksums = rollout.environments.slots, self._checksums
        agents = list(slots.observation)
        if len(agents) == 1:  # a vector environment may spend a step on its reset, which yields no result
            for env_index in np.flatnonzero(slots.first).tolist():
                self._discard_episode(env_index)
        # The slots of an agent that does not act hold stale values.
        acting = [(agents[row], env_index) for row, env_index in np.argwhere(slots.acting).tolist()]
        for agent, env_index in acting:
            for values in slots.observation[agent].values():
                checksums[env_index] = crc32(values[env_index, ...], checksums.get(env_index, 0))
        for env_index in checksums.keys() - self._starts.keys():
            modules = tuple(rollout.mapping.get_assigned_module(agent, env_index) for agent in agents)
            self._starts[env_index] = checksums[env_index], modules

        results = rollout.step()
        for agent, env_index in acting:
            checksums[env_index] = crc32(slots.action[agent][env_index, ...], checksums[env_index])
        for episode in (result.episode for result in results):
            content = checksums.get(episode.env_index), episode.length, *episode.returns.values()
            self.trajectories.append(Trajectory(self._starts.get(episode.env_index), content))
            self._discard_episode(episode.env_index)
        return results

    def _discard_episode(self, env_index: int) -> None:
        self._checksums.pop(env_index, None)
        self._starts.pop(env_index, None)


def count_samples(episodes: Sequence[tuple[Trajectory, float]]) -> int:
    """Return the number of independent samples among `episodes`, each a trajectory and a measured value.

    If each start always margins to the same trajectory and value, repeats add nothing. If one start margins to
    several, the episodes are random draws, and equal ones are independent as equal coin tosses are.
    """
    distinct_count = len(set(episodes))
    is_deterministic = distinct_count == len({trajectory.start for trajectory, _ in episodes})
    return distinct_count if is_deterministic else len(episodes)
