"""The examples in the server's documentation run unchanged, apart from the server's URL."""

import json
import re
import subprocess
import sys

import pytest

from tests.conftest import require_program
from tests.pages import read_code_blocks, run_shell_script
from tests.web.factories import SPEC


@pytest.mark.extended
def test_api_docs_commands_start_runs(server, tmp_path):
    require_program("curl")
    script = re.sub(r"https?://[\w.:]+", server.url, "".join(read_code_blocks("api.md", "sh")))
    created_run, end = json.JSONDecoder().raw_decode(output := run_shell_script(script, tmp_path, server.env))
    assert server.wait(created_run["id"])["spec"]["env"]["id"] == "CartPole-v1"
    assert len(set(re.findall(r"/runs/(\d+)/", output[end:]))) == 3


def test_api_docs_error_example_matches_the_response(server):
    (documented,) = read_code_blocks("api.md", "json")
    assert server.api.post("runs", json=SPEC | {"stpes": 1}).json() == json.loads(documented)


def test_workbench_docs_sweep_starts(server):
    (plan,) = read_code_blocks("workbench.md", "yaml")
    sweep = server.api.post("sweeps", content=plan).raise_for_status().json()["id"]
    assert server.api.post(f"sweeps/{sweep}/stop").json()["status"] == "stopped"


def test_workbench_docs_policy_returns_an_action(server, tmp_path):
    run = server.wait(server.submit(SPEC | {"steps": 64, "rollout": 8}))
    (tmp_path / "FILE.zip").write_bytes(server.api.get(f"runs/{run['id']}/checkpoints/64.zip").content)
    (code,) = read_code_blocks("workbench.md", "python")
    script = f"observation = [0, 0, 0, 0]\n{code}print(action)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) in ("0\n", "1\n")
