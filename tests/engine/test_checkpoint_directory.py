"""What a run's checkpoint directory retains after a change of data, and after a killed write."""

import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest

from tests.engine.helpers import process_options, train_run
from tests.engine.tiny import Counter
from training.checkpoints.archive import read_manifest


class Priced(Counter):
    discount = 0  # lowers the score without a change of code or data

    def __init__(self, path):
        text = Path(path).read_text()
        super().__init__(
            length=1, reward=float(text) - self.discount, fault="observation" if text == "-1" else None
        )


gymnasium.register("directory/Priced-v0", Priced)


@pytest.fixture
def train_at_price(tmp_path):
    def run_training(price, steps):
        (path := tmp_path / "price.txt").write_text(str(price))
        settings = {
            "steps": steps,
            "rollout": 8,
            "evaluation": {"every": 8, "episodes": 1},
            "checkpoint": {"keep": 1},
        }
        summary = train_run(
            tmp_path / "run", "directory/Priced-v0", kwargs={"path": str(path)}, resume=True, **settings
        )
        checkpoints = (tmp_path / "run/checkpoints").glob("*.zip")
        return summary["status"], {path.name: read_manifest(path).trainer["score"] for path in checkpoints}

    return run_training


def test_superseded_best_checkpoints_are_never_pruned(train_at_price):
    train_at_price(100, 8)
    train_at_price(10, 24)
    assert train_at_price(1, 48)[1] == {
        "step-0000000000008-superseded-best.zip": 100,
        "step-0000000000024-superseded-best.zip": 10,
        "step-0000000000048.zip": 1,
        "best.zip": 1,
    }


def test_reverting_a_change_that_saved_nothing_restores_the_best(train_at_price, monkeypatch):
    train_at_price(100, 8)
    status, scores = train_at_price(-1, 16)
    assert (status, "best.zip" in scores) == ("failed", False)
    monkeypatch.setattr(Priced, "discount", 50)
    assert train_at_price(100, 16)[1]["best.zip"] == 100


REPLAY_RUN = {"learner": {"type": "dqn", "buffer": 10_000, "warmup": 10**6}, "steps": 4000, "rollout": 2000}
# With the default handler of SIGXFSZ, the kernel kills the process in the middle of the replay file.
KILLED_WRITER = f"""
import pathlib, resource, signal, sys
from tests.engine.helpers import train_run
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
train_run(pathlib.Path(sys.argv[1]), **{REPLAY_RUN})
"""


def test_a_resume_deletes_the_temporary_files_of_a_killed_write(tmp_path):
    writer = subprocess.run([sys.executable, "-B", "-c", KILLED_WRITER, tmp_path], **process_options())
    checkpoints = tmp_path / "checkpoints"
    assert writer.returncode == -signal.SIGXFSZ and list(checkpoints.glob(".*"))
    (checkpoints / ".step-0000000000007.zip.partial").touch()
    assert train_run(tmp_path, resume=True, **REPLAY_RUN)["status"] == "finished"
    assert list(checkpoints.glob(".*")) == []
