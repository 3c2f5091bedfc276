"""Compares a compiled or captured program with the eager step that it replaces."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

FlatStep = Callable[..., Sequence[Tensor]]
"""A step as a function from the leaves of its arguments to the leaves of its result."""

# Relative to a result's norm. Rounding alone can flip the sign of Adam's step wherever a gradient is nearly zero.
_TOLERANCE = 0.2


def measure_effects(run: FlatStep, inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
    """Return the outputs of `run(*inputs)`, then its change to each tensor of `state`, which is restored."""
    with preserve_state(state) as initial_state:
        outputs = [output.double() for output in run(*inputs)]
        changes = [now.float() - initial.float() for now, initial in zip(state, initial_state, strict=True)]
    return [effect.nan_to_num(1e9, 1e9, -1e9) for effect in outputs + changes]


def require_agreement(actual_effects: list[Tensor], expected_effects: list[Tensor]) -> None:
    """Raise `ArithmeticError` unless two results of `measure_effects` agree within the tolerance."""
    for actual, expected in zip(actual_effects, expected_effects, strict=True):
        error, norm = (actual - expected).norm().item(), expected.norm().item()
        if error > _TOLERANCE * norm + 1e-4:
            raise ArithmeticError(
                f"the program differs from the eager step by {error:.2g} in a result of norm {norm:.2g}; "
                f"the relative tolerance is {_TOLERANCE}"
            )


@contextmanager
def preserve_state(state: list[Tensor]) -> Iterator[list[Tensor]]:
    """Restore `state` and torch's random generators after the block. Yields copies of the initial values."""
    initial_state = [tensor.clone() for tensor in state]
    try:
        with torch.random.fork_rng({tensor.device for tensor in state if tensor.is_cuda}):
            yield initial_state
    finally:
        for tensor, initial in zip(state, initial_state, strict=True):
            tensor.copy_(initial)
