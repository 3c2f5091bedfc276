"""Fused iterations on tensor environments, alone and batched, against ordinary iterations."""

from itertools import pairwise

import pytest
import torch

from tests.engine import test_tensor_envs  # noqa: F401  (registers tiny/Count-v0)
from tests.engine.fake_cuda import FakeCuda
from tests.engine.helpers import SMALL, build_spec, needs_cuda, read_untimed_metrics
from tests.engine.test_run_batches import train_in_one_process
from training.acting import blocks
from training.checkpoints import checkpoint
from training.ops.trees import get_leaves
from training.run import local_run
from training.run.collector import Collector
from training.run.listener import Listener
from training.run.trainer import Trainer

REPLAY = {"warmup": 128, "updates": 2, "minibatch": 8, "buffer": 1000}
CASES = {
    "ppo": ("tensor/CartPole-v1", {"type": "ppo", "epochs": 2, "minibatch": 6, "value_clip": 1}, 8, 128),
    "dqn": ("tensor/CartPole-v1", {"type": "dqn", "target_every": 20, **REPLAY}, 1, 192),
    "sac": ("tensor/Pendulum-v1", {"type": "sac", **REPLAY}, 1, 192),
}

# vmap warns where it has no rule for an operator, and loops over the runs.
pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")


@pytest.fixture(autouse=True)
def disable_compiler(monkeypatch):
    """A batch is then a traced graph, which builds faster."""
    monkeypatch.setenv("CXX", "no-compiler")


def make_spec(name, seed=0, *, runtime=None, **learner_settings):
    env, learner, rollout, steps = CASES[name]
    return build_spec(
        env,
        learner | learner_settings,
        module={"network": {"encoder": SMALL}, "connectors": ["normalize_observations", "normalize_rewards"]},
        copies=2,
        rollout=rollout,
        steps=steps,
        report_every=32,
        seed=seed,
        runtime=runtime or {"compile": "on"},
        evaluation={"episodes": 1, "max_steps": 3},
    )


def record_batches(monkeypatch):
    """Return a list that receives `(fuse, run_count)` for each program that is built."""
    programs, create_program = [], blocks.IterationProgram

    def record_program(iteration, recordings, *arguments, fuse, heartbeat):
        program = create_program(iteration, recordings, *arguments, fuse=fuse, heartbeat=heartbeat)
        programs.append((fuse, len(recordings)))
        return program

    monkeypatch.setattr(blocks, "IterationProgram", record_program)
    return programs


def read_state(run_directory):
    state = checkpoint.read_checkpoint(checkpoint.locate_checkpoint(run_directory))[1]["default"]
    return {key: state[key] for key in ("networks", "targets", "optimizers")}


def assert_same_training(actual_directory, expected_directory):
    torch.testing.assert_close(
        read_state(actual_directory), read_state(expected_directory), rtol=2e-3, atol=2e-4
    )
    assert [step for step, _ in read_untimed_metrics(actual_directory)] == [
        step for step, _ in read_untimed_metrics(expected_directory)
    ]


def test_fused_ppo_equals_ordinary_iterations(tmp_path, monkeypatch):
    run_spec = make_spec("ppo", lr=[[0, 1e-3], [128, 0]])
    local_run.train(run_spec, tmp_path / "fused")
    monkeypatch.setattr(Collector, "create_fused_iterations", lambda collector, on_phase: None)
    local_run.train(run_spec, tmp_path / "ordinary")
    assert_same_training(tmp_path / "fused", tmp_path / "ordinary")
    for (_, actual), (_, expected) in zip(
        read_untimed_metrics(tmp_path / "fused"), read_untimed_metrics(tmp_path / "ordinary"), strict=True
    ):
        assert actual.keys() == expected.keys()
        for name in (
            "episode/return",
            "module/default/value_loss",
            "module/default/updates",
            "module/default/lr",
        ):
            assert (actual[name] or 0) == pytest.approx(expected[name] or 0, rel=1e-3)


def test_blocks_store_every_transition_and_leave_at_most_one_in_32_unsampled(tmp_path):
    learner = {"type": "dqn", "target_every": 50, "n_step": 1, "epsilon": [[0, 1], [400, 0]], **REPLAY}
    run = {"copies": 2, "rollout": 1, "steps": 1000, "report_every": 100}
    trainer = Trainer(
        build_spec("Count", learner, {"ends_at": 3}, {"network": {"encoder": SMALL}}, **run),
        Listener(),
        tmp_path,
    )
    steps = [0]
    while steps[-1] < 300:
        trainer.run_iteration()
        steps.append(trainer.progress.step)
    assert {100, 200, 300} < set(steps)
    assert [(start, end) for start, end in pairwise(steps) if end - start > max(2, start / 32)] == []
    assert steps[-3] + 8 == steps[-2]

    dqn = trainer.model.learners["default"]
    assert (dqn.counters["updates"], dqn.counters["target_syncs"], dqn.policy.epsilon) == (174, 6, 0.25)
    replay = dqn.source.replay
    windows = replay.read_windows(replay.usable.nonzero()[0], n_step=1)
    count = windows.observation["count"][:, 0]
    assert count.tolist() == [0, 0, 1, 1, 2, 2] * 50 == windows.reward[0].tolist()
    assert windows.next_observation["count"][:, 0].equal(count + 1)
    assert windows.terminated[0].tolist() == (count == 2).tolist()


def test_a_stop_ends_a_block_after_the_current_iteration(tmp_path):
    trainer = Trainer(make_spec("dqn", warmup=640).model_copy(update={"steps": 2000}), Listener(), tmp_path)
    dqn = trainer.model.learners["default"]
    dqn.finish_iteration = lambda: dqn.schedules.step == 644 and trainer.stop()
    assert trainer.run()["steps"] == 644
    assert (dqn.counters["updates"], dqn.source.replay.transition_count) == (6, 644)


@pytest.mark.parametrize("name", CASES)
def test_batched_runs_with_different_hyperparameters_equal_eager_single_runs(tmp_path, monkeypatch, name):
    programs = record_batches(monkeypatch)
    specs = [make_spec(name, 0, gamma=0.5, lr=1e-3), make_spec(name, 1, gamma=0.9, lr=1e-2)]
    for index, run_directory in enumerate(train_in_one_process(tmp_path, specs)):
        local_run.train(specs[index], tmp_path / f"alone-{index}")
        assert_same_training(run_directory, tmp_path / f"alone-{index}")
    assert programs == [(False, 2)]


def test_runs_with_different_programs_are_not_batched(tmp_path, monkeypatch):
    programs = record_batches(monkeypatch)
    specs = [
        make_spec("ppo", 0),
        make_spec("ppo", 1, grad_clip=0.1),
        make_spec("ppo", 2),
        make_spec("ppo", 3, epochs=1),
    ]
    assert [local_run.read_summary(path)["status"] for path in train_in_one_process(tmp_path, specs)] == [
        "finished"
    ] * 4
    assert programs == [(False, 2)]


def test_a_run_that_stops_or_diverges_does_not_change_the_rest_of_its_batch(tmp_path):
    expected = train_in_one_process(tmp_path / "expected", [make_spec("ppo", seed) for seed in range(3)])
    specs = [
        make_spec("ppo", 0, lr=[[0, 1e-3], [32, 1e-3], [33, 1e30]]),
        make_spec("ppo", 1),
        make_spec("ppo", 2),
    ]
    actual = train_in_one_process(tmp_path / "actual", specs, {1: 64})
    summaries = [local_run.read_summary(path) for path in actual]
    assert [(summary["status"], summary["steps"]) for summary in summaries] == [
        ("failed", 32),
        ("stopped", 64),
        ("finished", 128),
    ]
    assert "module default: NaN or infinity in the" in summaries[0]["error"]
    torch.testing.assert_close(read_state(actual[2]), read_state(expected[2]), rtol=0, atol=0)
    assert read_untimed_metrics(actual[2]) == read_untimed_metrics(expected[2])


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_on_a_gpu_an_iteration_of_all_runs_is_one_graph_replay_and_reads_nothing(tmp_path, monkeypatch, name):
    scan, counts = blocks.IterationProgram.scan, []

    def count_transfers(program, carry, sequences, indices):
        device.counts.clear()
        result = scan(program, carry, sequences, indices)
        counts.append((len(get_leaves(sequences)[0]), dict(+device.counts)))
        return result

    expected = train_in_one_process(
        tmp_path / "cpu", [make_spec(name, seed, runtime={"compile": "off"}) for seed in range(3)]
    )
    monkeypatch.setattr(blocks.IterationProgram, "scan", count_transfers)
    programs = record_batches(monkeypatch)
    with FakeCuda() as device:
        actual = train_in_one_process(
            tmp_path / "cuda", [make_spec(name, seed, runtime={"device": "cuda"}) for seed in range(3)]
        )
    assert programs == [(False, 3)] and max(count for count, _ in counts) > 1
    assert counts == [(count, {"replays": count}) for count, _ in counts]
    for directories in zip(actual, expected, strict=True):
        assert_same_training(*directories)


@pytest.mark.parametrize("mode", [pytest.param(mode, marks=needs_cuda) for mode in ("auto", "on")])
@pytest.mark.parametrize("run_count", [1, 3])
@pytest.mark.parametrize("name", CASES)
def test_on_a_real_gpu_fused_runs_equal_eager_runs_on_the_cpu(tmp_path, monkeypatch, name, run_count, mode):
    def train_seeds(device, compile_mode):
        runtime = {"device": device, "compile": compile_mode}
        specs = [make_spec(name, seed, runtime=runtime) for seed in range(run_count)]
        return train_in_one_process(tmp_path / device, specs)

    monkeypatch.delenv("CXX")
    programs = record_batches(monkeypatch)
    for directories in zip(train_seeds("cuda", mode), train_seeds("cpu", "off"), strict=True):
        assert_same_training(*directories)
    assert programs == [(mode == "on", run_count)]
