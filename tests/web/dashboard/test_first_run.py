"""A new user's first run, end to end: in a browser, on a real server and worker."""

import json
import re

from playwright.sync_api import expect

from tests.web.builder.driver import Builder
from tests.web.dashboard.charts import wait_for_chart_update


def test_set_up_watch_and_download_a_policy_that_solves_cartpole(page, server):
    page.goto("/")  # the page's account was made through the link that the server printed
    page.get_by_role("main").get_by_role("link", name="New experiment").click()
    builder = Builder(page, url=None)
    builder.select_environment("CartPole-v1", "Discrete(2)")
    page.get_by_role("radio", name="ppo").check()
    page.get_by_role("radio", name="mlp").check()
    builder.get_field("modules.default.network.encoder.hidden.0").fill("96")
    builder.fill_fields("modules.default.learner.", lr="1e-3", lr_vf="3e-3", gamma="0.98", gae_lambda="0.8")
    builder.fill_fields(steps="10_000_000", rollout="64")
    builder.fill_fields("evaluation.", every="20_000", episodes="20")
    builder.get_field(":advanced").click()
    builder.get_field("runtime.compile").select_option("off")
    run_id = builder.start_experiment()

    for metric in (
        "episode/return",
        *(f"module/default/{name}" for name in ("policy_loss", "value_loss", "kl")),
    ):
        wait_for_chart_update(page, metric)
    solved = re.compile(r"Evaluation\s*500\b")
    expect(page.locator("#state")).to_contain_text(solved, timeout=240_000)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#status")).to_have_text("stopped")

    page.get_by_role("link", name="Checkpoints").click()
    with page.expect_download() as download:
        page.locator("#checkpoints tr", has_text="best").get_by_role("link", name="Download").click()
    evaluation = server.run_command("evaluate", str(download.value.path()), "--episodes", "20", "--json")
    assert json.loads(evaluation.stdout)["return"] >= 475

    module = server.get(f"runs/{run_id}")["spec"]["modules"]["default"]
    assert (module["network"]["encoder"]["hidden"], module["learner"]["lr_vf"]) == ([96, 64], 0.003)
