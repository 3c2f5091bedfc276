"""The learner pipeline's default connector for on-policy learners."""

import numpy as np

from training.connectors.base import LearnerConnector
from training.data.columns import Experience
from training.envs.spaces import Spaces


class TimeAxis(LearnerConnector):
    """Splits each slot's valid rows into sequences of at most `length` steps, each within one episode."""

    def __init__(self, length: int, spaces: Spaces) -> None:
        super().__init__(None, spaces)
        self.length = length

    def __call__(self, experience: Experience) -> None:
        valid = experience.valid
        if self.length == 1:
            experience.sequences = np.flatnonzero(valid)[:, None]
            return
        time = np.arange(len(valid))[:, None]
        starts = np.concatenate([np.ones_like(valid[:1]), experience.ended[:-1]])
        position = (time - np.maximum.accumulate(time * starts, axis=0)) % self.length
        # The flat index of each valid row and its position in its sequence, ordered by slot.
        rows = np.arange(valid.size).reshape(valid.shape).T[valid.T]
        position = position.T[valid.T]
        sequence = np.cumsum(position == 0) - 1
        experience.sequences = np.full((np.count_nonzero(position == 0), self.length), -1)
        experience.sequences[sequence, position] = rows
