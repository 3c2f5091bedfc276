"""Stores parameters in one contiguous vector."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class FlatParameters:
    """Makes the parameters views of one vector, so that an optimizer step takes only a few operations."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters = list(parameters)
        sizes = [parameter.numel() for parameter in self.parameters]
        self.vector = self.parameters[0].new_empty(sum(sizes))
        if not self.vector.is_meta:
            for parameter, view in zip(self.parameters, self.vector.split(sizes), strict=True):
                parameter.data = view.view_as(parameter).copy_(parameter.data)


def flush_subnormals(average: Tensor) -> None:
    """Zero tiny values in place. A dead unit's moving averages would decay into subnormal floats, which are slow."""
    torch.ops.aten.hardshrink.out(average, 1e-30, out=average)
