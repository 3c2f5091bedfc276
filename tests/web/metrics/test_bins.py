import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from webapp.metrics import bins
from webapp.metrics.bins import COUNT, HIGH, LOW, STEP, VALUE

reports = st.lists(st.tuples(st.integers(1, 10**6), st.floats(-1e9, 1e9)), min_size=1, max_size=120)


def make_series(gaps_and_values):
    gaps, values = zip(*gaps_and_values, strict=True)
    steps = np.cumsum(gaps)
    return bins.from_points(np.column_stack([steps, steps / 100, values]))


def test_a_bin_holds_the_mean_and_the_extremes():
    downsampled = bins.downsample(make_series([(10, 1), (10, 3), (10, 9), (10, 5)]), 2)
    assert bins.as_columns(downsampled) == {
        "step": [15, 35],
        "seconds": pytest.approx([0.15, 0.35]),
        "value": [2, 7],
        "low": [1, 5],
        "high": [3, 9],
        "count": [2, 2],
    }


@settings(derandomize=True, deadline=None)
@given(reports, st.lists(st.integers(1, 60), min_size=1, max_size=3))
def test_repeated_downsampling_preserves_mean_and_extremes(reports, limits):
    original = downsampled = make_series(reports)
    for limit in limits:
        downsampled = bins.downsample(downsampled, limit)
    assert len(downsampled) <= min(limits)
    assert (np.diff(downsampled[:, STEP]) > 0).all()
    assert downsampled[:, COUNT].sum() == len(original)
    assert (downsampled[:, LOW].min(), downsampled[:, HIGH].max()) == (
        original[:, VALUE].min(),
        original[:, VALUE].max(),
    )
    mean = np.average(downsampled[:, VALUE], weights=downsampled[:, COUNT])
    assert mean == pytest.approx(original[:, VALUE].mean(), abs=1e-4)


def test_huge_values_do_not_overflow():
    assert bins.downsample(make_series([(1, 1.5e308)] * 4), 1)[0, VALUE] == 1.5e308


def test_cropping_keeps_a_neighbor_on_each_side():
    original = make_series([(10, 0)] * 10)
    assert bins.crop_to_range(original, "step", 35, 60)[:, STEP].tolist() == [30, 40, 50, 60, 70]
    assert bins.crop_to_range(original, "seconds", 0, 0.15)[:, STEP].tolist() == [10, 20]
