"""The installed wheel works outside the checkout. Only its dependencies come from the test environment."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.web.harness import ROOT, Server


def run_pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", "--quiet", *arguments, "--no-deps", "--no-index"], check=True
    )


@pytest.mark.extended
def test_an_installed_wheel_serves_trains_and_evaluates(tmp_path, monkeypatch, browser):
    monkeypatch.chdir(tmp_path)
    run_pip("wheel", ROOT, "--no-build-isolation")
    run_pip("install", *tmp_path.glob("*.whl"), "--target", "site")
    with Server(tmp_path / "home", PYTHONPATH=str(tmp_path / "site")) as server, browser.new_page() as page:
        code = "import training, webapp; print(training.__file__, webapp.__file__)"
        origins = subprocess.check_output([sys.executable, "-c", code], env=server.env, text=True)
        assert origins.count(str(tmp_path / "site")) == 2

        failed_urls = []
        page.on("response", lambda response: response.status >= 400 and failed_urls.append(response.url))
        server.create_owner(page)
        page.goto(f"{server.url}/new/?preset=cartpole-ppo")
        page.get_by_role("button", name="Start", exact=True).click()
        expect(page.locator("#status")).to_have_text("finished")
        expect(page.locator(".js-plotly-plot").first).to_be_visible()
        page.get_by_role("link", name="Checkpoints").click()
        with page.expect_download() as download:
            page.locator("#checkpoints tr", has_text="best").get_by_role("link", name="Download").click()
        evaluation = server.run_command("evaluate", str(download.value.path()), "--json")
        assert json.loads(evaluation.stdout)["return"] >= 475
        assert failed_urls == []
