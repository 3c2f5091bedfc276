"""Encoders, which map an observation to features. Each is constructed from (spec, spaces by key, style)."""

import math
from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from training.connectors.observations import flatten_observation
from training.core.errors import format_suggestion, prefix_error_path, refusal
from training.core.registry import build_from_spec, implements
from training.envs.spaces import format_observation_spaces, get_input_scale, is_image
from training.networks.convolutions import build_cnn
from training.networks.layers import Stack, Style
from training.ops.arrays import Parts
from training.spec import networks as specs

Inputs = dict[str, Box]


class Encoder(nn.Module):
    """Base class of encoders, which map an observation to a feature vector.

    A subclass is constructed as `(spec, inputs, style)`, where `inputs` maps each observation key to its `Box`.
    Its `forward` takes a dict with a tensor of shape [rows, *space.shape] per key, and returns [rows, size].

    Attributes:
        size: The number of output features, which the constructor must set.
    """

    size: int

    @staticmethod
    def get_unsupported_reason(inputs: Inputs) -> str | None:
        """Return the reason why this encoder does not support the spaces in `inputs`, or None if it does."""
        return None


@implements(specs.MLPEncoder)
class MLP(Encoder):
    def __init__(self, spec: specs.MLPEncoder, inputs: Inputs, style: Style) -> None:
        super().__init__()
        self.scales = {name: get_input_scale(space) for name, space in sorted(inputs.items())}
        self.layers = Stack((sum(math.prod(space.shape) for space in inputs.values()),), style)
        self.layers.add_hidden(spec.hidden, spec)
        self.size = self.layers.size
        (name, space), *others = inputs.items()
        self._flat_key = name if not others and len(space.shape) == 1 and space.dtype == "float32" else None

    def forward(self, parts: Parts) -> Tensor:
        return self.layers(
            parts[self._flat_key] if self._flat_key else flatten_observation(parts, self.scales)
        )


class _ImageEncoder(Encoder):
    def __init__(self, spec: specs.CNNEncoder, name: str, space: Box, style: Style) -> None:
        super().__init__()
        self.name, self.scale, self.shape = name, get_input_scale(space), (*space.shape, 1)[:3]
        self.layers = build_cnn(spec, self.shape, style)
        self.size = self.layers.size

    def forward(self, parts: Parts) -> Tensor:
        image = parts[self.name].reshape(-1, *self.shape)
        return self.layers(image if image.is_floating_point() else image.float().mul_(self.scale))


class _ConcatEncoder(Encoder):
    """Concatenates the features of several encoders."""

    def __init__(self, branches: dict[str, Any]) -> None:
        super().__init__()
        self.names, self.branches = list(branches), nn.ModuleList(branches.values())
        self.size = sum(branch.size for branch in branches.values())

    def forward(self, parts: Parts) -> Tensor:
        features = [branch(parts) for branch in self.branches]
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)


def _build_branches(
    explicit_branches: dict[str, Any], inputs: Inputs, rest: specs.EncoderSpec, style: Style
) -> dict[str, Any]:
    """Return `explicit_branches`, plus the default CNN for each other image and `rest` for the other keys."""
    remaining = {name: space for name, space in sorted(inputs.items()) if name not in explicit_branches}
    images = {
        name: _ImageEncoder(_get_default_cnn(space), name, space, style)
        for name, space in remaining.items()
        if is_image(space)
    }
    vectors = {name: space for name, space in remaining.items() if name not in images}
    return (
        explicit_branches
        | images
        | ({", ".join(vectors): build_from_spec(rest, vectors, style)} if vectors else {})
    )


@implements(specs.CNNEncoder)
class CNN(_ConcatEncoder):
    """Builds a separate CNN for each image. Other observation keys get the default MLP."""

    def __init__(self, spec: specs.CNNEncoder, inputs: Inputs, style: Style) -> None:
        if reason := self.get_unsupported_reason(inputs):
            raise refusal(reason, "type")
        grids = {name: space for name, space in sorted(inputs.items()) if len(space.shape) in (2, 3)}
        images = {name: space for name, space in grids.items() if is_image(space)} or grids
        explicit_branches = {name: _ImageEncoder(spec, name, space, style) for name, space in images.items()}
        super().__init__(_build_branches(explicit_branches, inputs, specs.AutoEncoder(), style))

    @staticmethod
    def get_unsupported_reason(inputs: Inputs) -> str | None:
        if any(len(space.shape) in (2, 3) for space in inputs.values()):
            return None
        actual = format_observation_spaces(inputs)
        return f"a CNN needs an image (height, width, channels), and the observation is {actual}"


@implements(specs.PerKeyEncoder)
class PerKey(_ConcatEncoder):
    def __init__(self, spec: specs.PerKeyEncoder, inputs: Inputs, style: Style) -> None:
        explicit_branches = {}
        for name, encoder in sorted(spec.keys.items()):
            with prefix_error_path("keys", name):
                if name not in inputs:
                    raise refusal("the observation has no such key" + format_suggestion(name, inputs))
                explicit_branches[name] = build_from_spec(encoder, {name: inputs[name]}, style)
        with prefix_error_path("rest"):
            super().__init__(_build_branches(explicit_branches, inputs, spec.rest, style))

    @staticmethod
    def get_unsupported_reason(inputs: Inputs) -> str | None:
        return None if len(inputs) > 1 else "the observation has only one key"


def _get_default_cnn(image: Box) -> specs.CNNEncoder:
    if min(image.shape[:2]) >= 64:  # Mnih et al. 2015
        filters = [(32, 8, 4, "valid"), (64, 4, 2, "valid"), (64, 3, 1, "valid")]
        return specs.CNNEncoder.model_validate({"filters": filters, "hidden": [512]})
    return specs.CNNEncoder.model_validate({"filters": [(16, 3, 2), (32, 3, 2)], "hidden": [128]})


def resolve_auto_encoder(spec: specs.EncoderSpec, inputs: Inputs, style: Style) -> specs.EncoderSpec:
    """Resolve an `auto` encoder to an MLP if `inputs` has no image. Return any other spec unchanged."""
    if not isinstance(spec, specs.AutoEncoder) or any(map(is_image, inputs.values())):
        return spec
    return specs.MLPEncoder.model_validate(
        {} if style.on_policy else {"hidden": [256, 256], "activation": "relu"}
    )


@implements(specs.AutoEncoder)
def _build_auto_encoder(spec: specs.AutoEncoder, inputs: Inputs, style: Style) -> Encoder:
    resolved = resolve_auto_encoder(spec, inputs, style)
    return (
        _ConcatEncoder(_build_branches({}, inputs, spec, style))
        if resolved is spec
        else build_from_spec(resolved, inputs, style)
    )
