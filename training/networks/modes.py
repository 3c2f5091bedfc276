"""Switches networks between eval mode, their default, and training mode, which only a learner enters.

The only built-in layer that depends on the mode is `BatchRenorm`, so most networks are never switched.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from training.networks.renorm import BatchRenorm

_MODE_INDEPENDENT_LAYERS = (
    *(nn.Identity, nn.Tanh, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Sigmoid, nn.LayerNorm),
    *(nn.Linear, nn.Flatten, nn.Unflatten, nn.LSTMCell, nn.GRUCell, nn.ModuleList, nn.ModuleDict),
)


def get_plugin_layers(network: nn.Module) -> list[nn.Module]:
    """Return the modules that may draw random numbers or keep statistics, such as dropout and BatchNorm."""
    return [
        module
        for module in network.modules()
        if type(module) not in _MODE_INDEPENDENT_LAYERS
        and not type(module).__module__.startswith("training.")
    ]


def get_plugin_buffers(network: nn.Module) -> list[Tensor]:
    """Return the buffers of the network's plugin layers."""
    return [buffer for layer in get_plugin_layers(network) for buffer in layer.buffers(recurse=False)]


def _has_modes(network: nn.Module) -> bool:
    return bool(get_plugin_layers(network)) or any(
        isinstance(layer, BatchRenorm) for layer in network.modules()
    )


class TrainingMode:
    """A reusable context manager that puts `networks` in training mode, and in eval mode on exit.

    Create it once in a learner's constructor, and enter it around the forward pass of the network's loss.
    Arguments that are None, or have no layer that depends on the mode, are ignored.
    """

    def __init__(self, *networks: nn.Module | None) -> None:
        self._networks = [network for network in networks if network is not None and _has_modes(network)]

    def __enter__(self) -> None:
        for network in self._networks:
            network.train()

    def __exit__(self, *_: object) -> None:
        for network in self._networks:
            network.eval()


@contextmanager
def seed_dropout(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Seed torch from `rng` within the block, then restore the global state, which environments may use."""
    seed = int(rng.integers(2**63))
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
