"""Template filters and tags that format numbers, times, sparklines and tables."""

import json
from datetime import datetime
from typing import Any

import numpy as np
from django import template
from django.utils import timezone
from django.utils.text import Truncator

from training.spec.metrics import sort_metric_names
from webapp.dashboard.layout import COLOUR_COUNT
from webapp.metrics import bins
from webapp.runs.models import Run, Status

register = template.Library()

MAX_DISPLAYED_EPISODES = 100
MISSING_VALUE = "\N{EN DASH}"


@register.filter
def number(value: Any) -> str:
    """Format `value` with four significant digits."""
    if not isinstance(value, int | float):
        return MISSING_VALUE
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:z.4g}"


@register.filter
def compact(count: float) -> str:
    """Abbreviate `count`, such as 12,345 to 12.3k."""
    rounded = float(f"{count:.3g}")
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return str(round(count))


@register.filter
def percent(fraction: float) -> str:
    return f"{fraction:.0%}"


@register.filter
def duration(seconds: float) -> str:
    """Format `seconds` in its two largest units."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days or hours:
        return f"{days}d {hours}h" if days else f"{hours}h {minutes}m"
    return f"{minutes}m {seconds}s" if minutes else f"{seconds}s"


@register.filter
def ago(timestamp: datetime) -> str:
    seconds = (timezone.now() - timestamp).total_seconds()
    return "just now" if seconds < 60 else f"{duration(seconds).split()[0]} ago"


@register.filter
def steps_per_second(run: Run) -> float | None:
    """Return the run's mean steps per second."""
    return run.step / run.seconds if run.step and run.seconds else None


@register.filter
def time_left(run: Run) -> str:
    """Estimate the remaining time from the mean speed.

    Return "" if the run is not running or has no speed.
    """
    if run.status != Status.RUNNING or not (speed := steps_per_second(run)):
        return ""
    return duration(max(run.steps - run.step, 0) / speed)


@register.filter
def colour(index: int) -> str:
    """Return the inline style that sets the color of a run id or a module index."""
    return f"--colour: var(--series-{index % COLOUR_COUNT})"


@register.filter
def learners(run: Run) -> str:
    return " + ".join(sorted(set(run.learners.upper().split())))


@register.filter
def setting(value: Any) -> str:
    if value is None:
        return MISSING_VALUE
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@register.filter
def cell(value: float | str | None) -> str:
    """Format a metric's number or a setting's text."""
    return Truncator(value).chars(40) if isinstance(value, str) else number(value)


@register.filter
def sparkline(data: bytes) -> str:
    """Return the points of an SVG polyline in a 100 by 24 view box."""
    x, y = bins.from_bytes(data)[:, [bins.STEP, bins.VALUE]].T
    if len(x) < 2:
        return ""
    svg_x = np.interp(x, (x[0], x[-1]), (1, 99))
    svg_y = np.interp(y, (y.min(), y.max()), (22, 2)) if np.ptp(y) else np.full_like(y, 12)
    return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(svg_x.tolist(), svg_y.tolist(), strict=True))


@register.inclusion_tag("dashboard/list/heading.html", takes_context=True)
def sortable(
    context: template.RequestContext, key: str, label: str, classes: str = "", removable: bool = False
) -> dict[str, Any]:
    """Render a column header that sorts by `key`. Numbers and dates sort descending on the first click."""
    current = context["search"].sort if "search" in context else None
    first, second = (f"-{key}", key) if "number" in classes else (key, f"-{key}")
    direction = {key: "ascending", f"-{key}": "descending"}.get(current or "")
    next_sort = current and (second if current == first else first)
    query = context.request.GET
    return {
        "label": label,
        "classes": classes,
        "direction": direction,
        "sort": next_sort,
        "query": query,
        "removable": removable,
    }


@register.inclusion_tag("dashboard/evaluation.html")
def evaluation_tables(result: dict[str, Any]) -> dict[str, Any]:
    """Render an evaluation's statistics and episodes. Results of earlier releases have neither."""
    spreads, episodes = result.get("spread", {}), result.get("episodes", [])
    names = sort_metric_names(spreads, result.get("metric", "return"))
    return {
        "spreads": [(name, spreads[name]) for name in names],
        "episodes": [[episode.get(name) for name in names] for episode in episodes[:MAX_DISPLAYED_EPISODES]],
        "more": len(episodes) > MAX_DISPLAYED_EPISODES,
    }
