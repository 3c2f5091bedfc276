"""The form, the YAML and the diagram, in a browser."""

from playwright.sync_api import expect

from tests.web.builder.driver import Builder
from training.spec import presets

LEARNER = "modules.default.learner."
ENCODER = "modules.default.network.encoder"


def test_preset_opens_with_its_summary_and_measured_result(page):
    preset = presets.load_preset("cartpole-ppo")
    Builder(page).click_button("Start from a preset")
    page.keyboard.type("CartPole-v1 ppo")
    expect(page.locator('a[href="/new/?preset=pendulum-sac"]')).to_be_hidden()
    page.locator('a[href="/new/?preset=cartpole-ppo"]').click()
    expect(page.locator("main > .notice:visible")).to_contain_text(f"{preset.summary} {preset.measured}")
    assert Builder(page, None).read_yaml() == preset.text


def test_environment_shows_its_spaces_and_unsupported_types(page):
    builder = Builder(page)
    builder.get_field("modules.default.learner:dqn").check()
    builder.get_field("env.id").fill("cartpole")
    expect(page.get_by_role("option", selected=True).first).to_contain_text("CartPole-v1")
    builder.get_field("env.id").fill("pendulum")
    page.get_by_role("option", name="Pendulum-v1 gymnasium", exact=True).click()
    expect(page.locator("#spaces")).to_contain_text("Box(3")
    expect(builder.get_field("modules.default.learner:dqn")).to_be_disabled()
    expect(builder.get_field(f"{ENCODER}:cnn")).to_be_disabled()
    expect(page.locator(".unsupported").last).to_contain_text("needs an image")
    expect(page.locator(".picker .problem")).to_contain_text("Box")
    builder.get_field("modules.default.learner:sac").check()
    expect(builder.diagram).to_contain_text("critic 2")


def test_layers_and_connectors_are_added_moved_and_removed_by_keyboard(page):
    builder = Builder(page)
    builder.get_field(f"{ENCODER}:auto").focus()
    page.keyboard.press("ArrowRight")
    builder.get_field(f"{ENCODER}.hidden:add").press("Enter")
    page.keyboard.type("8")  # the new layer has the focus, with its text selected
    for key in ("Tab", "Enter", "Enter"):  # the focus follows the layer that moves
        page.keyboard.press(key)
    builder.get_field(f"{ENCODER}.hidden.2").focus()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(builder.get_field(f"{ENCODER}.hidden:add")).to_be_focused()
    # Policy: 4*8+8, 8*64+64, 64*2+2. The critic's head has one output.
    expect(builder.diagram).to_contain_text(f"{2 * (40 + 576) + 130 + 65:,} parameters")

    for _ in range(2):  # the default normalizers
        builder.click_button("Remove connectors 1")
    builder.click_button("Add to connectors")
    builder.click_button("Add to connectors")
    builder.get_field("modules.default.connectors.1").select_option("frame_stack")
    builder.click_button("Move connectors 2 up")
    expect(builder.diagram.locator(".connector:not(.default)").first).to_contain_text("frame_stack Box(16")
    module = builder.read_document()["modules"]["default"]
    assert module["network"]["encoder"]["hidden"] == [8, 64]
    assert module["connectors"] == [{"type": "frame_stack"}, {"type": "normalize_observations"}]


def test_a_plugins_type_appears_with_its_settings(page):
    builder = Builder(page)
    builder.get_field(f"{ENCODER}:mlp").check()
    builder.get_field(f"{ENCODER}.activation").select_option("softplus")
    page.get_by_label("sharpness").fill("2.5")
    expect(builder.diagram).to_contain_text("softplus")
    encoder = builder.read_document()["modules"]["default"]["network"]["encoder"]
    assert encoder["activation"] == {"type": "softplus", "sharpness": 2.5}


def test_invalid_input_is_reported_beside_its_field_and_preserved(page, server):
    run_count = server.get("runs")["count"]
    builder = Builder(page)
    typed = {f"{LEARNER}lr": "0,001", f"{LEARNER}gamma": "1.5", "steps": "100.000"}
    builder.fill_fields(**typed)
    builder.click_button("Start")
    expect(builder.get_field(f"{LEARNER}lr")).to_be_focused()
    expect(builder.status).to_have_text("3 problems")
    for key, text in typed.items():
        expect(builder.get_field(key)).to_have_value(text)
        expect(builder.get_field(key)).to_have_attribute("aria-invalid", "true")
    expect(builder.get_problem("steps")).to_contain_text("ambiguous")
    assert server.get("runs")["count"] == run_count

    page.reload()
    expect(builder.get_problem(f"{LEARNER}lr")).to_contain_text("0,001")
    builder.fill_fields(LEARNER, lr="3e-4", gamma="", entropy="[[0, 0.01], [1e6, 0]]")
    builder.fill_fields(steps="1e6", **{"evaluation.every": "100_000"})
    expect(builder.status).to_have_text("Ready")
    document = builder.read_document()
    assert (document["steps"], document["evaluation"]["every"]) == (1_000_000, 100_000)
    entropy = [[0, 0.01], [1_000_000, 0]]
    assert document["modules"]["default"]["learner"] == {"type": "ppo", "lr": 0.0003, "entropy": entropy}

    builder.get_field("env.id").fill("CartPole-1v")
    builder.get_field("env.id").blur()
    expect(builder.get_problem("env.id")).to_contain_text("did you mean")


def test_form_and_yaml_round_trip_is_lossless(page):
    text = (
        "# my note\n"
        "Steps: 1e6  # long\n"
        "env: {id: Signpost-v0, kwargs: {overshoot: 0.0}}\n"
        "modules:\n"
        "  default:\n"
        "    network: {encoder: {hidden: [32], activation: ReLU}}\n"
        "    learner: {type: PPO, lr: 3e-4, gama: 0.9, grad_clip: -1}\n"
    )
    builder = Builder(page)
    builder.paste_yaml(text)
    expect(page.locator("#problems")).to_contain_text(f"{LEARNER}gama: unknown key; did you mean 'gamma'?")
    builder.show_form()
    expect(builder.get_field("modules.default.learner:ppo")).to_be_checked()
    expect(builder.get_field("steps")).to_have_value("1_000_000")
    expect(builder.get_field(f"{ENCODER}.activation")).to_have_value("relu")
    expect(builder.get_problem(f"{LEARNER}grad_clip")).to_be_visible()  # its <details> has opened
    assert builder.read_yaml() == text

    builder.click_button("Remove")
    builder.fill_fields(LEARNER, grad_clip="2")
    expect(builder.status).to_have_text("Ready")
    assert builder.read_yaml() == text.replace("gama: 0.9, grad_clip: -1", "grad_clip: 2")

    builder.paste_yaml("env: [unclosed")
    builder.click_button("Form")
    expect(page.locator("#problems .problem")).to_be_focused()
    expect(builder.get_field("yaml")).to_have_value("env: [unclosed")


def test_a_network_is_saved_by_name_and_used_again(page):
    name = "<b>wide</b> & deep"
    builder = Builder(page)
    builder.get_field(f"{ENCODER}:mlp").check()
    builder.get_field(f"{ENCODER}.hidden.0").fill("300")
    builder.click_button("Saved networks")
    page.get_by_label("Save this module's network as").fill(name)
    builder.click_button("Save")
    expect(page.locator("#networks .entries")).to_contain_text(f"{name} mlp 300, 64")

    builder = Builder(page, "/new/?preset=cartpole-ppo")
    builder.click_button("Saved networks")
    page.get_by_label("Save this module's network as").fill(name)
    page.keyboard.press("Enter")
    expect(page.locator("#networks")).to_contain_text(f"{name} already exists: mlp 300, 64")
    builder.click_button(f"Use {name}")
    expect(builder.get_field(f"{ENCODER}.hidden.0")).to_have_value("300")
    expect(builder.diagram).to_contain_text("dense 300")
    builder.get_field(f"{ENCODER}.hidden.0").fill("200")
    builder.click_button("Saved networks")
    builder.click_button("Save")
    builder.click_button("Replace")
    expect(page.locator("#networks .entries")).to_contain_text(f"{name} mlp 200, 64")
    page.once("dialog", lambda dialog: dialog.accept())
    builder.click_button(f"Delete {name}")
    expect(page.locator("#networks .entries")).to_contain_text("None yet")


def test_the_mapping_follows_renamed_and_removed_modules(page):
    builder = Builder(page)
    builder.select_environment("tictactoe", "in turns")
    builder.get_field("add-module").click()
    page.keyboard.type("rival")
    builder.get_field("agent:player_2").select_option("rival")
    builder.get_field("modules.rival.learner:random").check()
    builder.get_field("modules.default:name").fill("hero")
    expect(builder.get_field("agent:player_1")).to_have_value("hero")
    expect(builder.diagram.locator("[data-module=hero]")).to_contain_text("player_1")
    document = builder.read_document()
    assert document["mapping"] == [
        {"agents": "player_2", "module": "rival"},
        {"agents": "*", "module": "hero"},
    ]

    page.get_by_role("button", name="Remove", exact=True).last.click()
    expect(builder.diagram.locator(".module")).to_have_count(1)
    builder.get_field("modules.hero.self_play").check()
    document = builder.read_document()
    assert "mapping" not in document and document["modules"]["hero"]["self_play"] == {}


def test_lists_and_kernels_are_parsed_in_json_yaml_and_python_syntax(page):
    Builder(page)
    parse_value = """async ([text, schema]) => {
        const page = document.querySelector('script[src*="builder/page"]').src;
        return (await import(new URL("values.js", page))).parseValue(text, schema);
    }"""
    union_schema = {"options": []}
    for text, schema, value in [
        ("[[0, .01], [100_000, 0]]", union_schema, [[0, 0.01], [100_000, 0]]),
        ("[(0, 1.), (1E5, +0),]", union_schema, [[0, 1], [100_000, 0]]),
        ("[[0, 1], [100.000, 0]]", union_schema, [[0, 1], ["100.000", 0]]),  # the server rejects it
        ("3X5", union_schema, [3, 5]),
        ("{a: [.5, True], 7: 'b, c', \"1_0\": None}", {}, {"a": [0.5, True], "7": "b, c", "1_0": None}),
        ("(x+y)", {}, "(x+y)"),
        ("4x4", {}, "4x4"),
    ]:
        assert page.evaluate(parse_value, [text, schema]) == value


def test_input_keeps_the_focus_when_its_new_key_changes_the_agents(page):
    builder = Builder(page)
    builder.select_environment("mpe/simple_spread-v4", "3, acting at once")
    builder.get_field("env.kwargs:add").click()
    for key in ("N", "Tab", "1"):
        page.keyboard.press(key)
    expect(builder.get_field("agent:agent_1")).to_have_count(0)
    page.keyboard.type("0")
    expect(page.locator("#spaces")).to_contain_text("10, acting at once")


def test_changing_the_learner_keeps_shared_settings(page):
    builder = Builder(page)
    builder.fill_fields(LEARNER, gamma="0.9", lr_vf="0.005", clip="0.1")
    builder.get_field("modules.default.learner:trpo").check()
    assert builder.read_document()["modules"]["default"]["learner"] == {
        "type": "trpo",
        "gamma": 0.9,
        "lr_vf": 0.005,
    }
    builder.fill_fields(LEARNER, gamma="0.8", lr_vf="")
    builder.get_field("modules.default.learner:ppo").check()
    assert builder.read_document()["modules"]["default"]["learner"] == {
        "type": "ppo",
        "gamma": 0.8,
        "clip": 0.1,
    }


def test_unused_setting_gets_a_notice_beside_its_field_and_no_error(page):
    builder = Builder(page)
    builder.get_field("env:advanced").click()
    builder.get_field("env.channels").select_option("first")
    builder.get_field("env:advanced").click()
    builder.click_button("1 notice")
    expect(page.locator('.setting:has([id="env.channels"]) .spec-notice')).to_be_focused()
    expect(builder.status).to_have_text("Ready")


def test_the_page_fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    builder = Builder(page)
    builder.select_environment("BrightSide", "8x8x3")
    builder.get_field(f"{ENCODER}:cnn").check()
    builder.fill_fields(LEARNER, lr="x")
    expect(builder.status).to_have_text("1 problem")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
