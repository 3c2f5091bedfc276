"""With the default connectors, learning is invariant to the units and offsets of observations and rewards."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

import gymdeck
from tests.engine.helpers import SMALL, Rig, flatten_weights
from training.checkpoints import checkpoint
from training.connectors.observations import NormalizeObservations
from training.connectors.rewards import NormalizeRewards
from training.data.columns import Experience
from training.envs.spaces import Spaces
from training.spec import connectors, validate

SHORT_WARMUP = {"dqn": {"warmup": 64}, "sac": {"warmup": 192}, "td3": {"warmup": 192}}


class InOtherUnits(gymnasium.Env):
    """A point to steer to zero, in episodes that never terminate."""

    observation_space = Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, discrete, scale=1.0, offset=0.0):
        self.action_space = gymnasium.spaces.Discrete(2) if discrete else Box(-1, 1, (1,))
        self.discrete, self.scale, self.offset = discrete, scale, offset

    def convert_units(self, value):
        return self.scale * (value + self.offset)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 1)
        return self.convert_units(self.position), {}

    def step(self, action):
        self.position = self.position + 0.1 * (2 * action - 1 if self.discrete else action)
        return self.convert_units(self.position), self.convert_units(-abs(self.position[0])), False, False, {}


def train_weights(output_directory, learner, **units):
    module = {"learner": {"type": learner, **SHORT_WARMUP.get(learner, {})}, "network": {"encoder": SMALL}}
    env = {"max_episode_steps": 10, "kwargs": {"discrete": learner == "dqn", **units}}
    spec = {"steps": 256, "rollout": 8, "env": env, "modules": {"default": module}}
    _, model = checkpoint.load_model(
        checkpoint.locate_checkpoint(gymdeck.train(spec, env=InOtherUnits, out=output_directory).folder)
    )
    return flatten_weights(model.learners["default"].policy)


@pytest.mark.parametrize("learner", ["ppo", "trpo", "dqn", "sac", "td3"])
def test_other_units_and_offsets_train_the_same_policy(tmp_path, learner):
    expected = train_weights(tmp_path / "plain", learner)
    for name, units in {"tiny": {"scale": 2**-24}, "large": {"scale": 1000, "offset": 20}}.items():
        np.testing.assert_allclose(train_weights(tmp_path / name, learner, **units), expected, atol=3e-3)


def make_reward_normalizer(reward, terminated, gamma):
    connector = NormalizeRewards(connectors.NormalizeRewards(), Spaces({}, None))
    connector.gamma = gamma
    reward, terminated = np.float32(reward)[:, None], np.array(terminated)[:, None]
    never, always = np.zeros_like(terminated), np.ones_like(terminated)
    connector.observe(Experience({}, None, None, reward, terminated, never, always, {}))
    return connector


def test_a_reward_for_staying_alive_becomes_a_penalty_for_dying():
    connector = make_reward_normalizer([1, 1, 1, 1], [False, True, False, True], gamma=1.0)
    # b = 2, so r' is 1 and then -1, and the returns are 1 and 0.
    assert connector.transform_steps(np.float32([1, 1]), np.array([False, True])).tolist() == [2, -2]


@given(st.lists(st.integers(-50, 50), min_size=1, max_size=8), st.sampled_from([0.5, 0.99, 1.0]))
def test_every_episodes_return_can_be_recovered_from_its_normalized_rewards(rewards, gamma):
    connector = make_reward_normalizer([3, 1, 4, 1, 5], [False, True, False, False, True], gamma)
    terminated = np.arange(len(rewards)) == len(rewards) - 1
    discounts = gamma ** np.arange(len(rewards))
    normalized = connector.transform_steps(np.float64(rewards), terminated)
    assert connector.raw_value(normalized @ discounts) == pytest.approx(rewards @ discounts, abs=1e-4)


def get_connector_types(module=None, **run):
    modules = {"default": {"learner": "ppo", **(module or {})}}
    spec = validate({"env": {"id": "CartPole-v1"}, "modules": modules, **run})
    assert validate(spec.document()).document() == spec.document()
    return [connector.type for connector in spec.modules["default"].connectors]


def test_a_module_normalizes_by_default():
    assert get_connector_types() == ["normalize_observations", "normalize_rewards"]


def test_a_filter_of_the_run_keeps_the_normalizers():
    assert (
        get_connector_types(connectors=[{"type": "filter_observations", "drop": ["mission"]}])
        == get_connector_types()
    )


@pytest.mark.parametrize("listed", [[], ["flatten"]])
def test_a_list_of_the_module_or_of_the_run_replaces_the_normalizers(listed):
    assert get_connector_types({"connectors": listed}) == listed
    assert get_connector_types(connectors=listed) == []


@pytest.mark.parametrize(("side", "normalized"), [(7, True), (32, True), (33, False)])
def test_small_grids_of_bytes_are_normalized_and_images_are_not(side, normalized):
    spec = connectors.ConnectorSpec.parse(connectors.DEFAULT_NORMALIZERS[0])
    spaces = Spaces({"observation": Box(0, 255, (side, side, 3), np.uint8)}, None)
    assert NormalizeObservations(spec, spaces).active == normalized


@pytest.mark.parametrize(
    ("ending", "reward", "expected"), [("truncated", 7, [-0.1] * 3), ("terminated", 0, [-0.1, -0.1, -10])]
)
def test_until_rewards_differ_every_state_is_worth_less_than_a_new_critic_expects(ending, reward, expected):
    rig = Rig(
        kwargs={"ending": ending, "reward": reward}, module={"connectors": ["normalize_rewards"]}, rollout=3
    )
    assert rig.collect_experience().reward.ravel() == pytest.approx(expected)
