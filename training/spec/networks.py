"""The spec models of a module's networks: an encoder, an optional memory, and a head."""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, model_validator

from training.core.errors import refusal
from training.spec import limits
from training.spec.base import CaseInsensitive, Choice, OneOf, Settings, Switch, setting
from training.spec.layers import Activation, HiddenLayers, OutputLayer
from training.spec.scalars import IdentitySerializer, Positive, Real, SmallCount, Width

Sizes = Annotated[list[Width], Field(max_length=limits.LAYERS)]

_SIZE, _SIZE_PAIR = TypeAdapter[int](SmallCount), TypeAdapter(tuple[SmallCount, SmallCount])


def _parse_extent(value: Any) -> int | tuple[int, int]:
    if isinstance(value, str) and len(sides := re.split(r"[xX*\N{MULTIPLICATION SIGN}]", value)) > 1:
        value = sides
    if not isinstance(value, list | tuple):
        return _SIZE.validate_python(value)
    if len(value) != 2:
        raise refusal("must be one size, or a height and a width such as 3x5")
    return _SIZE_PAIR.validate_python(value)


Extent = Annotated[
    int | tuple[int, int],
    PlainValidator(_parse_extent, json_schema_input_type=SmallCount | tuple[SmallCount, SmallCount]),
    IdentitySerializer,
]


class Filter(NamedTuple):
    channels: Width
    kernel: Extent
    stride: Extent
    padding: Annotated[Literal["same", "valid"], CaseInsensitive] = "same"


class TransposedFilter(NamedTuple):
    channels: Width
    kernel: Extent
    stride: Extent


def _require_length(form: str, *lengths: int) -> BeforeValidator:
    def check_length(value: Any) -> Any:
        if not isinstance(value, list | tuple) or len(value) not in lengths:
            raise refusal(f"a layer must be {form}")
        return value

    return BeforeValidator(check_length)


class EncoderSpec(Choice):
    """Base class of an encoder's settings.

    The code that `@implements` a subclass takes `(spec, spaces by observation key, style)`. It returns an `Encoder`,
    which maps observations to features of shape `[rows, size]`.
    """


class AutoEncoder(EncoderSpec):
    """A CNN for each image and an MLP for the other observations, with the learner's default sizes."""

    type: Literal["auto"] = "auto"


class MLPEncoder(EncoderSpec, HiddenLayers):
    """Fully connected layers over the flattened observation."""

    type: Literal["mlp"] = "mlp"
    hidden: Sizes = setting(
        [64, 64], "The size of each hidden layer (SB3: net_arch). An empty list passes the input through."
    )


class CNNEncoder(EncoderSpec, HiddenLayers):
    """Convolutions over an image (height, width, channels), then optional fully connected layers."""

    type: Literal["cnn"] = "cnn"
    filters: list[
        Annotated[
            Filter,
            _require_length("[channels, kernel, stride], with same or valid as an optional fourth", 3, 4),
        ]
    ] = setting(
        [[16, 4, 2], [32, 4, 2], [64, 4, 2]],
        "Layers of [channels, kernel, stride, padding]. Kernel and stride may be [height, width].",
        min_length=1,
        max_length=limits.LAYERS,
    )
    hidden: Sizes = setting([], "The sizes of the fully connected layers after the convolutions.")
    activation: Activation = setting("relu", "The activation function after each layer.")


KeyEncoder = Annotated[EncoderSpec, OneOf(EncoderSpec, excluded_types=("per_key",))]


class PerKeyEncoder(EncoderSpec):
    """A separate encoder for each key of a Dict or Tuple observation. Their features are concatenated."""

    type: Literal["per_key"] = "per_key"
    keys: dict[str, KeyEncoder] = setting(
        {},
        "Encoders by observation key, with dots between nested keys. Unlisted images use the automatic CNN.",
    )
    rest: KeyEncoder = setting("auto", "The encoder for the concatenation of the remaining vectors.")


class MemorySpec(Choice):
    """Base class of a recurrent layer's settings.

    The code that `@implements` a subclass takes `(spec, input size, style)` and returns a `Memory`.
    """

    size: Width = setting(64, "The size of the hidden state (SB3: lstm_hidden_size).")
    sequence: SmallCount = setting(16, "The sequence length for truncated backpropagation through time.")


class LSTMMemory(MemorySpec):
    """Long short-term memory."""

    type: Literal["lstm"] = "lstm"


class GRUMemory(MemorySpec):
    """A gated recurrent unit."""

    type: Literal["gru"] = "gru"


class HeadSpec(Choice):
    """Base class of a head's settings.

    The code that `@implements` a subclass takes `(spec, input size, output size, style)` and returns an `nn.Module`.
    """


class MLPHead(HeadSpec, HiddenLayers):
    """Optional fully connected layers, then the output layer."""

    type: Literal["mlp"] = "mlp"
    hidden: Sizes = setting([], "The sizes of additional hidden layers after the encoder and the memory.")
    activation: Activation = setting("relu", "The activation function after each hidden layer.")
    output: OutputLayer = setting({}, "The output layer.", advanced=True)


class Decoder(HiddenLayers):
    """A transposed CNN that reconstructs the observed image, as an auxiliary loss."""

    weight: Positive = setting(1.0, "The coefficient of the mean squared reconstruction error.")
    channels: Width = setting(
        32, "Channels of the initial feature map, which a fully connected layer computes from the features."
    )
    filters: list[Annotated[TransposedFilter, _require_length("[channels, kernel, stride]", 3)]] | None = (
        setting(
            None,
            "Layers of [channels, kernel, stride]. Each upsamples by its stride, and the last must have the "
            "image's channels. Defaults to two layers of stride 2.",
            min_length=1,
            max_length=limits.LAYERS,
        )
    )
    activation: Activation = setting("relu", "The activation function after each layer except the last.")
    key: str | None = setting(
        None, "The observation key of the image to reconstruct, if there are several.", advanced=True
    )


def _apply_default_type(value: Any) -> Any:
    untyped = isinstance(value, dict) and all(str(key).lower() != "type" for key in value)
    return {"type": "mlp", **value} if untyped else value


Encoder = Annotated[EncoderSpec, OneOf(EncoderSpec), BeforeValidator(_apply_default_type)]
Head = Annotated[HeadSpec, OneOf(HeadSpec), BeforeValidator(_apply_default_type)]
Memory = Annotated[MemorySpec, OneOf(MemorySpec)]


class NetworkSpec(Settings):
    """A module's networks. The policy and the critic are separate unless `shared` is set."""

    encoder: Encoder = setting(
        "auto", "Maps the observation to features (SB3: the features extractor and net_arch)."
    )
    memory: Memory | None = setting(
        None, "A recurrent layer after the encoder, as in RecurrentPPO. For PPO and TRPO."
    )
    head: Head = setting("mlp", "Maps the features to the action distribution, or to DQN's Q values.")
    critic_encoder: Encoder | None = setting(
        None, "The critic's encoder. Defaults to the architecture of the policy's encoder.", advanced=True
    )
    critic_head: Head = setting("mlp", "Maps the critic's features to a value.", advanced=True)
    shared: bool = setting(
        False,
        "Share one encoder, memory and optimizer between the policy and the critic. For PPO.",
        advanced=True,
    )
    decoder: Annotated[Decoder | None, Switch] = setting(
        None, "Reconstructs the observed image, as an auxiliary loss.", advanced=True
    )
    log_std: Real = setting(
        0.0, "The initial log standard deviation of a Gaussian policy (SB3: log_std_init).", advanced=True
    )

    @model_validator(mode="after")
    def _check_shared_encoder(self) -> Self:
        if self.shared and self.critic_encoder:
            raise refusal("must be unset when shared is true", "critic_encoder")
        return self
