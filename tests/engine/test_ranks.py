"""One run on two real processes, connected by Gloo on loopback."""

import socket
import subprocess
import sys
import time

import psutil
import pytest
import torch
from torch.distributed import TCPStore

from tests.engine.helpers import (
    SMALL,
    build_document,
    build_spec,
    process_options,
    read_untimed_metrics,
    train_run,
)
from training.checkpoints import checkpoint
from training.core.errors import SpecError
from training.run import local_run
from training.spec import to_yaml

FULL_BATCH = {"epochs": 2, "minibatch": 32}  # of 4 copies and 8 steps, so that both runs see the same batches
LEARNERS = {
    "ppo": {"type": "ppo", "kl_penalty": True, "target_kl": 1e-5, **FULL_BATCH},
    "trpo": {"type": "trpo", "cg_iterations": 3, **FULL_BATCH},
    "sac": {"type": "sac", "warmup": 32, "updates": 3, "minibatch": 16, "buffer": 400, "prioritized": True},
}


def train_on(ranks, path, learner, steps):
    module = {"network": {"encoder": SMALL}, "connectors": ["normalize_observations", "normalize_rewards"]}
    run = {"copies": 4, "rollout": 8, "report_every": 32, "evaluation": {"episodes": 1}, "steps": steps}
    settings = {"env.max_episode_steps": 7, "runtime": {"ranks": ranks, "compile": "off"}}
    summary = train_run(
        path, "Pendulum-v1", learner, module=module, settings=settings, resume=path.exists(), **run
    )
    assert summary["status"] == "finished", summary["error"]


def assert_same_run(one, other):
    states = [
        checkpoint.read_checkpoint(checkpoint.locate_checkpoint(path))[1]["default"] for path in (one, other)
    ]
    learned = [{key: state[key] for key in ("networks", "optimizers", "connectors")} for state in states]
    torch.testing.assert_close(*learned, rtol=1e-3, atol=1e-5)
    for (_, actual), (_, expected) in zip(
        read_untimed_metrics(one), read_untimed_metrics(other), strict=True
    ):
        for name in ("episode/return", "module/default/updates", "module/default/value_loss"):
            assert actual.get(name) == pytest.approx(expected.get(name), rel=1e-3)


@pytest.mark.parametrize("learner", LEARNERS)
def test_two_ranks_equal_one_also_after_a_resume_on_another_number(tmp_path, learner):
    for name, first, second in [("alone", 1, 1), ("ranked", 1, 2) if learner == "sac" else ("ranked", 2, 1)]:
        train_on(first, tmp_path / name, LEARNERS[learner], steps=96)
        train_on(second, tmp_path / name, LEARNERS[learner], steps=192)
    assert_same_run(tmp_path / "alone", tmp_path / "ranked")


def test_ranks_whose_agents_give_different_numbers_of_rows_stay_in_step(tmp_path):
    module = {"self_play": {"every": 16}, "network": {"encoder": SMALL, "memory": {"type": "gru", "size": 4}}}
    run = {"copies": 2, "rollout": 3, "steps": 240, "runtime": {"ranks": 2}, "evaluation": {"episodes": 1}}
    summary = train_run(
        tmp_path, "classic/tictactoe-v3", {"type": "ppo", "epochs": 1, "minibatch": 2}, module=module, **run
    )
    assert (summary["status"], summary["steps"]) == ("finished", 240)


@pytest.mark.parametrize(
    ("settings", "key"),
    [({"env.copies": 3}, "env.copies"), ({"modules.default.learner.minibatch": 5}, "learner.minibatch")],
)
def test_what_does_not_divide_among_the_ranks_is_rejected(settings, key):
    with pytest.raises(SpecError, match=f"{key}: must be a multiple of runtime.ranks"):
        build_spec(copies=2, runtime={"ranks": 2}, settings=settings)


def start_training(tmp_path, steps, **variables):
    run = build_document(
        "CartPole-v1", copies=2, rollout=8, steps=steps, runtime={"ranks": 2}, report_every=16
    )
    if not (tmp_path / "spec.yaml").exists():
        (tmp_path / "spec.yaml").write_text(to_yaml(run | {"checkpoint": {"every": 64}}))
    arguments = [sys.executable, "-m", "training", "train", tmp_path / "spec.yaml", "--out", tmp_path / "run"]
    return psutil.Popen(
        arguments,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        **process_options(GLOO_SOCKET_IFNAME="lo", **variables),
    )


@pytest.mark.parametrize("victim", [pytest.param(0, marks=pytest.mark.extended), 1])
def test_if_one_rank_dies_the_other_ends_and_the_run_resumes(tmp_path, victim):
    rank_zero = start_training(tmp_path, 10**9)
    while len(list(tmp_path.glob("run/checkpoints/*.zip"))) < 2:
        assert rank_zero.poll() is None, rank_zero.stdout.read()
        time.sleep(0.05)
    (rank_one,) = [child for child in rank_zero.children() if "spawn_main" in " ".join(child.cmdline())]
    [rank_zero, rank_one][victim].kill()
    output, _ = rank_zero.communicate(timeout=30)  # the follower holds the pipe too
    assert victim == 0 or (rank_zero.returncode == 1 and "--resume" in output)
    steps = checkpoint.read_checkpoint(checkpoint.locate_checkpoint(tmp_path / "run"))[0].step + 16
    run = {"copies": 2, "rollout": 8, "report_every": 16, "checkpoint": {"every": 64}}
    assert train_run(tmp_path / "run", "CartPole-v1", steps=steps, resume=True, **run)["steps"] == steps


@pytest.mark.parametrize("error_type", [torch.OutOfMemoryError, RuntimeError])
def test_an_error_of_a_collective_is_reported_as_itself_while_every_rank_is_alive(
    tmp_path, monkeypatch, error_type
):
    def raise_error(tensor):
        raise error_type("tried to allocate 2 GiB")

    monkeypatch.setattr(torch.distributed, "all_reduce", raise_error)
    summary = train_run(tmp_path, "CartPole-v1", copies=2, rollout=8, steps=32, runtime={"ranks": 2})
    assert summary["status"] == "failed"
    assert f"{error_type.__name__}: tried to allocate 2 GiB" in summary["error"]


def test_ranks_that_are_started_as_torchrun_starts_them_find_each_other(tmp_path):
    """torchrun's own store would listen on every address, so the test holds one on loopback in its place."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        store = TCPStore(
            "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=server.detach()
        )
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
    }
    shared |= {
        "TORCHELASTIC_RUN_ID": "a",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
    }
    for process in [start_training(tmp_path, 128, RANK=rank, LOCAL_RANK=rank, **shared) for rank in "01"]:
        output, _ = process.communicate(timeout=120)
        assert process.returncode == 0, output
    assert local_run.read_summary(tmp_path / "run")["status"] == "finished"
