"""Hyperparameters as tensors."""

import torch
from torch import Tensor

from training.spec.scalars import Schedule, interpolate_schedule


class Schedules:
    """Holds hyperparameters in tensors, so that one compiled graph serves all their values and all batched runs."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.step = 0  # the run's environment steps
        self._scheduled: list[tuple[Tensor, Schedule]] = []
        self._reported: dict[str, Schedule] = {}

    def tensor(self, schedule: Schedule, *, report_as: str | None = None) -> Tensor:
        """Return a scalar tensor that tracks `schedule`, a number or a list of (step, value) pairs.

        With `report_as`, its value is reported as a metric of that name.
        """
        return self.bind_tensor(torch.zeros((), device=self.device), schedule, report_as=report_as)

    def bind_tensor(self, tensor: Tensor, schedule: Schedule, *, report_as: str | None = None) -> Tensor:
        """Make the existing `tensor` track `schedule`, and return it."""
        if isinstance(schedule, list):
            self._scheduled.append((tensor, schedule))
        if report_as:
            self._reported[report_as] = schedule
        return tensor.fill_(interpolate_schedule(schedule, self.step))

    def advance_to(self, step: int) -> None:
        self.step = step
        for tensor, schedule in self._scheduled:
            tensor.fill_(interpolate_schedule(schedule, step))

    def report(self) -> dict[str, float]:
        return {name: interpolate_schedule(schedule, self.step) for name, schedule in self._reported.items()}
