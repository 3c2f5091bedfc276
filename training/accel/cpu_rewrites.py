"""Graph rewrites that make Inductor's CPU kernels faster."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
import torch._inductor.test_operators  # defines `realize`
from torch import Tensor
from torch._inductor import inductor_prims
from torch.fx import Graph, Node

_MAX_UNROLLED_TERMS = 8  # of a dot product that is fused into the next elementwise kernel
_MAX_REDUCED_MULTIPLICATIONS = 2**15  # in a matrix product that costs less than a call of BLAS
_MAX_SCALAR_SIZE, _MIN_BROADCAST_SIZE = 8, 256  # elements

# A minimax approximation of tanh as x P(x^2) / Q(x^2), highest power first. The coefficients are Eigen's.
_TANH_SATURATION = 7.90531110763549805
_TANH_NUMERATOR = (
    *(-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08),
    *(1.48572235717979e-05, 6.37261928875436e-04, 4.89352455891786e-03),
)
_TANH_DENOMINATOR = (1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352518554385e-03)


def _store_tensor(tensor: Tensor) -> Tensor:
    """Store `tensor` contiguously. Inductor would otherwise recompute it for every element that reads it."""
    return inductor_prims.force_stride_order(tensor, torch.empty(tensor.shape, device="meta").stride())


def _decompose_mm(x: Tensor, y: Tensor) -> Any:
    """Express a narrow or small matmul elementwise, so that it is fused with the adjacent kernels."""
    (row_count, term_count), column_count = x.shape, y.shape[1]
    if x.dtype != torch.float32 or term_count == 0:
        return NotImplemented
    if term_count <= _MAX_UNROLLED_TERMS:
        first, *others = zip(_store_tensor(x).split(1, dim=1), _store_tensor(y).split(1), strict=True)
        return reduce(lambda total, factors: inductor_prims.fma(*factors, total), others, torch.mul(*first))
    if (
        row_count * term_count * column_count <= _MAX_REDUCED_MULTIPLICATIONS
        and x.stride(1) == y.stride(0) == 1
    ):
        return _store_tensor((_store_tensor(x).unsqueeze(1) * y.t()).sum(2))
    return NotImplemented


def _decompose_addmm(bias: Tensor, x: Tensor, y: Tensor, **scales: float) -> Any:
    """Decompose `addmm`, for which BLAS would first copy the bias into every row."""
    return NotImplemented if scales else x.mm(y) + bias


def _evaluate_polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    first, *others = (x.new_full((), coefficient) for coefficient in coefficients)
    return reduce(lambda total, coefficient: inductor_prims.fma(total, x, coefficient), others, first)


def approximate_tanh(x: Tensor) -> Any:
    """Return tanh(x) to a few units in the last place, with one division and no exponential."""
    if x.dtype != torch.float32:
        return NotImplemented
    x = x.clamp(-_TANH_SATURATION, _TANH_SATURATION)
    square = x * x
    return x * _evaluate_polynomial(_TANH_NUMERATOR, square) / _evaluate_polynomial(_TANH_DENOMINATOR, square)


DECOMPOSITIONS: dict[Any, Any] = {
    torch.ops.aten.mm.default: _decompose_mm,
    torch.ops.aten.addmm.default: _decompose_addmm,
    torch.ops.aten.tanh.default: approximate_tanh,
}


def materialize_scalars(graph: Graph) -> None:
    """Compute each scalar that is broadcast, such as Adam's bias correction, outside of the loop that reads it."""
    for node in [node for node in graph.nodes if node.op == "call_function"]:
        readers = [user for user in node.users if _count_elements(user) >= _MIN_BROADCAST_SIZE]
        if readers and 0 < _count_elements(node) <= _MAX_SCALAR_SIZE and node.all_input_nodes:
            with graph.inserting_after(node):
                stored = graph.call_function(torch.ops._inductor_test.realize.default, (node,))
            stored.meta["val"] = node.meta["val"]
            for reader in readers:
                reader.replace_input_with(node, stored)


def _count_elements(node: Node) -> int:
    return value.numel() if isinstance(value := node.meta.get("val"), Tensor) else 0
