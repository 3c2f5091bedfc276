"""Downsamples metrics into bins. A bin keeps the mean, minimum and maximum of its reports, so spikes stay visible.

A series is an array of shape (bins, 6), in order of steps. A single report is a bin with a count of one.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Bins = NDArray[np.float64]
Axis = Literal["step", "seconds"]

COLUMNS = ("step", "seconds", "value", "low", "high", "count")
STEP, SECONDS, VALUE, LOW, HIGH, COUNT = range(len(COLUMNS))


def from_points(points: ArrayLike) -> Bins:
    """Return one bin per (step, seconds, value) point."""
    step, seconds, value = np.reshape(points, (-1, 3)).T
    return np.column_stack([step, seconds, value, value, value, np.ones(len(value))])


def downsample(bins: Bins, limit: int) -> Bins:
    """Return at most `limit` bins of equal width in steps.

    A series within the limit is returned unchanged.
    """
    if len(bins) <= limit:
        return bins
    edges = np.linspace(bins[0, STEP], bins[-1, STEP], limit, endpoint=False)
    starts = np.unique(np.searchsorted(bins[:, STEP], edges))
    count = np.add.reduceat(bins[:, COUNT], starts)
    weights = bins[:, COUNT] / np.repeat(count, np.diff(starts, append=len(bins)))
    step, seconds, value = (
        np.add.reduceat(bins[:, column] * weights, starts) for column in (STEP, SECONDS, VALUE)
    )
    low, high = np.minimum.reduceat(bins[:, LOW], starts), np.maximum.reduceat(bins[:, HIGH], starts)
    return np.column_stack([step, seconds, value.clip(low, high), low, high, count])


def crop_to_range(bins: Bins, axis: Axis, start: float, end: float) -> Bins:
    """Return the bins from `start` to `end`, plus one on each side so that a line reaches the chart's edges."""
    position = bins[:, COLUMNS.index(axis)]
    return bins[max(position.searchsorted(start) - 1, 0) : position.searchsorted(end, side="right") + 1]


def as_columns(bins: Bins) -> dict[str, list[float]]:
    return dict(zip(COLUMNS, bins.T.tolist(), strict=True))


def from_bytes(data: bytes | memoryview) -> Bins:
    return np.frombuffer(data).reshape(-1, len(COLUMNS))
