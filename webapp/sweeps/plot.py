"""Builds the axes of a sweep's parallel-coordinates plot."""

import json
from math import ceil, floor, log10
from typing import Any

from webapp.sweeps.models import Sweep, Trial
from webapp.sweeps.plan import Parameter, Plan


def get_axis_labels(plan: Plan) -> list[str]:
    """Return the shortest unique suffix of each swept key."""
    paths = [parameter.key.split(".") for parameter in plan.parameters]

    def find_unique_suffix(path: list[str]) -> str:
        for length in range(1, len(path)):
            if (
                not path[-length].isdecimal()
                and sum(other[-length:] == path[-length:] for other in paths) == 1
            ):
                return ".".join(path[-length:])
        return ".".join(path)

    return list(map(find_unique_suffix, paths))


def build_dimensions(sweep: Sweep) -> list[dict[str, Any]]:
    """Return Plotly's `dimensions`: one per parameter, then the score. Empty if no trial has finished."""
    if not (trials := [trial for trial in sweep.trials.all() if trial.status == Trial.Status.FINISHED]):
        return []
    axes = [
        {"label": label, **_build_axis(parameter, [trial.point[index] for trial in trials])}
        for index, (label, parameter) in enumerate(
            zip(get_axis_labels(sweep.plan), sweep.plan.parameters, strict=True)
        )
    ]
    return [*axes, {"label": "score", "values": [trial.score for trial in trials]}]


def _build_axis(parameter: Parameter, coordinates: list[float]) -> dict[str, Any]:
    if values := parameter.values:
        ticks = [value if isinstance(value, str) else json.dumps(value) for value in values]
        axis_range = [-0.25, len(values) - 0.75]
        return {
            "values": coordinates,
            "range": axis_range,
            "tickvals": list(range(len(values))),
            "ticktext": ticks,
        }
    if not parameter.log:
        return {"values": coordinates, "range": parameter.values_or_bounds}
    low, high = map(
        log10, parameter.values_or_bounds
    )  # Plotly's parallel coordinates have no logarithmic axis
    powers = sorted({low, high, *range(ceil(low), floor(high) + 1)})
    return {
        "values": list(map(log10, coordinates)),
        "range": [low, high],
        "tickvals": powers,
        "ticktext": [f"{10**power:.3g}" for power in powers],
    }
