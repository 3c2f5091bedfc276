"""Optimizers over one flat parameter vector.

The update rules match `torch.optim`, which a test verifies. They are reimplemented because a step must trace into one
graph with its learning rate as a tensor, and because creating the first `torch.optim` object takes over a second.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from training.accel.flat_parameters import FlatParameters, flush_subnormals
from training.core.registry import build_from_spec, implements
from training.ops import collectives
from training.ops.trust_region import flatten_tensors
from training.spec import learners as specs
from training.spec.scalars import Schedule, interpolate_schedule


class UpdateRule:
    """An update rule. `state` holds every tensor that it modifies, apart from the parameters."""

    def __init__(self, spec: Any, vector: Tensor) -> None:
        self.spec = spec
        self.state = self.create_state(vector)

    def create_state(self, vector: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def apply_gradient(self, vector: Tensor, gradient: Tensor, lr: Tensor) -> None:
        raise NotImplementedError


@implements(specs.Adam, specs.AdamW)
class Adam(UpdateRule):
    def create_state(self, vector: Tensor) -> dict[str, Tensor]:
        self._betas = vector.new_tensor([self.spec.beta1, self.spec.beta2], dtype=torch.float64)
        count = vector.new_zeros((), dtype=torch.float64)
        return {
            "count": count,
            "mean": vector.new_zeros(vector.shape),
            "square": vector.new_zeros(vector.shape),
        }

    def apply_gradient(self, vector: Tensor, gradient: Tensor, lr: Tensor) -> None:
        count, mean, square = self.state["count"], self.state["mean"], self.state["square"]
        if isinstance(self.spec, specs.AdamW):
            vector.mul_(1 - lr * self.spec.weight_decay)
        # The reciprocals of the bias corrections, which need double precision.
        first, second = (1 - self._betas ** count.add_(1)).float().reciprocal_().unbind()
        flush_subnormals(mean.lerp_(gradient, 1 - self.spec.beta1))
        flush_subnormals(square.lerp_(gradient * gradient, 1 - self.spec.beta2))
        vector.addcdiv_(mean * (lr * first), (square * second).sqrt_().add_(self.spec.eps), value=-1)


@implements(specs.RMSprop)
class RMSprop(UpdateRule):
    def create_state(self, vector: Tensor) -> dict[str, Tensor]:
        return {"square": vector.new_zeros(vector.shape)}

    def apply_gradient(self, vector: Tensor, gradient: Tensor, lr: Tensor) -> None:
        square = self.state["square"].lerp_(gradient * gradient, 1 - self.spec.alpha)
        vector.addcdiv_(gradient * lr, square.sqrt().add_(self.spec.eps), value=-1)


@implements(specs.SGD)
class SGD(UpdateRule):
    def create_state(self, vector: Tensor) -> dict[str, Tensor]:
        return {"velocity": vector.new_zeros(vector.shape)}

    def apply_gradient(self, vector: Tensor, gradient: Tensor, lr: Tensor) -> None:
        vector.sub_(lr * self.state["velocity"].mul_(self.spec.momentum).add_(gradient))


class Optimizer(FlatParameters):
    """An update rule with its learning rate schedule and gradient clipping.

    Args:
        parameters: The parameters to train, which become views of one flat vector.
        spec: The update rule's type and settings.
        lr: The learning rate, as a number or a schedule.
        clip: The maximum gradient norm, or 0 for no clipping.
        suffix: Appended to the metric names `lr` and `grad_norm`.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        spec: specs.OptimizerSpec,
        lr: Schedule,
        clip: float,
        suffix: str = "",
    ) -> None:
        super().__init__(parameters)
        self.kind, self.schedule, self.clip, self.suffix = spec.type, lr, clip, suffix
        self.rule: UpdateRule = build_from_spec(spec, self.vector)
        self.lr = self.vector.new_full((), interpolate_schedule(lr, 0))

    @classmethod
    def for_policy(cls, parameters: Iterable[nn.Parameter], spec: Any) -> "Optimizer":
        """Return an optimizer of `parameters` with the learner spec's `optimizer`, `lr` and `grad_clip`."""
        return cls(parameters, spec.optimizer, spec.lr, spec.grad_clip)

    @classmethod
    def for_critic(cls, parameters: Iterable[nn.Parameter], spec: Any) -> "Optimizer":
        """Return an optimizer of `parameters` with the `_vf` settings. A null one defaults to the policy's."""

        def get_setting(key: str) -> Any:
            return getattr(spec, key) if (override := getattr(spec, f"{key}_vf")) is None else override

        return cls(
            parameters, get_setting("optimizer"), get_setting("lr"), get_setting("grad_clip"), suffix="_vf"
        )

    def step(self, gradients: Sequence[Tensor]) -> Tensor:
        """Clip and apply `gradients`, one per parameter. Return their norm before clipping."""
        gradient = collectives.all_reduce_mean(flatten_tensors(gradients))
        norm = torch.linalg.vector_norm(gradient)
        if self.clip:
            gradient.mul_((self.clip / norm).clamp_(max=1))
        self.rule.apply_gradient(self.vector, gradient, self.lr)
        return norm


def minimise(loss: Tensor, *optimizers: Optimizer) -> dict[str, Tensor]:
    """Differentiate the scalar `loss` once, and step each of `optimizers` on its parameters.

    Returns:
        Each optimizer's gradient norm before clipping, keyed by `grad_norm` plus the optimizer's suffix.
    """
    parameters = [parameter for optimizer in optimizers for parameter in optimizer.parameters]
    gradients, norms = torch.autograd.grad(loss, parameters, materialize_grads=True), {}
    for optimizer in optimizers:
        optimizer_gradients, gradients = (
            gradients[: len(optimizer.parameters)],
            gradients[len(optimizer.parameters) :],
        )
        norms["grad_norm" + optimizer.suffix] = optimizer.step(optimizer_gradients)
    return norms
