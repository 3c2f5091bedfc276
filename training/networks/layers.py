"""Sequences of layers, each with an optional LayerNorm and an activation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import nn

from training.core.errors import prefix_error_path, refusal
from training.core.registry import build_from_spec, implements
from training.networks import kernels
from training.networks.renorm import BatchRenorm
from training.spec import layers as specs
from training.spec import limits
from training.spec.base import Choice

LAYER_NORM_EPS = 1e-3

Shape = tuple[int, ...]


@dataclass
class ParameterBudget:
    """Counts a run's parameters before they are allocated, and enforces the limits."""

    parameter_count: int = 0

    def add_parameter_count(self, parameters: int, output: Shape) -> None:
        self.parameter_count += parameters
        if self.parameter_count > limits.PARAMETERS:
            raise refusal(
                f"this layer brings the run to {self.parameter_count:,} parameters; the limit is {limits.PARAMETERS:,}"
            )
        if math.prod(output) > limits.LAYER_OUTPUT:
            raise refusal(
                f"this layer outputs {math.prod(output):,} values; the limit is {limits.LAYER_OUTPUT:,}"
            )


@dataclass(frozen=True)
class Style:
    """The defaults that a learner chooses for layer settings which the spec leaves unset.

    Attributes:
        on_policy: If true, networks default to small tanh layers with orthogonal weights. If false, they default
            to wide ReLU layers with PyTorch's initialization.
        output_gain: The orthogonal gain of an output layer.
        batch_norm: Whether batch renormalization precedes every dense layer.
        precision: The `runtime.precision` of a network that trains, whose kernels then depend on the batch size.
            With None, as for an export, the layers are PyTorch's own.
        budget: The run's parameter counter, to which `Stack` adds each layer.
    """

    on_policy: bool = True
    output_gain: float = 1.0
    batch_norm: bool = False
    budget: ParameterBudget = field(default_factory=ParameterBudget)
    precision: str | None = None


def _call_with_settings(function: Callable[..., Any], spec: Choice, *arguments: Any) -> Any:
    return function(*arguments, **spec.model_dump(exclude={"type"}))


_TORCH_FUNCTIONS: dict[type[Choice], Callable[..., Any]] = {
    specs.Linear: nn.Identity,
    specs.Tanh: nn.Tanh,
    specs.ReLU: nn.ReLU,
    specs.LeakyReLU: nn.LeakyReLU,
    specs.ELU: nn.ELU,
    specs.GELU: nn.GELU,
    specs.SiLU: nn.SiLU,
    specs.Sigmoid: nn.Sigmoid,
    specs.Orthogonal: nn.init.orthogonal_,
    specs.XavierUniform: nn.init.xavier_uniform_,
    specs.XavierNormal: nn.init.xavier_normal_,
    specs.KaimingUniform: nn.init.kaiming_uniform_,
    specs.KaimingNormal: nn.init.kaiming_normal_,
    specs.Normal: nn.init.normal_,
    specs.Uniform: nn.init.uniform_,
    specs.Constant: lambda tensor, value: nn.init.constant_(tensor, value),
    specs.Zeros: nn.init.zeros_,
    specs.Ones: nn.init.ones_,
}
for _spec_class, _function in _TORCH_FUNCTIONS.items():
    implements(_spec_class)(partial(_call_with_settings, _function))


class Stack(nn.Sequential):
    """An `nn.Sequential` that tracks shapes, applies `style` and reports its layers to the network diagram.

    Args:
        shape: The input shape, without the batch axis.
        style: The layer defaults.

    Attributes:
        shape: The output shape of the layers added so far.
        rows: The label, output shape and parameter count of each layer.
    """

    def __init__(self, shape: Shape, style: Style) -> None:
        super().__init__()
        self.shape, self.style = shape, style
        self.rows: list[tuple[str, Shape, int]] = []

    @property
    def size(self) -> int:
        """The number of output values per row."""
        return math.prod(self.shape)

    def reshape(self, label: str, layer: nn.Module, shape: Shape) -> None:
        """Append `layer`, which has no parameters and whose output has `shape`."""
        self.append(layer)
        self.shape = shape
        self.rows.append((label, shape, 0))

    def add(
        self, label: str, make: Callable[[bool], Any], fan_in: int, shape: Shape, options: specs.OutputLayer
    ) -> None:
        """Append a layer with weights, followed by the LayerNorm and activation that `options` select.

        Args:
            label: The layer's name in the diagram.
            make: Creates the layer, given whether it has a bias.
            fan_in: The number of inputs of each output unit.
            shape: The output shape, with the units last.
            options: `HiddenLayers` for a hidden layer, or `OutputLayer` for an output layer.

        Raises:
            SpecError: The layer exceeds the limit on parameters or on output size.
        """
        hidden = isinstance(options, specs.HiddenLayers)
        has_layer_norm = isinstance(options, specs.HiddenLayers) and options.layer_norm
        parameters = shape[-1] * (fan_in + options.bias + 2 * has_layer_norm)
        self.style.budget.add_parameter_count(parameters, shape)
        layer = make(options.bias)
        self._initialize_weights(layer, options, math.sqrt(2) if hidden else self.style.output_gain)
        self.append(layer)
        if has_layer_norm:
            self.append(nn.LayerNorm(shape[-1], eps=LAYER_NORM_EPS))
            label += ", LayerNorm"
        if not isinstance(options.activation, specs.Linear):
            uses_fast_tanh = self.style.precision and type(options.activation) is specs.Tanh
            self.append(kernels.Tanh() if uses_fast_tanh else build_from_spec(options.activation))
            label += f", {options.activation.type}"
        self.shape = shape
        self.rows.append((label, shape, parameters))

    def _initialize_weights(self, layer: Any, options: specs.OutputLayer, gain: float) -> None:
        if layer.weight.is_meta:
            return
        defaults = (specs.Orthogonal(gain=gain), specs.Zeros()) if self.style.on_policy else (None, None)
        if weight_init := options.weight_init or defaults[0]:
            build_from_spec(weight_init, layer.weight.data)
        if options.bias and (bias_init := options.bias_init or defaults[1]):
            build_from_spec(bias_init, layer.bias.data)

    def add_dense(self, width: int, options: specs.OutputLayer) -> None:
        """Append a dense layer of `width` units. Raises `SpecError` as `add` does."""
        if self.style.batch_norm:
            self.style.budget.add_parameter_count(2 * self.size, self.shape)
            self.append(BatchRenorm(self.size))
            self.rows.append(("BatchRenorm", self.shape, 2 * self.size))
        precision = self.style.precision
        layer_class = partial(kernels.Dense, bf16=precision == "bf16") if precision else nn.Linear
        self.add(f"dense {width}", partial(layer_class, self.size, width), self.size, (width,), options)

    def add_hidden(self, sizes: list[int], options: specs.HiddenLayers) -> None:
        """Append a dense hidden layer for each width in `sizes`. Raises `SpecError` as `add` does."""
        for index, width in enumerate(sizes):
            with prefix_error_path("hidden", index):
                self.add_dense(width, options)
