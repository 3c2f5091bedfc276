import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from tests.engine.helpers import Rig, read_reports, train_run
from training.core.registry import build_from_spec
from training.envs import catalog
from training.envs.spaces import Spaces
from training.spec.connectors import ConnectorSpec
from training.spec.environment import EnvSpec

IMAGE = Box(0, 255, (8, 12, 3), np.uint8)


def build_connector(settings, **parts):
    return build_from_spec(ConnectorSpec.parse(settings), Spaces(parts, Discrete(2)))


def collect_observations(connectors, part="observation", rollout=4, **kwargs):
    experience = Rig(kwargs=kwargs, module={"connectors": connectors}, rollout=rollout).collect_experience()
    return experience.observation[part][:-1, 0].tolist(), experience.final[part].tolist(), experience


def test_a_stack_restarts_with_the_episode_and_a_final_observation_does_not_advance_it():
    stacks, finals, _ = collect_observations([{"type": "frame_stack", "frames": 3}], start=1)
    assert stacks == [[1, 1, 1], [1, 1, 2], [1, 2, 3], [1, 1, 1]]
    assert finals == [[2, 3, 4]]


def test_the_previous_action_and_reward_are_zero_at_an_episodes_start():
    previous, finals, experience = collect_observations(["previous_action_reward"], "@previous", reward=5.0)
    taken = [[1 - action, action, 5] for action in experience.action.ravel()]
    assert previous == [[0, 0, 0], taken[0], taken[1], [0, 0, 0]]
    assert finals == [taken[2]]


def test_a_final_observation_is_not_counted_by_the_normalizer():
    rig = Rig(kwargs={"length": 2}, module={"connectors": ["normalize_observations"]}, rollout=3)
    rig.collect_experience()
    assert rig.actor.pipelines.state()["normalize_observations"]["observation"] == {
        "samples": 4,
        "mean": 0.5,
        "variance": 0.25,
    }


def test_the_reward_scalers_return_restarts_after_a_truncation():
    rig = Rig(
        kwargs={"length": 2, "ending": "truncated"}, module={"connectors": ["scale_rewards"]}, rollout=3
    )
    scaler = rig.actor.pipelines.named["scale_rewards"]
    assert rig.collect_experience().reward.ravel() == pytest.approx([1 / np.std([1, 1.99, 1])] * 3)
    assert scaler.returns.current_returns.tolist() == [1]
    rig.collect_experience()
    assert scaler.returns.moments.mean == pytest.approx(np.mean([1, 1.99] * 3))


def test_the_learner_sees_clipped_rewards_and_the_chart_raw_ones(tmp_path):
    assert collect_observations(["clip_rewards"], reward=5.0)[2].reward.ravel().tolist() == [1] * 4
    train_run(tmp_path, kwargs={"reward": 5.0}, connectors=["clip_rewards"], steps=6, rollout=6)
    metrics = read_reports(tmp_path)[-1]["metrics"]
    assert (metrics["episode/return"], metrics["evaluation/return"], metrics["info/success"]) == (15, 15, 1)


def test_greyscale_weighs_the_colors():
    red = np.zeros((1, *IMAGE.shape), np.uint8)
    red[..., 0] = 255
    grey = build_connector("greyscale", x=IMAGE).transform({"x": red})["x"]
    assert (grey.shape, grey.dtype, np.unique(grey).tolist()) == ((1, 8, 12, 1), np.uint8, [76])


def test_resizing_averages_areas():
    image = np.random.default_rng(0).integers(0, 256, (2, *IMAGE.shape), np.uint8)
    small = build_connector({"type": "resize", "height": 4, "width": 3}, x=IMAGE).transform({"x": image})["x"]
    assert np.abs(small - image.reshape(2, 4, 2, 3, 4, 3).mean((2, 4))).max() <= 0.5


@pytest.mark.parametrize(
    "settings",
    [
        "greyscale",
        "flatten",
        "normalize_observations",
        {"type": "clip_observations", "high": 0.1},
        {"type": "resize", "height": 5},
    ],
)
def test_a_connector_gives_its_declared_space_from_arrays_and_from_tensors(settings):
    built, spaces = (
        build_connector(settings, x=IMAGE, y=Box(0, 1, (3,))),
        {"x": IMAGE, "y": Box(0, 1, (3,), seed=0)},
    )
    IMAGE.seed(0)
    parts = {name: space.sample()[None] for name, space in spaces.items()}
    arrays, tensors = (
        built.transform(parts),
        built.transform({name: torch.from_numpy(x) for name, x in parts.items()}),
    )
    assert arrays.keys() == built.spaces.parts.keys()
    for name, space in built.spaces.parts.items():
        assert space.contains(arrays[name][0])
        np.testing.assert_allclose(arrays[name], tensors[name], atol=1 if space.dtype == np.uint8 else 1e-6)


def test_a_runs_normalizer_is_kept_with_the_module():
    rig = Rig(connectors=["clip_observations", "normalize_observations"])
    assert list(rig.actor.pipelines.named) == ["normalize_observations"]


def test_an_atari_step_is_four_frames():
    env = catalog.make_env(EnvSpec(id="ALE/Pong-v5"))
    start = env.reset(seed=0)[1]["episode_frame_number"]
    assert env.step(0)[4]["episode_frame_number"] == start + 4
