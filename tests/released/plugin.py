"""An environment whose spaces later releases read in other ways: a small grid, and doubles."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Board(gymnasium.Env):
    observation_space = Dict(board=Box(0, 1, (3, 6, 7)), clock=Box(0, 9, (1,), np.float64))
    action_space = Discrete(4)

    def _seen(self):
        return {"board": self.np_random.random((3, 6, 7), np.float32), "clock": self.np_random.random(1)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._seen(), {}

    def step(self, action):
        return self._seen(), self.np_random.random(), False, False, {}


gymnasium.register("released/Board-v0", Board, max_episode_steps=5)
