"""Several seeds, of which one crashes its process."""

from contextlib import nullcontext

from tests.engine import seed_faults  # noqa: F401  (registers the environment)
from tests.engine.helpers import build_spec
from training.core.shutdown import ShutdownHandler
from training.run import local_run, multi_seed


def test_a_dead_process_is_reported_at_once_and_its_other_seeds_still_train(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("training.model.runtime.count_available_cores", lambda: 2)
    run_spec = build_spec(
        "SeedFault-v0",
        kwargs={"fault": "kill_process", "fault_seed": 0, "fault_step": 20},
        copies=2,
        rollout=8,
        steps=10**7,
        report_every=16,
        checkpoint={"every": 16},
        runtime={"compile": "off"},
    )
    logs_at_seed_2 = []

    def should_continue(report):
        """Seed 1 trains in the second process until seed 2, which follows seed 0 in the first, reports."""
        if report["seed"] == 2:
            logs_at_seed_2.append(caplog.text)
        return report["seed"] == 0 or not logs_at_seed_2

    paths = multi_seed.train_seeds(
        run_spec,
        3,
        tmp_path,
        shutdown_handler=ShutdownHandler(),
        reporter=lambda stop: lambda *arguments: nullcontext(),
        should_continue=should_continue,
        resume=False,
    )
    crashed, *others = map(local_run.read_summary, paths)
    assert "The process of seed 0 was killed (SIGKILL)" in logs_at_seed_2[0]
    assert (crashed["status"], crashed["steps"]) == ("failed", 32)
    assert crashed["error"].startswith("at step 32: its process was killed (SIGKILL)")
    assert [summary["status"] for summary in others] == ["stopped", "stopped"]
    resumed = local_run.train(run_spec.model_copy(update={"steps": 48}), paths[0], resume=True)
    assert (resumed["status"], resumed["steps"]) == ("finished", 48)
