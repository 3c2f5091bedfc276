"""A user's plugin file and data directory are reloaded after each edit, without a server restart."""

import shutil

import pytest

import gymdeck
from tests.web.harness import ROOT, Server, wait_for
from training.checkpoints import checkpoint

SOURCE = (ROOT / "examples/bakery.py").read_text()
SPEC = {
    "steps": 56,
    "rollout": 56,
    "env": {"id": "Bakery-v0", "copies": 1, "kwargs": {"path": "bakery.csv"}},
    "modules": {"default": {"learner": "ppo"}},
    "evaluation": {"episodes": 2},
}


@pytest.mark.extended
def test_plugin_is_fixed_and_edited_while_the_server_runs(tmp_path, browser):
    for directory in ("code", "data"):
        (tmp_path / directory).mkdir()
    shutil.copy(ROOT / "examples/bakery.csv", tmp_path / "data")
    plugin = tmp_path / "code/user_bakery.py"
    plugin.write_text(SOURCE.replace("PRICE, COST = 3.0, 1.0", "PRICE, COST = 3.0, cost"))
    variables = {"GYMDECK_PLUGINS": str(plugin), "GYMDECK_DATA": str(tmp_path / "data")}
    with Server(tmp_path / "home", **variables) as server, browser.new_page() as page:
        wait_for(lambda: server.get("workers"))
        server.create_owner(page)
        page.goto(f"{server.url}/workers/")
        assert "name 'cost' is not defined (user_bakery.py, line 8)" in page.locator("#load").inner_text()
        assert "name 'cost' is not defined" in server.api.post("runs", json=SPEC).text

        plugin.write_text(SOURCE)
        run_id = server.wait(server.submit(SPEC))["id"]
        assert server.get("workers")[0]["worker"]["plugin_errors"] == {}

        evaluate = f"runs/{run_id}/checkpoints/56/evaluate"
        assert "GYMDECK_DATA" in server.api.post(evaluate, params={"set": "env.kwargs.path=../x.csv"}).text
        page.goto(f"{server.url}/runs/{run_id}/checkpoints/56/")
        page.get_by_label("Changed settings").fill("env.kwargs.split=test")
        page.get_by_role("button", name="Evaluate").click()
        page.get_by_role("rowheader", name="info/is_success").wait_for(timeout=120_000)

        plugin.write_text(SOURCE.replace("3.0, 1.0", "3.0, 99.0"))
        server.api.post(f"runs/{run_id}/resume?steps=112").raise_for_status()
        assert "Earlier scores no longer count" in server.wait(run_id)["notices"][0]["text"]
        assert [row["best"] for row in server.get(f"runs/{run_id}/checkpoints")] == [False, True]
        assert (
            page.request.get(f"{server.url}/runs/{run_id}/poll/").json()["marks"][0]["label"]
            == "code or data changed"
        )


def test_a_checkpoint_of_a_packages_id_uploads_to_a_server_that_has_the_id(server, tmp_path):
    spec = SPEC | {"env": {"id": "gymnasium.envs:CartPole-v1", "copies": 1}}
    with checkpoint.locate_checkpoint(gymdeck.train(spec, out=tmp_path).folder).open("rb") as file:
        run = server.api.post("uploads", files={"file": file}).raise_for_status().json()
    job = server.api.post(f"runs/{run['id']}/checkpoints/56/evaluate?episodes=3&seed=5&explore=true").json()
    wait_for(lambda: server.get(f"jobs/{job['id']}")["status"] not in ("queued", "running"))
    assert len(server.get(f"jobs/{job['id']}")["result"]["episodes"]) == 3
