"""Finds schedules that end far from `steps`, as happens when `steps` changes and a schedule does not."""

from collections.abc import Iterator

from training.core.errors import KeyPath, Problem
from training.spec import Spec
from training.spec.base import Settings
from training.spec.scalars import get_schedule_max

# These scale the size of an update. An exploration schedule is meant to end early.
_STEP_SIZE_KEYS = ("lr", "lr_vf", "clip", "value_clip")
_OTHER_KEYS = ("entropy", "epsilon", "noise", "beta")
_MIN_END_FRACTION, _MAX_END_FRACTION = 0.8, 2.0  # of `steps`


def find_schedule_notices(spec: Spec) -> Iterator[Problem]:
    for name, module in spec.modules.items():
        if module.learns:
            yield from _check_section(module.learner, ("modules", name, "learner"), spec.steps)


def _check_section(section: Settings, path: KeyPath, steps: int) -> Iterator[Problem]:
    for key, field in type(section).model_fields.items():
        value = getattr(section, key)
        if isinstance(value, Settings):
            yield from _check_section(value, (*path, key), steps)
        elif key in _STEP_SIZE_KEYS + _OTHER_KEYS and isinstance(value, list) and len(value) > 1:
            if [list(point) for point in value] == field.default:
                continue
            end_step, end_value = value[-1]
            prefix = f"reaches {end_value:g} at step {end_step:,}, and the run has {steps:,} steps"
            if end_step > _MAX_END_FRACTION * steps:
                yield Problem((*path, key), f"{prefix}: the last value is never used")
            elif (
                key in _STEP_SIZE_KEYS
                and end_value < get_schedule_max(value)
                and end_step < _MIN_END_FRACTION * steps
            ):
                yield Problem(
                    (*path, key),
                    f"{prefix}: it stays at {end_value:g} for the last {1 - end_step / steps:.0%}",
                )
