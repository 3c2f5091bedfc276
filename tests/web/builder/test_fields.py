"""The fields for quantile learners, schedules, kwargs and the evaluation, in a browser."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.conftest import require_dependency
from tests.web.builder.driver import Builder
from tests.web.harness import ROOT, Server

LEARNER = "modules.default.learner"


def read_learner(builder):
    return builder.read_document()["modules"]["default"]["learner"]


def type_row(page, first_text, second_text):
    page.keyboard.type(first_text)
    page.keyboard.press("Tab")
    page.keyboard.type(second_text)


def add_kwarg(builder, section, name, value):
    """Add a row to the `kwargs` of `section` by keyboard."""
    builder.get_field(f"{section}.kwargs:add").press("Enter")
    type_row(builder.page, name, value)


def test_tqc_and_qr_dqn_are_sac_and_dqn_with_quantiles(page):
    builder = Builder(page)
    expect(builder.get_field(f"{LEARNER}:tqc")).to_be_disabled()
    builder.get_field(f"{LEARNER}:dqn").check()
    page.keyboard.press("ArrowRight")
    expect(builder.get_field(f"{LEARNER}:qr-dqn")).to_be_focused()
    assert read_learner(builder) == {"type": "dqn", "quantiles": 200}
    builder.get_field(f"{LEARNER}:dqn").check()
    assert read_learner(builder) == {"type": "dqn"}

    builder = Builder(page, "/new/?view=form")
    builder.select_environment("Pendulum-v1", "Box(3")
    expect(builder.get_field(f"{LEARNER}:qr-dqn")).to_be_disabled()
    builder.get_field(f"{LEARNER}:tqc").check()
    builder.fill_fields(f"{LEARNER}.", drop_quantiles="5")
    builder.get_field(f"{LEARNER}:sac").check()
    assert read_learner(builder) == {"type": "sac"}
    builder.get_field(f"{LEARNER}:tqc").check()
    assert read_learner(builder) == {"type": "sac", "quantiles": 25, "drop_quantiles": 5}
    expect(builder.status).to_have_text("Ready")

    builder.fill_fields(f"{LEARNER}.", quantiles="")
    expect(builder.get_field(f"{LEARNER}:sac")).to_be_checked()


def test_schedule_is_edited_as_rows_with_a_plot(page):
    builder = Builder(page)
    plot = page.get_by_role("img", name="Plot of lr:")
    builder.get_field(f"{LEARNER}.lr:schedule").press("Enter")
    page.keyboard.type("3e-3")
    builder.get_field(f"{LEARNER}.lr:add").press("Enter")
    type_row(page, "50_000", "1e-4")
    expect(builder.get_problem(f"{LEARNER}.lr")).to_contain_text("steps")  # the steps must increase
    builder.click_button("Remove lr 2")
    expect(plot).to_have_accessible_name("Plot of lr: 0.003 at step 0, 0.0001 at step 50,000")
    builder.fill_fields(steps="2e6")
    expect(plot).to_contain_text("2M")
    assert read_learner(builder)["lr"] == [[0, 0.003], [50_000, 0.0001]]

    page.get_by_label("lr 2 value").fill("fast")
    expect(page.get_by_label("lr 2 value")).to_have_attribute("aria-invalid", "true")
    builder.click_button("Use a constant lr")
    expect(builder.get_field(f"{LEARNER}.lr")).to_be_focused()
    assert read_learner(builder)["lr"] == 0.003


def test_default_and_pasted_schedules_appear_as_rows(page):
    builder = Builder(page)
    builder.get_field(f"{LEARNER}:dqn").check()
    page.get_by_label("epsilon 2 step").fill("5000")
    builder.fill_fields(f"{LEARNER}.", lr="[[0, 0.003], [60000, 0]]")
    expect(page.get_by_label("lr 2 step")).to_have_value("60_000")
    expected = {"type": "dqn", "epsilon": [[0, 1], [5000, 0.05]], "lr": [[0, 0.003], [60_000, 0]]}
    assert read_learner(builder) == expected


def test_kwargs_and_the_held_out_environment_need_no_advanced_section(page):
    builder = Builder(page)
    builder.select_environment("Pendulum-v1", "Box(3")
    add_kwarg(builder, "env", "g", "9.81")
    add_kwarg(builder, "evaluation.env", "g", "1.62")
    expect(builder.status).to_have_text("Ready")
    document = builder.read_document()
    assert document["env"]["kwargs"] == {"g": 9.81}
    assert document["evaluation"] == {"env": {"kwargs": {"g": 1.62}}}

    page.locator("#evaluation-card").get_by_role("button", name="Remove g").click()
    builder.fill_fields("evaluation.env.", id="Acrobot-v1")
    expect(page.locator("#evaluation-card .problem")).to_be_visible()
    builder.fill_fields("evaluation.env.", id="")
    assert builder.read_document()["evaluation"] == {}


@pytest.mark.parametrize("section", ["env", "evaluation.env"])
def test_misspelled_kwarg_is_reported_in_its_row(page, section):
    builder = Builder(page)
    builder.select_environment("Signpost-v0", "Box(4")
    add_kwarg(builder, section, "overshot", "0")
    row = page.locator(".line", has=builder.get_problem(f"{section}.kwargs.overshot"))
    expect(row).to_contain_text("overshoot")
    expect(row).not_to_contain_text("TypeError")
    expect(row.get_by_label("Key in kwargs")).to_have_attribute("aria-invalid", "true")


def test_metric_is_chosen_from_the_info_keys_of_the_environment(page):
    builder = Builder(page)
    builder.select_environment("GradedSignpost", "Discrete(4)")
    metric = builder.get_field("evaluation.metric")
    metric.scroll_into_view_if_needed()
    options = ["return", "length", "info/is_success", "info/reward", "other…"]
    expect(metric.locator("option")).to_have_text(options)
    metric.select_option("info/is_success")
    expect(builder.status).to_have_text("Ready")
    assert builder.read_document()["evaluation"] == {"metric": "info/is_success"}


def test_metric_that_random_play_does_not_produce_can_be_typed(page):
    builder = Builder(page)
    builder.get_field("evaluation.metric").select_option(label="other…")
    page.get_by_label("Other metric").press_sequentially("info/rare")
    expect(page.locator('.spec-notice[data-key="evaluation.metric"]')).to_contain_text("'rare'")
    assert builder.read_document()["evaluation"] == {"metric": "info/rare"}
    expect(page.get_by_label("Other metric")).to_have_value("info/rare")
    builder.get_field("evaluation.metric").select_option("return")
    expect(page.get_by_label("Other metric")).to_be_hidden()
    assert builder.read_document()["evaluation"] == {}


def test_only_settings_that_the_user_changed_are_counted_as_set(page):
    builder = Builder(page)
    counts = page.locator("summary .badge:not([hidden])")
    for learner in ("ppo", "trpo", "dqn", "sac"):
        builder.get_field(f"{LEARNER}:{learner}").check()
        expect(counts).to_have_count(0)
    builder.select_environment("Pendulum-v1", "Box(3")
    builder.get_field(f"{LEARNER}:crossq").check()
    expect(counts).to_have_count(0)
    builder.get_field(f"{LEARNER}:advanced").click()
    builder.fill_fields(f"{LEARNER}.", critics="3")
    expect(counts).to_have_text(["1 set"])


PLUGIN_SOURCE = """
import gymnasium
from tests.web.builder.plugin import Signpost

class EditedSignpost(Signpost):
    action_space = {action_space}

gymnasium.register("EditedSignpost-v0", EditedSignpost)
"""


def test_environment_card_follows_an_edit_of_the_plugin(browser, tmp_path):
    def write_plugin(action_space):
        (tmp_path / "edited_plugin.py").write_text(PLUGIN_SOURCE.format(action_space=action_space))

    write_plugin("gymnasium.spaces.Discrete(4)")
    variables = {
        "GYMDECK_PLUGINS": "edited_plugin",
        "PYTHONPATH": os.pathsep.join(map(str, [ROOT, tmp_path])),
    }
    with (
        Server(tmp_path / "home", **variables) as server,
        browser.new_context(base_url=server.url) as context,
    ):
        context.set_default_timeout(120_000)  # each edit restarts the inspector
        page = context.new_page()
        server.create_owner(page)
        builder = Builder(page)
        builder.select_environment("EditedSignpost", "Discrete(4)")

        write_plugin("gymnasium.spaces.Discrete(12)")
        page.evaluate("dispatchEvent(new Event('focus'))")  # the user returns from the editor
        expect(page.locator("#spaces")).to_contain_text("Discrete(12)")

        write_plugin("None")
        builder.fill_fields(steps="1000")
        expect(builder.status).to_have_text("1 problem")
        expect(page.locator("#spaces")).to_have_count(0)


FULL_SPEC = """
env: {id: BrightSide-v0}
modules: {default: {learner: {type: dqn, quantiles: 25, lr: [[0, 0.003], [60000, 0.0001]]}}}
evaluation: {metric: info/a_key_that_random_play_never_produces, env: {kwargs: {render_mode: rgb_array}}}
"""


def test_filled_form_passes_axe_and_fits_a_phone(page):
    builder = Builder(page)
    builder.open_text(FULL_SPEC)
    expect(page.get_by_label("filters 1 channels")).to_be_visible()
    page.get_by_label("lr 2 value").fill("fast")
    expect(builder.status).to_have_text("1 problem")
    page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
    page.evaluate(Path(require_dependency(os.environ.get("AXE_CORE"), "axe-core")).read_text())
    list_violations = (
        "async () => (await axe.run()).violations.map(({ id, nodes }) => `${id} at ${nodes[0].target}`)"
    )
    for color_scheme, width in [("light", 1440), ("dark", 390)]:
        page.emulate_media(color_scheme=color_scheme)
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate(list_violations) == []
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_held_out_environment_inherits_a_training_value_that_was_just_edited(page):
    builder = Builder(page)
    builder.select_environment("Pendulum-v1", "Box(3")
    page.locator("details", has=builder.get_field("env.max_episode_steps")).last.locator(
        "summary"
    ).first.click()
    builder.fill_fields("env.", max_episode_steps="77")
    expect(builder.get_field("evaluation.env.max_episode_steps")).to_have_attribute("placeholder", "77")
