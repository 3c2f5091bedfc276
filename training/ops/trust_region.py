"""A natural-gradient step within a KL limit (Schulman et al. 2015), for any objective and KL divergence."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.autograd import grad

from training.core.errors import RunError
from training.ops import collectives
from training.ops.trees import get_leaves, map_leaves

_MIN_GRAD_NORM = 1e-12  # the step is skipped below this


class TrustRegionSettings(Protocol):
    @property
    def max_kl(self) -> float: ...
    @property
    def kl_slack(self) -> float: ...
    @property
    def cg_iterations(self) -> int: ...
    @property
    def cg_damping(self) -> float: ...
    @property
    def cg_tolerance(self) -> float: ...
    @property
    def line_search_steps(self) -> int: ...
    @property
    def backtrack(self) -> float: ...


class Solution(NamedTuple):
    x: Tensor
    residual: Tensor
    iterations: int


class TrustRegionResult(NamedTuple):
    result: Literal["taken", "refused", "skipped"]
    objective: float  # at the resulting parameters
    grad_norm: float
    cg_iterations: int = 0
    cg_residual: float = 0.0
    backtracks: int = 0


def solve_conjugate_gradient(
    product: Callable[[Tensor], Tensor], b: Tensor, iterations: int, tolerance: float
) -> Solution:
    """Solve A x = b for a symmetric positive definite A, until the squared residual is within `tolerance`."""
    x, residual, direction = torch.zeros_like(b), b, b
    squared_norm = b.dot(b)
    for iteration in range(iterations):
        matrix_direction = product(direction)
        curvature = direction.dot(matrix_direction)
        if curvature <= 0:  # A is singular along this direction
            return Solution(x, residual, iteration)
        step_size = squared_norm / curvature
        x, residual = x + step_size * direction, residual - step_size * matrix_direction
        previous, squared_norm = squared_norm, residual.dot(residual)
        if squared_norm <= tolerance:
            return Solution(x, residual, iteration + 1)
        direction = residual + (squared_norm / previous) * direction
    return Solution(x, residual, iterations)


def flatten_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def make_fisher_product[Outputs](
    parameters: Sequence[Tensor], outputs: Outputs, kl: Callable[[Outputs], Tensor]
) -> Callable[[Tensor], Tensor]:
    """Return the function v -> (the KL's Hessian in the parameters) v, where `outputs` is the KL's minimum.

    There the Hessian is J' H J, with J the outputs' Jacobian and H the Hessian in the outputs. J v is the
    derivative of the linear map u -> J' u. The graphs are built once and reused for every product.
    """
    tensors = get_leaves(outputs)
    probes = [torch.zeros_like(tensor, requires_grad=True) for tensor in tensors]
    parameter_gradient = flatten_tensors(
        grad(tensors, parameters, probes, create_graph=True, materialize_grads=True)
    )
    detached = map_leaves(lambda tensor: tensor.detach().requires_grad_(), outputs)
    kl_gradients = grad(kl(detached), get_leaves(detached), create_graph=True)

    def multiply_vector(vector: Tensor) -> Tensor:
        output_tangents = grad(parameter_gradient, probes, vector, retain_graph=True)
        hessian_products = grad(kl_gradients, get_leaves(detached), output_tangents, retain_graph=True)
        return flatten_tensors(
            grad(tensors, parameters, hessian_products, retain_graph=True, materialize_grads=True)
        )

    return multiply_vector


def apply_trust_region_step[Outputs](
    parameters: Sequence[Tensor],
    flat: Tensor,
    forward: Callable[[], Outputs],
    objective: Callable[[Outputs], Tensor],
    kl: Callable[[Outputs], Tensor],
    limits: TrustRegionSettings,
    heartbeat: Callable[[], None] = lambda: None,
) -> TrustRegionResult:
    """Increase `objective` subject to the limit on `kl` from the current outputs, or change nothing.

    `parameters` are views of the vector `flat`. `forward` computes the outputs from them. `heartbeat` is called
    between passes over the batch. If it raises, the parameters are unchanged. A gradient or a step that is not finite
    raises `RunError`.
    """
    outputs = forward()
    heartbeat()
    start = objective(outputs)
    gradient = collectives.all_reduce_mean(
        flatten_tensors(grad(start, parameters, retain_graph=True, materialize_grads=True))
    )
    norm = _require_finite(gradient, "policy gradient").norm().item()
    outcome = TrustRegionResult(
        "skipped", objective=collectives.all_reduce_mean(start).item(), grad_norm=norm
    )
    if outcome.grad_norm < _MIN_GRAD_NORM:
        return outcome

    heartbeat()
    fisher = make_fisher_product(parameters, outputs, kl)

    def multiply_damped(vector: Tensor) -> Tensor:
        heartbeat()
        return collectives.all_reduce_mean(fisher(vector)) + limits.cg_damping * vector

    # The direction x solves A x = g, for the Fisher matrix A and the gradient g.
    x, residual, iterations = solve_conjugate_gradient(
        multiply_damped, gradient, limits.cg_iterations, limits.cg_tolerance
    )
    curvature = _require_finite(x, "conjugate-gradient solution").dot(gradient - residual)  # x' A x
    outcome = outcome._replace(cg_iterations=iterations, cg_residual=residual.norm().item())
    if curvature <= 0:
        return outcome

    # The step at which the KL's quadratic model reaches the limit, shrunk until the true KL and objective agree.
    step = _require_finite(x * (2 * limits.max_kl / curvature).sqrt(), "trust-region step")
    initial_parameters = flat.clone()
    with torch.no_grad():
        for backtracks in range(limits.line_search_steps):
            heartbeat()
            flat.copy_(initial_parameters + limits.backtrack**backtracks * step)
            outputs = forward()
            new_objective, new_kl = collectives.all_reduce_mean(
                torch.stack([objective(outputs), kl(outputs)])
            ).tolist()
            if new_kl <= limits.kl_slack * limits.max_kl and outcome.objective < new_objective < torch.inf:
                return outcome._replace(result="taken", objective=new_objective, backtracks=backtracks)
            flat.copy_(initial_parameters)
    return outcome._replace(result="refused", backtracks=limits.line_search_steps)


def _require_finite(vector: Tensor, name: str) -> Tensor:
    if not vector.isfinite().all():
        raise RunError(f"the {name} is NaN or infinite")
    return vector
