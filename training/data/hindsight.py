"""Hindsight experience replay (Andrychowicz et al. 2017): achieved goals replace an episode's desired goal."""

import numpy as np

from training.data.goal_outcomes import GoalOutcomes
from training.data.replay import Replay, Windows
from training.envs.goals import ACHIEVED, DESIRED, Goals
from training.ops.arrays import like, to_numpy
from training.spec.learners import Hindsight


class EpisodeIndex:
    """Tracks where each row's episode starts and ends in the replay buffer.

    A position is the number of rows that a slot had written before, so it does not wrap around as an index does.
    """

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self._start, self._end = np.zeros((2, len(replay.reward)), np.int64)
        # Per slot: the position up to which rows were scanned, and the start of the unfinished episode.
        self._scanned, self._open_start = np.zeros((2, replay.slots), np.int64)

    def get_index(self, position: np.ndarray, slot: np.ndarray | int) -> np.ndarray:
        return position % self.replay.rows * self.replay.slots + slot

    def get_episode_bounds(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the positions of the rows at `index`, and of their episodes' first and last stored observations."""
        self._scan_episodes()
        row, slot = np.divmod(index, self.replay.slots)
        head = self.replay.head[slot]
        position = head - (head - row) % self.replay.rows
        is_unfinished = position >= self._open_start[slot]
        start = np.where(is_unfinished, self._open_start[slot], self._start[index])
        return (
            position,
            np.maximum(start, head - self.replay.rows + 1),
            np.where(is_unfinished, head, self._end[index]),
        )

    def _scan_episodes(self) -> None:
        """Find the episodes that have ended since the last call. The row of a final observation is not `linked`."""
        replay = self.replay
        oldest = replay.head - replay.rows + 1
        first = np.maximum(self._scanned, oldest)
        positions = first + np.arange((replay.head - first).max())[:, None]
        is_final = (positions < replay.head) & ~replay.linked[
            self.get_index(positions, np.arange(replay.slots))
        ]
        for row, slot in zip(*is_final.nonzero(), strict=True):
            start, end = max(self._open_start[slot], oldest[slot]), positions[row, slot]
            episode = self.get_index(np.arange(start, end + 1), slot)
            self._start[episode], self._end[episode] = start, end
            self._open_start[slot] = end + 1
        self._scanned = replay.head.copy()


class Relabeler:
    goals: Goals  # set by the collector once the environment exists

    def __init__(self, spec: Hindsight, replay: Replay, rng: np.random.Generator) -> None:
        self.spec, self.replay, self.rng = spec, replay, rng
        self.episodes, self._outcomes = EpisodeIndex(replay), GoalOutcomes(replay, rng)

    def relabel(self, index: np.ndarray, windows: Windows) -> np.ndarray:
        """Replace the goal of some samples in `windows` in place, and return those samples' indices in the batch.

        Their windows shrink to one step, because the later actions were chosen for another goal.
        """
        relabeled = np.flatnonzero(self.rng.random(len(index)) * (self.spec.goals + 1) >= 1)
        if not len(relabeled):
            return relabeled
        goal = self.replay.read_key(ACHIEVED, self._sample_goal_rows(index[relabeled]))
        reward, terminated = self._outcomes.compute_outcomes(self.goals, index[relabeled], to_numpy(goal))
        if not (is_known := ~np.isnan(reward)).all():
            relabeled, goal = relabeled[is_known], goal[like(goal, is_known)]
        windows.reward[0, relabeled], windows.terminated[0, relabeled] = (
            reward[is_known],
            terminated[is_known],
        )
        next_observation = self.replay.read_observations(self.replay.get_next_index(index[relabeled]))
        windows.in_window[1:, relabeled] = False
        for name, values in (next_observation | {DESIRED: goal}).items():
            windows.next_observation[name][relabeled] = values
        windows.observation[DESIRED][relabeled] = goal
        return relabeled

    def _sample_goal_rows(self, index: np.ndarray) -> np.ndarray:
        position, start, end = self.episodes.get_episode_bounds(index)
        earliest = {"future": position + 1, "episode": start + 1, "final": end}[self.spec.strategy]
        return self.episodes.get_index(self.rng.integers(earliest, end + 1), index % self.replay.slots)
