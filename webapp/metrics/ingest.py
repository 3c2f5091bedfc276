"""Updates a run's digest, blocks and evaluations in the transaction that changes its reports."""

import math
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
from django.db.models import Max

from webapp.metrics import bins, scores, series
from webapp.metrics.models import Block, Digest
from webapp.metrics.reports import ReportRow, iter_report_batches, read_reports
from webapp.metrics.series import COARSE_BINS, COARSE_REPORTS, FINE_REPORTS, Window
from webapp.runs.models import Report

RETURN = "episode/return"
SPARKLINE_BINS = 32


def ingest_reports(run_id: int, **signal: Any) -> None:
    """Add the reports after `Digest.step` to the digest, blocks and evaluations."""
    digest = Digest.get_or_build(run_id)
    for batch in iter_report_batches(run_id, after=digest.step):
        scores.add_reports(run_id, batch)
        digest.step = batch[-1].step
        _update_latest(digest, _get_latest_values(batch))
        returns = bins.from_points(series.extract_points(batch, [RETURN])[RETURN])
        sparkline = np.concatenate([bins.from_bytes(digest.sparkline), returns])
        if len(sparkline) > 2 * SPARKLINE_BINS:
            sparkline = bins.downsample(sparkline, SPARKLINE_BINS)
        digest.sparkline = sparkline.tobytes()
        _write_full_blocks(digest, batch)
    digest.save()


def _write_full_blocks(digest: Digest, newest: list[ReportRow]) -> None:
    reports = Report.objects.filter(run_id=digest.run_id)
    pending_count = reports.filter(step__gt=digest.fine_step, step__lt=newest[0].step).count()
    if pending_count + len(newest) < FINE_REPORTS:
        return
    pending_reports = read_reports(digest.run_id, digest.fine_step, pending_count) + newest
    for end in range(FINE_REPORTS, len(pending_reports) + 1, FINE_REPORTS):
        _write_fine_blocks(digest, pending_reports[end - FINE_REPORTS : end])
        if reports.filter(step__gt=digest.coarse_step, step__lte=digest.fine_step).count() == COARSE_REPORTS:
            _write_coarse_blocks(digest)


def truncate_metrics(run_id: int, step: int, **signal: Any) -> None:
    """Discard the data after `step`.

    A block that spans `step` is deleted, and rewritten once it is full again.
    """
    digest = Digest.get_or_build(run_id)
    if digest.step <= step:
        return
    blocks = Block.objects.filter(run_id=run_id)
    blocks.filter(last_step__gt=step).delete()
    last_steps = dict(blocks.values_list("coarse").annotate(Max("last_step")))
    truncated = Digest(run_id=run_id, revision=digest.revision + 1)
    truncated.fine_step, truncated.coarse_step = last_steps.get(False, -1), last_steps.get(True, -1)
    truncated.step = truncated.fine_step

    for name in digest.latest:
        if block := blocks.filter(metric=name, coarse=False).order_by("last_step").last():
            _update_latest(truncated, {name: float(series.unpack_fine([block.data])[-1, bins.VALUE])})
    truncated.sparkline = series.read_series(truncated, [RETURN], Window(points=SPARKLINE_BINS))[
        RETURN
    ].tobytes()
    truncated.save()
    ingest_reports(run_id)


def _get_latest_values(reports: list[ReportRow]) -> dict[str, float]:
    """Return each metric's last finite value."""
    values = (pair for report in reports for pair in report.metrics.items())
    return {name: value for name, value in values if value is not None and math.isfinite(value)}


def _update_latest(digest: Digest, values: dict[str, float]) -> None:
    digest.latest |= values
    digest.episode_return = digest.latest.get(RETURN)


def _store_blocks(
    digest: Digest, first: ReportRow, last: ReportRow, data: dict[str, np.ndarray], *, coarse: bool
) -> None:
    Block.objects.bulk_create(
        Block(
            run_id=digest.run_id,
            metric=name,
            coarse=coarse,
            first_step=first.step,
            last_step=last.step,
            first_seconds=first.seconds,
            last_seconds=last.seconds,
            data=values.tobytes(),
        )
        for name, values in data.items()
    )


def _write_fine_blocks(digest: Digest, span: list[ReportRow]) -> None:
    data = {name: np.array(points, dtype=np.float64) for name, points in series.extract_points(span).items()}
    _store_blocks(digest, span[0], span[-1], data, coarse=False)
    digest.fine_step = span[-1].step


def _write_coarse_blocks(digest: Digest) -> None:
    fine = Block.objects.filter(run_id=digest.run_id, metric__in=digest.latest, coarse__in=[False])
    span = fine.filter(last_step__gt=digest.coarse_step).order_by("metric", "last_step")
    data = {
        name: bins.downsample(series.unpack_fine(block.data for block in blocks), COARSE_BINS)
        for name, blocks in groupby(span, attrgetter("metric"))
    }
    (first,) = read_reports(digest.run_id, digest.coarse_step, limit=1)
    (last,) = read_reports(digest.run_id, digest.fine_step - 1, limit=1)
    _store_blocks(digest, first, last, data, coarse=True)
    digest.coarse_step = digest.fine_step
