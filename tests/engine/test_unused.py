"""A setting that has no effect gets a notice, and one that has an effect does not."""

import pytest

from tests.engine.helpers import build_spec
from training.model.describe import describe_model, format_description

MODULE = "modules.default."
BOX, IMAGE = {"env.kwargs.actions": "box"}, {"env.kwargs.observations": "image"}
MIXED = {"env.kwargs.observations": "mixed"}
PER_KEY = {MODULE + "network.encoder": {"type": "per_key", "keys": {"speed": "mlp"}}}


def get_notice_keys(learner, settings):
    return [
        notice["key"]
        for notice in describe_model(build_spec("Bit", {"type": learner}, settings=settings))["notices"]
    ]


@pytest.mark.parametrize("learner", ["ppo", "trpo", "dqn", "sac", "td3", "random"])
def test_defaults_get_no_notice_even_when_explicit(learner):
    stored = build_spec("Bit", learner, {"actions": "discrete" if learner == "dqn" else "box"})
    assert describe_model(type(stored).model_validate(stored.document()))["notices"] == []


@pytest.mark.parametrize(
    ("learner", "settings", "key", "value"),
    [
        ("sac", BOX, MODULE + "network.log_std", -1),
        ("td3", BOX, MODULE + "network.log_std", -1),
        ("ppo", {}, MODULE + "network.log_std", -1),
        ("ppo", {}, MODULE + "learner.value_weight", 1),
        ("dqn", {}, MODULE + "network.critic_head", {"hidden": [8]}),
        ("random", {}, MODULE + "network.encoder", "mlp"),
        ("ppo", {MODULE + "network.head": {}}, MODULE + "network.head.activation", "tanh"),
        ("sac", BOX | {MODULE + "network.critic_head": {}}, MODULE + "network.critic_head.layer_norm", True),
        ("ppo", {MODULE + "network.encoder": {"bias": False}}, MODULE + "network.encoder.bias_init", "ones"),
        ("ppo", MIXED | PER_KEY, MODULE + "network.encoder.rest", "mlp"),
        ("sac", BOX | {MODULE + "learner.tune_temperature": False}, MODULE + "learner.target_entropy", 1),
        ("td3", BOX | {MODULE + "learner.target_noise": 0}, MODULE + "learner.target_noise_clip", 1),
        ("trpo", {MODULE + "learner.line_search_steps": 1}, MODULE + "learner.backtrack", 0.5),
        ("dqn", {MODULE + "learner.prioritized": {"alpha": 0}}, MODULE + "learner.prioritized.beta", 1),
        ("dqn", {MODULE + "frozen": True, MODULE + "learner.dueling": False}, MODULE + "learner.lr", 1),
        ("ppo", {}, "env.atari", {"frames": 2}),
        ("ppo", {}, "env.api", "turns"),
        ("ppo", {}, "env.channels", "first"),
        ("ppo", {}, "default_connectors.rescale_actions", False),
        ("dqn", {}, "default_connectors.time_axis", False),
    ],
)
def test_an_unused_setting_gets_a_notice(learner, settings, key, value):
    assert get_notice_keys(learner, settings | {key: value}) == [key]


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("ppo", BOX | {MODULE + "network.log_std": -1}),
        ("ppo", {MODULE + "network.shared": True, MODULE + "learner.value_weight": 1}),
        ("ppo", {MODULE + "network.head": {"hidden": [8], "activation": "tanh"}}),
        ("sac", BOX | IMAGE | {MODULE + "network.critic_head": {"layer_norm": True}}),
        ("ppo", MIXED | {MODULE + "network.encoder": {"type": "per_key", "rest": "mlp"}}),
        ("ppo", {"connectors": ["clip_observations", "normalize_observations", "scale_rewards"]}),
    ],
)
def test_a_used_setting_gets_no_notice(learner, settings):
    assert get_notice_keys(learner, settings) == []


@pytest.mark.parametrize("key", ["connectors", MODULE + "connectors"])
def test_a_connector_without_effect_gets_a_notice(key):
    assert get_notice_keys("ppo", IMAGE | {key: ["greyscale", "normalize_observations"]}) == [key + ".1"]


def test_a_frozen_modules_reward_connector_gets_a_notice():
    assert get_notice_keys("ppo", {MODULE + "frozen": True, MODULE + "connectors": ["clip_rewards"]}) == [
        MODULE + "connectors.0"
    ]


def test_a_mapping_rule_that_never_applies_gets_a_notice():
    assert get_notice_keys("ppo", {"mapping": [{"module": "default"}] * 2}) == ["mapping.1"]


def test_check_prints_the_key_and_the_reason():
    text = format_description(
        describe_model(build_spec("Bit", "sac", settings=BOX | {MODULE + "network.log_std": -1}))
    )
    assert text.endswith(
        "Note: modules.default.network.log_std has no effect: "
        "only PPO and TRPO read it, for continuous actions without gsde"
    )


@pytest.mark.parametrize(
    ("learner", "steps", "expected"),
    [
        ({"lr": [[0, 1e-3], [1000, 0]]}, 1000, None),
        ({"lr": [[0, 1e-3], [1000, 0]]}, 10_000, "10,000 steps: it stays at 0 for the last 90%"),
        ({"lr": [[0, 1e-3], [1000, 0]]}, 100, "100 steps: the last value is never used"),
        ({"lr": [[0, 0], [1000, 1e-3]]}, 10_000, None),  # a warm-up
        ({"epsilon": [[0, 1], [1000, 0]]}, 10_000, None),
        ({"epsilon": [[0, 1], [1000, 0]]}, 100, "100 steps: the last value is never used"),
        ({"prioritized": True}, 100, None),  # default schedules
    ],
)
def test_schedule_that_ends_far_from_steps_gets_a_notice(learner, steps, expected):
    notices = describe_model(build_spec("Bit", {"type": "dqn", **learner}, steps=steps))["notices"]
    assert [(notice["key"], notice["message"]) for notice in notices] == [
        (f"{MODULE}learner.{key}", f"reaches 0 at step 1,000, and the run has {expected}")
        for key in learner
        if expected
    ]
