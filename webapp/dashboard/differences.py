"""Finds the settings in which groups of runs differ."""

from collections.abc import Iterator
from typing import Any

from training.spec.labels import LABELS
from webapp.runs.models import Run


def flatten_spec(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict) and value:
            yield from flatten_spec(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def find_differences(groups: list[list[Run]]) -> dict[str, list[Any]]:
    """Return each setting that is not the same in every run, with its value per group.

    Where a group's seeds differ, its value is `{"varies": [{"value": ..., "seeds": [...]}, ...]}`.
    A run from TensorBoard events has no settings to compare.
    """
    specs = {run.pk: dict(flatten_spec(run.spec)) for runs in groups for run in runs if not run.imported}
    ignored = {*LABELS, "seed"} if any(len(runs) > 1 for runs in groups) else {*LABELS}
    table = {}
    for key in sorted(set().union(*specs.values()) - ignored):
        first, *others = (spec.get(key) for spec in specs.values())
        if any(value != first for value in others):
            table[key] = [
                _merge_seed_values([(run.seed, specs.get(run.pk, {}).get(key)) for run in runs])
                for runs in groups
            ]
    return table


def _merge_seed_values(values: list[tuple[int, Any]]) -> Any:
    variants: list[dict[str, Any]] = []
    for seed, value in values:
        if matching_variant := next((variant for variant in variants if variant["value"] == value), None):
            matching_variant["seeds"].append(seed)
        else:
            variants.append({"value": value, "seeds": [seed]})
    return {"varies": variants} if len(variants) > 1 else variants[0]["value"]
