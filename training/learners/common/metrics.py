"""Accumulates a learner's metrics between reports."""

import math
from collections import defaultdict
from itertools import chain, islice

import torch
from torch import Tensor

from training.core.errors import RunError
from training.ops import collectives
from training.spec.metrics import describe_metric

StepMetrics = dict[str, Tensor]
"""A gradient step's scalars by name."""


class Metrics:
    def __init__(self) -> None:
        self.reconstruction_images: Tensor | None = (
            None  # the last inputs and their reconstructions: [2, rows, *image]
        )
        self._pending: dict[str, list[Tensor]] = defaultdict(list)
        self._logged: dict[str, list[float]] = defaultdict(list)

    def add_step(self, metrics: StepMetrics) -> None:
        """Store one gradient step's scalars, or vectors with one value per step.

        They stay tensors until `flush_steps`, because reading a value would synchronize with the device.
        """
        for name, value in metrics.items():
            self._pending[name].append(value)

    def note(self, **metrics: float | Tensor) -> None:
        """Log scalar `metrics` for this iteration. NaN means undefined, and is excluded from the reported mean."""
        for name, value in metrics.items():
            self._logged[name].append(float(value))

    def flush_steps(self) -> None:
        """Log the means over the iteration's gradient steps. Raise `RunError` if one is not finite."""
        pending, self._pending = self._pending, defaultdict(list)
        if not pending:
            return
        step_values = iter(
            collectives.all_reduce_mean(torch.hstack([*chain.from_iterable(pending.values())])).tolist()
        )
        counts = {name: sum(map(Tensor.numel, values)) for name, values in pending.items()}
        means = {name: sum(islice(step_values, count)) / count for name, count in counts.items()}
        if non_finite := [
            describe_metric(name).title.lower() for name, mean in means.items() if not math.isfinite(mean)
        ]:
            raise RunError(f"NaN or infinity in the {', '.join(non_finite)}")
        self.note(**means)

    def pop_means(self) -> dict[str, float]:
        """Return the mean of each metric logged since the last call, and clear the values."""
        logged, self._logged = self._logged, defaultdict(list)
        return {name: _compute_nan_mean(values) for name, values in logged.items()}


def _compute_nan_mean(values: list[float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    return sum(defined) / len(defined) if defined else math.nan
