"""Environments on tensors, their traced rollout, and the native vector versions of registered environments."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

import gymdeck
from gymdeck.tensor import TensorEnv
from tests.engine.fake_cuda import FakeCuda
from tests.engine.helpers import SMALL, build_spec, train_run
from training.acting.rollout import Rollout
from training.acting.traced import TracedRollout
from training.checkpoints import checkpoint
from training.envs import catalog, native_vector
from training.envs.tensor_examples import CartPole, Pendulum
from training.run.listener import Listener
from training.run.trainer import Trainer


class Count(TensorEnv):
    """The observations are 0, 1, 2 and so on, and each reward equals the previous observation."""

    single_observation_space = Dict(count=Box(0, 99, (1,)), action_mask=Box(0, 1, (2,), bool))
    single_action_space = Discrete(2)

    def __init__(self, num_envs, ends_at=99, max_steps=None, nan_at=99):
        super().__init__(num_envs)
        self.ends_at, self.max_episode_steps, self.nan_at = ends_at, max_steps, nan_at
        self.mask = torch.tensor([False, True])

    def initial(self, noise):
        return {"count": torch.zeros_like(noise), "actions": torch.zeros_like(noise[:, 0])}

    def dynamics(self, state, action, noise):
        count = torch.where(state["count"] == self.nan_at, torch.nan, state["count"] + 1)
        return {"actions": state["actions"] + action, "count": count}, state["count"], count == self.ends_at

    def observe(self, state):
        return {"count": state["count"], "action_mask": self.mask.expand(self.num_envs, 2)}

    def info(self, state):
        return {"actions": state["actions"]}


class DeviceSimulator(VectorEnv):
    """Imitates a GPU simulator: it takes and returns tensors, and resets within the step."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = (
        Pendulum.single_observation_space,
        Pendulum.single_action_space,
    )

    def __init__(self, num_envs, device):
        self.num_envs, self.inner = num_envs, Pendulum(num_envs).to(torch.device(device))
        self.inner.max_episode_steps = 5

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(seed=seed)

    def step(self, actions):
        assert actions.device.type == self.inner.device.type
        return self.inner.step(actions)


gymnasium.register("tiny/Count-v0", vector_entry_point=Count)
gymnasium.register("tiny/DeviceSimulator-v0", vector_entry_point=DeviceSimulator)


@pytest.mark.parametrize("kind", [CartPole, Pendulum])
@settings(max_examples=5)
@given(seed=st.integers(0, 2**31))
def test_each_step_of_an_example_is_gymnasiums(kind, seed):
    tensor_env, reference_env = kind(1), gymnasium.make(kind.original)
    assert (tensor_env.single_observation_space, tensor_env.single_action_space) == (
        reference_env.observation_space,
        reference_env.action_space,
    )
    tensor_env.reset(seed=seed)
    reference_env.reset()
    reference_env.action_space.seed(seed)
    ended = False
    while not ended:
        reference_env.unwrapped.state = tensor_env.carry.state[0].double().numpy()
        action = reference_env.action_space.sample()
        observation, reward, terminated, truncated, _ = reference_env.step(action)
        _, *outcome, info = tensor_env.step(np.array([action]))
        np.testing.assert_allclose(info["final_obs"][0], observation, atol=1e-5)
        assert [item.item() for item in outcome] == [pytest.approx(reward, abs=1e-4), terminated, truncated]
        ended = terminated or truncated


@pytest.mark.parametrize(("kind", "bounds"), [(CartPole, [0.05] * 4), (Pendulum, [np.pi, 1])])
def test_an_example_starts_where_gymnasiums_does(kind, bounds):
    env = kind(4000)
    env.reset(seed=0)
    np.testing.assert_allclose([*env.carry.state.aminmax(dim=0)], [-np.array(bounds), bounds], rtol=0.01)


def start_collector(tmp_path, *arguments, **keywords):
    trainer = Trainer(build_spec(*arguments, runtime={"compile": "off"}, **keywords), Listener(), tmp_path)
    return trainer._start_collector()


@pytest.mark.parametrize(("kwargs", "terminated"), [({"ends_at": 3}, True), ({"max_steps": 3}, False)])
def test_a_traced_rollout_keeps_final_observations_ends_masks_and_info(tmp_path, kwargs, terminated):
    collector = start_collector(tmp_path, "Count", kwargs=kwargs, copies=2, rollout=7)
    results = collector.collect(lambda: None)
    experience = collector.actors["default"].buffer.get_experience()
    assert isinstance(collector.rollout, TracedRollout)
    assert experience.observation["count"][:, 1, 0].tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    assert experience.reward[:, 1].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert experience.final["count"].ravel().tolist() == [3] * 4
    assert experience.terminated[:, 0].nonzero()[0].tolist() == ([2, 5] if terminated else [])
    assert experience.truncated[:, 0].nonzero()[0].tolist() == ([] if terminated else [2, 5])
    episodes = [
        (item.episode.length, item.episode.mean_return, item.episode.info.numbers) for item in results
    ]
    assert episodes == [(3, 3, {"actions": 3})] * 4


def test_a_traced_rollout_stores_the_normalized_observations_that_the_policy_saw(tmp_path):
    module = {"connectors": ["normalize_observations"]}
    collector = start_collector(tmp_path, "tensor/Pendulum-v1", module=module, copies=2, rollout=20)
    actor, policy_inputs = collector.actors["default"], []
    actor.learner.policy.trunk.register_forward_pre_hook(
        lambda _, inputs: policy_inputs.append(inputs[0]["observation"])
    )
    collector.collect(lambda: None)
    np.testing.assert_array_equal(
        actor.buffer.get_experience().observation["observation"][:-1], torch.stack(policy_inputs)
    )
    assert actor.pipelines.named["normalize_observations"].moments["observation"].samples == 42


def test_history_connectors_use_the_ordinary_rollout(tmp_path):
    collector = start_collector(
        tmp_path, "tensor/CartPole-v1", module={"connectors": ["frame_stack"]}, rollout=100
    )
    assert type(collector.rollout) is Rollout and collector.collect(lambda: None)


def test_nan_from_a_traced_environment_fails_the_run_by_name(tmp_path):
    summary = train_run(tmp_path, "Count", kwargs={"nan_at": 4}, copies=2, rollout=8, steps=16)
    assert "the environment gave NaN observation 'count'" in summary["error"]


def test_a_class_on_tensors_trains_and_is_evaluated_from_python(tmp_path):
    run = {"steps": 32, "rollout": 8, "env": {"copies": 2, "max_episode_steps": 4}}
    trained = gymdeck.train(run | {"modules": {"default": {"learner": "ppo"}}}, env=Count, out=tmp_path)
    assert trained.metrics()["episode/return"].tolist() == [6, 6]
    assert trained.evaluate(3)["info"] == {"actions": 4}


@pytest.mark.parametrize(
    "learner", [{"type": "ppo", "epochs": 1}, {"type": "sac", "warmup": 16, "minibatch": 8}]
)
@pytest.mark.parametrize(
    ("env", "uploads", "waits"), [("tensor/Pendulum-v1", 22, 12), ("DeviceSimulator", 60, 50)]
)
def test_observations_stay_on_a_fake_device_and_train_as_on_the_cpu(tmp_path, learner, env, uploads, waits):
    def train_on_device(device):
        kwargs = {"device": device} if env == "DeviceSimulator" else {}
        module = {"network": {"encoder": SMALL}, "connectors": ["normalize_observations"]}
        run = {"copies": 2, "rollout": 8, "runtime": {"device": device, "compile": "off"}}
        trainer = Trainer(build_spec(env, learner, kwargs, module, **run), Listener(), tmp_path / device)
        for _ in range(3):
            trainer.run_iteration()
        trainer.writer.save()
        return trainer

    def read_networks(device):
        return checkpoint.read_checkpoint(checkpoint.find_latest(tmp_path / device))[1]["default"]["networks"]

    train_on_device("cpu")
    with FakeCuda() as cuda:
        collector = train_on_device("cuda").collector
        assert collector.actors["default"].buffer.observation["observation"].is_cuda
        cuda.counts.clear()
        collector.collect(lambda: None)
    assert cuda.counts["uploads"] <= uploads and cuda.counts["waits"] <= waits, cuda.counts
    torch.testing.assert_close(read_networks("cuda"), read_networks("cpu"), rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize(
    ("env", "changes", "source"),
    [
        ("CartPole-v1", {}, "registered"),
        ("CartPole-v1", {"env.copies": 8}, "copies"),
        ("CartPole-v1", {"env.max_episode_steps": 9}, "copies"),
        ("CartPole-v1", {"runtime.vector": "copies"}, "copies"),
        ("Pendulum-v1", {}, "registered"),
        ("Acrobot-v1", {}, "copies"),
    ],
)
def test_selection_of_the_registered_vector_environment(tmp_path, env, changes, source):
    summary = train_run(
        tmp_path, env, copies=32, rollout=16, steps=1, evaluation={"episodes": 1}, settings=changes
    )
    assert (summary["status"], summary["runtime"]["vector"]) == ("finished", source)


def test_the_vector_cartpole_matches_the_single_environment():
    env = build_spec("CartPole-v1").env
    vector_env, single = (
        native_vector.make_vector_env(env, native_vector.NativeVectorConfig("registered", 1), 1, 0),
        catalog.make_env(env),
    )
    single.reset()
    single.unwrapped.state = vector_env.reset(seed=0)[0][0].astype(float)
    terminated = False
    while not terminated:
        observation, reward, terminated, _, _ = single.step(1)
        actual = vector_env.step(np.array([1]))
        np.testing.assert_allclose(actual[0][0], observation, atol=1e-5)
        assert (actual[1][0], actual[2][0], vector_env.max_episode_steps) == (reward, terminated, 500)


def test_the_vector_atari_matches_the_pixels_of_the_single_environment(monkeypatch):
    pytest.importorskip("ale_py")
    env = build_spec("ALE/Pong-v5", settings={"env.atari.noop_max": 0}).env
    monkeypatch.setitem(
        gymnasium.registry[catalog.resolve_env_id(env)[0]].kwargs, "repeat_action_probability", 0.0
    )
    vector_env, single = (
        native_vector.make_vector_env(env, native_vector.NativeVectorConfig("registered", 1), 1, 0),
        catalog.make_env(env),
    )
    np.testing.assert_array_equal(vector_env.reset(seed=0)[0][0], single.reset(seed=0)[0])
    for step in range(150):
        screen, reward, *_ = single.step(step % 6)
        screens, rewards, *_ = vector_env.step(np.array([step % 6]))
        assert (screens[0] == screen).all() and rewards[0] == reward


def test_envpool_trains_with_gymnasiums_time_limit(tmp_path):
    pytest.importorskip("envpool")
    run = {
        "copies": 2,
        "rollout": 210,
        "steps": 1,
        "runtime": {"vector": "envpool"},
        "evaluation": {"episodes": 1},
    }
    assert train_run(tmp_path, "Pendulum-v1", **run)["runtime"]["vector"] == "envpool"
    assert gymdeck.open(tmp_path).metrics()["episode/length"].tolist() == [200]
