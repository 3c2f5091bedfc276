"""Returns and advantages."""

from typing import NamedTuple

import torch
from torch import Tensor

from training.ops.arrays import Array, namespace


class Trajectories(NamedTuple):
    """Each field is [time, slots]."""

    reward: Tensor
    value: Tensor
    next_value: Tensor  # after a truncation, that of the episode's final observation
    terminated: Tensor
    truncated: Tensor
    valid: Tensor  # an invalid row that precedes valid rows is marked as truncated


def compute_discounted_sums(values: Array, discounts: Array) -> Array:
    """Return x[t] = values[t] + discounts[t] * x[t + 1], with x zero after the end. Time is the first axis.

    The offset doubles on each pass (Hillis and Steele's scan), so T steps take log2(T) array operations.
    """
    xp = namespace(values)
    sums, offset = values, 1
    while offset < len(sums):
        end = len(sums) - offset
        sums = xp.concat([sums[:end] + discounts[:end] * sums[offset:], sums[end:]])
        discounts = xp.concat([discounts[:end] * discounts[offset:], discounts[end:]])
        offset *= 2
    return sums


def accumulate_discounted(values: Array, discounts: Array) -> Array:
    """Return x[t] = values[t] + discounts[t] * x[t - 1], which is `compute_discounted_sums` forward in time."""
    xp = namespace(values)
    sums, offset = values, 1
    while offset < len(sums):
        sums = xp.concat([sums[:offset], sums[offset:] + discounts[offset:] * sums[:-offset]])
        if 2 * offset < len(sums):
            discounts = xp.concat([discounts[:offset], discounts[offset:] * discounts[:-offset]])
        offset *= 2
    return sums


def compute_advantages(steps: Trajectories, gamma: Tensor, gae_lambda: Tensor) -> Tensor:
    """Return generalized advantage estimates (Schulman et al. 2016), as [time, slots].

    delta[t] = r[t] + gamma * V(next[t]) - V[t], and A[t] = delta[t] + gamma * lambda * A[t + 1].
    Termination drops V(next); a termination or a truncation drops A[t + 1]. A row that is not valid gives zero.
    """
    next_value = torch.where(steps.terminated, 0.0, steps.next_value)
    delta = torch.where(steps.valid, steps.reward + gamma * next_value - steps.value, 0.0)
    ended = steps.terminated | steps.truncated
    return compute_discounted_sums(delta, torch.where(ended, 0.0, gamma * gae_lambda))


def n_step_return(rewards: Tensor, steps: Tensor, terminated: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    """Return the discounted sum of each window's rewards and the discount of the next value, both [rows].

    `rewards` is [rows, n], padded with zeros where an episode ends within the window. `steps`, each window's length,
    and the boolean `terminated` are [rows]. `gamma` is a scalar. The discount is gamma ** steps, or 0 after a
    termination.
    """
    n = rewards.shape[1]
    if n == 1:
        return rewards.squeeze(1), torch.where(terminated, 0.0, gamma)
    powers = gamma ** torch.arange(n, device=rewards.device)
    return rewards.mv(powers), torch.where(terminated, 0.0, gamma**steps)
