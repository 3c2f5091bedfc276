"""A loaded policy on batches, exploring, and its probabilities and values."""

import json

import gymnasium
import numpy as np
import onnxruntime
import pytest

from tests.engine.helpers import SMALL, set_output, train_run
from tests.engine.test_export import rewrite_checkpoint
from training import load_policy
from training.checkpoints import checkpoint
from training.deploy.export import export_onnx
from training.spec.connectors import DEFAULT_NORMALIZERS

SHORT_RUN = {"steps": 16, "rollout": 16, "evaluation": {"episodes": 1, "max_steps": 4}}


def load_constant_policy(path, outputs, *arguments, **keywords):
    train_run(path, *arguments, **keywords, **SHORT_RUN)
    rewrite_checkpoint(checkpoint.locate_checkpoint(path), lambda policy: set_output(policy.head, outputs))
    return load_policy(path)


@pytest.mark.parametrize("observations", ["box", "discrete", "nested", "mixed"])
def test_a_vector_environments_batch_acts_as_its_rows_do(tmp_path, observations):
    kwargs = {"observations": observations, "actions": "box"}
    train_run(tmp_path, "Bit", kwargs=kwargs, **SHORT_RUN)
    policy, vector_env = load_policy(tmp_path), gymnasium.make_vec("tiny/Bit-v0", 6, **kwargs)
    batch, _ = vector_env.reset(seed=0)
    rows = list(gymnasium.vector.utils.iterate(vector_env.observation_space, batch))
    expected = [policy.act(row) for row in rows]
    assert len(np.unique(expected)) == 2
    np.testing.assert_allclose(policy.act_batch(batch), expected, rtol=1e-6)
    np.testing.assert_allclose(policy.act_batch(rows), expected, rtol=1e-6)


def test_each_row_has_a_separate_memory_until_its_episode_restarts(tmp_path):
    train_run(
        tmp_path,
        "Pendulum-v1",
        module={"network": {"memory": "gru"}, "connectors": ["frame_stack"]},
        **SHORT_RUN,
    )
    policy, batch = load_policy(tmp_path), np.float32([[1, 0, 3], [0, 1, -3]])
    initial = policy.act_batch(batch)
    later = policy.act_batch(batch, first=[True, False])
    assert later[0] == initial[0]
    assert later[1] != initial[1]
    with pytest.raises(ValueError, match="holds the state of 2 episodes, but got 1 rows"):
        policy.act(batch[0])


def test_exploring_samples_by_the_probabilities(tmp_path):
    policy = load_constant_policy(tmp_path, np.log([0.25, 0.75]).tolist())
    np.testing.assert_allclose(policy.probabilities([[0.0]]), [[0.25, 0.75]], rtol=1e-5)
    policy.reset(seed=0)
    assert policy.act_batch(np.zeros((4000, 1)), explore=True).mean() == pytest.approx(0.75, abs=0.02)
    assert policy.act([0.0]) == 1


def test_a_mask_in_a_vector_environments_info_has_no_probability(tmp_path):
    policy = load_constant_policy(tmp_path, [0.0, 9.0, 0.0], "Bit", kwargs={"mask": "info"})
    batch = gymnasium.make_vec("tiny/Bit-v0", 2, mask="info").reset(seed=0)
    assert policy.probabilities(*batch).tolist() == [[0.5, 0, 0.5]] * 2


def test_continuous_actions_have_no_probabilities(tmp_path):
    with pytest.raises(ValueError, match="continuous actions"):
        load_constant_policy(tmp_path, [0.0], kwargs={"actions": "box"}).probabilities([[0.0]])


@pytest.mark.parametrize(
    ("learner", "actions"),
    [
        ({"type": "ppo", "lr": 0.01}, "discrete"),
        ({"type": "dqn", "lr": 0.01, "warmup": 32, "target_every": 32, "updates": 32}, "discrete"),
        ({"type": "td3", "lr": 0.01, "warmup": 32, "tau": 0.2, "minibatch": 32}, "box"),
    ],
)
def test_values_are_in_the_environments_reward_units(tmp_path, learner, actions):
    module = {"connectors": DEFAULT_NORMALIZERS, "network": {"encoder": SMALL}}
    kwargs = {"reward": 1000.0, "actions": actions}
    train_run(tmp_path, "Counter", learner | {"gamma": 0.5}, kwargs, module, steps=640, rollout=32)
    values = load_policy(tmp_path).values([[0.0], [1.0], [2.0]]).reshape(3, -1)
    np.testing.assert_allclose(values.mean(axis=1), [1750, 1500, 1000], rtol=0.05)


def test_an_onnx_file_names_its_environment_spaces_and_step(tmp_path):
    train_run(tmp_path, **SHORT_RUN)
    export_onnx(checkpoint.locate_checkpoint(tmp_path), tmp_path / "policy.onnx")
    metadata = onnxruntime.InferenceSession(tmp_path / "policy.onnx").get_modelmeta().custom_metadata_map
    assert (metadata["environment"], metadata["step"]) == ("tiny/Counter-v0", "16")
    assert json.loads(metadata["action_space"]) == {"type": "Discrete", "n": 2, "start": 0}
    assert json.loads(metadata["observation_space"])["observation"]["shape"] == [1]
