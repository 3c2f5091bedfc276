"""Target networks."""

import copy
from itertools import groupby

from torch import Tensor, nn

from training.accel.flat_parameters import FlatParameters
from training.networks.modes import get_plugin_buffers


class Target:
    """A frozen copy, `network`, of the `online` network that `optimizer` trains. Parameters are paired by name.

    Buffers, such as BatchNorm's, are copied instead of averaged, because they already are running means.
    """

    def __init__(self, online: nn.Module, optimizer: FlatParameters) -> None:
        self.network = copy.deepcopy(online).requires_grad_(False)
        self._online, self._has_statistics = online, bool(get_plugin_buffers(online))
        self._vectors = _pair_vectors(self.network, online, optimizer)

    def follow(self, tau: Tensor) -> None:
        """Apply a Polyak update, target += tau * (online - target). `tau` is a scalar tensor."""
        for target, online in self._vectors:
            target.lerp_(online, tau)
        self._copy_statistics()

    def sync(self) -> None:
        """Apply a hard update: copy the online network's parameters and buffers."""
        for target, online in self._vectors:
            target.copy_(online)
        self._copy_statistics()

    def _copy_statistics(self) -> None:
        if self._has_statistics:
            for target, online in zip(
                get_plugin_buffers(self.network), get_plugin_buffers(self._online), strict=True
            ):
                target.copy_(online)


def _pair_vectors(
    target: nn.Module, online: nn.Module, optimizer: FlatParameters
) -> list[tuple[Tensor, Tensor]]:
    """Return (target, online) vectors for each contiguous range of `online`'s parameters in the optimizer."""
    names = {id(parameter): name for name, parameter in online.named_parameters()}
    pairs, start = [], 0
    for is_online, group in groupby(optimizer.parameters, key=lambda parameter: id(parameter) in names):
        parameters = list(group)
        end = start + sum(parameter.numel() for parameter in parameters)
        if is_online:
            target_parameters = FlatParameters(
                target.get_parameter(names[id(parameter)]) for parameter in parameters
            )
            pairs.append((target_parameters.vector, optimizer.vector[start:end]))
        start = end
    if not pairs:
        raise ValueError("`optimizer` must be the one that trains the target's online network")
    return pairs
