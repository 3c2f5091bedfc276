"""A server never prunes the checkpoint that was a run's best before its code or data changed."""

from tests.engine.helpers import train_run
from tests.engine.test_checkpoint_directory import Priced  # noqa: F401  (registers the environment)
from tests.web.local.support import push_directory


def test_a_pushed_run_keeps_its_superseded_best(api, server, tmp_path):
    path = tmp_path / "price.txt"
    settings = {"rollout": 8, "evaluation": {"every": 8, "episodes": 1}, "checkpoint": {"keep": 1}}
    for price, steps in ((100, 8), (1, 32)):
        path.write_text(str(price))
        train_run(
            tmp_path / "run",
            "directory/Priced-v0",
            kwargs={"path": str(path)},
            steps=steps,
            resume=True,
            **settings,
        )
    for _ in range(2):
        (run_id,) = push_directory(api, tmp_path / "run")
        rows = server.get(f"runs/{run_id}/checkpoints")
        assert [(row["step"], row["score"], row["best"], row["superseded_best"]) for row in rows] == [
            (8, 100, False, True),
            (32, 1, True, False),
        ]
