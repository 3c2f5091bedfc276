"""Reads a run's metrics at chart resolution, in nearly constant time.

Long ranges are read from coarse blocks, short ranges from fine blocks, and the newest reports, which are in
no block yet, from the report table.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Annotated, Any

import numpy as np
from ninja import Field, Schema

from webapp.metrics import bins
from webapp.metrics.bins import Axis, Bins
from webapp.metrics.models import Block, Digest
from webapp.metrics.reports import ReportRow, read_reports

FINE_REPORTS = 128  # per fine block
COARSE_REPORTS = 32 * FINE_REPORTS  # per coarse block
COARSE_BINS = 128  # per coarse block

MAX_POSITION = 1e18
Position = Annotated[float, Field(ge=-MAX_POSITION, le=MAX_POSITION)]


class Window(Schema):
    """The x-axis range and resolution of a chart."""

    axis: Axis = "step"
    start: Position = 0
    end: Position = MAX_POSITION
    points: int = Field(400, ge=2, le=5000, description="The maximum number of points per series.")


def extract_points(
    reports: Iterable[ReportRow], metrics: Collection[str] | None = None
) -> dict[str, list[tuple]]:
    """Return the finite (step, seconds, value) points, by metric."""
    points_by_metric = defaultdict(list)
    for step, seconds, values in reports:
        for name in values if metrics is None else metrics:
            if (value := values.get(name)) is not None and math.isfinite(value):
                points_by_metric[name].append((step, seconds, value))
    return points_by_metric


def unpack_fine(data: Iterable[bytes | memoryview]) -> Bins:
    return bins.from_points(np.frombuffer(b"".join(data)))


def _query_blocks(digest: Digest, metrics: Collection[str], window: Window, **lookups: Any) -> list[tuple]:
    overlap = {f"last_{window.axis}__gte": window.start, f"first_{window.axis}__lte": window.end}
    blocks = Block.objects.filter(run_id=digest.run_id, metric__in=metrics, **overlap, **lookups)
    return list(blocks.order_by("metric", "last_step").values_list("metric", "last_step", "data"))


def _group_by_metric(blocks: list[tuple]) -> dict[str, list[bytes]]:
    data_by_metric = defaultdict(list)
    for metric, _, data in blocks:
        data_by_metric[metric].append(data)
    return data_by_metric


def _add_neighbors(window_bins: Bins, digest: Digest, metric: str, window: Window) -> Bins:
    """Add the nearest blocks outside `window`, so that the line of a sparse metric reaches the chart's edges."""
    positions, before, after = window_bins[:, bins.COLUMNS.index(window.axis)], [], []
    blocks = Block.objects.filter(
        run_id=digest.run_id, metric=metric, coarse__in=[False], last_step__lte=digest.fine_step
    )
    if window.start > 0 and not (positions < window.start).any():
        preceding = blocks.filter(**{f"last_{window.axis}__lt": window.start}).order_by("-last_step")
        before = list(preceding.values_list("data", flat=True)[:1])
    if window.end < MAX_POSITION and not (positions > window.end).any():
        following = blocks.filter(**{f"first_{window.axis}__gt": window.end}).order_by("last_step")
        after = list(following.values_list("data", flat=True)[:1])
    return (
        np.concatenate([unpack_fine(before), window_bins, unpack_fine(after)])
        if before or after
        else window_bins
    )


def read_series(digest: Digest, metrics: Collection[str], window: Window) -> dict[str, Bins]:
    """Return each metric's bins within `window`. An unreported metric has no bins."""
    if not metrics:
        return {}
    coarse, fine = [], []
    if digest.coarse_step >= 0:
        # `coarse=True` would compile to a bare column, which SQLite does not match with the index.
        coarse = _query_blocks(digest, metrics, window, coarse__in=[True], last_step__lte=digest.coarse_step)
    spans = {last_step for _, last_step, _ in coarse}
    if (len(spans) - 2) * COARSE_BINS < window.points:  # the outer two may lie mostly outside the window
        coarse, spans = [], set()
    if digest.fine_step >= 0:
        uncovered = (max(spans, default=-1) + 1, digest.fine_step)
        fine = _query_blocks(digest, metrics, window, coarse__in=[False], last_step__range=uncovered)
    coarse_data, fine_data = _group_by_metric(coarse), _group_by_metric(fine)
    tail = extract_points(
        read_reports(digest.run_id, digest.fine_step, FINE_REPORTS, until=digest.step), metrics
    )

    def build_series(name: str) -> Bins:
        block_bins = np.concatenate(
            [bins.from_bytes(b"".join(coarse_data[name])), unpack_fine(fine_data[name])]
        )
        all_bins = np.concatenate(
            [_add_neighbors(block_bins, digest, name, window), bins.from_points(tail[name])]
        )
        return bins.downsample(
            bins.crop_to_range(all_bins, window.axis, window.start, window.end), window.points
        )

    return {name: build_series(name) for name in metrics}
