"""Sweeps on the real server and worker."""

import numpy as np
import onnxruntime
import pytest
from playwright.sync_api import expect

from tests.web.builder.driver import Builder
from tests.web.harness import Server, kill_tree, wait_for

LR = "modules.default.learner.lr"
SPEC = """\
name: <b>faster</b>?
steps: 1024
rollout: 16
env: {id: Signpost-v0}
modules: {default: {learner: {type: ppo, gamma: 0, minibatch: 128}}}
evaluation: {episodes: 20}
runtime: {members: 3}  # one process per trial, not per seed
"""


def test_two_settings_are_compared_over_three_seeds_and_the_winner_runs_in_onnx_runtime(page, server):
    builder = Builder(page)
    builder.paste_yaml(SPEC)
    builder.click_button("Sweep")
    page.get_by_label("Key").fill(f"{LR}r")
    page.get_by_label("Values").fill("1e-9, 1e-2")
    page.get_by_role("button", name="Start sweep").click()
    expect(page.get_by_role("alert")).to_contain_text("did you mean 'lr'")
    expect(page.get_by_label("Values")).to_have_value("1e-9, 1e-2")
    page.get_by_label("Key").fill(LR)
    page.get_by_role("button", name="Start sweep").click()

    expect(page.locator("#head .badge")).to_have_text("finished", timeout=180_000)
    expect(page.get_by_role("heading", level=1)).to_have_text("<b>faster</b>?")
    expect(page.locator("#plot .axis-title")).to_have_text(["lr", "score"])
    sweep_page = page.url
    best = server.get(f"sweeps/{sweep_page.split('/')[-2]}")["best"]
    assert (best["settings"], best["score"]) == ({LR: 0.01}, 8)

    page.get_by_role("link", name="Compare the top trials").click()
    expect(page.locator("#differences")).to_contain_text("1e-09")
    expect(page.locator("#scores tbody tr").first).to_contain_text("<b>faster</b>? trial 2")
    expect(page.locator("#contests")).to_contain_text("100%")  # the probability of improvement

    page.goto(sweep_page)
    page.get_by_role("link", name="Open the best as a new experiment").click()
    expect(Builder(page, None).get_field(LR)).to_have_value("0.01")

    winner = server.get(f"experiments/{best['experiment_id']}")["runs"]
    assert [run["seed"] for run in winner] == [0, 1, 2]
    page.goto(f"/runs/{winner[0]['id']}/checkpoints/1024/")
    expect(page.locator("#video")).to_contain_text("No video.")
    page.get_by_role("button", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download default.onnx").click()
    assert download.value.suggested_filename == f"bfasterb-trial-2-{winner[0]['id']}-default-step-1024.onnx"
    session = onnxruntime.InferenceSession(download.value.path())
    (actions,) = session.run(["action"], {"observation": np.eye(4, dtype=np.float32)})
    assert actions.tolist() == [0, 1, 2, 3]


@pytest.mark.extended
def test_a_sweep_continues_after_the_server_is_killed(tmp_path):
    plan = {
        "spec": {
            "steps": 256,
            "rollout": 16,
            "env": {"id": "CartPole-v1"},
            "modules": {"m": {"learner": "ppo"}},
        },
        "parameters": [{"key": "modules.m.learner.lr", "low": 1e-4, "high": 1e-2, "log": True}],
        "method": "tpe",
        "trials": 2,
        "seeds": 1,
        "at_once": 1,
    }
    with Server(tmp_path, GYMDECK_LEASE_SECONDS="5") as server:
        sweep_url = f"sweeps/{server.api.post('sweeps', json=plan).raise_for_status().json()['id']}"
        (first,) = wait_for(lambda: server.get(sweep_url)["trials"])
        kill_tree(server.process)
        server.start()
        wait_for(lambda: server.get(sweep_url)["status"] == "finished")
        trials = server.get(sweep_url)["trials"]
        assert [trial["status"] for trial in trials] == ["finished"] * 2
        assert trials[0]["settings"] == first["settings"] != trials[1]["settings"]
        assert server.get("runs")["count"] == 2
        spec = server.get(f"{sweep_url}/trials/2/spec")
        assert spec["modules"]["m"]["learner"]["lr"] == trials[1]["settings"]["modules.m.learner.lr"]
