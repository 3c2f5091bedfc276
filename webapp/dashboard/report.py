"""Renders a comparison as one self-contained HTML file."""

import re
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, cast

from django.contrib.staticfiles import finders
from django.template.loader import render_to_string

from training.spec import to_yaml
from training.spec.documents import iter_differences
from training.spec.metrics import describe_metric, is_spread
from webapp.dashboard.aggregate import aggregate_scores
from webapp.dashboard.comparison import Comparison, Group, Selection
from webapp.dashboard.layout import get_interval_metrics
from webapp.dashboard.redaction import Redactor
from webapp.metrics import bins, series
from webapp.metrics.series import Window

MAX_CHARTS = 60
_MAX_TOTAL_POINTS = 100_000  # across all charts, which keeps the file under 10 MB
_JS_MODULES = ("scale", "figure", "profile", "report")


def render_report(selection: Selection) -> str:
    comparison, redactor = Comparison(selection), Redactor()
    for group in comparison.groups:
        for run in group.runs:
            run.spec, run.env_id = redactor.redact_spec(run.spec), redactor.redact_env_id(run.env_id)
    aggregate = aggregate_scores(comparison)
    context = {
        "comparison": comparison,
        "aggregate": aggregate,
        "specs": [(group, _format_specs(group)) for group in comparison.groups],
        "data": {"charts": _build_charts(comparison), "standings": asdict(aggregate)["standings"]},
        **_load_assets(),
    }
    return render_to_string("dashboard/report.html", context)


def _format_specs(group: Group) -> list[str]:
    """Return the group's distinct specs as YAML, ignoring differences in `seed`."""
    distinct: list[dict[str, Any]] = []
    for run in group.runs:
        if not (
            run.imported or any(set(iter_differences(run.spec, other)) <= {("seed",)} for other in distinct)
        ):
            distinct.append(run.spec)
    return [to_yaml(spec) for spec in distinct]


def _build_charts(comparison: Comparison) -> list[dict[str, Any]]:
    others = [name for name in comparison.metrics if name != comparison.metric and not is_spread(name)]
    metrics = [comparison.metric, *others][:MAX_CHARTS]
    points = min(400, max(2, _MAX_TOTAL_POINTS // (len(metrics) * max(1, len(comparison.groups)))))
    window = Window(points=points)
    curves_by_metric = comparison.get_curves_by_metric(metrics, window)
    _add_intervals(curves_by_metric, comparison.groups, window)
    return [
        {"metric": name, **describe_metric(name)._asdict(), "curves": [*map(_round_curve, curves)]}
        for name, curves in curves_by_metric.items()
        if curves
    ]


def _add_intervals(
    curves_by_metric: dict[str, list[dict[str, Any]]], groups: list[Group], window: Window
) -> None:
    """Add the confidence interval over evaluation episodes to each curve of a single run."""
    digests = {(group.kind, group.id): group.digests[0] for group in groups if group.digests}
    for metric, curves in curves_by_metric.items():
        for curve in curves:
            digest = digests[curve["kind"], curve["id"]]
            if curve["runs"] is None and (bounds := get_interval_metrics(metric, digest.latest)):
                low, high = series.read_series(digest, bounds.values(), window).values()
                interval = {"x": low[:, bins.STEP], "low": low[:, bins.VALUE], "high": high[:, bins.VALUE]}
                curve["interval"] = _round_curve(interval)


def _round_curve(curve: dict[str, Any]) -> dict[str, Any]:
    keys = curve.keys() & {"value", "low", "high"}
    rounded = {key: [float(f"{value:.5g}") for value in curve[key]] for key in keys}
    return curve | rounded | {"x": [*map(round, curve["x"])]}


@cache
def _load_assets() -> dict[str, str]:
    def read_static_file(name: str) -> str:
        return Path(cast(str, finders.find(name))).read_text(encoding="utf-8")

    # Concatenate the pages' ES modules. Their top-level names must be unique, and each import one line.
    modules = "".join(read_static_file(f"js/dashboard/{name}.js") for name in _JS_MODULES)
    return {
        "style": read_static_file("css/app.css") + read_static_file("css/dashboard.css"),
        "plotly": read_static_file("plotly/plotly.min.js"),
        "script": re.sub(r"^import .*\n|^export ", "", modules, flags=re.MULTILINE),
    }
