"""Specs and checks for the tests with real processes."""

import io
import re

import psutil

from tests.web.harness import wait_for
from training.checkpoints.archive import read_manifest

PLUGIN = "tests.web.server.plugin"
ENDLESS = 10**7


def make_run_spec(steps=600, every=200, learner=None, runtime=None, **kwargs):
    """Return a spec for the plugin's environment, with a report every 50 steps. `kwargs` go to the environment."""
    return {
        "steps": steps,
        "rollout": 50,
        "report_every": 50,
        "env": {"id": "Faulty-v0", "copies": 1, "kwargs": kwargs},
        "modules": {"default": {"learner": learner or {"type": "ppo", "epochs": 1, "minibatch": 50}}},
        "evaluation": {"episodes": 1, "every": ENDLESS},
        "checkpoint": {"every": every},
        "runtime": {"env_processes": 1, "compile": "off", **(runtime or {})},
    }


def get_log(server, run_id):
    return "\n".join(line["text"] for line in server.get(f"runs/{run_id}/log"))


def get_trainer_pids(server, run_id):
    """Return the trainer's process id in each attempt of the run."""
    return list(dict.fromkeys(map(int, re.findall(r"^trainer (\d+)", get_log(server, run_id), re.MULTILINE))))


def wait_for_trainer(server, run_id, attempt=1):
    wait_for(lambda: len(get_trainer_pids(server, run_id)) >= attempt)
    return psutil.Process(get_trainer_pids(server, run_id)[attempt - 1])


def get_checkpoint_steps(server, run_id):
    return [checkpoint["step"] for checkpoint in server.get(f"runs/{run_id}/checkpoints")]


def wait_for_step(server, run_id, step):
    wait_for(lambda: server.get(f"runs/{run_id}")["step"] >= step)


def stop_run(server, run_id):
    server.api.post(f"runs/{run_id}/stop").raise_for_status()
    return server.wait(run_id, "stopped")


def assert_run_intact(server, run_id):
    """Assert that no report is missing, duplicated or out of order, and that every checkpoint loads."""
    reports = server.get_reports(run_id)
    assert [report["step"] for report in reports] == list(range(50, reports[-1]["step"] + 1, 50))
    updates = [report["metrics"]["module/default/updates"] for report in reports]
    assert updates == list(range(1, len(reports) + 1))
    seconds = [report["seconds"] for report in reports]
    assert seconds == sorted(seconds)
    checkpoints = server.get(f"runs/{run_id}/checkpoints")
    assert checkpoints
    for checkpoint in checkpoints:
        content = server.api.get(checkpoint["url"]).raise_for_status().content
        assert read_manifest(io.BytesIO(content)).step == checkpoint["step"]
