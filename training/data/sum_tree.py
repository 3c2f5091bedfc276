"""A sum tree, for sampling in proportion to changing priorities."""

import numpy as np

_FAN_OUT = 32  # a wide tree has few levels, and each level takes a few NumPy calls per batch


class SumTree:
    def __init__(self, size: int) -> None:
        # Each level is [groups, _FAN_OUT]. An entry is the sum of one group of the previous level.
        self._levels: list[np.ndarray] = []
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))
        self.leaves = self._levels[0].reshape(-1)

    def set(self, index: np.ndarray, priority: np.ndarray | float) -> None:
        for level in self._levels:
            level.reshape(-1)[index] = priority
            index = index // _FAN_OUT
            priority = level[index].sum(axis=1)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` leaf indices. Each level uses a new random number, so rounding never selects priority 0."""
        index = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            sums = level[index].cumsum(axis=1)
            index = index * _FAN_OUT + (sums < (1 - rng.random((count, 1))) * sums[:, -1:]).sum(axis=1)
        return index
