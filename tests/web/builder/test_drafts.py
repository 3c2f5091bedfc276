"""Applying the form's edits to the YAML text."""

import pytest

from training.spec import presets, read_document, with_settings
from webapp.builder.drafts import Draft, parse_form_document

TEXT = """\
# Why this run exists
name: 'quoted'
steps: 100_000  # enough
env: {id: CartPole-v1, kwargs: {scale: 1.0, 7: seven, limit: .inf}}
modules:
  default:
    connectors:
      - flatten  # first
      - {type: frame_stack, frames: 2}
    network:
      encoder: {type: mlp, hidden: [64, 64]}
    learner: {type: PPO, lr: 3e-4}
"""


def apply_settings(text, **settings):
    return Draft(text=text, document=with_settings(parse_form_document(text), settings.items())).to_yaml()


def test_edit_changes_only_the_edited_value():
    assert apply_settings(TEXT, name="other") == TEXT.replace("'quoted'", "'other'")
    longer = apply_settings(TEXT, **{"modules.default.network.encoder.hidden": [64, 64, 8]})
    assert longer == TEXT.replace("[64, 64]", "[64, 64, 8]")


@pytest.mark.parametrize("name", presets.list_preset_names())
def test_an_edited_preset_keeps_its_comments_and_its_other_values(name):
    preset = presets.load_preset(name)
    text = apply_settings(preset.text, seed=7)
    assert read_document(text) == preset.document | {"seed": 7} and preset.summary in text


def test_float_that_the_browser_sent_as_an_integer_stays_a_float():
    assert apply_settings(TEXT, **{"env.kwargs.scale": 1}) == TEXT


def test_true_is_distinct_from_one():
    assert read_document(apply_settings(TEXT, **{"env.kwargs.scale": True}))["env"]["kwargs"]["scale"] is True


def test_keys_and_items_are_added_and_removed():
    document = parse_form_document(TEXT)
    del document["name"], document["modules"]["default"]["connectors"][0]
    document["evaluation"] = {"episodes": 3}
    text = Draft(text=TEXT, document=document).to_yaml()
    assert parse_form_document(text) == document
    assert "# Why this run exists" in text and "# enough" in text


def test_editing_an_alias_does_not_change_its_anchor():
    text = "env: {id: x}\nmodules:\n  a: &same {learner: {type: ppo, lr: 0.1}}\n  b: *same\n"
    modules = read_document(apply_settings(text, **{"modules.b.learner.lr": 0.5}))["modules"]
    assert [modules[name]["learner"]["lr"] for name in "ab"] == [0.1, 0.5]


@pytest.mark.parametrize("text", ["", "[unclosed"])
def test_document_replaces_text_that_is_not_a_spec(text):
    assert Draft(text=text, document={"seed": 1}).to_yaml() == "seed: 1\n"
