"""Ctrl-C, backup and restore, and routing between real workers."""

import signal
import subprocess

import pytest

from tests.web.harness import Server, is_alive, wait_for
from tests.web.server.support import (
    ENDLESS,
    PLUGIN,
    assert_run_intact,
    get_checkpoint_steps,
    get_log,
    make_run_spec,
    stop_run,
    wait_for_step,
)
from tests.web.services import Redis


@pytest.mark.extended
def test_ctrl_c_checkpoints_and_a_copy_of_the_home_directory_continues_elsewhere(tmp_path):
    with Server(tmp_path / "old", GYMDECK_PLUGINS=PLUGIN) as old:
        run = old.submit(make_run_spec(ENDLESS, every=ENDLESS, delay=0.002))
        wait_for_step(old, run, 100)
        reports, descendants = old.get_reports(run), old.process.children(recursive=True)
        old.process.send_signal(signal.SIGINT)
        assert old.process.wait(60) == 0
        wait_for(lambda: not any(map(is_alive, descendants)), timeout=10)
        assert "Traceback" not in old.output

    archive, home = tmp_path / "backup.tar.gz", tmp_path / "new"
    home.mkdir()
    subprocess.run(["tar", "-czf", archive, "-C", old.home, "."], check=True)
    subprocess.run(["tar", "-xzf", archive, "-C", home], check=True)
    with Server(home, GYMDECK_PLUGINS=PLUGIN) as new:
        new.api.headers["Authorization"] = f"Bearer {old.token}"
        [saved] = get_checkpoint_steps(new, run)
        wait_for_step(new, run, saved + 100)
        stop_run(new, run)
        assert new.get_reports(run)[: len(reports)] == reports
        assert_run_intact(new, run)

        descendants = new.process.children(recursive=True)
        new.process.kill()
        wait_for(lambda: not any(map(is_alive, descendants)))


@pytest.mark.extended
def test_runs_reach_only_workers_that_fit_and_each_gets_its_own_gpu(tmp_path):
    """Redis is the one setting changed. The GPUs are only names, which `auto` finds it cannot use."""
    rare = {"GYMDECK_PLUGINS": PLUGIN, "HAS_RARE_ENVIRONMENT": "1"}
    with Redis() as redis, Server(tmp_path, "--no-worker", **rare, **redis.variables) as site:
        site.spawn("worker", "--name", "plain", HAS_RARE_ENVIRONMENT="")
        document = make_run_spec(ENDLESS, delay=0.01)
        document["env"]["id"] = "Rare-v0"
        runs = [site.submit(document) for _ in range(2)]
        site.run_shell("from webapp.runs.models import Run; Run.objects.update(device='auto')")
        reason = "No worker can take this run: plain lacks the environment Rare-v0."
        wait_for(lambda: site.get(f"runs/{runs[0]}")["waiting"] == reason)

        site.spawn("worker", "--name", "rare", "--cores", "2", "--gpu", "GPU-a", "--gpu", "GPU-b")
        for run, gpu in zip(runs, ("GPU-a", "GPU-b"), strict=True):
            wait_for(lambda run=run, gpu=gpu: f"gpu={gpu}" in get_log(site, run))
        loads = {
            load["worker"]["name"]: [run["cores"] for run in load["runs"]] for load in site.get("workers")
        }
        assert loads == {"plain": [], "rare": [1, 1]}
        assert not (tmp_path / "broker").exists()
