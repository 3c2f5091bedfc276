"""Passes a run's reports to the `on_report` callback, and draws a live chart in notebooks."""

import sys
import time
from collections.abc import Callable
from html import escape
from typing import Any

from training.spec import Spec

Point = tuple[int, float]

_REDRAW_SECONDS = 1.0
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 640, 240, 64, 28, 24
_MAX_POINTS = 600
_COLORS = ("#3b82f6", "#f59e0b")  # legible on light and dark backgrounds


class ProgressReporter:
    """Handles the reports of one `train` call. With several seeds, the chart shows only the first."""

    def __init__(self, spec: Spec, on_report: Callable[[dict[str, Any]], object] | None) -> None:
        self._steps, self._seed, self._on_report = spec.steps, spec.seed, on_report
        self._lines: dict[str, list[Point]] = {"episode/return": [], "evaluation/return": []}
        self._error: Exception | None = None
        self._display: Any = None
        self._drawn_at = 0.0

    def handle_report(self, report: dict[str, Any]) -> bool:
        """Plot `report` and pass it to the callback. Return whether its run should continue."""
        if report.get("seed", self._seed) == self._seed:
            self._add_to_chart(report)
        if self._on_report and not self._error:
            try:
                result = self._on_report(report)
                return result is None or bool(result)
            except Exception as error:  # raised by `finish`, after the run is saved
                self._error = error
        return self._error is None

    def _add_to_chart(self, report: dict[str, Any]) -> None:
        for name, points in self._lines.items():
            if (value := report["metrics"].get(name)) is not None:
                points.append((report["step"], value))
        if time.monotonic() - self._drawn_at > _REDRAW_SECONDS:
            self._draw_chart()

    def finish(self) -> None:
        self._draw_chart()
        if self._error:
            raise self._error

    def _draw_chart(self) -> None:
        self._drawn_at = time.monotonic()
        if not (_is_in_notebook() and any(self._lines.values())):
            return
        from IPython.display import display

        bundle = {
            "image/svg+xml": render_chart(self._lines, self._steps),
            "text/plain": "A chart of the return",
        }
        if self._display is None:
            self._display = display(bundle, raw=True, display_id=True)
        else:
            self._display.update(bundle, raw=True)


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def render_chart(lines: dict[str, list[Point]], steps: int) -> str:
    """Return the chart as SVG, which notebooks display without an extension and store when they are saved."""
    points = [point for line in lines.values() for point in line]
    last_step = max(steps, *(step for step, _ in points))
    low, high = min(value for _, value in points), max(value for _, value in points)
    axis_y = _HEIGHT - _BOTTOM

    def format_point(step: int, value: float) -> str:
        fraction = (value - low) / (high - low) if high > low else 0.5
        return (
            f"{_LEFT + (_WIDTH - _LEFT - 8) * step / last_step:.1f},{axis_y - (axis_y - _TOP) * fraction:.1f}"
        )

    def render_text(x: float, y: float, label: str, anchor: str = "end", color: str = "gray") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{color}">{escape(label)}</text>'

    elements = [
        f'<path d="M{_LEFT},{_TOP}V{axis_y}H{_WIDTH - 8}" fill="none" stroke="gray"/>',
        render_text(_LEFT - 6, _TOP + 4, f"{high:.4g}"),
        render_text(_LEFT - 6, axis_y, f"{low:.4g}"),
        render_text(_LEFT, _HEIGHT - 6, "0", "start"),
        render_text(_WIDTH - 8, _HEIGHT - 6, f"{last_step:,} steps"),
    ]
    for index, ((name, line), color) in enumerate(zip(lines.items(), _COLORS, strict=True)):
        if line:
            downsampled = [*line[:: 1 + len(line) // _MAX_POINTS], line[-1]]
            path = " ".join(format_point(*point) for point in downsampled)
            elements += [
                f'<polyline points="{path}" fill="none" stroke="{color}" stroke-width="2" stroke-linecap="round"/>',
                render_text(_LEFT + 220 * index, 14, f"{name} {line[-1][1]:.4g}", "start", color),
            ]
    attributes = f'width="{_WIDTH}" height="{_HEIGHT}" font-family="sans-serif" font-size="12"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {attributes}>{"".join(elements)}</svg>'
