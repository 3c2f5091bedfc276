"""Runs that share a process, compared with the same runs alone."""

import json
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import gymdeck
from tests.engine.fake_cuda import FakeCuda
from tests.engine.helpers import SMALL, build_document, build_spec, read_untimed_metrics, run_cli
from training.accel.recording import record_step
from training.checkpoints import checkpoint
from training.core.shutdown import ShutdownHandler
from training.envs.layout import probe_layout
from training.model import runtime
from training.model.model import Model
from training.run import local_run
from training.run.driver import ManagedRun, train_runs
from training.spec import to_yaml

REPLAY = {"warmup": 16, "updates": 2, "minibatch": 8, "buffer": 200}
LEARNERS = {
    "ppo": ("CartPole-v1", {"epochs": 2, "minibatch": 8, "entropy": 0.01}),
    "trpo": ("Pendulum-v1", {"epochs": 2, "minibatch": 8, "cg_iterations": 2}),
    "dqn": ("CartPole-v1", REPLAY),
    "sac": ("tensor/Pendulum-v1", REPLAY),
    "td3": ("Pendulum-v1", REPLAY),
}

# vmap warns where it has no rule for an operation, and loops over the members.
pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")


@pytest.fixture(autouse=True)
def disable_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-compiler")


def make_trial_spec(learner, seed, **settings):
    env, learner_settings = LEARNERS[learner]
    module = {"network": {"encoder": SMALL}, "connectors": ["normalize_observations"]}
    run = {
        "copies": 2,
        "rollout": 8,
        "steps": 64,
        "report_every": 16,
        "seed": seed,
        "runtime": {"compile": "on"},
    }
    evaluation = {"episodes": 1, "max_steps": 3}
    return build_spec(
        env, {"type": learner, **learner_settings, **settings}, module=module, evaluation=evaluation, **run
    )


def train_in_one_process(path, specs, stops=None):
    """Train `specs` in one process. `stops` maps a run's index to the step at which it is stopped."""

    def open_run(index, run):
        def on_report(report):
            if report["step"] == (stops or {}).get(index):
                run.request_stop()

        options = {
            "shutdown_handler": ShutdownHandler(),
            "on_report": on_report,
            "run_count": len(specs),
            "bar": False,
        }
        return local_run.open_trainer(specs[index], path / str(index), **options)

    train_runs([ManagedRun(partial(open_run, index)) for index in range(len(specs))], ShutdownHandler())
    return [path / str(index) for index in range(len(specs))]


def read_learned_state(path):
    state = checkpoint.read_checkpoint(checkpoint.locate_checkpoint(path))[1]["default"]
    return {key: state[key] for key in ("networks", "targets", "optimizers")}


@pytest.mark.parametrize("learner", LEARNERS)
def test_batched_runs_that_differ_in_seeds_and_numbers_train_as_they_do_alone(tmp_path, learner):
    rate = "lr_vf" if learner == "trpo" else "lr"
    specs = [
        make_trial_spec(learner, seed, gamma=gamma, **{rate: lr})
        for seed, gamma, lr in [(0, 0.5, 1e-3), (1, 0.9, 1e-2)]
    ]
    for index, path in enumerate(train_in_one_process(tmp_path, specs)):
        local_run.train(specs[index], tmp_path / f"alone-{index}")
        torch.testing.assert_close(
            read_learned_state(path), read_learned_state(tmp_path / f"alone-{index}"), rtol=0, atol=0
        )


def test_a_batched_run_that_stops_or_turns_nan_leaves_the_others_bit_for_bit(tmp_path):
    baseline = train_in_one_process(tmp_path / "calm", [make_trial_spec("ppo", seed) for seed in range(3)])
    exploding = make_trial_spec("ppo", 0, lr=[[0, 1e-3], [32, 1e-3], [33, 1e30]])
    faulty = train_in_one_process(
        tmp_path / "troubled",
        [exploding, make_trial_spec("ppo", 1), make_trial_spec("ppo", 2)],
        stops={1: 32},
    )
    assert [local_run.read_summary(path)["status"] for path in faulty] == ["failed", "stopped", "finished"]
    torch.testing.assert_close(read_learned_state(faulty[2]), read_learned_state(baseline[2]), rtol=0, atol=0)
    assert read_untimed_metrics(faulty[2]) == read_untimed_metrics(baseline[2])


def test_batched_runs_that_end_their_updates_at_different_times_train_as_they_do_alone(tmp_path):
    specs = [make_trial_spec("ppo", 0, target_kl=limit, lr=1e-2) for limit in (1e-7, 10)]
    for index, path in enumerate(train_in_one_process(tmp_path, specs)):
        local_run.train(specs[index], tmp_path / f"alone-{index}")
        torch.testing.assert_close(
            read_learned_state(path), read_learned_state(tmp_path / f"alone-{index}"), rtol=0, atol=0
        )


class DrawsFromGlobals(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), np.random.rand() + torch.rand(()).item(), True, False, {}


gymnasium.register("tiny/DrawsFromGlobals-v0", DrawsFromGlobals)


def test_the_global_generators_are_isolated_per_run(tmp_path):
    def get_returns(path):
        return [metrics["episode/return"] for _, metrics in read_untimed_metrics(path)]

    run = {"copies": 2, "rollout": 4, "steps": 24, "report_every": 8, "runtime": {"compile": "on"}}
    specs = [
        build_spec("DrawsFromGlobals", {"type": "ppo", "epochs": 1}, seed=seed, **run) for seed in range(2)
    ]
    paths = train_in_one_process(tmp_path, specs)
    local_run.train(specs[1], tmp_path / "alone")
    assert get_returns(paths[1]) == get_returns(tmp_path / "alone") != get_returns(paths[0])


def test_batched_runs_on_a_fake_device_train_as_on_the_cpu(tmp_path):
    def make_specs(device):
        return [
            run_spec.model_copy(
                update={"runtime": run_spec.runtime.model_copy(update={"device": device, "compile": "off"})}
            )
            for run_spec in (make_trial_spec("sac", 0), make_trial_spec("sac", 1))
        ]

    expected = train_in_one_process(tmp_path / "cpu", make_specs("cpu"))
    with FakeCuda():
        actual = train_in_one_process(tmp_path / "cuda", make_specs("cuda"))
    torch.testing.assert_close(
        [*map(read_learned_state, actual)], [*map(read_learned_state, expected)], rtol=2e-3, atol=2e-4
    )


def test_a_recording_leaves_batch_statistics_as_they_were():
    layer = torch.nn.BatchNorm1d(2)
    record_step(layer, (torch.arange(8.0).view(4, 2),))
    assert (layer.running_mean.tolist(), layer.running_var.tolist()) == ([0, 0], [1, 1])


def test_a_recording_changes_nothing_and_is_named_by_shapes_and_constants_alone():
    def recorded(start, factor=2, size=3):
        weights = torch.full((size,), start)
        recording = record_step(lambda x: weights.add_(x * factor).sum(), (torch.ones(size),))
        assert weights.tolist() == [start] * size
        return recording.key

    assert recorded(0.0) == recorded(1.0)
    assert len({recorded(0.0), recorded(0.0, factor=3), recorded(0.0, size=4)}) == 3


@pytest.mark.parametrize(
    ("env", "settings", "plan"),
    [
        ("CartPole-v1", {}, (4, 64)),
        ("CartPole-v1", {"runtime.members": 1}, (4, 1)),
        ("CartPole-v1", {"runtime.threads": 2}, (2, 1)),
        ("CartPole-v1", {"modules.default.network.memory": "gru"}, (4, 1)),
        ("Counter", {}, (4, 1)),
        ("Counter", {"runtime.members": 3}, (4, 3)),
        ("Counter", {"runtime.members": 3, "env.copies": 1}, (1, 1)),
    ],
)
def test_the_processes_and_run_batch_size_for_16_seeds_on_4_cores(env, settings, plan):
    checked = build_spec(env, copies=2, settings=settings | {"runtime.device": "cpu"})
    assert runtime.plan_seeds(Model(checked, probe_layout(checked.env), "meta"), 16, 4) == plan


def test_the_command_trains_a_directory_per_seed_and_resumes_them(tmp_path):
    run = build_document("CartPole-v1", copies=2, rollout=8, steps=32, seed=5, evaluation={"episodes": 1})
    (tmp_path / "spec.yaml").write_text(to_yaml(run))
    train = partial(run_cli, "train", tmp_path / "spec.yaml", "--seeds", 3, "--out", tmp_path / "runs")
    assert "Mean of 3 seeds" in train().stdout
    assert "the directory is in use" in train().stderr
    assert train("--resume", "--set", "steps=64").returncode == 0
    for seed in (5, 6, 7):
        path = tmp_path / f"runs/seed-{seed}"
        assert json.loads((path / "summary.json").read_text())["steps"] == 64
        assert checkpoint.read_checkpoint(checkpoint.locate_checkpoint(path))[0].spec["seed"] == seed


def test_seeds_of_a_user_class_end_without_a_warning(tmp_path):
    (tmp_path / "own.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\nclass Own(CartPoleEnv): ..."
    )
    run = build_document("CartPole-v1", copies=2, rollout=8, steps=16, evaluation={"episodes": 1})
    (tmp_path / "spec.yaml").write_text(to_yaml(run))
    env_option = f"--set=env.id={tmp_path}/own.py:Own"
    done = run_cli("train", tmp_path / "spec.yaml", env_option, "--seeds", 2, "--out", tmp_path / "runs")
    assert "Mean of 2 seeds" in done.stdout and "leaked" not in done.stderr


def test_python_trains_seeds_of_a_class_and_stops_the_one_that_on_report_selects(tmp_path):
    run = build_document(
        copies=2, rollout=8, steps=10**6, runtime={"compile": "off"}, evaluation={"stop_at": 0, "every": 800}
    )
    runs = gymdeck.train(
        run, env=DrawsFromGlobals, seeds=2, out=tmp_path, on_report=lambda report: report["seed"] == 1
    )
    assert [(run.folder.name, run.summary["status"]) for run in runs] == [
        ("seed-0", "stopped"),
        ("seed-1", "finished"),
    ]
