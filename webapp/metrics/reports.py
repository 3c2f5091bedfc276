"""Reads a run's reports in step order."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from webapp.runs.models import Report

REPORTS_PER_QUERY = 2000


class ReportRow(NamedTuple):
    step: int
    seconds: float
    metrics: dict[str, Any]


def read_reports(run_id: int, after: int, limit: int, until: int | None = None) -> list[ReportRow]:
    reports = Report.objects.filter(run_id=run_id, step__gt=after)
    if until is not None:
        reports = reports.filter(step__lte=until)
    return list(map(ReportRow._make, reports.values_list(*ReportRow._fields)[:limit]))


def iter_report_batches(run_id: int, after: int = -1, until: int | None = None) -> Iterator[list[ReportRow]]:
    """Yield the reports in batches, with one query each, so that a slow consumer holds no database cursor open."""
    while batch := read_reports(run_id, after, REPORTS_PER_QUERY, until):
        yield batch
        after = batch[-1].step
