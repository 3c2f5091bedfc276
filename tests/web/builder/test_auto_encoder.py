"""The form shows the layers of the `auto` encoder, and editing them replaces that encoder."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box
from playwright.sync_api import expect

from tests.web.builder.driver import Builder
from training.envs.layout import probe_layout
from training.model.describe import describe_model
from training.spec import validate, with_settings
from webapp.builder.auto_encoder import expand_auto_encoders

ENCODER = "modules.default.network.encoder"
VECTOR = Box(-1, 1, (3,), np.float32)
SMALL_IMAGE, LARGE_IMAGE = Box(0, 255, (8, 8, 3), np.uint8), Box(0, 255, (84, 84, 1), np.uint8)


@pytest.mark.parametrize(
    "module",
    [
        {"learner": "ppo"},
        {"learner": "ppo", "network": {"shared": True, "memory": "lstm"}},
        {"learner": "ppo", "network": {"critic_encoder": {"hidden": [7]}}},
        {"learner": "sac"},
        {"learner": "crossq"},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("spaces", "expected_type"),
    [
        ({"a": VECTOR, "b": VECTOR}, "mlp"),
        ({"a": LARGE_IMAGE}, "cnn"),
        ({"a": SMALL_IMAGE, "b.c": LARGE_IMAGE}, "per_key"),
        ({"a": SMALL_IMAGE, "b": VECTOR, "c": VECTOR}, "per_key"),
    ],
)
def test_expanded_encoder_builds_the_same_layers_as_auto(module, spaces, expected_type):
    document = {"env": {"id": "Pendulum-v1"}, "modules": {"default": module}}
    spec = validate(document)
    layout = probe_layout(spec.env)
    layout = replace(
        layout, agents={key: replace(agent, parts=spaces) for key, agent in layout.agents.items()}
    )
    description = describe_model(spec, layout)

    encoder = expand_auto_encoders(spec.document(), description)["default"]
    assert encoder["type"] == expected_type
    expanded = describe_model(validate(with_settings(document, [(ENCODER, encoder)])), layout)
    assert expanded["modules"]["default"]["layers"] == description["modules"]["default"]["layers"]


def test_net_arch_typed_into_the_default_form_replaces_the_automatic_layers(page):
    builder = Builder(page)
    expect(page.get_by_role("button", name="Add to hidden")).to_have_count(1)  # the head's is collapsed
    expect(builder.get_field(f"{ENCODER}.hidden.1")).to_have_value("64")
    assert "network" not in builder.read_document()["modules"]["default"]

    builder.get_field(f"{ENCODER}.hidden.0").select_text()
    page.keyboard.type("4")
    expect(builder.get_field(f"{ENCODER}:mlp")).to_be_checked()
    page.keyboard.type("00")  # the input has kept the focus and the caret
    builder.get_field(f"{ENCODER}.hidden.1").fill("300")
    expect(builder.diagram.locator(".network").first.locator("th")).to_contain_text(
        ["dense 400", "dense 300"]
    )
    expect(builder.diagram).not_to_contain_text("dense 64")
    network = builder.read_document()["modules"]["default"]["network"]
    assert network == {"encoder": {"type": "mlp", "hidden": [400, 300], "activation": "tanh"}}


def test_automatic_layers_follow_the_learner_and_the_environment(page):
    builder = Builder(page)
    builder.get_field("modules.default.learner:dqn").check()
    expect(builder.get_field(f"{ENCODER}.hidden.0")).to_have_value("256")
    expect(builder.get_field(f"{ENCODER}.activation")).to_have_value("relu")

    builder.fill_fields(steps="many")
    expect(builder.status).to_have_text("1 problem")
    expect(builder.get_field(f"{ENCODER}.hidden.0")).to_have_value("256")
    builder.select_environment("BrightSide", "8x8x3")
    expect(builder.get_field(f"{ENCODER}.hidden.0")).to_have_count(0)  # they were the layers for CartPole

    builder.fill_fields(steps="")
    expect(page.get_by_label("filters 2 channels")).to_have_value("32")
    builder.get_field(f"{ENCODER}:cnn").check()
    assert builder.read_document()["modules"]["default"]["network"]["encoder"] == {
        "type": "cnn",
        "hidden": [128],
        "filters": [[16, 3, 2, "same"], [32, 3, 2, "same"]],
    }
