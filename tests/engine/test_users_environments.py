"""Environments as researchers write them."""

import multiprocessing
import random
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from tests.engine.helpers import build_document, build_model, read_untimed_metrics, run_cli, train_run
from training.core.errors import SpecError
from training.spec import to_yaml


class Unconventional(gymnasium.Env):
    def __init__(self, variant="", shape=(1,)):
        self.variant, self.action_space = variant, Discrete(2)
        self.observation_space = Box(0, 255, shape, np.uint8)
        self.observation = np.full(shape, 0.5) if variant == "floats" else np.zeros(shape, np.uint8)
        if variant == "masked":
            self.observation_space = Dict(x=self.observation_space, action_mask=Box(0, 1, (2,), np.int8))
            self.observation = {"x": self.observation, "action_mask": np.int8([1, 0])}
        if variant == "process":
            (simulator := multiprocessing.Process(target=int)).start()
            simulator.join()

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        rewards = {"array": np.float32([2]), "pair": np.ones(2), "global": random.random() + np.random.rand()}
        return self.observation, rewards.get(self.variant, -action), True, False, {}


gymnasium.register("tiny/Unconventional-v0", Unconventional, max_episode_steps=5)


def train_variant(path, variant, **rest):
    return train_run(path, "Unconventional", kwargs={"variant": variant}, steps=16, rollout=4, **rest)


def test_a_reward_may_be_an_array_of_one_number(tmp_path):
    assert train_variant(tmp_path / "one", "array")["evaluation"]["return"] == 2
    assert (
        "reward array([1., 1.]), which is not one number" in train_variant(tmp_path / "two", "pair")["error"]
    )


def test_the_global_generators_are_seeded(tmp_path):
    for name in "ab":
        train_variant(tmp_path / name, "global")
    assert read_untimed_metrics(tmp_path / "a") == read_untimed_metrics(tmp_path / "b") != []


def test_a_sub_environment_in_a_subprocess_may_start_a_process(tmp_path):
    assert train_variant(tmp_path, "process", copies=2, runtime={"env_processes": 2})["status"] == "finished"


def test_time_aware_keeps_the_mask(tmp_path):
    settings = {"env.wrappers": ["time_aware"], "evaluation.explore": True}
    assert train_variant(tmp_path, "masked", settings=settings)["evaluation"]["return"] == 0


@pytest.mark.parametrize(
    ("shape", "expected_shape"), [([9, 16, 16], (16, 16, 9)), ([16, 16, 9], (16, 16, 9))]
)
def test_stacked_frames_are_read_channels_last(shape, expected_shape):
    (space,) = (
        build_model("Unconventional", kwargs={"shape": shape}).learners["default"].spaces.inputs.values()
    )
    assert space.shape == expected_shape


def test_check_reports_values_that_their_space_cannot_hold(tmp_path):
    (tmp_path / "spec.yaml").write_text(
        to_yaml(build_document("Unconventional", kwargs={"variant": "floats"}))
    )
    assert "value 0.5 as float64" in run_cli("check", tmp_path / "spec.yaml", plugins=__name__).stderr


def test_a_module_in_the_working_directory_is_imported_and_its_error_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "my_env.py").write_text("gymnasium.register()")
    with pytest.raises(SpecError, match=r"env\.id: NameError"):
        build_model("my_env:Mine-v0")


def test_a_resume_takes_any_spelling_of_the_id(tmp_path):
    train_run(tmp_path, "cartpole-v1", steps=8, rollout=8)
    assert train_run(tmp_path, "CartPole-v1", steps=16, rollout=8, resume=True)["steps"] == 16


def test_self_play_needs_a_second_agent():
    with pytest.raises(SpecError, match="self_play: needs two or more agents"):
        build_model("Unconventional", module={"self_play": True})
