"""`gymdeck.train` and `gymdeck.open`, and unregistered environments."""

import json
import random
import signal
import subprocess
import sys
import threading
from functools import partial

import gymnasium
import nbformat
import numpy as np
import pytest
import torch
from nbclient import NotebookClient

import gymdeck
from tests.engine.helpers import ROOT, build_model, process_options
from tests.engine.simulators import Noisy
from tests.engine.test_commands import invoke_cli
from tests.engine.tiny import Counter, Shifts
from tests.pages import read_code_blocks
from training.core.errors import SpecError

SPEC = {
    "steps": 64,
    "rollout": 8,
    "report_every": 16,
    "env": {"copies": 2},
    "modules": {"default": {"learner": "ppo"}},
}


@pytest.fixture(autouse=True)
def _isolated_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])


def test_importing_it_loads_no_large_package():
    code = "import sys, gymdeck; print(sorted({'torch', 'django', 'numpy', 'pandas'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], **process_options()) == "[]\n"


@pytest.mark.parametrize(
    ("env", "score"),
    [
        (Counter, 3),
        (partial(Counter, length=5), 5),
        (lambda: gymnasium.wrappers.TransformReward(gymnasium.make("tiny/Counter-v0"), lambda reward: 2), 6),
        (lambda: Shifts({"a": [0, 1]}, length=2), 2),
    ],
)
def test_a_class_or_a_function_trains_and_evaluates(env, score):
    run = gymdeck.train(SPEC, env=env)
    assert (
        run.summary["evaluation"]["return"] == gymdeck.open(run.folder, env=env).evaluate()["return"] == score
    )


def test_each_call_gets_a_new_run_directory():
    assert [gymdeck.train(SPEC, env=Counter).folder.name for _ in range(2)] == ["Counter-1", "Counter-2"]


def test_metrics_are_a_frame_of_numbers():
    dataframe = gymdeck.train(SPEC, env=Counter).metrics()
    assert dataframe["step"].tolist() == [16, 32, 48, 64]
    np.testing.assert_equal(dataframe["evaluation/return"].to_numpy(), [np.nan, np.nan, np.nan, 3])


def test_the_callers_process_keeps_its_global_state():
    def get_global_state():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return (
            torch.get_num_threads(),
            generators,
            list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))),
        )

    torch.set_num_threads(3)
    before = get_global_state()
    gymdeck.train(SPEC, env=Noisy).evaluate()
    assert get_global_state() == before


def test_the_callers_existing_processes_are_not_terminated():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as existing_process:
        gymdeck.train(SPEC, env=Counter)
        assert existing_process.poll() is None


@pytest.mark.parametrize("stop", [lambda: False, lambda: signal.raise_signal(signal.SIGINT)])
def test_on_report_or_an_interrupt_stops_a_run_that_then_resumes(stop):
    run = gymdeck.train(SPEC, env=Counter, on_report=lambda report: report["step"] < 32 or stop())
    assert (run.summary["status"], run.summary["steps"]) == ("stopped", 32)
    assert gymdeck.train(SPEC, env=Counter, out=run.folder, resume=True).summary["steps"] == 64


def test_an_error_in_on_report_is_raised_once_the_run_is_saved():
    with pytest.raises(KeyError, match="no such"):
        gymdeck.train(SPEC, env=Counter, out="run", on_report=lambda report: report["no such"])
    assert gymdeck.open("run").summary["steps"] == 16


def test_a_failed_run_raises_and_names_its_directory():
    with pytest.raises(RuntimeError, match=r"NaN observation\. The run is saved in run"):
        gymdeck.train(SPEC, env=partial(Counter, fault="observation", after=9), out="run")


def test_an_environment_that_cannot_be_pickled_stays_in_this_process():
    lock = threading.Lock()
    run = gymdeck.train(
        SPEC, env=lambda: lock and Counter(), set={"steps": 20_000}, on_report=lambda report: False
    )
    assert run.summary["runtime"]["env_processes"] == 1


def test_an_evaluation_may_change_the_environment_but_not_its_spaces_or_the_policy():
    run = gymdeck.train(SPEC, env=Counter)
    assert run.evaluate(set={"env.kwargs.reward": 2})["return"] == 6
    with pytest.raises(SpecError, match=r"env: the policy was made for .*Discrete\(2\), not .*Box"):
        run.evaluate(set={"env.kwargs.actions": "box"})
    with pytest.raises(SpecError, match=r"learner\.lr: an evaluation may change only"):
        run.evaluate(set={"modules.default.learner.lr": 1})


SHOP = """
from tests.engine.simulators import Signal

class Shop(Signal):
    def __init__(self, price=1):
        super().__init__()
        self.price = price

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, self.price + reward / 100, *rest
"""


def test_a_class_in_a_file_trains_and_evaluates_from_the_command_line(tmp_path):
    (tmp_path / "corner_shop.py").write_text(SHOP)
    (tmp_path / "spec.json").write_text(json.dumps(SPEC | {"env": {"id": "corner_shop.py:Shop"}}))
    assert "the run is in runs/Shop-1" in invoke_cli("train", "spec.json").stdout

    def evaluate_return(*options):
        return json.loads(invoke_cli("evaluate", "runs/Shop-1", "--json", *options).stdout)["return"]

    assert int(evaluate_return("--set", "env.kwargs.price=3")) == 24
    assert len({evaluate_return("--explore", "--seed", seed) for seed in range(3)}) > 1


def test_a_script_with_no_main_guard_steps_its_own_class_in_other_processes(tmp_path):
    script = (
        f"{SHOP}\nimport gymdeck\nprint(gymdeck.train({SPEC}, env=Shop, set={{'runtime.env_processes': 2}}))"
    )
    (tmp_path / "script.py").write_text(script)
    options = process_options(PYTHONPATH=str(ROOT)) | {"cwd": tmp_path}
    assert subprocess.check_output([sys.executable, "script.py"], **options).count("finished at step 64") == 1


@pytest.mark.parametrize(
    ("env_id", "message"),
    [
        ("absent.py:Shop-v0", "no file"),
        ("json.py:Shop-v0", "rename the file"),
        ("os:system", "no environment 'system'"),
        ("subprocess:Popen", "Popen is not a subclass of gymnasium.Env"),
        ("__main__:Shop", "pass it to gymdeck.open as env="),
    ],
)
def test_an_id_that_names_no_environment_class_is_rejected(tmp_path, env_id, message):
    (tmp_path / "json.py").touch()
    with pytest.raises(SpecError, match=f"env.id: .*{message}"):
        build_model(settings={"env.id": env_id})


def test_the_guides_code_runs():
    names = {}
    exec("".join(read_code_blocks("python.md", "python")), names)
    assert (names["run"].summary["status"], names["action"] in (0, 1)) == ("finished", True)


def test_the_example_notebook_runs_and_its_policy_follows_the_forecast(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(ROOT / "examples/shop.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [
        output.data for cell in notebook.cells for output in cell.get("outputs", []) if "data" in output
    ]
    (chart,) = [data["image/svg+xml"] for data in outputs if "image/svg+xml" in data]
    assert "evaluation/return" in chart
    assert any("image/png" in data for data in outputs)
    assert outputs[-1]["text/plain"] == "[1, 2, 3]"
