"""The built-in normalizers after `move_statistics`, compared with their NumPy path."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._pytree import tree_flatten, tree_map

import training.connectors  # noqa: F401 (registers the built-in connectors)
from tests.engine.fake_cuda import FakeCuda
from training.accel.program_builder import build_program
from training.accel.recording import record_step
from training.accel.runner import Runner
from training.core.registry import build_from_spec
from training.data.columns import Experience
from training.envs.spaces import Spaces, floats
from training.spec.connectors import ConnectorSpec

KEYS = {"single": floats((4,)), "double": floats((2,), np.float64), "mask": Box(0, 1, (2,))}
REWARD_TYPES = ["normalize_rewards", "scale_rewards", "clip_rewards"]
seeds = st.integers(0, 2**32 - 1)
scales = st.lists(st.sampled_from([0, 1e-4, 1, 1e4]), min_size=1, max_size=3)


def build_connector(connector_type, slots=4, gamma=0.99, pessimistic=True, **options):
    connector = build_from_spec(
        ConnectorSpec.parse({"type": connector_type, **options}), Spaces(KEYS, None, slots=slots)
    )
    connector.gamma, connector.pessimistic = gamma, pessimistic
    return connector


def draw_values(rng, shape, scale, outlier_rate):
    return np.where(rng.random(shape) < outlier_rate, -1e6, rng.normal(1 + scale, scale, shape))


def draw_observations(rng, row_count, scale=1, outlier_rate=0):
    constant, flag = np.full(row_count, 9.81), rng.random(row_count) < 0.1
    single = np.column_stack([constant, flag, draw_values(rng, (row_count, 2), scale, outlier_rate)])
    return {
        "single": single.astype(np.float32),
        "double": draw_values(rng, (row_count, 2), scale, outlier_rate) + np.array([0, 1e6]),
        "mask": np.ones((row_count, 2), np.float32),
    }


def draw_rollout(rng, shape, scale=1, outlier_rate=0, termination_rate=0.05):
    reward = draw_values(rng, shape, scale, outlier_rate).astype(np.float32)
    return reward, rng.random(shape) < termination_rate, rng.random(shape) < 0.02, np.ones(shape, bool)


def to_tensors(tree, device="cpu"):
    return tree_map(lambda array: torch.tensor(array, device=device), tree)


def apply_to_rollout(connector, rollout):
    experience = Experience({}, None, None, *rollout, {})
    connector(experience)
    return experience.reward


def observe_without_buffering(normalizer, observations):
    normalizer.observe(observations, np.ones(len(observations["mask"]), bool))
    if normalizer._buffer:
        normalizer._flush_buffer()


def assert_same_state(actual, expected, rtol=1e-7):
    (actual_leaves, actual_structure), (expected_leaves, expected_structure) = map(
        tree_flatten, (actual, expected)
    )
    assert actual_structure == expected_structure
    for actual_leaf, expected_leaf in zip(actual_leaves, expected_leaves, strict=True):
        assert type(actual_leaf) is type(expected_leaf)
        np.testing.assert_allclose(actual_leaf, expected_leaf, rtol=rtol, atol=1e-9, strict=True)


@settings(max_examples=25, deadline=None)
@given(seeds, scales, st.sampled_from([0, 0.002]), st.sampled_from([0, 0.3, 1]), st.integers(0, 3))
def test_observation_tensors_equal_numpy(seed, scales, outlier_rate, tolerance, move_index):
    rng = np.random.default_rng(seed)
    reference, normalizer = (build_connector("normalize_observations", tolerance=tolerance) for _ in range(2))
    for index, scale in enumerate(np.repeat(scales, 5)):
        observations = draw_observations(rng, rng.choice([1, 49, 600]), scale, outlier_rate)
        observe_without_buffering(reference, observations)
        if index < move_index:
            observe_without_buffering(normalizer, observations)
            continue
        normalizer.move_statistics("cpu", 8)
        normalizer.observe(to_tensors(observations), None)
        expected = reference.transform(observations)
        torch.testing.assert_close(normalizer.transform(to_tensors(observations)), to_tensors(expected))
        torch.testing.assert_close(normalizer.transform(observations), expected)
    assert_same_state(normalizer.state(), reference.state())
    assert normalizer.needs_doubles == reference.needs_doubles


@pytest.mark.parametrize("connector_type", REWARD_TYPES)
@settings(max_examples=25, deadline=None)
@given(
    seed=seeds,
    scales=scales,
    shape=st.sampled_from([(49, 1), (50, 3), (128, 2), (300, 1)]),
    outlier_rate=st.sampled_from([0, 0.002]),
    termination_rate=st.sampled_from([0, 0.05, 1]),
    gamma=st.sampled_from([0.9, 0.99, 1.0]),
    pessimistic=st.booleans(),
    move_index=st.integers(0, 5),
)
def test_reward_tensors_equal_numpy(
    connector_type, seed, scales, shape, outlier_rate, termination_rate, gamma, pessimistic, move_index
):
    rng = np.random.default_rng(seed)
    reference, connector = (build_connector(connector_type, shape[1], gamma, pessimistic) for _ in range(2))
    for index, scale in enumerate(np.repeat(scales, 14)):
        rollout = draw_rollout(rng, shape, scale, outlier_rate, termination_rate)
        expected = apply_to_rollout(reference, rollout)
        if index < move_index:
            apply_to_rollout(connector, rollout)
            continue
        connector.move_statistics("cpu", shape[0])
        torch.testing.assert_close(apply_to_rollout(connector, to_tensors(rollout)), torch.tensor(expected))
    assert_same_state(connector.state(), reference.state())
    torch.testing.assert_close(connector.transform_steps(*rollout[:2]), expected)
    np.testing.assert_allclose(connector.raw_value(np.ones(2)), reference.raw_value(np.ones(2)), rtol=1e-6)


def test_moving_counts_the_buffered_observations():
    rng, normalizer = np.random.default_rng(0), build_connector("normalize_observations")
    for row_count in (100, 1):
        normalizer.observe(draw_observations(rng, row_count), np.ones(row_count, bool))
    normalizer.move_statistics("cpu", 8)
    assert normalizer.moments["single"].samples == 101


class NormalizedStep:
    """A step that applies each traceable connector to one rollout."""

    def __init__(self, rollout_length, device="cpu", gamma=0.99):
        self.shape, self.device, self.rng = (rollout_length, 4), device, np.random.default_rng(0)
        types = ["normalize_observations", *REWARD_TYPES]
        self.connectors = [build_connector(connector_type, gamma=gamma) for connector_type in types]
        for connector in self.connectors:
            assert connector.is_traceable
            connector.move_statistics(device, rollout_length)

    def draw_arguments(self, scale=1):
        arguments = draw_observations(self.rng, 64, scale), draw_rollout(self.rng, self.shape, scale)
        return to_tensors(arguments, self.device)

    def get_state(self):
        return [connector.state() for connector in self.connectors]

    def __call__(self, observations, rollout):
        normalizer, *reward_connectors = self.connectors
        normalizer.observe(observations, None)
        rewards = tuple(apply_to_rollout(connector, rollout) for connector in reward_connectors)
        return normalizer.transform(observations), rewards


@pytest.mark.parametrize("rollout_length", [50, 128])
def test_the_recorded_key_depends_on_neither_statistics_nor_gamma(rollout_length):
    step, other = NormalizedStep(rollout_length), NormalizedStep(rollout_length, gamma=0.9)
    keys = {record_step(other, other.draw_arguments()).key}
    for _ in range(4):
        before = step.get_state()
        keys.add(record_step(step, step.draw_arguments()).key)
        assert_same_state(step.get_state(), before, rtol=0)
        step(*step.draw_arguments())
    assert len(keys) == 1


@pytest.mark.parametrize("rollout_length", [50, 128])
def test_a_step_on_a_gpu_makes_no_transfer(rollout_length):
    with FakeCuda() as cuda:
        step = NormalizedStep(rollout_length, "cuda")
        arguments = step.draw_arguments()
        cuda.counts.clear()
        step(*arguments)
        assert cuda.counts.total() == 0
        for connector in step.connectors:
            connector.load_state(connector.state())


def test_a_state_is_a_copy_and_loads_in_place():
    step = NormalizedStep(128)
    arguments = step.draw_arguments()
    step(*arguments)
    saved_state, storages = step.get_state(), record_step(step, arguments).state
    expected = step(*arguments)
    for connector, state in zip(step.connectors, saved_state, strict=True):
        connector.load_state(state)
    assert [t.data_ptr() for t in record_step(step, arguments).state] == [t.data_ptr() for t in storages]
    assert_same_state(step.get_state(), saved_state, rtol=0)
    torch.testing.assert_close(step(*arguments)[0], expected[0], rtol=0, atol=0)
    assert step.get_state()[1]["steps"]["samples"] == 2 * saved_state[1]["steps"]["samples"] == 1024


def test_the_step_maps_over_runs_with_different_discounts():
    steps = [NormalizedStep(50, gamma=gamma) for gamma in (0.9, 0.99)]
    recordings = [record_step(step, step.draw_arguments()) for step in steps]
    states = zip(*(recording.state for recording in recordings), strict=True)
    # Raises unless every run's results and updates agree with its eager step.
    build_program(recordings, fuse=False, stacked=[torch.stack(tensors) for tensors in states])


@pytest.mark.extended
def test_the_compiled_step_equals_the_eager_step():
    eager, step = NormalizedStep(50), NormalizedStep(50)
    compiled = Runner(compiled=True, on_fallback=lambda _, detail: pytest.fail(detail)).wrap(step)
    for scale in [0] * 3 + [1e4] * 6 + [1] * 20:
        arguments = eager.draw_arguments(scale)
        torch.testing.assert_close(compiled(*arguments), eager(*arguments))
    assert_same_state(step.get_state(), eager.get_state())
