"""A sweep's plan: the parameters to vary and the search settings."""

from math import prod
from typing import Annotated, Any, Literal, Self

from django.conf import settings
from pydantic import Field, JsonValue, model_validator

from training.core.errors import refusal
from training.spec.base import CaseInsensitive, Settings, setting
from training.spec.scalars import AsInteger, Real

MAX_RUNS = 1000  # trials times seeds
MAX_PARAMETERS = 12
MAX_VALUES = 50  # per parameter
RESERVED_KEYS = ("seed", "name", "evaluation.goal")  # the sweep sets these for each run


class Parameter(Settings):
    """A swept spec key, with either a list of `values` or a range from `low` to `high`."""

    key: str = Field(
        description="A dotted spec key, such as modules.default.learner.lr.", min_length=1, max_length=300
    )
    values: list[JsonValue] | None = setting(None, "The values to try.", min_length=1, max_length=MAX_VALUES)
    low: Real | None = setting(None, "The lower bound of the range.")
    high: Real | None = setting(None, "The upper bound of the range.")
    log: bool = setting(False, "Sample the range on a logarithmic scale.")
    integer: bool = setting(False, "Sample integers only.")

    @model_validator(mode="after")
    def _validate_values_or_range(self) -> Self:
        if self.key.strip().lower() in RESERVED_KEYS:
            raise refusal(f"{self.key} cannot be swept: the sweep sets this key itself", "key")
        for index, value in enumerate(self.values or ()):
            if value in (self.values or [])[:index]:
                raise refusal(f"{value} is listed twice", "values")
        if self.values and self.low is None and self.high is None:
            return self
        if self.values or self.low is None or self.high is None:
            raise refusal("specify either values, or both low and high")
        if self.low >= self.high:
            raise refusal(f"must be greater than low={self.low:g}; got {self.high:g}", "high")
        if self.log and self.low <= 0:
            raise refusal(f"must be above 0 on a logarithmic scale; got {self.low:g}", "low")
        if self.integer and not (self.low.is_integer() and self.high.is_integer()):
            raise refusal(f"an integer range needs integer bounds; got {self.low} and {self.high}", "low")
        return self

    @property
    def values_or_bounds(self) -> list[Any]:
        """Return `values`, or the two bounds of the range."""
        return self.values or [
            int(bound) if self.integer else bound for bound in (self.low or 0, self.high or 0)
        ]

    @property
    def fractional_samples(self) -> list[float]:
        """Return one interior value of a float range, or [] for `values` or an integer range.

        Validating it rejects a float range on an integer key, which bounds such as 1.0 and 8.0 would pass.
        """
        if self.values or self.integer:
            return []
        low, high = self.values_or_bounds
        return [self.round_sample(min(low + 0.5, (low + high) / 2))]

    def round_sample(self, sample: float) -> float:
        """Round `sample` to four significant digits for readability, unless the result is out of range."""
        if isinstance(sample, int):
            return sample
        low, high = self.values_or_bounds
        return rounded if low <= (rounded := float(f"{sample:.4g}")) <= high else sample


class Plan(Settings):
    parameters: list[Parameter] = Field(min_length=1, max_length=MAX_PARAMETERS)
    method: Annotated[Literal["grid", "random", "tpe"], CaseInsensitive] = setting(
        "grid", "Grid tries every combination. TPE chooses values based on the finished trials."
    )
    trials: Annotated[int, Field(ge=1, le=MAX_RUNS), AsInteger] = setting(
        20, "The number of trials for random and TPE search. A grid ignores it."
    )
    seeds: Annotated[int, Field(ge=1, le=settings.MAX_SEEDS), AsInteger] = setting(
        3, "Runs per trial. The trial's score is the mean of their scores."
    )
    at_once: Annotated[int, Field(ge=1, le=MAX_RUNS), AsInteger] = setting(
        2, "The maximum number of queued or running trials."
    )
    goal: Annotated[Literal["maximize", "minimize"], CaseInsensitive] = setting(
        "maximize", "Whether a higher or a lower score is better. Defaults to the spec's evaluation.goal."
    )
    prune: bool = setting(
        False, "Stop a trial early if it scores worse than the median of the finished trials."
    )

    @model_validator(mode="after")
    def _validate_plan(self) -> Self:
        keys = [parameter.key.lower() for parameter in self.parameters]
        for index, parameter in enumerate(self.parameters):
            if keys[index] in keys[:index]:
                raise refusal(f"{parameter.key} is swept twice", "parameters", index, "key")
            if self.method == "grid" and not parameter.values:
                raise refusal("a grid needs a list of values; use random or tpe", "parameters", index)
        if (run_count := self.trial_count * self.seeds) > MAX_RUNS:
            run_count_text = f"{self.trial_count:,} trials of {self.seeds} seeds are {run_count:,} runs"
            raise refusal(f"{run_count_text}; the limit per sweep is {MAX_RUNS:,}", "trials")
        return self

    @property
    def trial_count(self) -> int:
        grid_size = prod(len(parameter.values_or_bounds) for parameter in self.parameters)
        return grid_size if self.method == "grid" else self.trials
