"""Losses and statistics over rows. `weight` sums to 1 and is zero on padding.

Means use `Tensor.dot`, which accepts only two vectors of equal length, so a shape of (N, 1) cannot broadcast.
"""

import torch
from torch import Tensor

from training.ops import collectives


def compute_squared_error(prediction: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return torch.nn.functional.mse_loss(prediction, target, reduction="none").dot(weight)


def _get_reference(values: Tensor, weight: Tensor) -> Tensor:
    """Return one value that is not padding, without a read by the host."""
    return values.gather(0, weight.argmax(0, keepdim=True))


def standardize_values(values: Tensor, weight: Tensor) -> Tensor:
    """Return `values` with zero mean and unit variance over the rows of all ranks."""
    reference = _get_reference(values, weight)
    # Equal values give exact zeros, not amplified rounding.
    centered = values - (
        reference if collectives.get_world_size() == 1 else collectives.broadcast_object(reference.item())
    )
    centered = centered - collectives.all_reduce_mean(centered.dot(weight))
    return centered / (collectives.all_reduce_mean(centered.square().dot(weight)).sqrt() + 1e-8)


def compute_explained_variance(prediction: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Return 1 - Var(target - prediction) / Var(target), or NaN if the targets are constant."""

    def compute_variance(values: Tensor) -> Tensor:
        values = values - _get_reference(values, weight)
        return (values - values.dot(weight)).square().dot(weight)

    target_variance = compute_variance(target)
    return torch.where(
        target_variance > 1e-12, 1 - compute_variance(target - prediction) / target_variance, torch.nan
    )


def combine_dueling_streams(value: Tensor, advantage: Tensor) -> Tensor:
    """Return Q = V + A - mean(A), with the mean over each row's actions (Wang et al. 2016)."""
    return value + advantage - advantage.mean(dim=-1, keepdim=True)
