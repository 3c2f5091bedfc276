"""Numeric field types that accept common notations, and schedules."""

import re
from bisect import bisect_right
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, TypeAdapter

from training.core.errors import refusal
from training.spec import limits

THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2}\.000")


class AmbiguousFloat(float):
    """A number such as `100.000`, which is 100 or 100,000 depending on the locale."""


class YesOrNo(str):
    """An unquoted `no` or `on`: a boolean in YAML 1.1, and a string in YAML 1.2."""

    WORDS = ("yes", "no", "on", "off")


def _parse_real(value: Any) -> Any:
    if isinstance(value, bool):
        raise refusal(f"must be a number, not {str(value).lower()}")
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"\s*[-+]?[\d.]*\d,[\d.,eE+-]+\s*", value):
        raise refusal(f"{value!r} is ambiguous: use a point for decimals, and _ or nothing between thousands")
    try:
        return float(value)
    except ValueError:
        raise refusal(f"{value[:40]!r} is not a number") from None


def _parse_integer(value: Any) -> Any:
    text = value.strip() if isinstance(value, str) else ""
    if isinstance(value, AmbiguousFloat) or THOUSANDS_OR_DECIMAL.fullmatch(text):
        number = int(float(value))
        raise refusal(f"{number}.000 is ambiguous: write {number} or {number}000")
    return int(text) if text.isdecimal() else _parse_real(value)


AsReal, AsInteger = BeforeValidator(_parse_real), BeforeValidator(_parse_integer)

# A bound must precede the validator to appear in the JSON schema, from which the forms are generated.
Real = Annotated[float, AsReal]
Positive = Annotated[float, Field(gt=0), AsReal]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), AsReal]
Fraction = Annotated[float, Field(ge=0, le=1), AsReal]
Decay = Annotated[float, Field(ge=0, lt=1), AsReal]
Step = Annotated[int, Field(ge=0, le=limits.STEPS), AsInteger]
Steps = Annotated[int, Field(ge=1, le=limits.STEPS), AsInteger]
Width = Annotated[int, Field(ge=1, le=limits.WIDTH), AsInteger]
SmallCount = Annotated[int, Field(ge=1, le=1000), AsInteger]
Minibatch = Annotated[int, Field(ge=1, le=limits.MINIBATCH), AsInteger]

# Without it, a PlainValidator's union is serialized twice.
IdentitySerializer = PlainSerializer(lambda value: value)
Points = list[tuple[Step, NonNegative]]
_CONSTANT, _POINTS = TypeAdapter[float](NonNegative), TypeAdapter(Points)
_SCHEDULE_FORM = "must be a number, or a schedule of the form [[step, value], ...]"


def _parse_schedule(value: Any) -> float | Points:
    if isinstance(value, str) and value.lstrip().startswith(("[", "(")):
        raise refusal(_SCHEDULE_FORM)
    if not isinstance(value, list | tuple):
        return _CONSTANT.validate_python(value)
    if not value or not all(isinstance(point, list | tuple) and len(point) == 2 for point in value):
        raise refusal(_SCHEDULE_FORM)
    points = _POINTS.validate_python(value)
    if any(before[0] >= after[0] for before, after in pairwise(points)):
        raise refusal("a schedule's steps must be strictly increasing")
    return points


Schedule = Annotated[
    float | Points,
    PlainValidator(_parse_schedule, json_schema_input_type=NonNegative | Points),
    IdentitySerializer,
]


def interpolate_schedule(schedule: Schedule, step: int) -> float:
    """Return the value at `step`: linear between the points, and constant before the first and after the last."""
    if not isinstance(schedule, list):
        return schedule
    next_index = bisect_right(schedule, step, key=lambda point: point[0])
    if next_index in (0, len(schedule)):
        return schedule[max(next_index - 1, 0)][1]
    (start, start_value), (end, end_value) = schedule[next_index - 1], schedule[next_index]
    return start_value + (end_value - start_value) * (step - start) / (end - start)


def get_schedule_max(schedule: Schedule) -> float:
    return max(value for _, value in schedule) if isinstance(schedule, list) else schedule


def has_decayed_to_zero(schedule: Schedule, step: int) -> bool:
    """Return whether `step` is at or after the schedule's last point, and that point's value is zero."""
    return isinstance(schedule, list) and schedule[-1][0] <= step and not schedule[-1][1]
