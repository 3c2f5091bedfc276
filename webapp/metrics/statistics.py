"""Estimates over seeds, with 95% percentile-bootstrap intervals.

The interquartile mean and the probability of improvement are those of Agarwal et al. 2021, "Deep
Reinforcement Learning at the Edge of the Statistical Precipice". Resamples are seeded, so the intervals
are reproducible.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Statistic = Literal["mean", "iqm"]

RESAMPLE_COUNT = 1000
INTERVAL_QUANTILES = (0.025, 0.975)
ROUNDING_TOLERANCE = 1e-12  # bounds the rounding error of a float64 sum, relative to its terms


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Band(NamedTuple):
    x: Floats
    value: Floats
    low: Floats
    high: Floats
    runs: NDArray[np.int64]


def _compute_rank_weights(ranks: NDArray[np.int64], statistic: Statistic) -> Floats:
    """Return the weights of the sorted values for each row of `ranks`.

    Both statistics are such weighted sums.
    """
    size = ranks.shape[1]
    cut = size // 4 if statistic == "iqm" else 0
    retained_ranks = np.sort(ranks)[:, cut : size - cut]
    return np.array([np.bincount(row, minlength=size) for row in retained_ranks]) / retained_ranks.shape[1]


@lru_cache(maxsize=128)
def _compute_resample_weights(size: int, statistic: Statistic, seed: int = 0) -> Floats:
    return _compute_rank_weights(
        np.random.default_rng(seed).integers(size, size=(RESAMPLE_COUNT, size)), statistic
    )


def _compute_weighted_means(weights: Floats, values: Floats) -> Floats:
    """Return `weights @ values`, where each row of `weights` sums to 1.

    Values that cancel give exactly 0, and equal values give exactly that value.
    """
    means = weights @ values
    means[np.abs(means) <= ROUNDING_TOLERANCE * (weights @ np.abs(values))] = 0
    return means.clip(values.min(axis=0), values.max(axis=0))


def compute_mean(values: Sequence[float]) -> float:
    """Return the mean of `values`, which is exactly 0 if they cancel up to rounding error."""
    return _compute_weighted_means(np.full((1, len(values)), 1 / len(values)), np.array(values)).item()


def _compute_estimates(ordered: Floats, statistic: Statistic) -> Floats:
    """Return value, low and high as shape (3, columns).

    `ordered` has shape (runs, columns), sorted along axis 0.
    """
    size = len(ordered)
    value = _compute_weighted_means(_compute_rank_weights(np.arange(size)[None], statistic), ordered)
    resampled = _compute_weighted_means(_compute_resample_weights(size, statistic), ordered).T
    return np.vstack([value, np.quantile(np.sort(resampled), INTERVAL_QUANTILES, axis=1)])


def compute_estimate(scores: Sequence[float], statistic: Statistic) -> Estimate:
    return Estimate(*_compute_estimates(np.sort(scores)[:, None], statistic)[:, 0].tolist())


def compute_band(curves: Sequence[tuple[Floats, Floats]], statistic: Statistic, limit: int) -> Band:
    """Aggregate (x, y) curves at up to `limit` x positions. A curve counts only within its own x range."""
    x = np.unique(np.concatenate([x for x, _ in curves]))
    if len(x) > limit:
        x = x[np.linspace(0, len(x) - 1, limit).round().astype(int)]
    ordered = np.sort([np.interp(x, *curve, left=np.nan, right=np.nan) for curve in curves], axis=0)
    runs = np.isfinite(ordered).sum(axis=0)
    estimates = np.empty((3, len(x)))
    for size in np.unique(runs):  # NaN sorts last, so the first rows are the runs that reach a column
        estimates[:, runs == size] = _compute_estimates(ordered[:size, runs == size], statistic)
    value, low, high = estimates
    return Band(x, value, low, high, runs)


def compute_probability_of_improvement(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """Return the probability that a run of `first` scores above a run of `second`. A tie counts half."""
    wins = (np.sign(np.subtract.outer(first, second)) + 1) / 2
    rows, columns = (
        _compute_resample_weights(len(first), "mean"),
        _compute_resample_weights(len(second), "mean", seed=1),
    )
    low, high = np.quantile((rows @ wins * columns).sum(axis=1), INTERVAL_QUANTILES).clip(0, 1)
    return Estimate(float(wins.mean()), float(low), float(high))


def _compute_stratified_weights(strata: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Return the scores of all environments, and their weights of shape (1 + resamples, scores).

    Row 0 is the original sample. Runs are resampled within their environment, and all environments have equal
    weight.
    """
    weights = [
        np.vstack(
            [np.full(len(stratum), 1 / len(stratum)), _compute_resample_weights(len(stratum), "mean", seed)]
        )
        for seed, stratum in enumerate(strata)
    ]
    return np.concatenate(strata), np.hstack(weights) / len(strata)


def _with_interval(rows: Floats) -> Floats:
    return np.concatenate([rows[:1], np.quantile(rows[1:], INTERVAL_QUANTILES, axis=0)])


def compute_stratified_iqm(strata: Sequence[Floats]) -> Estimate:
    """Return the interquartile mean over `strata`, which holds one array of scores per environment."""
    scores, weights = _compute_stratified_weights(strata)
    order, cut = scores.argsort(), len(scores) // 4 / len(scores)
    inside = np.diff(weights[:, order].cumsum(axis=1).clip(cut, 1 - cut), prepend=cut)
    inside[inside < ROUNDING_TOLERANCE] = 0  # cumsum can miss a cut point by a rounding error
    means = _compute_weighted_means(inside / (1 - 2 * cut), scores[order])
    return Estimate(*_with_interval(means).tolist())


def compute_performance_profile(strata: Sequence[Floats], thresholds: Floats) -> Floats:
    """Return the fraction of runs that reach each threshold, as value, low and high of shape (3, thresholds)."""
    scores, weights = _compute_stratified_weights(strata)
    return _with_interval(weights @ (scores[:, None] >= thresholds))
