"""The inputs of a gradient step. Every tensor has one row per sample, unless noted otherwise."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from training.ops.arrays import Array, Parts
from training.ops.distributions import Distribution


class OnPolicyBatch(NamedTuple):
    """A batch of rollout samples with their advantages and value targets.

    `observation` maps each observation key to a tensor [rows, ...]. With a recurrent network, the rows of each
    sequence are contiguous, and the keys of the recurrent state have one row per sequence.
    """

    observation: Parts
    action: Tensor  # [rows, action width]
    log_prob: Tensor  # [rows], of `action` under the behavior policy
    advantage: Tensor  # [rows]
    value_target: Tensor  # [rows], the lambda-return
    weight: Tensor  # [rows], for weighted means; sums to 1, and is 0 on padding
    old_policy: Distribution | None = None  # before the update; None unless `extend_batch` sets it
    old_value: Tensor | None = None  # [rows], before the update; None unless `extend_batch` sets it


class ReplayBatch(NamedTuple):
    """A batch of transitions from the replay buffer, each the start of a window of up to `n_step` steps.

    `observation` and `next_observation` map each observation key to a tensor [rows, ...].
    """

    observation: Parts
    action: Tensor  # [rows, action width]
    rewards: Tensor  # [rows, n_step], 0 past the window's end
    steps: Tensor  # [rows], the window's length
    terminated: Tensor  # [rows], whether the window ends in a termination
    next_observation: Parts  # the observation after the window's last step
    weight: Tensor  # [rows], for weighted means; includes the importance weights of prioritized replay
    noise: Tensor | None = None  # [rows, the learner's noise_width], standard normal


def to_tensor(array: Array, device: torch.device) -> Tensor:
    return (torch.from_numpy(array) if isinstance(array, np.ndarray) else array).to(device)


def to_tensors(arrays: Parts, device: torch.device) -> dict[str, Tensor]:
    return {name: to_tensor(array, device) for name, array in arrays.items()}
