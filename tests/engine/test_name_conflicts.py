"""Users' scripts and packages that are named like Gymdeck's top-level packages."""

import os
import subprocess
import sys

import pytest

from tests.engine.helpers import ROOT

SCRIPT = """
import gymdeck
from gymnasium.envs.classic_control import CartPoleEnv

class Simulator(CartPoleEnv): ...

spec = {"steps": 16, "rollout": 8, "env": {"copies": 2}, "runtime": {"env_processes": 2}, "evaluation": {"episodes": 1}}
print(gymdeck.train(spec | {"modules": {"default": {"learner": "ppo"}}}, env=Simulator, out="run").summary["status"])
"""
RUN_COMMAND = "from gymdeck._cli import main; main()"


def run_python(directory, *arguments):
    variables = {"PYTHONPATH": f"{directory}{os.pathsep}{ROOT}", "GYMDECK_HOME": str(directory / "home")}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=directory, env=os.environ | variables, capture_output=True, text=True)


@pytest.fixture
def project(tmp_path):
    for name in ("training", "webapp"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("ANSWER = 42")
        (tmp_path / name / "utils.py").touch()
    return tmp_path


def test_a_script_named_training_trains_with_environment_processes(tmp_path):
    (tmp_path / "training.py").write_text(SCRIPT)
    result = run_python(tmp_path, "training.py")
    assert result.stdout == "finished\n", result.stderr


@pytest.mark.parametrize(
    "code",
    [
        "import training, gymdeck",
        "import gymdeck, training.utils",
        "import gymdeck; from training import ANSWER",
        "import gymdeck, training; training.ANSWER",
    ],
)
def test_importing_a_users_training_package_names_the_conflict(project, code):
    error = run_python(project, "-c", code).stderr.splitlines()[-1]
    assert f"{project}/training/__init__.py has the name 'training'" in error


def test_a_users_webapp_package_is_importable_beside_gymdeck(project):
    assert run_python(project, "-c", "import gymdeck, webapp; print(webapp.ANSWER)").stdout == "42\n"


def test_engine_commands_work_and_the_server_names_the_conflict(project):
    assert run_python(project, "-c", RUN_COMMAND, "check", "cartpole-ppo").returncode == 0
    result = run_python(project, "-P", "-c", RUN_COMMAND, "serve", "--port", "0")
    assert result.returncode == 2 and "has the name 'training'" in result.stderr
