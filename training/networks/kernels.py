"""Dispatches a dense layer's matmul and tanh to the fastest kernel for their size."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

MIN_LARGE_MATMUL_SIZE = 2**21  # multiplications, from which oneDNN's speed outweighs its call overhead
MIN_SIGMOID_TANH_SIZE = 2**14  # elements, from which computing tanh through sigmoid is faster


def is_onednn_faster(cpu_name: str, instruction_set: str) -> bool:
    """Return whether oneDNN is faster than MKL, which does not use AVX-512 on AMD processors."""
    return instruction_set == "AVX512" and "AMD" in cpu_name


USE_ONEDNN = is_onednn_faster(
    torch.cpu.get_capabilities()["cpu_name"], torch.backends.cpu.get_cpu_capability()
)

# Under `torch.func` the reference operations run, since vmap can batch them. Giving the functions below the
# `setup_context` that it requires would make torch inspect their signatures on every call.
_is_functorch_active: Callable[[], bool] = torch._C._are_functorch_transforms_active


def dense(x: Tensor, weight: Tensor, bias: Tensor | None, bf16: bool = False) -> Tensor:
    """Return `x @ weight.T + bias`. With `bf16`, a large matmul uses bfloat16 operands and returns float32."""
    if x.shape[0] * weight.numel() < MIN_LARGE_MATMUL_SIZE or x.dim() != 2:
        return linear(x, weight, bias)
    if bf16 and min(weight.shape) >= 32:  # narrow layers are inputs or outputs, and need float32
        output = linear(x.bfloat16(), weight.bfloat16()).float()
    elif x.is_cpu and USE_ONEDNN and not _is_functorch_active():
        output = _OneDNN.apply(x, weight)
    else:
        return linear(x, weight, bias)
    return output if bias is None else output.add_(bias)  # compilation fuses this with the activation


def tanh(x: Tensor) -> Tensor:
    is_traced = type(x) is not Tensor  # the compiler has its own approximation
    if x.numel() < MIN_SIGMOID_TANH_SIZE or is_traced or not x.is_cpu or _is_functorch_active():
        return x.tanh()
    return _SigmoidTanh.apply(x)


class Dense(nn.Linear):
    """An `nn.Linear` that calls `dense`."""

    def __init__(self, input_size: int, output_size: int, bias: bool, *, bf16: bool) -> None:
        super().__init__(input_size, output_size, bias)
        self.bf16 = bf16

    def forward(self, input: Tensor) -> Tensor:
        return dense(input, self.weight, self.bias, self.bf16)


class Tanh(nn.Tanh):
    """An `nn.Tanh` that calls `tanh`."""

    def forward(self, input: Tensor) -> Tensor:
        return tanh(input)


def run_onednn_matmul(x: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, None, "none", [], "")


# Inductor lowers oneDNN's matmul only for constant weights, but calls a custom operator unchanged.
_LIBRARY = torch.library.Library("gymdeck", "DEF")
_LIBRARY.define("wide_product(Tensor x, Tensor weight) -> Tensor")
_LIBRARY.impl("wide_product", run_onednn_matmul, "CPU")
_LIBRARY.impl("wide_product", lambda x, weight: x.new_empty(len(x), len(weight)), "Meta")


class _SigmoidTanh(torch.autograd.Function):
    """Computes tanh as 2 sigmoid(2x) - 1. On AMD processors MKL's tanh takes ten times as long as a sigmoid."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = (x + x).sigmoid_()
        ctx.save_for_backward(y.add_(y).sub_(1))
        return y

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward.default(grad_output, *ctx.saved_tensors)


class _OneDNN(torch.autograd.Function):
    """A float32 matmul on oneDNN. PyTorch's default, MKL, runs at half of its speed on AMD processors."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return run_onednn_matmul(x.contiguous(), weight)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x_grad, needs_weight_grad = ctx.needs_input_grad
        return (
            _OneDNN.apply(grad_output, weight.t()) if needs_x_grad else None,
            _OneDNN.apply(grad_output.t(), x.t()) if needs_weight_grad else None,
        )
