"""Batch renormalization (Ioffe 2017), with CrossQ's settings."""

import torch
from torch import Tensor, nn

MOMENTUM, EPSILON = 0.01, 1e-3
WARM_UP = 100_000  # forward passes of standard batch normalization, until the running statistics are reliable
MAX_SCALE, MAX_SHIFT = 3.0, 5.0


class BatchRenorm(nn.Module):
    """In training mode, normalizes by the batch statistics and then corrects toward the running statistics."""

    mean: Tensor
    variance: Tensor
    passes: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.register_buffer("passes", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        running_std = (self.variance + EPSILON).sqrt()
        if not self.training:
            return (x - self.mean) * (self.weight / running_std) + self.bias
        mean = x.mean(0)
        centered = x - mean
        variance = centered.square().mean(0)
        std = (variance + EPSILON).sqrt()
        with torch.no_grad():
            is_warmed_up = self.passes > WARM_UP
            scale = torch.where(is_warmed_up, (std / running_std).clamp(1 / MAX_SCALE, MAX_SCALE), 1)
            shift = torch.where(
                is_warmed_up, ((mean - self.mean) / running_std).clamp(-MAX_SHIFT, MAX_SHIFT), 0
            )
            self.mean.lerp_(mean, MOMENTUM)
            self.variance.lerp_(variance, MOMENTUM)
            self.passes.add_(1)
        return centered * (self.weight * scale / std) + (self.weight * shift + self.bias)
