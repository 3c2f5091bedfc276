"""Environments of the runs that f69d771 stored. Their records hold this file's hash: add new ones elsewhere."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary


class Reach(gymnasium.Env):
    """A goal-conditioned point on a line, for hindsight replay."""

    observation_space = Dict(
        observation=Box(-2, 2, (1,)), achieved_goal=Box(-2, 2, (1,)), desired_goal=Box(-2, 2, (1,))
    )
    action_space = Box(-1, 1, (1,))

    def _get_observation(self):
        return {"observation": self.position, "achieved_goal": self.position, "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal).sum(axis=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        return self._get_observation(), {}

    def step(self, action):
        self.position = (self.position + 0.2 * action).astype(np.float32)
        reward = float(self.compute_reward(self.position, self.goal, {}))
        return self._get_observation(), reward, False, False, {"is_success": reward > -0.2}


class MixedFeatures(gymnasium.Env):
    """A dictionary observation with masks, one-hot vectors, a constant feature and a feature in large units."""

    observation_space = Dict(
        mask=Box(0, 1, (5,)),
        flags=MultiBinary(3),
        one_hot=Box(0, 1, (3,)),
        mode=Discrete(3),
        constant=Box(0, 10, (1,)),
        price=Box(0, 2000, (2,)),
    )
    action_space = Box(-1, 1, (2,))

    def _sample_observation(self):
        generator = self.np_random
        self.price = generator.uniform(900, 1100, 2).astype(np.float32)
        return {
            "mask": (np.arange(5) < generator.integers(1, 5)).astype(np.float32),
            "flags": generator.integers(2, size=3, dtype=np.int8),
            "one_hot": np.eye(3, dtype=np.float32)[generator.integers(3)],
            "mode": generator.integers(3),
            "constant": np.full(1, 7, np.float32),
            "price": self.price,
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._sample_observation(), {}

    def step(self, action):
        reward = float((self.price - 1000) @ action)
        return self._sample_observation(), reward, False, False, {}


gymnasium.register("released/Reach-v0", Reach, max_episode_steps=5)
gymnasium.register("released/MixedFeatures-v0", MixedFeatures, max_episode_steps=5)
