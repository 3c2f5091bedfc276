"""Run list columns for any setting or final metric, with sorting and filtering."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from django.db.models import F, FloatField, OuterRef, Q, Subquery
from django.db.models.fields.json import KeyTextTransform
from django.db.models.functions import Cast, Coalesce
from django.db.models.lookups import Exact, GreaterThan, GreaterThanOrEqual, LessThan, LessThanOrEqual

from training.core.errors import InputError, format_suggestion
from training.spec.labels import LABELS
from webapp.dashboard.models import Setting, SettingKey
from webapp.metrics.models import Digest
from webapp.runs.models import Run

LOOKUPS = {"<": LessThan, "<=": LessThanOrEqual, ">": GreaterThan, ">=": GreaterThanOrEqual, "=": Exact}
_BUILTIN_COLUMNS = {
    "score": "score__value",
    "return": "digest__episode_return",
    "step": "step",
    "seconds": "seconds",
}
_RECENT_RUN_COUNT = 100  # only these runs' metrics can be named by a suffix
_MODULE_PREFIX = re.compile(r"^modules?[./][^./]+")


class Column(Protocol):
    def get_sort_keys(self) -> list[Any]:
        """Return the expressions to sort runs by: a number, optionally followed by text."""

    def build_filter(self, operator: str, value: str) -> Q: ...

    def get_values(self, runs: Collection[int]) -> dict[int, Any]: ...


def _try_parse_number(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None


def _parse_number(text: str) -> float:
    if (number := _try_parse_number(text)) is None:
        raise InputError(f"{text!r} is not a number; the comparison requires a finite number")
    return number


@dataclass
class _SettingColumn:
    keys: list[int]  # ids of `SettingKey`, one per module name

    def _get_rows(self) -> Any:
        return Setting.objects.filter(key__in=self.keys)

    def get_sort_keys(self) -> list[Any]:
        run_settings = self._get_rows().filter(run=OuterRef("pk")).order_by("key")
        return [Subquery(run_settings.values(field)[:1]) for field in ("number", "text")]

    def build_filter(self, operator: str, value: str) -> Q:
        if operator == "=" and _try_parse_number(value) is None:
            rows = self._get_rows().filter(text__iexact=value)
        else:
            rows = self._get_rows().filter(LOOKUPS[operator](F("number"), _parse_number(value)))
        return Q(pk__in=rows.values("run"))

    def get_values(self, runs: Collection[int]) -> dict[int, Any]:
        return dict(self._get_rows().filter(run__in=runs).order_by("-key").values_list("run", "text"))


@dataclass
class _NumericColumn:
    expression: Any

    def get_sort_keys(self) -> list[Any]:
        return [self.expression]

    def build_filter(self, operator: str, value: str) -> Q:
        return Q(LOOKUPS[operator](Cast(self.expression, FloatField()), _parse_number(value)))

    def get_values(self, runs: Collection[int]) -> dict[int, Any]:
        return dict(Run.objects.filter(pk__in=runs).values_list("pk", self.expression))


def _build_final_value_expression(metric: str) -> Any:
    """Return an expression for `metric` in the evaluation that scores the run, or else in the last report.

    This matches the final value on the Compare page.
    """
    json_fields = ("score__evaluation__metrics", "digest__latest")
    return Coalesce(*(Cast(KeyTextTransform(metric, json_field), FloatField()) for json_field in json_fields))


class ColumnCatalog:
    """Resolves a column by its full name, or by a unique suffix such as `lr`."""

    @cached_property
    def settings(self) -> dict[str, int]:
        return dict(SettingKey.objects.values_list("name", "pk"))

    @cached_property
    def metrics(self) -> set[str]:
        recent = Digest.objects.order_by("-pk").values_list("latest", flat=True)[:_RECENT_RUN_COUNT]
        return {name for latest in recent for name in latest}

    def list_names(self) -> list[str]:
        """Return the column names to suggest. Module settings have no module prefix."""
        return [
            *sorted({_MODULE_PREFIX.sub("", name).lstrip(".") for name in self.settings}),
            *sorted(self.metrics),
        ]

    def resolve_column(self, name: str) -> Column:
        if name in _BUILTIN_COLUMNS:
            return _NumericColumn(F(_BUILTIN_COLUMNS[name]))
        if name in LABELS:
            raise InputError(f"{name!r} cannot be a column: the run list already shows and searches it")
        for candidate in (name, f"{name}.type", f"{name}.id"):
            if keys := _find_by_suffix(candidate, self.settings, "."):
                return _SettingColumn([self.settings[key] for key in keys])
        if metrics := _find_by_suffix(name, self.metrics, "/") or ([name] if "/" in name else []):
            return _NumericColumn(
                _build_final_value_expression(metrics[0])
                if len(metrics) == 1
                else Coalesce(*map(_build_final_value_expression, metrics))
            )
        suffixes = {re.split("[./]", known)[-1] for known in self.list_names()}
        raise InputError(f"no run has a setting or metric {name!r}{format_suggestion(name, suffixes)}")


def _find_by_suffix(suffix: str, names: Collection[str], separator: str) -> list[str]:
    if suffix in names:
        return [suffix]
    matches = sorted(name for name in names if name.lower().endswith(separator + suffix.lower()))
    candidates = sorted({_MODULE_PREFIX.sub("", name).lstrip(separator) for name in matches})
    if len(candidates) > 1:
        raise InputError(f"{suffix!r} is ambiguous: it could be {' or '.join(candidates[:6])}")
    return matches
