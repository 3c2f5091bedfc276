"""Environments that raise intermittently, allow only one instance, or use torch and the global generators."""

import logging
from contextlib import suppress

import numpy as np
import pytest
import torch

from tests.engine.helpers import (
    SMALL,
    Rig,
    build_model,
    build_spec,
    read_reports,
    read_untimed_metrics,
    train_run,
)
from tests.engine.simulators import FlakyShifts, Learned, Ticker
from training.acting.evaluation import evaluate
from training.checkpoints import checkpoint
from training.core.errors import RunError, SpecError
from training.envs.dry_run import CHECK_STEPS, RandomRollout
from training.envs.errors import ErrorTracker

DQN = {"type": "dqn", "warmup": 0, "updates": 1}


@pytest.fixture(autouse=True)
def _reset_counters():
    Ticker.reset_counters()
    FlakyShifts.made = 0


def get_transitions(replay):
    windows = replay.read_windows(replay.usable.nonzero()[0], 1)
    pairs = torch.cat([windows.observation["observation"], windows.next_observation["observation"]], 1)
    return pairs.int().tolist()


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("rollout", [1, 2, 3, 6])
def test_replay_holds_no_transition_across_an_error(rollout, dense):
    rig = Rig("Ticker", DQN, {"failing_steps": [3]}, rollout=rollout, dense=dense)
    for _ in range(6 // rollout):
        rig.run_iteration()
    assert get_transitions(rig.learner.source.replay) == [
        [200, 201],
        [201, 202],
        [300, 301],
        [301, 302],
        [302, 303],
    ]
    assert not rig.learner.source.replay.terminated.any()


@pytest.mark.parametrize("dense", [True, False])
def test_the_step_that_raised_is_invalid(dense):
    experience = Rig("Ticker", kwargs={"failing_steps": [3]}, rollout=5, dense=dense).collect_experience()
    assert experience.observation["observation"].ravel().tolist() == [200, 201, 202, 300, 301, 302]
    assert experience.valid.ravel().tolist() == [True, True, False, True, True]
    assert experience.truncated.ravel().tolist() == [False, False, True, False, False]
    assert experience.sequences.ravel().tolist() == [0, 1, 3, 4]


def test_a_frame_stack_and_a_memory_are_reset_after_an_error():
    module = {"connectors": [{"type": "frame_stack", "frames": 2}], "network": {"memory": "gru"}}
    experience = Rig("Ticker", kwargs={"failing_steps": [3]}, module=module, rollout=5).collect_experience()
    assert experience.observation["observation"][3, 0].tolist() == [300, 300]
    assert experience.sequences[:, :3].tolist() == [[0, 1, -1], [3, 4, -1]]


def test_an_error_in_a_reset_keeps_the_episode_before_it():
    rig = Rig("Ticker", DQN, {"length": 2, "failing_resets": [3]}, rollout=3)
    rig.run_iteration()
    assert get_transitions(rig.learner.source.replay) == [[200, 201], [201, 202], [300, 301]]
    assert [result.episode.length for result in rig.results] == [2]


def test_a_waiting_agent_loses_its_open_transition_to_an_error():
    shifts = {"shifts": {"a": [0, 1, 2, 3], "b": [0, 3]}, "length": 4}
    experience = Rig("FlakyShifts", kwargs=shifts, rollout=7).collect_experience()
    assert experience.valid.T.tolist() == [[1, 1, 0, 1, 1, 1, 1], [0, 1, 1, 0, 0, 0, 0]]
    assert experience.reward[:, 1].tolist() == [0, 6, 2, 0, 0, 0, 0]


@pytest.mark.parametrize("learner", ["ppo", "trpo", DQN])
def test_rare_errors_are_counted_charted_and_logged(tmp_path, caplog, learner):
    kwargs = {"failing_steps": [5, 30], "failing_makes": [4]}
    with caplog.at_level(logging.WARNING):
        summary = train_run(
            tmp_path, "Ticker", learner, kwargs, copies=2, rollout=8, steps=64, report_every=16
        )
    assert (summary["status"], summary["env_errors"], summary["evaluation"]["return"]) == ("finished", 2, 5)
    assert [report["metrics"]["env/errors"] for report in read_reports(tmp_path)] == [1, 2, 2, 2]
    assert {report["metrics"]["episode/length"] for report in read_reports(tmp_path)} == {5}
    assert caplog.text.count('raise ConnectionError("the link dropped")') == 1
    assert Ticker.open == 0


def test_an_outage_counts_as_one_error_regardless_of_retries(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    kwargs = {"failing_steps": [3], "failing_makes": list(range(3, 30))}
    summary = train_run(tmp_path, "Ticker", kwargs=kwargs, rollout=8, steps=16)
    assert (summary["status"], summary["env_errors"]) == ("finished", 1)


def test_a_simulator_that_stays_unavailable_fails_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("training.envs.group.RESTART_TIMEOUT_SECONDS", 0)
    summary = train_run(
        tmp_path, "Ticker", kwargs={"failing_steps": [10], "failing_makes": [3]}, rollout=8, steps=64
    )
    assert "the port is taken" in summary["error"]
    assert summary["steps"] == 8


def test_a_refused_connection_at_the_start_is_retried(tmp_path):
    assert (
        train_run(tmp_path, "Ticker", kwargs={"failing_makes": [1]}, steps=1, rollout=1)["status"]
        == "finished"
    )


def test_errors_in_other_processes_are_counted(tmp_path):
    run = {"copies": 2, "rollout": 10, "steps": 60, "runtime": {"env_processes": 2}}
    summary = train_run(tmp_path, kwargs={"fault": "raise", "after": 24}, **run)
    assert (summary["status"], summary["env_errors"]) == ("finished", 2)


def test_a_persistent_error_fails_the_run_and_saves_its_last_iteration(tmp_path):
    summary = train_run(
        tmp_path, "Ticker", kwargs={"failing_steps": list(range(19, 99))}, rollout=4, steps=400
    )
    assert "ConnectionError: the link dropped (simulators.py, line" in summary["error"]
    assert "one sub-environment raised 10 exceptions in 10 steps" in summary["error"]
    assert (
        summary["steps"] == checkpoint.read_checkpoint(checkpoint.locate_checkpoint(tmp_path))[0].step == 24
    )


def test_a_resumed_run_continues_counting_errors(tmp_path):
    for steps in (40, 80):
        run = {"rollout": 20, "steps": steps, "evaluation": {"episodes": 1}, "resume": True}
        summary = train_run(tmp_path, "Ticker", kwargs={"every": 28}, **run)
    assert (summary["status"], summary["env_errors"]) == ("finished", Ticker.steps // 28)


@pytest.mark.parametrize(
    ("gap", "episodes", "is_tolerated"),
    [(100, 2, False), (120, 2, True), (10_000, 1, False), (12_000, 0, True)],
)
def test_the_limit_on_errors(gap, episodes, is_tolerated):
    tracker, tolerated_count = ErrorTracker(), 0
    with suppress(RunError):
        for count in range(30):
            tracker.add(ValueError(), count * gap, count * episodes)
            tolerated_count += 1
    assert tolerated_count == (30 if is_tolerated else 9)


def test_an_evaluation_replaces_an_aborted_episode():
    result = evaluate(build_model("Ticker", kwargs={"failing_steps": [3, 9]}), 3, ("test",))
    assert (result["return"], result["length"], result["modules"]) == (None, None, {"default": None})
    assert (result["episodes"], result["errors"]) == ([{"length": 5, "return": 5}] * 3, 2)
    assert Ticker.steps == 3 + 5 + 1 + 5 + 5


def test_a_check_warns_of_a_rare_error():
    trial = RandomRollout(build_spec("Ticker", kwargs={"failing_steps": [2], "failing_resets": [1]}).env)
    trial.run(CHECK_STEPS)
    (warning,) = trial.warnings
    assert warning.startswith("at step 2: the environment raised ConnectionError: the link dropped")


def test_a_dry_run_rejects_an_error_in_every_episode():
    with pytest.raises(SpecError, match=r"ConnectionError.*Error limit exceeded"):
        RandomRollout(build_spec("Ticker", kwargs={"every": 3}).env).run(5)


@pytest.mark.parametrize(("copies", "requested", "expected_max"), [(1, None, 1), (2, None, 4), (1, 3, 4)])
def test_evaluations_open_no_more_instances_than_requested(tmp_path, copies, requested, expected_max):
    evaluation = {"every": 20, "copies": requested}
    summary = train_run(tmp_path, "Ticker", copies=copies, rollout=10, steps=60, evaluation=evaluation)
    assert (summary["evaluation"]["return"], Ticker.max_open, Ticker.open) == (5, expected_max, 0)


def test_a_shared_instance_is_not_recreated_and_leaves_no_false_transition(tmp_path):
    train_run(tmp_path, "Ticker", DQN, rollout=7, steps=14, evaluation={"every": 7, "episodes": 1})
    assert Ticker.made == 2
    model = build_model("Ticker", DQN, rollout=7)
    checkpoint.read_replay(checkpoint.locate_checkpoint(tmp_path), model)
    pairs = get_transitions(model.learners["default"].source.replay)
    assert [after - before for before, after in pairs] == [1] * 13


def test_evaluations_that_share_the_instance_wait_for_a_long_episode_to_end(tmp_path):
    run = {"rollout": 10, "steps": 70, "report_every": 10, "evaluation": {"every": 10, "episodes": 1}}
    train_run(tmp_path, "Ticker", kwargs={"length": 25}, **run)
    assert [
        report["step"] for report in read_reports(tmp_path) if "evaluation/return" in report["metrics"]
    ] == [
        30,
        60,
        70,
    ]


def test_evaluation_does_not_change_the_random_streams_of_training(tmp_path):
    def get_last_report(every):
        run = {"copies": 2, "rollout": 8, "steps": 64, "report_every": 16, "evaluation": {"every": every}}
        train_run(tmp_path / str(every), "Noisy", module={"network": {"encoder": SMALL}}, **run)
        return read_untimed_metrics(tmp_path / str(every))[-1]

    assert get_last_report(16) == get_last_report(64)


@pytest.mark.parametrize("processes", [1, 2])
def test_an_environment_may_use_autograd_and_threads(tmp_path, processes):
    Learned.start_threads()
    summary = train_run(
        tmp_path, "Learned", copies=2, rollout=8, steps=32, runtime={"env_processes": processes}
    )
    assert (summary["error"], summary["env_errors"]) == (None, 0)
    assert np.isfinite(summary["evaluation"]["return"])
