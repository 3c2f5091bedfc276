"""The default normalizers on outliers, drifting scales, constant features and flags."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.helpers import build_model
from training.connectors.observations import EncodeObservations, NormalizeObservations
from training.connectors.rewards import NormalizeRewards
from training.data.columns import Experience
from training.envs.spaces import Spaces, floats
from training.spec import SpecError, connectors


class ObservationPipeline:
    """The default encoder and normalizer of one sub-environment."""

    def __init__(self, spaces, **settings):
        self.encoder = EncodeObservations(None, Spaces(spaces, None), precise=True)
        spec = connectors.ConnectorSpec.parse(connectors.DEFAULT_NORMALIZERS[0] | {"tolerance": 1} | settings)
        self.normalizer = NormalizeObservations(spec, self.encoder.spaces)

    def observe(self, **columns):
        row_count = len(next(iter(columns.values())))
        for start in range(0, row_count, 64):
            batch = {key: rows[start : start + 64] for key, rows in columns.items()}
            self.normalizer.observe(self.encoder.transform(batch), np.ones(min(64, row_count - start), bool))

    def transform(self, **columns):
        return self.normalizer.transform(self.encoder.transform(columns))


def draw_normal(row_count, mean=0.0, deviation=1.0):
    return np.random.default_rng(row_count).normal(mean, deviation, (row_count, 1)).astype(np.float32)


def make_trained_pipeline(rows, **settings):
    pipeline = ObservationPipeline({"x": floats(rows.shape[1:])}, **settings)
    pipeline.observe(x=rows)
    return pipeline


@given(st.floats(-1e9, 1e9), st.sampled_from([np.float32, np.float64]), st.booleans())
def test_a_feature_that_was_constant_is_ignored_in_any_unit(constant, dtype, as_tensor):
    convert = torch.as_tensor if as_tensor else np.asarray
    rows = np.column_stack([np.full(200, constant), draw_normal(200)]).astype(dtype)
    pipeline = ObservationPipeline({"x": floats((2,), dtype)})
    pipeline.observe(x=convert(rows))
    changed = np.array([[np.nextafter(rows[0, 0], np.inf), 0], [2 * constant + 1, 0]], dtype)
    assert pipeline.transform(x=convert(changed))["x"][:, 0].tolist() == [0, 0]


def test_rounding_errors_of_a_constant_are_not_amplified():
    rows = np.full((500, 1), 9.81, np.float32)
    rows[::100] += np.spacing(rows[::100])
    assert np.abs(make_trained_pipeline(rows).transform(x=rows)["x"]).max() < 1 / 32


def test_a_constant_feature_counts_once_it_varies():
    pipeline = make_trained_pipeline(np.full((2048, 1), 5e-6, np.float32))
    pipeline.observe(x=draw_normal(2048, 5e-6, 1e-6))
    low, high = pipeline.transform(x=np.float32([[4e-6], [6e-6]]))["x"].ravel()
    assert 2 < high - low < 10


@pytest.mark.parametrize(
    "space",
    [MultiBinary(5), floats((5,)), *(Box(0, 1, (5,), dtype) for dtype in ("f4", "f8", "i8", "u1", "?"))],
    ids=str,
)
def test_a_mask_passes_unchanged(space):
    masks = (np.arange(5) < np.resize([1, 2, 3, 4], 200)[:, None]).astype(space.dtype)
    pipeline = ObservationPipeline({"mask": space})
    pipeline.observe(mask=masks)
    expected = [[1, 1, 0, 0, 0], [0, 0, 0, 0, 1]]
    assert pipeline.transform(mask=np.array(expected, space.dtype))["mask"].tolist() == expected


@pytest.mark.parametrize("space", [MultiBinary(2), Box(0, 1, (2,), np.int64)], ids=str)
def test_a_binary_key_that_was_always_set_passes_unchanged(space):
    pipeline = ObservationPipeline({"mask": space})
    pipeline.observe(mask=np.ones((100, 2), space.dtype))
    assert pipeline.transform(mask=np.array([[1, 0]], space.dtype))["mask"].tolist() == [[1, 0]]


def test_a_one_hot_key_passes_unchanged_for_a_value_that_never_occurred():
    pipeline = ObservationPipeline({"cell": Discrete(3)})
    pipeline.observe(cell=np.resize([0, 0, 1], 100))
    assert pipeline.transform(cell=np.array([0, 2]))["cell"].tolist() == [[1, 0, 0], [0, 0, 1]]


def test_a_rare_flag_passes_unchanged_beside_a_standardized_fraction():
    rows = np.column_stack([np.arange(1024) == 700, np.resize([0.25, 0.75], 1024)]).astype(np.float32)
    actual = make_trained_pipeline(rows).transform(x=np.float32([[1, 0.75], [0, 0.25]]))["x"]
    assert actual.tolist() == [[1, 1], [0, -1]]


def test_excluded_keys_are_neither_standardized_nor_clipped():
    spaces = {"x": floats((1,)), "ids.unit": floats((1,), np.float64), "ids.team": floats((1,))}
    columns = {key: np.array([[100], [300]], space.dtype) for key, space in spaces.items()}
    pipeline = ObservationPipeline(spaces, exclude=["ids"])
    pipeline.observe(**columns)
    actual = {key: (rows.ravel().tolist(), rows.dtype) for key, rows in pipeline.transform(**columns).items()}
    assert actual == {"x": ([-1, 1], "f4"), "ids.unit": ([100, 300], "f4"), "ids.team": ([100, 300], "f4")}


def test_excluding_an_unknown_key_is_a_spec_error():
    with pytest.raises(SpecError, match=r"has no key 'masks'.*mask"):
        ObservationPipeline({"mask": floats((1,))}, exclude=["masks"])


def test_an_outlier_observation_leaves_the_scale():
    rows = draw_normal(2048)
    rows[400] = 1e9
    assert make_trained_pipeline(rows).transform(x=np.float32([[1]]))["x"] == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(("tolerance", "is_unchanged"), [(1, True), (0, False)])
def test_a_drift_within_the_tolerance_does_not_change_what_the_policy_sees(tolerance, is_unchanged):
    pipeline, probe = make_trained_pipeline(draw_normal(2048), tolerance=tolerance), np.float32([[0], [1]])
    before = pipeline.transform(x=probe)["x"]
    pipeline.observe(x=draw_normal(4096, mean=1, deviation=1.5))
    assert np.array_equal(pipeline.transform(x=probe)["x"], before) == is_unchanged


@pytest.mark.parametrize(
    ("learner", "setting", "expected"),
    [("ppo", "auto", 1), ("trpo", "auto", 0), ("dqn", "auto", 0), ("dqn", 2, 2)],
)
def test_the_automatic_tolerance_applies_to_ppo_alone(learner, setting, expected):
    module = {"connectors": [{"type": "normalize_observations", "tolerance": setting}]}
    (normalizer,) = (
        build_model("CartPole-v1", learner, module=module)
        .pipelines.modules["default"]
        .running_observation_connectors.values()
    )
    assert normalizer.tolerance == expected


@pytest.mark.parametrize("setting", ["often", -1])
def test_an_invalid_tolerance_gives_one_message(setting):
    with pytest.raises(SpecError, match=r"^[^\n]*tolerance: must be auto or a number of at least 0$"):
        build_model(module={"connectors": [{"type": "normalize_observations", "tolerance": setting}]})


def test_a_drift_beyond_the_tolerance_is_followed():
    pipeline, rows = make_trained_pipeline(draw_normal(2048)), draw_normal(4096, mean=5000, deviation=1000)
    pipeline.observe(x=rows)
    actual = pipeline.transform(x=rows)["x"]
    assert np.abs(actual).max() < 10 and actual.std() > 0.5


def test_statistics_stored_without_flags_standardize_every_feature_also_when_saved_again():
    stored = {"x": {"samples": 4096, "mean": np.array([0.5, 3.0]), "variance": np.array([0.25, 0.0])}}
    loaded, reloaded = (ObservationPipeline({"x": Box(0, 1, (2,))}) for _ in range(2))
    loaded.normalizer.load_state(stored)
    reloaded.normalizer.load_state(loaded.normalizer.state())
    assert reloaded.transform(x=np.float32([[0, 4]]))["x"].tolist() == [[-1, 10]]
    reloaded.observe(x=np.resize(np.float32([[0, 3], [1, 3]]), (512, 2)))
    assert reloaded.transform(x=np.float32([[0, 3]]))["x"].tolist() == [[-1, 0]]


def make_reward_normalizer(rewards, iteration_length=256, episode_length=None):
    normalizer = NormalizeRewards(connectors.NormalizeRewards(), Spaces({}, None))
    normalizer.gamma = 0.99
    observe_rewards(normalizer, rewards, iteration_length, episode_length)
    return normalizer


def observe_rewards(normalizer, rewards, iteration_length=256, episode_length=None):
    terminated = np.arange(1, len(rewards) + 1)[:, None] % (episode_length or np.inf) == 0
    for start in range(0, len(rewards), iteration_length):
        reward, ends = (column[start : start + iteration_length] for column in (rewards, terminated))
        normalizer.observe(Experience({}, None, None, reward, ends, ends & False, ends | True, {}))


def measure_gain(normalizer, difference=1.0):
    """Return the normalized difference between two rewards that are `difference` apart."""
    return np.ptp(normalizer.transform_steps(np.float64([0, difference]), np.zeros(2, bool)))


@pytest.mark.parametrize("iteration_length", [4, 256])
@pytest.mark.parametrize("episode_length", [None, 20])
@pytest.mark.parametrize("indices", [[0], [50], [1500], [2040], [50, 900, 1700]], ids=str)
def test_the_reward_scale_recovers_from_outliers(indices, episode_length, iteration_length):
    rewards = draw_normal(2048)
    expected = measure_gain(make_reward_normalizer(rewards, iteration_length, episode_length))
    rewards[indices] = -1e6
    actual = measure_gain(make_reward_normalizer(rewards, iteration_length, episode_length))
    assert expected / 4 < actual < expected * 4


@pytest.mark.parametrize("initial_scale", [1e-6, 1e-3, 1e3, 1e6])
def test_the_reward_scale_follows_a_lasting_change(initial_scale):
    normalizer = make_reward_normalizer(draw_normal(4096, deviation=initial_scale))
    observe_rewards(normalizer, draw_normal(2048))
    expected = measure_gain(make_reward_normalizer(draw_normal(2048)))
    assert expected / 4 < measure_gain(normalizer) < expected * 4


@pytest.mark.parametrize(("indices", "is_clipped"), [([3000], True), ([1000, 3000], False)])
def test_only_an_extreme_reward_that_has_not_recurred_is_clipped(indices, is_clipped):
    rewards = draw_normal(4096)
    rewards[indices] = -1e6
    normalizer = make_reward_normalizer(rewards)
    expected = 50 if is_clipped else 1e6 * measure_gain(normalizer)
    assert measure_gain(normalizer, -1e6) == pytest.approx(expected, rel=0.01)


def test_the_reward_scale_stays_when_a_solved_task_no_longer_terminates():
    normalizer = make_reward_normalizer(draw_normal(2048, 1, 1e-4), episode_length=20)
    before = measure_gain(normalizer)
    observe_rewards(normalizer, draw_normal(16384, 1, 1e-4))
    assert measure_gain(normalizer) < 4 * before


def test_a_loaded_reward_normalizer_recovers_from_an_outlier_at_once():
    trained, loaded = make_reward_normalizer(draw_normal(2048)), make_reward_normalizer(np.empty((0, 1)))
    loaded.load_state(trained.state())
    observe_rewards(loaded, draw_normal(512, deviation=1e6))
    assert measure_gain(loaded) > measure_gain(trained) / 4


def build_reward_normalizer(learner):
    model = build_model("CartPole-v1", learner, module={"connectors": ["normalize_rewards"]})
    return model.pipelines.modules["default"].named["normalize_rewards"]


@pytest.mark.parametrize(
    ("learner", "reward", "is_centered"), [("ppo", 1, False), ("ppo", -1, True), ("dqn", 1, True)]
)
def test_an_on_policy_critic_rates_unseen_states_no_higher_than_a_termination(learner, reward, is_centered):
    normalizer = build_reward_normalizer(learner)
    observe_rewards(normalizer, np.full((200, 1), reward, np.float32), episode_length=20)
    # The mean value is reward / (1 - 0.99 * 0.95).
    assert normalizer.raw_value(np.zeros(1)) == pytest.approx(is_centered * reward * 16.8067, abs=1e-3)
    episode = normalizer.transform_steps(np.float64([reward, reward]), np.array([False, True]))
    assert normalizer.raw_value(episode @ [1, 0.99]) == pytest.approx(1.99 * reward, abs=1e-4)


def test_a_critic_stored_with_centered_values_keeps_their_meaning():
    normalizer = build_reward_normalizer("ppo")
    steps = {"samples": 200, "mean": np.array([1, 0.05]), "variance": np.zeros(2)}
    returns = {"samples": 200, "mean": np.array(0.0), "variance": np.array(4.0)}
    normalizer.load_state({"steps": steps, "returns": returns})
    assert normalizer.raw_value(np.ones(1)) == pytest.approx(18.8067, abs=1e-3)
