"""An inventory task: a bakery chooses how much to bake from a demand forecast. bakery.csv has 140 synthetic days."""

import gymnasium
import numpy as np
import pandas
from gymnasium.spaces import Box

PRICE, COST = 3.0, 1.0


class Bakery(gymnasium.Env):
    """An episode is one week. It succeeds if its profit exceeds 85% of the profit with known demand."""

    observation_space = Box(0, np.inf, (1,))
    action_space = Box(0, 500, (1,))

    def __init__(self, path: str, split: str = "train") -> None:
        days = pandas.read_csv(path)[["forecast", "demand"]].to_numpy(np.float32)
        self.days = {"train": days[:100], "test": days[100:]}[split]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(len(self.days) - 7))
        self.last_day, self.profit, self.max_profit = self.day + 6, 0.0, 0.0
        return self.days[self.day, :1], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        baked, demand = float(action[0]), float(self.days[self.day, 1])
        reward = PRICE * min(baked, demand) - COST * baked
        self.profit += reward
        self.max_profit += (PRICE - COST) * demand
        truncated = self.day == self.last_day
        self.day += 1
        info = {
            "waste": max(baked - demand, 0),
            "is_success": truncated and self.profit > 0.85 * self.max_profit,
        }
        return self.days[self.day, :1], reward, False, truncated, info


gymnasium.register("Bakery-v0", Bakery)
