import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from webapp.metrics.statistics import compute_band, compute_estimate, compute_probability_of_improvement

scores = st.lists(st.integers(-1000, 1000), min_size=1, max_size=12)


def test_the_interquartile_mean_drops_a_quarter_from_each_end():
    values = [1000, 2, 3, -50, 4, 7, 0, 9]
    assert compute_estimate(values, "iqm").value == 4
    assert compute_estimate(values, "mean").value == 121.875


@pytest.mark.parametrize(("statistic", "cut"), [("mean", 0), ("iqm", 5)])
def test_interval_matches_a_reference_bootstrap(statistic, cut):
    random = np.random.default_rng(3)
    values = random.exponential(10, size=20)
    resampled = np.sort(random.choice(values, size=(50_000, 20)))[:, cut : 20 - cut].mean(axis=1)
    expected = np.quantile(resampled, [0.025, 0.975])
    assert compute_estimate(values, statistic)[1:] == pytest.approx(expected, abs=0.06 * np.ptp(expected))


@settings(derandomize=True, deadline=None)
@given(scores, st.sampled_from(["mean", "iqm"]))
def test_an_estimate_lies_in_its_interval_and_ignores_order(values, statistic):
    value, low, high = compute_estimate(values, statistic)
    assert min(values) - 1e-9 <= low <= value + 1e-9 <= high + 2e-9 <= max(values) + 3e-9
    assert compute_estimate(values[::-1], statistic) == (value, low, high)


def test_runs_of_unequal_length_and_spacing_align():
    dense, sparse = np.arange(0.0, 41, 10), np.array([15.0, 65])
    band = compute_band([(dense, dense), (sparse, 3 * sparse)], "mean", limit=100)
    assert band.x.tolist() == [0, 10, 15, 20, 30, 40, 65]
    assert band.runs.tolist() == [1, 1, 2, 2, 2, 2, 1]
    assert band.value.tolist() == [0, 10, 30, 40, 60, 80, 195]
    assert band.low.tolist() == [0, 10, 15, 20, 30, 40, 195]
    assert band.high.tolist() == [0, 10, 45, 60, 90, 120, 195]


def test_a_band_does_not_bridge_runs_that_never_overlap():
    early, late = np.arange(100.0), np.arange(900.0, 1000)
    band = compute_band([(early, early), (late, late)], "iqm", limit=20)
    assert len(band.x) == 20
    assert set(band.runs) == {1}
    assert band.value.tolist() == band.x.tolist()


def test_the_probability_of_improvement_counts_pairs_and_half_of_each_tie():
    assert compute_probability_of_improvement([1, 3, 5], [3, 4]).value == pytest.approx(2.5 / 6)
    assert compute_probability_of_improvement([5, 6], [1, 2]) == (1, 1, 1)
    same = compute_probability_of_improvement([1, 2, 3, 4], [1, 2, 3, 4])
    assert same.low < 0.2 < same.value == 0.5 < 0.8 < same.high


@settings(derandomize=True, deadline=None)
@given(scores, scores)
def test_the_two_probabilities_sum_to_one(first, second):
    forward, backward = (
        compute_probability_of_improvement(first, second),
        compute_probability_of_improvement(second, first),
    )
    assert forward.value + backward.value == pytest.approx(1)
