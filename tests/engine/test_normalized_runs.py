"""The default normalizers in whole runs: learning after an outlier, exports and ranks."""

import gymnasium
import numpy as np
import onnxruntime
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import gymdeck
from tests.engine.helpers import SMALL
from tests.engine.test_ranks import LEARNERS, assert_same_run, train_on
from training.checkpoints import checkpoint
from training.deploy.export import export_onnx


class ChainWithOutlier(gymnasium.Env):
    """Pays 1 at the sixth cell, and -10,000 at the 50th step of the run."""

    observation_space, action_space = Box(0, 6, (1,)), Discrete(2)
    total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return np.float32([0]), {}

    def step(self, action):
        self.cell, self.total_steps = max(0, self.cell + 2 * int(action) - 1), self.total_steps + 1
        reward = (self.cell == 6) - 1e4 * (self.total_steps == 50)
        return np.float32([self.cell]), reward, self.cell == 6, False, {}


class MixedFeatures(gymnasium.Env):
    observation_space = Dict(constant=Box(0, 20, (1,)), mask=MultiBinary(3), raw=Box(-2, 2, (1,), np.float64))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw_observation(), {}

    def step(self, action):
        return self.draw_observation(), float(action[0]), False, False, {}

    def draw_observation(self):
        mask = self.np_random.integers(2, size=3, dtype=np.int8)
        return {"constant": np.float32([9.81]), "mask": mask, "raw": self.np_random.uniform(-2, 2, 1)}


def train_ppo(output_directory, env, steps, **module):
    spec = {
        "steps": steps,
        "rollout": 256,
        "env": {"copies": 1, "max_episode_steps": 20},
        "evaluation": {"episodes": 1},
        "modules": {"default": {"learner": "ppo", **module}},
    }
    return gymdeck.train(spec, env=env, out=output_directory)


def test_one_outlier_reward_does_not_stop_learning(tmp_path):
    policy = train_ppo(tmp_path / "run", ChainWithOutlier, 3072).policy()
    assert policy.probabilities([[cell] for cell in range(6)])[:, 1].mean() > 0.95


def test_a_policy_and_its_export_ignore_a_feature_that_was_constant(tmp_path):
    connectors = [{"type": "normalize_observations", "epsilon": 0, "exclude": ["raw"]}]
    run = train_ppo(tmp_path / "run", MixedFeatures, 256, connectors=connectors, network={"encoder": SMALL})
    batch = {
        "constant": np.float32([[9.81], [9.811], [9.81]]),
        "mask": np.float32([[1, 1, 0], [1, 1, 0], [0, 0, 1]]),
        "raw": np.float32([[0.5]] * 3),
    }
    export_onnx(checkpoint.locate_checkpoint(run.folder), tmp_path / "policy.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, batch)
    expected = [run.policy().act({key: rows[index] for key, rows in batch.items()}) for index in range(3)]
    np.testing.assert_allclose(exported, expected, atol=1e-6)
    assert exported[0] == exported[1] != exported[2]


def test_two_ranks_equal_one_past_the_warmup_and_over_several_reward_windows(tmp_path):
    for rank_count in (1, 2):
        train_on(rank_count, tmp_path / str(rank_count), LEARNERS["ppo"], steps=1152)
    assert_same_run(tmp_path / "1", tmp_path / "2")
