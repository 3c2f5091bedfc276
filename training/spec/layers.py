"""The spec models of activations, initializers and layer options."""

from typing import Annotated, Literal

from pydantic import model_validator

from training.core.errors import refusal
from training.spec.base import Choice, OneOf, Settings, setting
from training.spec.scalars import NonNegative, Positive, Real


class ActivationSpec(Choice):
    """Base class of an activation function's settings.

    The function that `@implements` a subclass takes `(spec)` and returns an `nn.Module`.
    """


class Linear(ActivationSpec):
    """No activation."""

    type: Literal["linear"] = "linear"


class Tanh(ActivationSpec):
    """Hyperbolic tangent."""

    type: Literal["tanh"] = "tanh"


class ReLU(ActivationSpec):
    """max(x, 0)."""

    type: Literal["relu"] = "relu"


class LeakyReLU(ActivationSpec):
    """ReLU with a nonzero slope for negative inputs."""

    type: Literal["leaky_relu"] = "leaky_relu"
    negative_slope: NonNegative = setting(0.01, "The slope for negative inputs.")


class ELU(ActivationSpec):
    """Exponential linear unit."""

    type: Literal["elu"] = "elu"


class GELU(ActivationSpec):
    """Gaussian error linear unit."""

    type: Literal["gelu"] = "gelu"


class SiLU(ActivationSpec):
    """x * sigmoid(x), also called swish."""

    type: Literal["silu"] = "silu"


class Sigmoid(ActivationSpec):
    """The logistic function."""

    type: Literal["sigmoid"] = "sigmoid"


class InitialiserSpec(Choice):
    """Base class of a weight or bias initializer's settings.

    The function that `@implements` a subclass takes `(spec, tensor)` and fills the tensor in place.
    """


class _GainInitializer(InitialiserSpec):
    gain: Positive = setting(1.0, "The scaling factor of the weights.")


class Orthogonal(_GainInitializer):
    """A random orthogonal matrix. For weights only."""

    type: Literal["orthogonal"] = "orthogonal"


class XavierUniform(_GainInitializer):
    """Uniform, scaled by fan-in and fan-out. For weights only."""

    type: Literal["xavier_uniform"] = "xavier_uniform"


class XavierNormal(_GainInitializer):
    """Normal, scaled by fan-in and fan-out. For weights only."""

    type: Literal["xavier_normal"] = "xavier_normal"


class _Kaiming(InitialiserSpec):
    a: NonNegative = setting(0.0, "The negative slope of the activation that follows.")
    mode: Literal["fan_in", "fan_out"] = setting(
        "fan_in", "fan_in preserves the variance in the forward pass, and fan_out in the backward pass."
    )


class KaimingUniform(_Kaiming):
    """Uniform, scaled for ReLU. For weights only."""

    type: Literal["kaiming_uniform"] = "kaiming_uniform"


class KaimingNormal(_Kaiming):
    """Normal, scaled for ReLU. For weights only."""

    type: Literal["kaiming_normal"] = "kaiming_normal"


class Normal(InitialiserSpec):
    """Samples from a normal distribution."""

    type: Literal["normal"] = "normal"
    mean: Real = setting(0.0, "The mean.")
    std: NonNegative = setting(1.0, "The standard deviation.")


class Uniform(InitialiserSpec):
    """Samples uniformly between two bounds."""

    type: Literal["uniform"] = "uniform"
    a: Real = setting(0.0, "The lower bound.")
    b: Real = setting(1.0, "The upper bound.")

    @model_validator(mode="after")
    def _check_bounds(self) -> "Uniform":
        if self.a > self.b:
            raise refusal(f"must be at least the lower bound a ({self.a:g}), not {self.b:g}", "b")
        return self


class Constant(InitialiserSpec):
    """Fills the tensor with one value."""

    type: Literal["constant"] = "constant"
    value: Real = setting(0.0, "The value.")


class Zeros(InitialiserSpec):
    """All zeros."""

    type: Literal["zeros"] = "zeros"


class Ones(InitialiserSpec):
    """All ones."""

    type: Literal["ones"] = "ones"


Activation = Annotated[ActivationSpec, OneOf(ActivationSpec, name_only=True)]
WeightInitializer = Annotated[InitialiserSpec, OneOf(InitialiserSpec, name_only=True)]
_WEIGHT_ONLY_INITIALIZERS = (
    "orthogonal",
    "xavier_uniform",
    "xavier_normal",
    "kaiming_uniform",
    "kaiming_normal",
)
BiasInitializer = Annotated[
    InitialiserSpec, OneOf(InitialiserSpec, excluded_types=_WEIGHT_ONLY_INITIALIZERS, name_only=True)
]


class OutputLayer(Settings):
    """The last layer of a head. It has no layer normalization."""

    activation: Activation = setting("linear", "Applied to the layer's output.")
    bias: bool = setting(True, "Add a learned bias.", advanced=True)
    weight_init: WeightInitializer | None = setting(
        None,
        "The weight initializer. Defaults to orthogonal for PPO and TRPO, and otherwise to PyTorch's default.",
        advanced=True,
    )
    bias_init: BiasInitializer | None = setting(
        None,
        "The bias initializer. Defaults to zeros for PPO and TRPO, and otherwise to PyTorch's default.",
        advanced=True,
    )


class HiddenLayers(OutputLayer):
    """The options of a stack of layers."""

    activation: Activation = setting("tanh", "The activation function after each layer (SB3: activation_fn).")
    layer_norm: bool = setting(False, "Insert a LayerNorm between each layer and its activation.")
