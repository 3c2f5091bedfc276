"""Stores the files that a release writes to a user's disk. Run it in a checkout of that release:

python -m tests.released.make tests/released/COMMIT
"""

import json
import signal
import socket
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
from tensorboardX import SummaryWriter

from tests.released import environments, plugin  # noqa: F401  (they register the environments)
from tests.web.harness import PASSWORD, ROOT, USERNAME, Server, wait_for
from training import load_policy
from training.run import local_run
from training.spec import validate

SMALL = {"encoder": {"hidden": [8]}}
REPLAY = {"warmup": 32, "updates": 2, "minibatch": 8, "buffer": 200}
NORMALIZERS = ["frame_stack", "normalize_observations", "scale_rewards"]


def make_spec(env, learner, connectors=None, network=SMALL, **module):
    """Return a short run's spec. With `connectors=None` the module has the default normalizers."""
    if connectors is not None:
        module["connectors"] = connectors
    return {
        "steps": 128,
        "rollout": 16,
        "report_every": 32,
        "env": {"id": env, "copies": 2},
        "modules": {"default": {"learner": learner, "network": network, **module}},
        "evaluation": {"every": 64, "episodes": 2},
    }


SPECS = {
    "ppo": make_spec("CartPole-v1", "ppo", NORMALIZERS),
    "ppo-lstm": make_spec("CartPole-v1", "ppo", network=SMALL | {"memory": {"type": "lstm", "size": 4}}),
    "trpo": make_spec("Pendulum-v1", "trpo"),
    "dqn": make_spec("CartPole-v1", {"type": "dqn", "prioritized": True, **REPLAY}, NORMALIZERS),
    "sac": make_spec("Pendulum-v1", {"type": "sac", **REPLAY}, network=SMALL | {"log_std": -1}),
    "td3": make_spec("Pendulum-v1", {"type": "td3", **REPLAY}),
    "board": make_spec(
        "released/Board-v0",
        {"type": "dqn", **REPLAY},
        ["normalize_observations"],
        {"encoder": {"type": "cnn", "filters": [[2, 3, 1]], "hidden": [8]}},
    ),
    "self-play": make_spec(
        "classic/tictactoe-v3", "ppo", ["normalize_observations"], self_play={"every": 64, "pool": 2}
    ),
    "qr-dqn": make_spec("CartPole-v1", {"type": "dqn", "quantiles": 5, **REPLAY}),
    "tqc": make_spec("Pendulum-v1", {"type": "sac", "quantiles": 5, **REPLAY}),
    "crossq": make_spec("Pendulum-v1", {"type": "crossq", **REPLAY}),
    "discrete-sac": make_spec("CartPole-v1", {"type": "sac", **REPLAY}),
    "hindsight": make_spec("released/Reach-v0", {"type": "sac", "hindsight": True, **REPLAY}),
    "gsde-ppo": make_spec("Pendulum-v1", {"type": "ppo", "gsde": True}),
    "gsde-sac": make_spec("Pendulum-v1", {"type": "sac", "gsde": True, **REPLAY}),
    "normalizers-ppo": make_spec("released/MixedFeatures-v0", "ppo"),
    "normalizers-sac": make_spec("released/MixedFeatures-v0", {"type": "sac", **REPLAY}),
}


def compute_actions(path, env_id):
    """Return the greedy actions of the policy at `path` for fixed observations."""
    policy, space = load_policy(path), gymnasium.make(env_id).observation_space
    space.seed(0)
    return [np.ravel(policy.act(space.sample())).tolist() for _ in range(20)]


def make_run_directories(root):
    actions = {}
    for name, document in SPECS.items():
        assert local_run.train(validate(document), root / name)["status"] == "finished"
        if name != "self-play":
            actions[name] = compute_actions(root / name, document["env"]["id"])
    (root / "actions.json").write_text(json.dumps(actions))


def add_server_runs(server):
    """Add runs 1 and 2, run 3 as a fork of run 1, and runs 4 to 9 as a sweep's two trials."""
    for name in ("ppo", "dqn"):
        server.wait(server.submit(SPECS[name] | {"name": name}))
    server.api.put("runs/1/labels", json={"tags": ["baseline"], "note": "Keep this."}).raise_for_status()
    fork = server.api.post("forks", json={"run": 1, "settings": {"steps": 192}})
    server.wait(fork.raise_for_status().json()["id"])
    grid = [{"key": "modules.default.learner.lr", "values": [1e-4, 1e-3]}]
    plan = {"spec": SPECS["ppo"], "method": "grid", "parameters": grid}
    server.api.post("sweeps", json=plan).raise_for_status()
    wait_for(lambda: server.get("sweeps/1")["status"] == "finished", timeout=600)
    server.api.post("runs/1/checkpoints/128/evaluate").raise_for_status()
    wait_for(lambda: server.get("jobs/1")["status"] == "finished")


def add_project_runs(server):
    """Add run 10, which was resumed, to the project "pendulum", and run 11, which is deleted."""
    server.wait(server.submit(SPECS["tqc"] | {"name": "tqc", "project": "pendulum", "steps": 96}))
    server.api.post("runs/10/resume?steps=128").raise_for_status()
    server.wait(10)
    server.wait(server.submit(SPECS["crossq"] | {"name": "deleted", "project": "pendulum"}))
    server.api.delete("runs/11").raise_for_status()


def add_pushed_runs(server, run_directory, events_directory):
    """Add run 12 from `run_directory`, and run 13 from TensorBoard events."""
    with SummaryWriter(str(events_directory)) as writer:
        for step in (100, 200, 300):
            writer.add_scalar("rollout/ep_rew_mean", step / 10, step)
    for directory in (run_directory, events_directory):
        server.run_command(
            "push", directory, "--url", server.url, GYMDECK_TOKEN=server.token
        ).check_returncode()


def anonymize_database(database, replacements):
    """Apply `replacements`, a mapping of substrings, to every text value, and replace the host name."""
    columns = database.execute(
        "SELECT tables.name, columns.name FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns"
        " WHERE tables.type = 'table'"
    ).fetchall()
    for table, column in columns:
        update = f'UPDATE "{table}" SET "{column}"'
        database.execute(f"{update} = 'host' WHERE \"{column}\" = ?", [socket.gethostname()])
        for old, new in replacements.items():
            database.execute(
                f'{update} = replace("{column}", ?1, ?2) WHERE typeof("{column}") = ?3 AND instr("{column}", ?1)',
                [str(old), new, "text"],
            )
    database.commit()


def make_home(home, run_directory):
    with Server(home) as server:
        add_server_runs(server)
        add_project_runs(server)
        add_pushed_runs(server, run_directory, home.parent / "sb3")
        server.run_shell(
            f"user = User.objects.get(); user.username = {USERNAME!r}; user.set_password({PASSWORD!r}); user.save()\n"
            "network = Run.objects.get(pk=1).spec['modules']['default']['network']\n"
            "SavedNetwork.objects.create(name='small', network=network, owner=user)"
        )
        server.process.send_signal(signal.SIGINT)
        server.process.wait()
    with closing(sqlite3.connect(home / "gymdeck.sqlite3")) as database:
        anonymize_database(database, {home.parent: "/data", sys.prefix: "/venv", ROOT: "/gymdeck"})
        database.execute("VACUUM")


def anonymize_tar_entry(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    (target := Path(sys.argv[1])).mkdir()
    with tempfile.TemporaryDirectory() as name:
        runs_directory, home = Path(name, "folders"), Path(name, "home")
        make_run_directories(runs_directory)
        make_home(home, runs_directory / "hindsight")
        with tarfile.open(target / "folders.tar.xz", "w:xz") as archive:
            archive.add(runs_directory, ".", filter=anonymize_tar_entry)
        with tarfile.open(target / "home.tar.xz", "w:xz") as archive:
            for entry in ("gymdeck.sqlite3", "storage"):
                archive.add(home / entry, entry, filter=anonymize_tar_entry)
