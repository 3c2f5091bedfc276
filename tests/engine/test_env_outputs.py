"""An environment's outputs are validated on arrival, and keep their precision."""

import logging

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.helpers import SMALL, Rig, build_model, build_spec, train_run
from tests.engine.simulators import Signal, register
from training import load_policy
from training.checkpoints import checkpoint
from training.connectors.actions import RescaleActions
from training.core.errors import InputError, SpecError
from training.deploy.export import export_onnx
from training.envs.checks import EnvOutputError, SpaceValidator
from training.envs.dry_run import CHECK_STEPS, RandomRollout
from training.envs.spaces import Spaces

FAST_PPO = {"type": "ppo", "lr": 0.01, "gamma": 0.1, "epochs": 4}
NORMALIZED = {"connectors": ["normalize_observations"], "network": {"encoder": SMALL}}


def register_faulty_env(space, good, bad):
    """Register an environment that observes `good`, and `bad` from its seventh step."""

    def sample_observation(self):
        self.target = 0
        return bad if self.time >= 7 else good

    return register("Turning", space=space, _sample_observation=sample_observation)


INVALID_OBSERVATIONS = {
    "one value for many": (Box(0, 1, (5, 2)), np.zeros((5, 2)), np.zeros(1), "shape (1,), expected (5, 2)"),
    "transposed": (Box(0, 1, (3, 2)), np.zeros((3, 2)), np.zeros((2, 3)), "shape (2, 3), expected (3, 2)"),
    "floats as bytes": (Box(0, 255, (1,), np.uint8), [1], np.float32([0.5]), "value 0.5 as float32, which does"),
    "too large for bytes": (Box(0, 255, (1,), np.uint8), [1], [300], "value 300 as int64, which does not fit"),
    "past a Discrete": (Discrete(4), 3, 4, "value 4 outside its space Discrete(4)"),
    "before a Discrete": (Discrete(2, start=1), np.int32(1), np.int64(0), "value 0 outside its space"),
    "a fraction": (Discrete(4), 1.0, 1.5, "value 1.5 as float64"),
    "past a factor": (MultiDiscrete([2, 5]), [1, 4], [2, 4], "value 2 outside its space"),
    "no bit": (MultiBinary(2), [True, False], np.int8([0, 2]), "value 2 outside its space"),
    "none": (Box(0, 1, (1,)), [0], None, "observation that is not numeric: None"),
    "text": (Box(0, 1, (1,)), [0], ["1"], "not numeric: ['1']"),
    "ragged": (Box(0, 1, (2, 1)), [[0], [0]], [[0], []], "rows of different lengths"),
    "past float32": (Box(-np.inf, np.inf, (1,), np.float64), [0], [1e200], "an infinite observation: 1e+200"),
    "a missing key": (Dict(arm=Discrete(2)), {"arm": 0}, {"leg": 0}, "no observation 'arm' in {'leg': 0}"),
    "a named key": (Dict(arm=Discrete(2)), {"arm": 0}, {"arm": 2}, "the observation 'arm' value 2 outside"),
    "a short mask": (
        Dict(arm=Discrete(2), action_mask=MultiBinary(2)),
        {"arm": 0, "action_mask": [1, 1]},
        {"arm": 0, "action_mask": [1]},
        "observation 'action_mask' of shape (1,)",
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", INVALID_OBSERVATIONS)
def test_an_invalid_observation_fails_the_run_immediately(tmp_path, case):
    *arguments, message = INVALID_OBSERVATIONS[case]
    summary = train_run(tmp_path, register_faulty_env(*arguments), rollout=4, steps=100)
    assert summary["error"].startswith("at step 7: the environment gave")
    assert message in summary["error"]
    assert (summary["steps"], summary["env_errors"]) == (4, 0)


def test_a_wrong_observation_fails_an_evaluation_with_its_step(tmp_path):
    summary = train_run(tmp_path, register_faulty_env(Discrete(4), 3, 4), rollout=4, steps=4)
    assert "in step 7 of an evaluation, the environment gave the observation value 4" in summary["error"]
    assert checkpoint.read_checkpoint(checkpoint.locate_checkpoint(tmp_path))[0].step == 4


def test_a_check_rejects_an_invalid_observation_at_a_late_step():
    with pytest.raises(SpecError, match="env: at step 7: the environment gave the observation value 4"):
        RandomRollout(build_spec(register_faulty_env(Discrete(4), 3, 4)).env).run(CHECK_STEPS)


@pytest.mark.parametrize(
    ("value", "notices"),
    [
        ([0.5], 0),
        (0.5, 0),
        (np.float32([[0.5]]), 0),
        (np.array([0.5]), 1),
        (np.float32([1.01]), 1),
        (np.array([2.0]), 1),
    ],
)
def test_a_harmless_difference_trains_with_at_most_one_notice(tmp_path, caplog, value, notices):
    env = register("Harmless", values=(value, value))
    with caplog.at_level(logging.WARNING):
        assert train_run(tmp_path, env, copies=2, rollout=8, steps=64)["status"] == "finished"
    assert sum("Note that the observation" in record.message for record in caplog.records) == notices


@given(st.sampled_from([np.uint8, np.int8, np.int32, np.bool_]), st.floats() | st.integers(-(2**40), 2**40))
def test_an_integer_space_accepts_only_values_that_it_stores_exactly(dtype, number):
    check, stored = SpaceValidator(Box(0, 1, (1,), dtype), "observation", print), np.zeros(1, dtype)
    low, high = (0, 1) if dtype is np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if low <= number <= high and number == int(number):
        stored[:] = check.validate([number])
        assert stored[0] == number
    else:
        with pytest.raises(EnvOutputError):
            check.validate([number])


def reset(self):
    return np.float32([0])


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"step": lambda self, action: (np.float32([0]), 0.0, False, {})}, "old Gym API.*Shimmy"),
        ({"reset": lambda self, **options: np.float32([0])}, "old Gym API.*Shimmy"),
        ({"reset": reset}, "old Gym API.*Shimmy"),
        ({"step": lambda self, action: (np.float32([0]), 0.0, False, False, None)}, "info must be a dict"),
        ({"reset": lambda self, **options: (np.float32([0]), [])}, "info must be a dict"),
        (
            {"step": lambda self, action: (np.float32([0]), None, False, False, {})},
            "reward None, which is not",
        ),
    ],
)
@pytest.mark.parametrize("limit", [None, 5])
def test_an_unsupported_api_is_reported(methods, message, limit):
    with pytest.raises(SpecError, match=message):
        RandomRollout(
            build_spec(register("Other", **methods), settings={"env.max_episode_steps": limit}).env
        ).run(5)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ([np.nan, 0, 0], "NaN observation"),
        (0.5, r"shape \(\), expected \(3,\)"),
        (None, "not numeric"),
    ],
)
def test_a_loaded_policy_rejects_an_invalid_observation(tmp_path, observation, message):
    train_run(tmp_path, "Pendulum-v1", steps=1, rollout=1, evaluation={"episodes": 1, "max_steps": 1})
    policy = load_policy(tmp_path)
    policy.act([0, 1, 0])
    with pytest.raises(InputError, match=f"at step 1 of the episode, act was given .*{message}"):
        policy.act(observation)


def register_clock_env(dtype):
    start = np.array([1_700_000_000], dtype)
    return register("Clock", space=Box(0, 2**62, (1,), dtype), values=(start, start + 30))


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_large_numbers_keep_their_precision_in_training_acting_and_export(tmp_path, dtype):
    summary = train_run(
        tmp_path, register_clock_env(dtype), FAST_PPO, module=NORMALIZED, copies=8, rollout=16, steps=1280
    )
    times = np.array([[1_700_000_000], [1_700_000_030]], dtype)
    export_onnx(checkpoint.locate_checkpoint(tmp_path), tmp_path / "policy.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": times})
    assert summary["evaluation"]["return"] == 8
    assert [load_policy(tmp_path).act(time) for time in times] == exported.tolist() == [0, 1]


@pytest.mark.parametrize(
    "before", [[], ["frame_stack"], ["flatten"], [{"type": "clip_observations", "high": 1e12}]]
)
def test_large_numbers_keep_their_precision_in_replay(before):
    module = {"connectors": [*before, "normalize_observations"]}
    rig = Rig(
        register_clock_env(np.float64), {"type": "dqn", "warmup": 0, "updates": 1}, module=module, rollout=32
    )
    rig.run_iteration()
    replay = rig.learner.source.replay
    stored = replay.read_windows(replay.usable.nonzero()[0], 1).observation["observation"]
    assert stored.unique().tolist() == [1_700_000_000, 1_700_000_030]


def test_float64_without_a_normalizer_is_stored_as_float32():
    assert (
        build_model(register_clock_env(np.float64), "dqn")
        .pipelines.modules["default"]
        .stored_spaces.parts["observation"]
        .dtype
        == "f4"
    )


def test_small_float64_observations_export_as_float32(tmp_path):
    env = register(
        "Doubles", space=Box(-9, 9, (2,), np.float64), values=(np.array([1.0, 7]), np.array([2.0, 7]))
    )
    train_run(tmp_path, env, module=NORMALIZED, rollout=16, steps=16)
    export_onnx(checkpoint.locate_checkpoint(tmp_path), tmp_path / "policy.onnx")
    assert onnxruntime.InferenceSession(tmp_path / "policy.onnx").get_inputs()[0].type == "tensor(float)"


@given(
    st.sampled_from([np.float16, np.float32, np.float64]),
    st.floats(-1e4, 1e4),
    st.floats(0, 10),
    st.sampled_from([-3.0, -1.0, 0.3, 1.0, 3.0]),
)
def test_every_action_lies_in_its_box(dtype, low, width, output):
    space = Box(np.array([low], dtype), np.array([low + width], dtype), dtype=dtype)
    assert space.contains(RescaleActions(Spaces({}, space))(np.float32([[output]]))[0].astype(dtype))


@pytest.mark.parametrize(
    ("shape", "channels", "expected_shape"),
    [
        ((3, 6, 7), "auto", (6, 7, 3)),
        ((6, 7, 3), "auto", (6, 7, 3)),
        ((3, 3, 9), "auto", (3, 3, 9)),
        ((3, 6, 7), "last", (3, 6, 7)),
        ((12, 6, 7), "first", (6, 7, 12)),
        ((3, 12, 12), "last", (3, 12, 12)),
    ],
)
def test_the_channel_axis_is_detected_or_configured(shape, channels, expected_shape):
    env = register("Grid", space=Box(0, 1, shape), values=[np.zeros(shape, np.float32)] * 2)
    (space,) = (
        build_model(env, settings={"env.channels": channels}).learners["default"].spaces.inputs.values()
    )
    assert space.shape == expected_shape


def test_a_cube_configured_as_channels_first_is_transposed():
    cube = np.float32(np.arange(8).reshape(2, 2, 2))
    env = register("Cube", space=Box(0, 9, (2, 2, 2)), values=[cube] * 2)
    observations = (
        Rig(env, rollout=1, settings={"env.channels": "first"})
        .collect_experience()
        .observation["observation"]
    )
    assert observations[0, 0, 0, 0].tolist() == [0, 4]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (KeyError("cfg"), "KeyError: 'cfg'"),
        (AssertionError(), "AssertionError"),
        (TypeError("bad"), "TypeError: bad.*"),
    ],
)
def test_a_constructors_error_keeps_its_file_and_line(error, message):
    def raise_error(self):
        raise error

    line = raise_error.__code__.co_firstlineno + 1
    with pytest.raises(SpecError, match=rf"env.id: {message} \(test_env_outputs.py, line {line}\)"):
        build_model(register("Broken", Signal, __init__=raise_error))
