"""`gymdeck train` with a simulator in a separate process, under each signal."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.engine.helpers import build_document, process_options, read_reports
from tests.web.harness import is_alive, wait_for
from training.checkpoints import archive, checkpoint
from training.spec import to_yaml


def make_group_signal(number):
    return lambda process: os.killpg(process.pid, number)


# The action taken at step 35, with rollouts of 10 steps; the environment's kwargs; runtime.env_processes.
CASES = {
    "ctrl-c": (make_group_signal(signal.SIGINT), {"trouble": "slow"}, 2),
    "hangup": (make_group_signal(signal.SIGHUP), {"trouble": "slow"}, 1),
    "hung": (psutil.Process.terminate, {"trouble": "hang"}, 1),
    "interpreter blocked": (psutil.Process.terminate, {"trouble": "hang_holding_the_interpreter"}, 1),
    "kill -9": (psutil.Process.kill, {"trouble": "hang", "detached": True}, 2),
}


def run_case(directory, end, kwargs, processes):
    directory.mkdir()
    kwargs = kwargs | {"marks": str(directory), "at": 35}
    content = build_document(
        "Remote", kwargs=kwargs, copies=2, rollout=10, runtime={"env_processes": processes, "compile": "off"}
    )
    (directory / "spec.yaml").write_text(to_yaml(content))
    arguments = [
        sys.executable,
        "-m",
        "training",
        "train",
        directory / "spec.yaml",
        "--out",
        directory / "run",
    ]
    options = process_options("tests.engine.simulators")
    with psutil.Popen(arguments, stderr=subprocess.PIPE, start_new_session=True, **options) as process:
        try:
            wait_for((directory / "trouble").exists)
            descendants = process.children(recursive=True)
            end(process)
            output = process.communicate(timeout=90)[1]
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    return directory / "run", process.returncode, output, descendants


@pytest.fixture(scope="module")
def ended(tmp_path_factory):
    """Run all cases concurrently, since they mostly wait."""
    root = tmp_path_factory.mktemp("signals")
    with ThreadPoolExecutor(len(CASES)) as pool:
        return {name: pool.submit(run_case, root / name, *case) for name, case in CASES.items()}


@pytest.mark.parametrize("case", ["ctrl-c", "hangup", "hung"])
def test_the_last_completed_iteration_is_saved(ended, case):
    run, status, output, _ = ended[case].result()
    summary = json.loads((run / "summary.json").read_text())
    assert (status, summary["status"], summary["env_errors"]) == (0, "stopped", 0), output
    assert (
        archive.read_manifest(checkpoint.locate_checkpoint(run)).step
        == summary["steps"]
        == read_reports(run)[-1]["step"]
        == 60
    )


@pytest.mark.parametrize("case", ["interpreter blocked", "kill -9"])
def test_a_process_that_cannot_save_leaves_a_recovery_checkpoint(ended, case):
    run, status, _, _ = ended[case].result()
    assert status == -signal.SIGKILL
    assert archive.read_manifest(checkpoint.locate_checkpoint(run)).step >= 20


@pytest.mark.parametrize("case", CASES)
def test_no_process_is_left(ended, case):
    descendants = ended[case].result()[-1]
    assert len(descendants) >= 3
    wait_for(lambda: not any(map(is_alive, descendants)), timeout=20)


def test_a_program_that_never_ends_its_trainer_still_exits(tmp_path):
    code = f"""
from tests.engine.helpers import build_spec
from training.run.listener import Listener
from training.run.trainer import Trainer
from pathlib import Path
trainer = Trainer(build_spec("CartPole-v1", copies=2, runtime={{"env_processes": 2}}), Listener(), Path("{tmp_path}"))
trainer.run_iteration()
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=90, **process_options()).returncode == 0
