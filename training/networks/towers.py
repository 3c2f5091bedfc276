"""Assembles trunks, heads, critics and decoders from a module's network spec."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from training.core.errors import format_suggestion, prefix_error_path, refusal
from training.core.registry import build_from_spec
from training.data.samples import MEMORY
from training.envs.spaces import STATE, Spaces, floats, get_input_scale, is_image
from training.networks import convolutions
from training.networks.encoders import Inputs, resolve_auto_encoder
from training.networks.layers import Shape, Stack, Style
from training.networks.memory import Memory
from training.ops.arrays import Parts
from training.spec.networks import Decoder, HeadSpec, MLPEncoder, MLPHead, NetworkSpec

ACTION = "@action"


class Trunk(nn.Module):
    """An encoder and an optional memory, whose state is the observation key `state_name`."""

    def __init__(self, network: NetworkSpec, inputs: Inputs, style: Style, *, critic: bool = False) -> None:
        super().__init__()
        self.inputs = inputs
        self.state_name = f"{MEMORY}_vf" if critic else MEMORY
        key = "critic_encoder" if critic and network.critic_encoder else "encoder"
        with prefix_error_path("network", key):
            self.encoder = build_from_spec(getattr(network, key), inputs, style)
        with prefix_error_path("network", "memory"):
            self.memory = (
                build_from_spec(network.memory, self.encoder.size, style) if network.memory else None
            )
        self.size: int = (self.encoder if self.memory is None else self.memory).size

    @property
    def state_sizes(self) -> dict[str, int]:
        return {} if self.memory is None else {self.state_name: self.memory.state_size}

    def forward(self, parts: Parts) -> tuple[Tensor, Parts]:
        """Return the features and the memory's next state. With fewer states than rows, the rows are sequences."""
        features = self.encoder(parts)
        if self.memory is None:
            return features, {}
        state = parts[self.state_name]
        outputs, state = self.memory(features.reshape(state.shape[0], -1, features.shape[1]), state)
        return outputs.flatten(0, 1), {self.state_name: state}


def build_policy_trunk(network: NetworkSpec, spaces: Spaces, style: Style) -> Trunk:
    return Trunk(network, {name: space for name, space in spaces.inputs.items() if name != STATE}, style)


def build_head(
    network: NetworkSpec,
    key: str,
    input_size: int,
    output_size: int,
    style: Style,
    gain: float,
    make: Callable[..., Any] = build_from_spec,
) -> nn.Module:
    with prefix_error_path("network", key):
        module = make(getattr(network, key), input_size, output_size, replace(style, output_gain=gain))
    if not hasattr(module, "size"):
        module.size = output_size
    return module


class Critic(nn.Module):
    """A state-value network. If `shared` is set, it is only a head on that trunk's features."""

    def __init__(self, network: NetworkSpec, spaces: Spaces, style: Style, shared: Trunk | None) -> None:
        super().__init__()
        self.trunk = None if shared else Trunk(network, spaces.inputs, style, critic=True)
        self.head = build_head(network, "critic_head", (shared or self.trunk).size, 1, style, 1.0)  # type: ignore[union-attr]

    def forward(self, features: Tensor) -> Tensor:
        return self.head(features).squeeze(1)


def with_hidden_layer(spec: HeadSpec) -> HeadSpec:
    if isinstance(spec, MLPHead) and not spec.hidden:
        return spec.model_copy(update={"hidden": [256]})
    return spec


class ActionCritic(nn.Module):
    """A Q-network for continuous actions.

    The action is concatenated to the input of an MLP encoder, or to the features of any other encoder. In the
    second case a head without hidden layers gets one, since the value would otherwise be linear in the action.

    Args:
        network: The network spec. `critic_encoder` (or else `encoder`) and `critic_head` are used.
        spaces: The module's observation and action spaces.
        width: The number of elements of one action.
        style: The layer defaults.
        atoms: The number of quantiles, or 1 for a plain Q-value.

    Raises:
        SpecError: `network` does not fit `spaces`, or exceeds a size limit.
    """

    def __init__(
        self, network: NetworkSpec, spaces: Spaces, width: int, style: Style, atoms: int = 1
    ) -> None:
        super().__init__()
        encoder = resolve_auto_encoder(network.critic_encoder or network.encoder, spaces.inputs, style)
        self.joins_features = not isinstance(encoder, MLPEncoder)
        inputs = spaces.inputs | ({} if self.joins_features else {ACTION: floats((width,))})
        self.trunk = Trunk(network, inputs, style, critic=True)
        if self.joins_features:
            network = network.model_copy(update={"critic_head": with_hidden_layer(network.critic_head)})
        features = self.trunk.size + width if self.joins_features else self.trunk.size
        self.head = build_head(network, "critic_head", features, output_size=atoms, style=style, gain=1.0)

    def forward(self, parts: Parts, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Q-values and the trunk's features for observations `parts` and `action` [rows, width].

        The Q-values have shape [rows], or [rows, atoms] if `atoms` is greater than 1.
        """
        features, _ = self.trunk(parts | {ACTION: action})
        head_input = torch.cat([features, action], dim=1) if self.joins_features else features
        return self.head(head_input).squeeze(1), features


class DiscreteActionCritic(nn.Module):
    """A Q-network for discrete actions, with one output per action."""

    joins_features = False

    def __init__(self, network: NetworkSpec, spaces: Spaces, style: Style) -> None:
        super().__init__()
        self.trunk = Trunk(network, spaces.inputs, style, critic=True)
        self.head = build_head(network, "critic_head", self.trunk.size, int(spaces.action.n), style, gain=1.0)

    def compute_all_values(self, parts: Parts) -> tuple[Tensor, Tensor]:
        features, _ = self.trunk(parts)
        return self.head(features), features

    def forward(self, parts: Parts, action: Tensor) -> tuple[Tensor, Tensor]:
        values, features = self.compute_all_values(parts)
        return values.gather(1, action).squeeze(1), features


class Reconstruction(nn.Module):
    """A decoder that reconstructs the trunk's input image from its features."""

    def __init__(self, spec: Decoder, trunk: Trunk, style: Style) -> None:
        super().__init__()
        images = {name: space for name, space in trunk.inputs.items() if is_image(space) and name != STATE}
        with prefix_error_path("network", "decoder"):
            if not images:
                raise refusal("a decoder needs an image, and the observation has none")
            self.name = next(iter(images)) if spec.key is None and len(images) == 1 else spec.key or ""
            if self.name not in images:
                raise refusal("name the image to reconstruct" + format_suggestion(self.name, images), "key")
            self.decoder = convolutions.build_decoder(spec, trunk.size, images[self.name].shape, style)
        self.scale, self.weight = get_input_scale(images[self.name]), spec.weight

    def forward(self, parts: Parts, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the images, scaled as the encoder scales them, and their reconstructions."""
        return parts[self.name].float() * self.scale, self.decoder(features)


class LayerRow(NamedTuple):
    part: str
    name: str
    shape: Shape
    parameters: int


def iter_layer_rows(module: nn.Module, part: str = "", prefix: str = "") -> Iterator[LayerRow]:
    """Yield a row per layer. A plugin module that does not consist of `Stack`s yields one row."""
    if isinstance(module, Stack):
        yield from (LayerRow(part, prefix + label, shape, count) for label, shape, count in module.rows)
    elif hasattr(module, "branches"):
        for name, branch in zip(module.names, module.branches, strict=True):  # type: ignore[arg-type]
            yield from iter_layer_rows(branch, part, f"{prefix}{name}: " if len(module.names) > 1 else prefix)  # type: ignore[arg-type]
    elif part in ("", "trunk"):
        for name, child in module.named_children():
            yield from iter_layer_rows(child, name, prefix)
        for name, parameter in module.named_parameters(recurse=False):
            yield LayerRow("head", name.replace("_", " "), tuple(parameter.shape), parameter.numel())
    elif isinstance(layers := getattr(module, "layers", None), Stack) and _count_parameters(
        layers
    ) == _count_parameters(module):
        yield from iter_layer_rows(layers, part, prefix)
    else:
        yield LayerRow(
            part, prefix + type(module).__name__, (getattr(module, "size", 0),), _count_parameters(module)
        )


def count_activations(network: nn.Module) -> int:
    """Count the values that the layers output per sample. In a plugin module, only `Stack`s are counted."""
    modules = list(network.modules())
    stacks = [module for module in modules if isinstance(module, Stack)]
    outputs = sum(math.prod(shape) for stack in stacks for _, shape, parameters in stack.rows if parameters)
    gates = sum(4 * module.size for module in modules if isinstance(module, Memory))
    return outputs + gates


def _count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
