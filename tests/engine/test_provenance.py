"""A run records its code and data, and a resume notices when they have changed."""

import hashlib
import json
import linecache
import subprocess
import sys
import zipfile

import pytest
from click.testing import CliRunner

import gymdeck
from tests.engine.helpers import read_untimed_metrics
from training.checkpoints import checkpoint
from training.checkpoints.record import History
from training.cli import cli
from training.run.user_code import UserCode

STALL = '''
import gymnasium, pathlib
from stall_prices import PRICE

class Stall(gymnasium.Env):
    """Sells."""
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, path="sales.txt", log_file=None):
        self.sales = int(pathlib.Path(path).read_text())
        pathlib.Path(log_file).open("a").write("opened")

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, PRICE * self.sales, True, False, {}
'''
SPEC = {
    "rollout": 8,
    "env": {"id": "stall.py:Stall", "copies": 1, "kwargs": {"log_file": "stall.log"}},
    "modules": {"default": {"learner": "ppo"}},
    "evaluation": {"every": 8, "episodes": 1},
}


def unload_modules():
    for name in ("stall", "stall_prices"):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, text in {"stall.py": STALL, "stall_prices.py": "PRICE = 100\n", "sales.txt": "2"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    unload_modules()


def train_stall(steps=8):
    """Train with freshly imported modules, as a new process would."""
    unload_modules()
    return gymdeck.train(SPEC, out="run", set={"steps": steps}, resume=True)


def read_history(run):
    return History.model_validate_json((run.folder / "record.json").read_bytes())


def test_a_run_records_its_files_its_data_and_its_packages():
    run_history = read_history(train_stall())
    (record,) = run_history.records
    assert {name: text for name, _, text in run_history.files} == {
        "stall.py": STALL,
        "stall_prices.py": "PRICE = 100\n",
    }
    assert {name: data.sha256 for name, data in record.data.items()} == {
        "sales.txt": hashlib.sha256(b"2").hexdigest()
    }
    assert {"gymnasium", "torch", "python"} <= record.packages.keys()


def test_a_run_records_the_commit_and_whether_its_files_differ(tmp_path):
    for command in ("init", "add .", "-c user.name=a -c user.email=a@example.org commit -m a"):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    (tmp_path / "stall_prices.py").write_text("PRICE = 1\n")
    commit = read_history(train_stall()).records[0].commit
    assert (commit.id, commit.dirty) == (subprocess.getoutput("git rev-parse HEAD"), True)


def test_a_checkpoint_holds_no_source_text():
    with zipfile.ZipFile(checkpoint.locate_checkpoint(train_stall().folder)) as archive:
        assert not any(b"PRICE" in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize(
    ("name", "text", "best"), [("stall_prices.py", "PRICE = 1\n", 2), ("sales.txt", "1", 100)]
)
def test_a_resume_after_a_change_says_so_and_chooses_its_best_again(tmp_path, caplog, name, text, best):
    train_stall()
    (tmp_path / name).write_text(text)
    run = train_stall(16)
    assert f"Changed since step 8 was saved: {name}. Earlier scores no longer count" in caplog.text
    assert run.summary["best"] == best
    assert checkpoint.read_checkpoint(run.folder / "checkpoints/best.zip")[0].step == 16
    assert [(record.step, record.lapsed) for record in read_history(run).records] == [(0, False), (8, True)]


def test_new_comments_keep_the_best(tmp_path):
    train_stall()
    (tmp_path / "stall.py").write_text(STALL.replace("Sells.", "Sells fruit.") + "# to do\n")
    assert not read_history(train_stall(16)).records[-1].lapsed


def test_a_resume_with_nothing_changed_says_nothing():
    train_stall()
    assert not (train_stall(16).folder / "notices.json").exists()


def test_a_checkpoint_repeats_its_run(tmp_path):
    path = checkpoint.locate_checkpoint(train_stall(16).folder)
    assert CliRunner().invoke(cli, ["train", str(path)]).exit_code == 0
    assert read_untimed_metrics(tmp_path / "runs/Stall-1") == read_untimed_metrics(tmp_path / "run")


def test_repeating_a_run_names_what_has_changed(tmp_path):
    path = checkpoint.locate_checkpoint(train_stall().folder)
    (tmp_path / "sales.txt").write_text("3")
    CliRunner().invoke(cli, ["train", str(path), "--out", "again"])
    (notice,) = json.loads((tmp_path / "again/notices.json").read_text())
    assert notice["text"] == "Changed since the run that this repeats: sales.txt."


def test_of_a_notebook_only_the_class_and_what_it_uses_count(monkeypatch):
    cell = "FEE = 2\nSTEPS = 9\ndef pay(x):\n    return x - FEE\n"
    cell += "class Till:\n    def step(self):\n        return pay(1)\n"
    monkeypatch.setitem(linecache.cache, "<cell>", (len(cell), None, cell.splitlines(True), "<cell>"))
    exec(compile(cell, "<cell>", "exec"), names := {"__name__": "__main__"})
    code = UserCode()
    code.add_definition(names["Till"])
    assert code.texts == {
        "Till": "class Till:\n    def step(self):\n        return pay(1)\n\n",
        "pay": "FEE = 2\ndef pay(x):\n    return x - FEE\n\n",
    }
