"""Every learner must prefer a large delayed reward, learned only by bootstrapping, to a small immediate one."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from tests.engine.helpers import Rig
from training.acting.evaluation import evaluate


class Investment(gymnasium.Env):
    """The first action stakes -1 to 1, times an observed sign. It costs a fifth, and is paid three steps later.

    The best return is 0.8, and a learner that sees only the cost earns -0.8. So does one that negates its
    bootstrap, since the delay is odd.
    """

    observation_space = Box(-1, 1, (4,))

    def __init__(self, continuous):
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def _get_observation(self):
        return np.float32(np.arange(4) == self.time) * np.float32(self.signal)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.signal = 0, self.np_random.choice([-1, 1])
        return self._get_observation(), {}

    def step(self, action):
        self.time += 1
        if self.time == 1:
            self.signal *= float(action[0]) if np.ndim(action) else 2 * action - 1
        reward = {1: -0.2, 4: 1}.get(self.time, 0) * self.signal
        return self._get_observation(), reward, self.time == 4, False, {}


gymnasium.register("tiny/Investment-v0", Investment)

OFF_POLICY = {"lr": 0.01, "warmup": 256, "updates": 20, "minibatch": 64}
LEARNERS = {
    "ppo": {"lr": 0.01, "epochs": 4, "gae_lambda": 0},
    "trpo": {"max_kl": 0.05, "epochs": 4, "lr_vf": 0.01, "gae_lambda": 0},
    "dqn": OFF_POLICY | {"target_every": 128},
    "sac": OFF_POLICY | {"tau": 0.1, "temperature": 0.02, "tune_temperature": False},
    "td3": OFF_POLICY | {"tau": 0.1, "lr": 0.002, "lr_vf": 0.01, "noise": 0.5, "warmup": 512},
}
LEARNERS |= {
    "qr-dqn": LEARNERS["dqn"] | {"type": "dqn", "quantiles": 5},
    "tqc": LEARNERS["sac"] | {"type": "sac", "quantiles": 5, "drop_quantiles": 1},
    "discrete-sac": LEARNERS["sac"] | {"type": "sac"},
    "gsde-sac": LEARNERS["sac"] | {"type": "sac", "gsde": {"every": 4}},
    "gsde-ppo": LEARNERS["ppo"] | {"type": "ppo", "gsde": {"every": 4, "log_std": 0}},
    "crossq": OFF_POLICY | {"temperature": 0.02, "tune_temperature": False},
}


def train_and_evaluate(learner, seed=0):
    network = {"encoder": {"hidden": [32], "activation": "relu"}}
    kwargs = {"continuous": learner not in ("ppo", "trpo", "dqn", "qr-dqn", "discrete-sac")}
    settings = {"type": learner, **LEARNERS[learner]}
    rig = Rig("Investment", settings, kwargs, {"network": network}, copies=8, rollout=16, seed=seed)
    for _ in range(25):
        rig.run_iteration()
    return evaluate(rig.model, 16, ("test",))["return"]


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_delayed_reward_outweighs_an_immediate_cost(learner):
    assert train_and_evaluate(learner) > 0.6
