"""Changing a learner's, encoder's or connector's type loses no chosen setting, and carries over no default."""

import pytest
from playwright.sync_api import expect

from tests.web.builder.driver import Builder
from tests.web.factories import SPEC
from training.spec import Spec, presets, read_document, validate, with_settings
from webapp.builder.defaults import remove_network_defaults, remove_spec_defaults
from webapp.builder.drafts import Draft, parse_form_document

SCHEMA = Spec.model_json_schema()
TEXT = """\
env: {id: CartPole-v1}
modules:
  default:
    learner:
      type: ppo
      gamma: 0.9  # short horizon
      # From the sweep
      lr: 0.002  # best of 20
      clip: 0.1  # 0.2 diverged
      kl_penalty:
        # Per update
        target: 0.02  # from the paper
"""


def select_learner(builder, learner_type, module_id="default"):
    builder.get_field(f"modules.{module_id}.learner:{learner_type}").check()


def get_module(builder, module_id="default"):
    return builder.read_document()["modules"][module_id]


def test_settings_and_comments_survive_another_learner_and_a_reload(page):
    builder = Builder(page)
    builder.open_text(TEXT)
    select_learner(builder, "trpo")
    page.reload()
    expect(builder.get_field("modules.default.learner:inactive")).to_contain_text("lr, clip, kl_penalty")
    select_learner(builder, "ppo")
    assert builder.read_yaml() == TEXT

    select_learner(builder, "trpo")
    trpo_text = builder.read_yaml()
    assert "best of 20" not in trpo_text
    builder.open_text(f"{trpo_text}seed: 1\n")
    builder.get_field("modules.default:name").fill("hero")
    page.reload()
    select_learner(builder, "ppo", "hero")
    assert builder.read_yaml() == f"{TEXT}seed: 1\n".replace("default", "hero")
    expect(builder.get_field("modules.hero.learner:inactive")).to_have_count(0)


def test_a_connector_and_a_section_get_their_settings_back(page):
    module = "{connectors: [{type: frame_stack, frames: 3}, flatten], learner: {type: ppo, gama: 1, gsde: {every: 7}}}"
    builder = Builder(page)
    builder.open_text(f"env: {{id: Pendulum-v1}}\nmodules:\n  default: {module}\n")
    builder.get_field("modules.default.connectors.0").select_option("normalize_rewards")
    builder.click_button("Move connectors 1 down")
    builder.get_field("modules.default.learner:advanced").click()
    builder.get_field("modules.default.learner.gsde").uncheck()
    select_learner(builder, "sac")
    page.reload()
    builder.get_field("modules.default.connectors.1").select_option("frame_stack")
    builder.get_field("modules.default.learner:advanced").click()
    builder.get_field("modules.default.learner.gsde").check()
    assert get_module(builder) == {
        "connectors": ["flatten", {"type": "frame_stack", "frames": 3}],
        "learner": {"type": "sac", "gama": 1, "gsde": {"every": 7}},
    }


def test_inactive_settings_do_not_enter_a_spec_of_another_type_that_was_pasted(page):
    builder = Builder(page)
    builder.open_text(TEXT)
    select_learner(builder, "trpo")
    builder.open_text("env: {id: CartPole-v1}\nmodules: {default: {learner: dqn}}\n")
    select_learner(builder, "ppo")
    assert get_module(builder) == {"learner": {"type": "ppo"}}


CREATE_RUN = """
from tests.web.factories import make_run
from webapp.accounts.services import get_or_create_owner

module = {"learner": {"type": "sac", "gamma": 0.9}, "network": {"encoder": {"hidden": [32]}}}
spec = {"env": {"id": "Pendulum-v1"}, "modules": {"default": module}}
print(make_run(get_or_create_owner(), status="finished", spec=spec).pk)
"""


def test_a_copy_with_another_learner_gets_that_learners_defaults(page, server):
    builder = Builder(page, f"/new/?copy={server.run_shell(CREATE_RUN).strip()}")
    select_learner(builder, "crossq")
    expect(builder.status).to_have_text("Ready")
    document = builder.read_document()
    assert document["modules"]["default"]["learner"] == {"type": "crossq", "gamma": 0.9}
    assert validate(document).modules["default"].learner.optimizer.beta1 == 0.5


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"modules.default.learner": {"type": "random"}},
        {"modules.default.connectors": []},
        {"connectors": [{"type": "flatten"}]},
        {"modules.default.learner": {"type": "crossq", "optimizer": {"type": "adam"}}},
        {"modules.default.learner.gsde": {}, "env.atari": None},
        {"env.kwargs": {"type": "mlp", "copies": 8, "empty": {}, "none": None}},
        {"env.wrappers": [{"type": "package.Wrapper", "chance": 0.25}]},
        {"modules.default.network.encoder": {"type": "per_key", "keys": {"a": {"type": "mlp"}}}},
    ],
)
def test_removing_defaults_restores_the_written_spec(settings):
    written = with_settings(SPEC, settings.items())
    assert remove_spec_defaults(validate(written).document(), SCHEMA) == written


def test_removing_defaults_preserves_the_validated_spec():
    normalizers = validate(SPEC).document()["modules"]["default"]["connectors"]
    explicit = with_settings(SPEC, [("modules.default.connectors", normalizers)])
    documents = [
        explicit | {"connectors": ["flatten"]},
        with_settings(explicit, [("modules.default.learner", "random")]),
        SPEC | {"connectors": []},
        *(presets.load_preset(name).document for name in presets.list_preset_names()),
    ]
    for document in documents:
        spec = validate(document).document()
        assert validate(remove_spec_defaults(spec, SCHEMA)).document() == spec


def test_an_unknown_type_keeps_all_its_settings():
    learner = {"type": "uninstalled", "gamma": 0.99}
    spec = with_settings(validate(SPEC).document(), [("modules.default.learner", learner)])
    module = remove_spec_defaults(spec, SCHEMA)["modules"]["default"]
    assert module == {"connectors": spec["modules"]["default"]["connectors"], "learner": learner}


def test_a_saved_network_has_only_its_chosen_settings():
    spec = validate(with_settings(SPEC, [("modules.default.network.encoder.hidden", [256])])).document()
    network = remove_network_defaults(spec["modules"]["default"]["network"], SCHEMA)
    assert network == {"encoder": {"type": "mlp", "hidden": [256]}}


def test_a_comment_deleted_from_the_text_does_not_return_with_its_setting():
    document = with_settings(parse_form_document(TEXT), [("modules.default.learner", {"type": "trpo"})])
    text, detached = Draft(text=TEXT, document=document).apply_edits()
    text = text.replace("      # From the sweep\n", "")
    restored = Draft(text=text, document=read_document(TEXT), detached_comments=detached).to_yaml()
    assert restored == TEXT.replace("      # From the sweep\n", "")
