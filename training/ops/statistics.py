"""Summary statistics and confidence intervals over an evaluation's episodes."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, pstdev, stdev

_Z = NormalDist().inv_cdf(0.975)
_T_QUANTILES = {
    1: 12.7062,
    2: 4.3027,
    3: 3.1824,
    4: 2.7764,
}  # for degrees of freedom where the series is inexact


def summarize_values(
    values: Sequence[float], *, may_be_rate: bool = True, sample_count: int | None = None
) -> dict[str, float | None]:
    """Return the `mean`, `std`, `min`, `max` and `count`, and the mean's 95% interval as `low` and `high`.

    For a single value, `std`, `low` and `high` are None.

    The interval is Student's. For a rate, which has only 0s and 1s, it is Wilson's: ten successes in ten
    episodes do not show that none can fail.

    If `values` holds repeats of only `sample_count` independent samples, the interval is based on that number,
    and the result has it as `samples`.
    """
    count, mean = len(values), fmean(values)
    sample_count = sample_count or count
    std = stdev(values) if count > 1 else None
    low = high = None
    if sample_count > 1:
        if may_be_rate and set(values) <= {0, 1}:
            low, high = _compute_wilson_interval(mean, sample_count)
        else:
            margin = _compute_t_quantile(sample_count - 1) * pstdev(values) / math.sqrt(sample_count - 1)
            low, high = mean - margin, mean + margin
    extremes = {"min": min(values), "max": max(values)}
    counts = {"count": count} | ({"samples": sample_count} if sample_count < count else {})
    return {"mean": mean, "std": std, "low": low, "high": high, **extremes, **counts}


def _compute_wilson_interval(rate: float, count: int) -> tuple[float, float]:
    weight = _Z**2 / count
    center = (rate + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return 0.0 if rate == 0 else center - margin, 1.0 if rate == 1 else center + margin


def _compute_t_quantile(degrees: int) -> float:
    """Return the 97.5% quantile of Student's t distribution, from the Cornish-Fisher series."""
    if degrees in _T_QUANTILES:
        return _T_QUANTILES[degrees]
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
        (79 * _Z**9 + 776 * _Z**7 + 1482 * _Z**5 - 1920 * _Z**3 - 945 * _Z) / 92160,
    )
    return _Z + sum(term / degrees**power for power, term in enumerate(terms, 1))
