"""ONNX Runtime, `load_policy` and the training rollout must choose the same actions."""

import imageio_ffmpeg
import numpy as np
import onnxruntime
import pytest
import torch

from tests.engine.helpers import SMALL, set_output, train_run
from training import load_policy
from training.acting.evaluation import iter_evaluation_steps
from training.checkpoints import checkpoint
from training.core.errors import InputError
from training.deploy.export import export_onnx
from training.deploy.video import record_video

CNN = {"type": "cnn", "filters": [[4, [3, 2], [2, 1]], [4, 3, 2, "valid"]], "layer_norm": True}
PIXELS = ["greyscale", {"type": "resize", "height": 9, "width": 8}, "frame_stack", "normalize_observations"]
CASES = {
    "normalized mlp": (
        "Pendulum-v1",
        "ppo",
        {},
        {"connectors": ["normalize_observations", "clip_observations"]},
    ),
    "lstm": (
        "Pendulum-v1",
        "ppo",
        {},
        {"network": {"memory": "lstm"}, "connectors": ["previous_action_reward"]},
    ),
    "gru": ("CartPole-v1", "trpo", {}, {"network": {"memory": "gru"}, "connectors": ["frame_stack"]}),
    "masked dueling": ("Taxi-v4", "dqn", {}, {"network": {"encoder": SMALL}}),
    "cnn": (
        "Bit",
        "sac",
        {"observations": "mixed", "actions": "box"},
        {"network": {"encoder": CNN}, "connectors": PIXELS},
    ),
    "nested": (
        "Bit",
        "ppo",
        {"observations": "nested", "actions": "multi_discrete"},
        {"connectors": ["flatten"]},
    ),
    "channels first": ("Bit", "td3", {"observations": "channels_first", "actions": "box"}, {}),
    "quantiles": ("Taxi-v4", {"type": "dqn", "quantiles": 5}, {}, {"network": {"encoder": SMALL}}),
    "masked sac": ("Taxi-v4", "sac", {}, {"network": {"encoder": SMALL}}),
    "crossq with gsde": (
        "Pendulum-v1",
        {"type": "crossq", "gsde": True},
        {},
        {"network": {"encoder": SMALL}},
    ),
    "central critic": (
        "mpe/simple-v3",
        {"type": "ppo", "central_critic": True},
        {},
        {"connectors": ["normalize_observations"]},
    ),
}


def rewrite_checkpoint(path, change):
    manifest, model = checkpoint.load_model(path)
    change(model.learners["default"].policy)
    checkpoint.write_checkpoint(path, manifest, {"default": model.state("default")})
    return model


@pytest.mark.parametrize("case", CASES)
def test_onnx_runtime_acts_as_the_rollout_does(tmp_path, case):
    train_run(tmp_path, *CASES[case], steps=16, rollout=16, evaluation={"episodes": 1, "max_steps": 12})
    path = checkpoint.locate_checkpoint(tmp_path)
    model = rewrite_checkpoint(
        path,
        lambda policy: [weight.data.add_(0.1 * torch.randn_like(weight)) for weight in policy.parameters()],
    )
    export_onnx(path, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    types = {
        "tensor(float)": np.float32,
        "tensor(int64)": np.int64,
        "tensor(bool)": bool,
        "tensor(uint8)": np.uint8,
    }
    for episode in range(3):
        feeds = {node.name: np.zeros((3, *node.shape[1:]), types[node.type]) for node in session.get_inputs()}
        expected = None
        for environments, _ in iter_evaluation_steps(model, 1, (episode,)):
            slots = environments.slots
            (agent,) = slots.action
            if expected is not None:
                np.testing.assert_allclose(expected, slots.action[agent].repeat(3, axis=0), atol=2e-4)
            for name, values in (
                slots.observation[agent] | {"first": slots.first[0], "reward": slots.reward[0]}
            ).items():
                if name in feeds:
                    feeds[name][:] = values
            expected, *states = session.run(None, feeds)
            feeds |= {
                node.name.removeprefix("next_"): state
                for node, state in zip(session.get_outputs()[1:], states, strict=True)
            }


@pytest.mark.parametrize(("outputs", "action"), [([0, 0.5], [5, 1]), ([1.7, -3], [10, -2])])
def test_an_export_rescales_actions(tmp_path, outputs, action):
    train_run(tmp_path, kwargs={"actions": "uneven"}, steps=1, rollout=1)
    rewrite_checkpoint(
        path := checkpoint.locate_checkpoint(tmp_path), lambda policy: set_output(policy.head, outputs)
    )
    assert export_onnx(path, tmp_path / "policy.onnx") == {"inputs": ["observation"], "outputs": ["action"]}
    (actual,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
        ["action"], {"observation": np.zeros((1, 1), np.float32)}
    )
    assert actual.tolist() == [load_policy(path).act([0.0]).tolist()] == [action]


@pytest.mark.parametrize("case", ["lstm", "gru"])
def test_a_loaded_policy_keeps_its_state_until_it_is_reset(tmp_path, case):
    train_run(tmp_path, *CASES[case], steps=256, evaluation={"episodes": 1, "max_steps": 12})
    policy, (_, model) = load_policy(tmp_path), checkpoint.load_model(checkpoint.locate_checkpoint(tmp_path))
    for episode in range(2):
        policy.reset()
        expected = None
        for environments, _ in iter_evaluation_steps(model, 1, (episode,)):
            slots = environments.slots
            assert expected is None or expected == pytest.approx(slots.action["agent"][0], abs=1e-5)
            expected = policy.act(slots.observation["agent"]["observation"][0], reward=slots.reward.item())


@pytest.mark.parametrize("env", ["CartPole-v1", "classic/tictactoe-v3"])
def test_a_video_shows_a_complete_episode(tmp_path, env):
    train_run(tmp_path, env, steps=1, rollout=4, evaluation={"episodes": 1, "max_steps": 5})
    summary = record_video(
        checkpoint.load_model(checkpoint.locate_checkpoint(tmp_path))[1], tmp_path / "video.webm"
    )
    _, *frames = imageio_ffmpeg.read_frames(tmp_path / "video.webm")
    assert summary["frames"] == len(frames) == 6
    assert frames[0] != frames[-1]


def test_an_environment_that_cannot_render_is_reported(tmp_path):
    train_run(tmp_path / "run", steps=1, rollout=1)
    with pytest.raises(InputError, match="tiny/Counter-v0 cannot render"):
        record_video(
            checkpoint.load_model(checkpoint.locate_checkpoint(tmp_path / "run"))[1], tmp_path / "video.webm"
        )
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
