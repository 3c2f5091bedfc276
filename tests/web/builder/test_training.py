"""Specs that are built in the form train on a real worker."""

from playwright.sync_api import expect

from tests.web.builder.driver import Builder
from tests.web.harness import wait_for

ENCODER = "modules.default.network.encoder"


def test_a_cnn_with_a_dueling_head_is_built_by_clicking_and_learns(page, server):
    builder = Builder(page)
    builder.select_environment("bright", "8x8x3")
    page.get_by_role("radio", name="dqn", exact=True).check()
    page.get_by_role("radio", name="cnn").check()

    builder.click_button("Add to filters")
    page.get_by_label("filters 3 padding").select_option("valid")
    expect(builder.get_problem(f"{ENCODER}.filters.2")).to_contain_text("kernel is larger than its")
    builder.click_button("Remove filters 3")
    page.get_by_label("filters 1 channels").fill("8")
    page.get_by_label("filters 2 kernel").fill("2x3")
    builder.get_field(f"{ENCODER}.hidden.0").fill("64")
    page.get_by_label("dueling").uncheck()
    expect(builder.diagram).to_contain_text("dense 64")
    expect(builder.diagram).not_to_contain_text("advantage")
    page.get_by_label("dueling").check()
    expect(builder.diagram).to_contain_text("advantage")
    expect(builder.diagram).to_contain_text("2\N{MULTIPLICATION SIGN}2\N{MULTIPLICATION SIGN}32")

    builder.fill_fields("modules.default.learner.", warmup="200", buffer="2000", gamma="0.5", minibatch="32")
    builder.fill_fields(steps="1000")
    run = server.wait(builder.start_experiment())
    assert run["spec"]["modules"]["default"]["network"]["encoder"]["filters"][1][:3] == [32, [2, 3], 2]
    assert run["summary"]["evaluation"]["return"] == 4


def test_several_seeds_start_as_one_experiment(page, server):
    builder = Builder(page)
    builder.fill_fields(steps="128", rollout="16", seed="5")
    page.get_by_label("Seeds").fill("2")
    runs = server.get(f"experiments/{builder.start_experiment()}")["runs"]
    assert "/experiments/" in page.url
    assert [server.wait(run["id"])["spec"]["seed"] for run in runs] == [5, 6]


def wait_for_chart_update(page, metric):
    """Wait for the metric's chart to be drawn, and then for it to reach a later step."""
    plot = page.locator(f'[id="{metric}"] .plot')
    plot.scroll_into_view_if_needed()
    last_step = "(plot) => plot.data?.at(-1)?.x.at(-1) ?? 0"
    first = wait_for(lambda: plot.evaluate(last_step))
    wait_for(lambda: plot.evaluate(last_step) > first)


def test_two_modules_with_different_learners_both_update_their_charts(page, server):
    builder = Builder(page)
    builder.select_environment("speaker_listener", "at once")
    expect(builder.get_problem("mapping")).to_contain_text("speaker_0")
    builder.click_button("One module each")
    builder.get_field("modules.listener_0.learner:dqn").check()
    builder.fill_fields("modules.listener_0.learner.", warmup="100", updates="2")
    builder.fill_fields(steps="1e6", rollout="16")
    builder.get_field(":advanced").click()
    builder.get_field("runtime.compile").select_option("off")
    run_id = builder.start_experiment()
    try:
        wait_for_chart_update(page, "module/speaker_0/policy_loss")
        wait_for_chart_update(page, "module/listener_0/epsilon")
    finally:
        server.api.post(f"runs/{run_id}/stop")
    run = server.wait(run_id, "stopped")
    assert {name: module["learner"]["type"] for name, module in run["spec"]["modules"].items()} == {
        "speaker_0": "ppo",
        "listener_0": "dqn",
    }

    builder = Builder(page, f"/new/?copy={run_id}")
    builder.get_field("modules.speaker_0.frozen").check()
    builder.get_field("modules.speaker_0.start_from").check()
    builder.get_field("modules.speaker_0.start_from.checkpoint").fill(f"run:{run_id}")
    builder.fill_fields(steps="256")
    second = server.wait(builder.start_experiment())
    names = {name for report in server.get_reports(second["id"]) for name in report["metrics"]}
    assert "module/listener_0/updates" in names and "module/speaker_0/policy_loss" not in names
