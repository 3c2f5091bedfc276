"""Convolutions and transposed convolutions. Every layer's input and output is [rows, height, width, channels]."""

import math
from functools import partial

from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from training.core.errors import prefix_error_path, refusal
from training.networks.layers import Shape, Stack, Style
from training.spec.layers import OutputLayer
from training.spec.networks import CNNEncoder, Decoder, Extent, Filter, TransposedFilter

Pair = tuple[int, int]

_MIN_BF16_ROWS = 32  # smaller batches, as in acting, stay in float32


def _to_pair(extent: Extent) -> Pair:
    return (extent, extent) if isinstance(extent, int) else extent


def _format_size(sizes: Shape) -> str:
    return "x".join(map(str, sizes))


class Conv(nn.Conv2d):
    """A convolution whose `padding` is the total per axis. If that is odd, the extra pixel is added at the end."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Pair,
        stride: Pair,
        padding: list[int],
        bias: bool,
        *,
        bf16: bool,
    ) -> None:
        super().__init__(inputs, outputs, kernel, stride, (padding[0] // 2, padding[1] // 2), bias=bias)
        self.bf16 = bf16
        self.end_padding = (0, 0, 0, padding[1] % 2, 0, padding[0] % 2)

    def forward(self, input: Tensor) -> Tensor:
        x = (pad(input, self.end_padding) if any(self.end_padding) else input).permute(0, 3, 1, 2)
        if not self.bf16 or len(x) < _MIN_BF16_ROWS:
            return super().forward(x).permute(0, 2, 3, 1)
        bias = None if self.bias is None else self.bias.bfloat16()
        output = conv2d(x.bfloat16(), self.weight.bfloat16(), bias, self.stride, self.padding)
        return output.float().permute(0, 2, 3, 1)


class TransposedConv(nn.ConvTranspose2d):
    """Multiplies height and width by the stride, like the gradient of a `same` convolution."""

    def __init__(self, inputs: int, outputs: int, kernel: Pair, stride: Pair, bias: bool) -> None:
        output_padding = (max(stride[0] - kernel[0], 0), max(stride[1] - kernel[1], 0))
        super().__init__(inputs, outputs, kernel, stride, output_padding=output_padding, bias=bias)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        x = super().forward(input.permute(0, 3, 1, 2))
        for axis, (kernel, stride) in enumerate(zip(self.kernel_size, self.stride, strict=True)):
            x = x.narrow(2 + axis, max(kernel - stride, 0) // 2, input.shape[1 + axis] * stride)
        return x.permute(0, 2, 3, 1)


def _add_conv(stack: Stack, layer: Filter, image: Shape, options: CNNEncoder) -> None:
    *sizes, inputs = stack.shape
    kernel, stride = _to_pair(layer.kernel), _to_pair(layer.stride)
    max_kernel = tuple(sizes) if layer.padding == "valid" else image[:2]  # padding lets deeper kernels fit
    if any(k > size for k, size in zip(kernel, max_kernel, strict=True)):
        raise refusal(
            f"the {_format_size(kernel)} kernel is larger than its {_format_size(tuple(sizes))} input"
        )
    axes = list(zip(sizes, kernel, stride, strict=True))
    output_sizes = [
        math.ceil(size / s) if layer.padding == "same" else (size - k) // s + 1 for size, k, s in axes
    ]
    padding = [max((o - 1) * s + k - size, 0) for o, (size, k, s) in zip(output_sizes, axes, strict=True)]
    stack.add(
        f"conv {layer.channels}, kernel {_format_size(kernel)}, stride {_format_size(stride)}, {layer.padding}",
        partial(Conv, inputs, layer.channels, kernel, stride, padding, bf16=stack.style.precision == "bf16"),
        inputs * math.prod(kernel),
        (*output_sizes, layer.channels),
        options,
    )


def build_cnn(spec: CNNEncoder, image: Shape, style: Style) -> Stack:
    stack = Stack(image, style)
    for index, layer in enumerate(spec.filters):
        with prefix_error_path("filters", index):
            _add_conv(stack, layer, image, spec)
    stack.reshape("flatten", nn.Flatten(), (stack.size,))
    stack.add_hidden(spec.hidden, spec)
    return stack


class Crop(nn.Module):
    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.height, self.width = height, width

    def forward(self, x: Tensor) -> Tensor:
        return x[:, : self.height, : self.width]


def build_decoder(spec: Decoder, features: int, image: Shape, style: Style) -> Stack:
    """Build the layers from features to an image: a dense layer, transposed convolutions and a crop."""
    height, width, channels = image
    filters = spec.filters or [TransposedFilter(16, 4, 2), TransposedFilter(channels, 4, 2)]
    if filters[-1].channels != channels:
        raise refusal(
            f"the last layer must have the image's {channels} channels", "filters", len(filters) - 1
        )
    upsampling = [math.prod(_to_pair(layer.stride)[axis] for layer in filters) for axis in (0, 1)]
    initial_shape = (math.ceil(height / upsampling[0]), math.ceil(width / upsampling[1]), spec.channels)
    stack = Stack((features,), style)
    with prefix_error_path("channels"):
        stack.add_dense(math.prod(initial_shape), spec)
    stack.reshape("reshape", nn.Unflatten(1, initial_shape), initial_shape)
    output_layer = OutputLayer(weight_init=spec.weight_init, bias_init=spec.bias_init)
    for index, layer in enumerate(filters):
        kernel, stride, inputs = _to_pair(layer.kernel), _to_pair(layer.stride), stack.shape[2]
        with prefix_error_path("filters", index):
            stack.add(
                f"transposed conv {layer.channels}, kernel {_format_size(kernel)}, stride {_format_size(stride)}",
                partial(TransposedConv, inputs, layer.channels, kernel, stride),
                inputs * math.prod(kernel),
                (stack.shape[0] * stride[0], stack.shape[1] * stride[1], layer.channels),
                output_layer if index == len(filters) - 1 else spec,
            )
    stack.reshape("crop", Crop(height, width), image)
    return stack
