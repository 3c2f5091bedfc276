"""Every way of ending a run keeps its last completed iteration."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch

from tests.engine.helpers import SMALL, build_spec, read_reports, train_run
from tests.engine.simulators import Signal, Ticker, register
from training.acting.rollout import EpisodeResult
from training.checkpoints import archive, checkpoint, listing
from training.core import seeds
from training.core.errors import InputError
from training.core.shutdown import ShutdownHandler
from training.envs.adapters import Episode
from training.envs.info import NO_INFO
from training.run import local_run
from training.run.listener import Listener
from training.run.reports import EpisodeStatistics
from training.run.setup import Origin
from training.run.trainer import Trainer

RUN = {
    "copies": 2,
    "rollout": 8,
    "module": {"connectors": ["normalize_observations", "scale_rewards"], "network": {"encoder": SMALL}},
}


class StopTrigger(ShutdownHandler):
    """Lets an environment request a stop."""

    def set_callbacks(self, stop, abort):
        self.stop = stop


def register_stopping_env(call, stop_trigger):
    """Register an environment that stops the run at step `call`, counted over all sub-environments."""
    calls = iter(range(1, 10**6))

    def step(self, action):
        if next(calls) == call:
            stop_trigger.stop()
        return Signal.step(self, action)

    return register("Stopping", step=step)


def read_saved_state(path):
    return checkpoint.read_checkpoint(checkpoint.locate_checkpoint(path))[1]["default"]


def assert_same_model(path, other):
    for key in ("networks", "optimizers", "connectors"):
        torch.testing.assert_close(read_saved_state(path)[key], read_saved_state(other)[key], rtol=0, atol=0)


@pytest.fixture
def three_iterations(tmp_path):
    train_run(tmp_path / "whole", "Signal", steps=48, **RUN)
    return tmp_path / "whole"


def test_a_stop_while_collecting_keeps_exactly_the_last_iteration(tmp_path, three_iterations):
    stop_trigger = StopTrigger()
    summary = local_run.train(
        build_spec(register_stopping_env(61, stop_trigger), steps=999, **RUN),
        tmp_path / "run",
        shutdown_handler=stop_trigger,
    )
    assert (summary["status"], summary["steps"], read_reports(tmp_path / "run")[-1]["step"]) == (
        "stopped",
        48,
        48,
    )
    assert_same_model(tmp_path / "run", three_iterations)


def run_with_update_fault(path, inject_fault):
    """Train, and call `inject_fault(trainer)` after a gradient step of the fourth iteration."""
    trainer = Trainer(build_spec("Signal", steps=999, **RUN), Listener(), path)
    for _ in range(3):
        trainer.run_iteration()
    optimizer = trainer.model.learners["default"].optimizers["critic"]
    apply_gradients = optimizer.step

    def apply_gradients_and_fail(gradients):
        norm = apply_gradients(gradients)
        inject_fault(trainer)
        return norm

    optimizer.step = apply_gradients_and_fail
    return trainer.run()


def test_a_stop_in_a_long_update_rolls_it_back(tmp_path, three_iterations, monkeypatch):
    monkeypatch.setattr("training.run.trainer._STOP_GRACE_SECONDS", 0)
    assert run_with_update_fault(tmp_path, Trainer.stop)["steps"] == 48
    assert_same_model(tmp_path, three_iterations)


def test_a_stop_lets_a_short_update_finish(tmp_path):
    assert run_with_update_fault(tmp_path, Trainer.stop)["steps"] == 64


def test_an_error_in_an_update_rolls_it_back(tmp_path, three_iterations):
    summary = run_with_update_fault(tmp_path, lambda trainer: 1 / 0)
    assert (summary["error"], summary["steps"]) == ("at step 64: ZeroDivisionError: division by zero", 48)
    assert_same_model(tmp_path, three_iterations)


def test_a_run_aborted_in_an_update_saves_the_previous_iteration(tmp_path, three_iterations):
    def abort_and_exit(trainer):
        trainer.abort()
        raise GeneratorExit  # as the process's exit, past every handler

    with pytest.raises(GeneratorExit):
        run_with_update_fault(tmp_path, abort_and_exit)
    assert_same_model(tmp_path, three_iterations)


def test_the_clock_is_read_after_the_iteration(tmp_path):
    slow = register("Slow", step=lambda self, action: time.sleep(0.1) or Signal.step(self, action))
    trainer = Trainer(build_spec(slow, rollout=2, checkpoint={"minutes": 0.15 / 60}), Listener(), tmp_path)
    trainer.run_iteration()
    assert trainer.writer.checkpointer.saved_step == 2


def test_only_the_newest_recovery_checkpoint_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("training.run.checkpointer._RECOVERY_TIME_FRACTION", 1e9)
    run = local_run.RunDirectory(tmp_path, build_spec("Signal", steps=999, checkpoint={"every": 32}, **RUN))
    trainer = Trainer(run.spec, run, run.checkpoints)
    with run.open_files(0, tensorboard=False, bar=False):
        for _ in range(5):
            trainer.run_iteration()
    assert [archive.read_manifest(path).step for path in listing.list_checkpoints(run.checkpoints)] == [
        32,
        64,
        80,
    ]


@pytest.mark.parametrize("evaluation", [{}, {"every": 32}])
def test_an_evaluation_that_a_stop_interrupted_runs_after_the_resume(tmp_path, evaluation):
    stop_trigger = StopTrigger()
    checked = build_spec(
        register_stopping_env(35, stop_trigger), steps=64 if evaluation else 32, evaluation=evaluation, **RUN
    )
    assert local_run.train(checked, tmp_path, shutdown_handler=stop_trigger)["status"] == "stopped"
    before = read_reports(tmp_path)[-1]
    summary = local_run.train(checked, tmp_path, resume=True)
    (after,) = [report["metrics"] for report in read_reports(tmp_path) if report["step"] == 32]
    assert (before["step"], "evaluation/return" in before["metrics"]) == (32, False)
    assert (summary["status"], summary["best"] >= after["evaluation/return"]) == ("finished", True)
    assert after["module/default/kl"] == before["metrics"]["module/default/kl"]
    assert (tmp_path / "checkpoints/best.zip").exists()


def test_a_resume_continues_from_the_best_checkpoint_if_no_other_is_left(tmp_path):
    train_run(tmp_path, "Signal", steps=32, **RUN)
    before = read_reports(tmp_path)
    for path in listing.list_checkpoints(tmp_path / "checkpoints"):
        path.unlink()
    train_run(tmp_path, "Signal", steps=48, resume=True, **RUN)
    assert read_reports(tmp_path)[:-1] == before


def test_a_resume_with_no_checkpoint_left_is_rejected(tmp_path):
    train_run(tmp_path, "Signal", steps=32, **RUN)
    for path in (tmp_path / "checkpoints").iterdir():
        path.unlink()
    with pytest.raises(InputError, match="its checkpoints are gone"):
        train_run(tmp_path, "Signal", steps=48, resume=True, **RUN)


def train_to_goal(path, stop_at=3, **more):
    return train_run(path, steps=40, rollout=10, evaluation={"every": 20, "stop_at": stop_at}, **more)


def test_a_resume_of_a_solved_run_says_that_it_is_done(tmp_path, caplog):
    assert train_to_goal(tmp_path) == train_to_goal(tmp_path, resume=True)
    assert "The run is done: it has met evaluation.stop_at" in caplog.text


def test_a_solved_run_that_lost_its_summary_is_only_evaluated(tmp_path):
    train_to_goal(tmp_path)
    (tmp_path / "summary.json").unlink()
    train_to_goal(tmp_path, resume=True)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["status"], summary["steps"], summary["evaluation"]["return"]) == ("finished", 20, 3)


def test_a_solved_run_continues_without_its_goal(tmp_path):
    train_to_goal(tmp_path)
    assert train_to_goal(tmp_path, stop_at=None, resume=True)["steps"] == 40


def train_with_rising_scores(path, **evaluation):
    """Each instance has longer episodes than the last, so the evaluations score 3, 4 and 5."""
    Ticker.reset_counters()
    env = register("Rising", Ticker, __init__=lambda self: Ticker.__init__(self, length=Ticker.made))
    return train_run(
        path, env, copies=2, rollout=4, steps=24, evaluation={"every": 8, "episodes": 1} | evaluation
    )


@pytest.mark.parametrize(("goal", "step"), [("maximize", 24), ("minimize", 8)])
def test_the_best_checkpoint_follows_the_goal(tmp_path, goal, step):
    train_with_rising_scores(tmp_path, goal=goal)
    assert archive.read_manifest(tmp_path / "checkpoints/best.zip").step == step


@pytest.mark.parametrize(("goal", "step"), [("maximize", 16), ("minimize", 8)])
def test_stop_at_follows_the_goal(tmp_path, goal, step):
    assert train_with_rising_scores(tmp_path, goal=goal, stop_at=3.5)["steps"] == step


def test_a_fork_must_beat_its_checkpoints_score_and_is_not_done_by_it(tmp_path):
    train_to_goal(tmp_path)
    origin = Origin(checkpoint.locate_checkpoint(tmp_path), fork=True, best=500)
    fork = build_spec(steps=60, rollout=10, evaluation={"every": 10, "stop_at": 400})
    summary = Trainer(fork, Listener(), tmp_path / "fork", origin).run()
    assert (summary["best"], summary["steps"]) == (500, 60)


def test_short_episodes_after_a_resume_show_no_dip():
    episodes, means = EpisodeStatistics(is_multi_agent=False, awaited_env_count=3), []
    for ended in ([(0, 40)], [], [(1, 500), (2, 480)], [(0, 500)]):
        for env_index, total in ended:
            episodes.add_episode(EpisodeResult(Episode(env_index, total, {"agent": total}, NO_INFO), {}, {}))
        means.append(episodes.pop_means()["episode/return"])
    assert means == [None, None, 340, 500]


def test_a_resume_that_dies_in_its_evaluation_has_saved_nothing_new(tmp_path):
    stop_trigger = StopTrigger()
    local_run.train(
        build_spec(register_stopping_env(35, stop_trigger), steps=32, **RUN),
        tmp_path,
        shutdown_handler=stop_trigger,
    )
    dying = register("Stopping", step=lambda self, action: signal.raise_signal(signal.SIGINT))
    trainer = Trainer(
        build_spec(dying, steps=32, **RUN),
        Listener(),
        tmp_path / "again",
        Origin(checkpoint.locate_checkpoint(tmp_path)),
    )
    with pytest.raises(KeyboardInterrupt):
        trainer.run_iteration()
    assert not (tmp_path / "again").exists()


def test_a_resume_evaluates_on_other_seeds_after_a_failed_evaluation(tmp_path):
    (unlucky,) = seeds.generate_seeds(1, 0, "last")

    def reset(self, *, seed=None, options=None):
        observation, info = Signal.reset(self, seed=seed)
        return (observation * np.nan if seed == unlucky else observation), info

    run = RUN | {"env": register("Unlucky", reset=reset), "steps": 32, "resume": True}
    assert [train_run(tmp_path, **run)["status"] for _ in range(2)] == ["failed", "finished"]


@pytest.mark.parametrize("signalled", [KeyboardInterrupt, SystemExit])
def test_an_exit_from_a_foreign_signal_handler_is_a_stop(tmp_path, three_iterations, signalled):
    def raise_signalled(trainer):
        raise signalled

    assert run_with_update_fault(tmp_path, raise_signalled)["status"] == "stopped"
    assert_same_model(tmp_path, three_iterations)


def test_a_users_environment_is_not_stepped_after_a_stop(tmp_path):
    Ticker.reset_counters()
    trainer = Trainer(build_spec("Ticker", rollout=4), Listener(), tmp_path)
    trainer.run_iteration()
    trainer.stop()
    assert (trainer.run()["evaluation"], Ticker.steps, Ticker.open) == (None, 4, 0)


def test_a_stopped_run_of_a_built_in_environment_is_evaluated(tmp_path, monkeypatch):
    monkeypatch.setattr("training.run.trainer._STOP_GRACE_SECONDS", 60)
    trainer = Trainer(build_spec("CartPole-v1", rollout=4), Listener(), tmp_path)
    trainer.run_iteration()
    trainer.stop()
    assert trainer.run()["evaluation"]["return"] > 0


def test_an_update_that_cannot_be_rolled_back_is_not_aborted(tmp_path):
    def stop_and_abort(metrics, step_count):
        if not aborts:
            trainer.stop()
            aborts.append(pool.submit(trainer.abort))
            wait(aborts)

    trainer, aborts = Trainer(build_spec("Signal", **RUN), Listener(), tmp_path), []
    trainer.model.learners["default"].record_steps = stop_and_abort
    with ThreadPoolExecutor() as pool:
        assert trainer.run()["steps"] == 16
    assert [abort.result() for abort in aborts] == [False]


def test_a_run_that_wakes_after_its_abort_writes_nothing_more(tmp_path, three_iterations):
    def stop_and_abort(trainer):
        trainer.stop()
        assert trainer.abort()

    assert run_with_update_fault(tmp_path, stop_and_abort)["steps"] == 48
    assert_same_model(tmp_path, three_iterations)
