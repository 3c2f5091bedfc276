"""Runs that share a process with a run whose environment hangs."""

import threading
from functools import partial

import pytest

from tests.engine.helpers import SMALL, build_spec
from tests.engine.seed_faults import SeedFault
from training.checkpoints import archive, checkpoint
from training.core.shutdown import ShutdownHandler
from training.run import local_run
from training.run.driver import ManagedRun, train_runs


class ProcessExited(BaseException):
    pass


class ManualShutdownHandler(ShutdownHandler):
    def set_callbacks(self, stop, abort):
        self.stop, self.abort = stop, abort


def test_a_stop_saves_the_last_iteration_of_every_run_while_one_hangs(tmp_path, monkeypatch):
    """In iteration 9, seed 0 hangs, and the others have completed 8. Seed 1 has a shorter rollout."""
    monkeypatch.setenv("CXX", "no-compiler")
    monkeypatch.setattr("training.run.trainer._LONG_ITERATION_SECONDS", float("inf"))
    process_handler, abort_results = ManualShutdownHandler(), []

    def stop_while_hanging(env):
        process_handler.stop()
        thread = threading.Thread(target=lambda: abort_results.append(process_handler.abort()), daemon=True)
        thread.start()
        thread.join(timeout=20)
        raise ProcessExited

    def open_seed(seed, run):
        run_spec = build_spec(
            "SeedFault-v0",
            {"type": "dqn", "warmup": 16, "updates": 1, "minibatch": 8, "buffer": 200},
            kwargs={"fault": "block_step", "fault_seed": 0, "fault_step": 71},
            module={"network": {"encoder": SMALL}},
            copies=2,
            rollout=4 if seed == 1 else 8,
            seed=seed,
            report_every=16,
            checkpoint={"every": 48},
            runtime={"compile": "on"},
        )
        return local_run.open_trainer(
            run_spec, tmp_path / str(seed), shutdown_handler=process_handler, run_count=3, bar=False
        )

    monkeypatch.setattr(SeedFault, "block_step", stop_while_hanging)
    monkeypatch.setattr("training.run.checkpointer._RECOVERY_TIME_FRACTION", 0)
    with pytest.raises(ProcessExited):
        train_runs([ManagedRun(partial(open_seed, seed)) for seed in range(3)], process_handler)

    assert abort_results == [True]
    for seed, expected_step in enumerate([128, 64, 128]):
        summary = local_run.read_summary(tmp_path / str(seed))
        assert (summary["status"], summary["steps"]) == ("stopped", expected_step)
        assert archive.read_manifest(checkpoint.locate_checkpoint(tmp_path / str(seed))).step == expected_step
