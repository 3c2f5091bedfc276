"""An end-to-end workflow through the pages, on PostgreSQL, Redis and S3."""

import pytest
from playwright.sync_api import expect

from tests.web.builder.driver import Builder
from tests.web.conftest import TIMEOUT_MS
from tests.web.server.deployments import Distributed

SPEC = """\
name: shortest
steps: 256
rollout: 16
env: {id: CartPole-v1, copies: 4}
modules: {default: {learner: {type: ppo, epochs: 1}}}
evaluation: {every: 128, episodes: 4, goal: minimize}
"""


@pytest.mark.extended
def test_builder_sweep_upload_and_compare(browser, tmp_path):
    with Distributed(tmp_path) as deployment, browser.new_context(base_url=deployment.server.url) as context:
        context.set_default_timeout(TIMEOUT_MS)
        server, page = deployment.server, context.new_page()
        server.create_owner(page)
        builder = Builder(page)
        builder.paste_yaml(SPEC)
        builder.click_button("Sweep")
        page.get_by_label("Key").fill("modules.default.learner.lr")
        page.get_by_label("Values").fill("1e-9, 1e-2")
        page.get_by_label("Seeds").fill("1")
        page.get_by_role("button", name="Start sweep").click()
        expect(page.locator("#head .badge")).to_have_text("finished", timeout=180_000)
        returns = {run["id"]: run["summary"]["evaluation"]["return"] for run in map(server.wait, (1, 2))}
        assert server.get("sweeps/1")["best"]["score"] == min(returns.values())

        page.get_by_role("link", name="Compare the top trials").click()
        expect(page.locator("#scores")).to_contain_text("lower is better")
        expected_scores = [f"{value:.4g}" for value in sorted(returns.values())]
        expect(page.locator("#scores strong")).to_have_text(expected_scores)
        expect(page.locator("#differences")).to_contain_text("1e-09")

        stored = server.api.get(server.get("runs/1/checkpoints")[-1]["url"], follow_redirects=True)
        (file := tmp_path / "checkpoint.zip").write_bytes(stored.raise_for_status().content)
        page.goto("/upload/")
        page.locator("input[type=file]").set_input_files(file)
        page.get_by_role("button", name="Upload").click()
        page.wait_for_url("**/runs/3/**")
        assert len(deployment.list_stored_checkpoints(3)) == 1
