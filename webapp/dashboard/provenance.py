"""Code, data and package changes within a run and between runs."""

from typing import NamedTuple

from training.checkpoints.changes import Change, compare_records
from training.checkpoints.record import History, Record
from webapp.runs.models import Run, SourceHistory

_MAX_COMPARED_VERSIONS = 10


class Revision(NamedTuple):
    record: Record
    changes: list[Change]


class VersionDiff(NamedTuple):
    first: Run
    others: list[Run]  # runs with identical provenance
    changes: list[Change]


def list_revisions(history: History) -> list[Revision]:
    """Return the resumes at which code, data or packages had changed."""
    pairs = zip(history.records, history.records[1:], strict=False)
    revisions = (Revision(after, compare_records(before, after, history.texts)) for before, after in pairs)
    return [revision for revision in revisions if revision.changes]


def compare_versions(runs: list[Run]) -> list[VersionDiff]:
    """Compare each distinct latest record of `runs` with that of the first run that has a record."""
    rows = SourceHistory.objects.filter(run__in=runs)
    latest = dict(rows.values_list("run", "latest"))
    versions: dict[str, list[Run]] = {}
    for run in runs:
        if run.pk in latest:
            content = Record.model_validate(latest[run.pk]).model_dump_json(exclude={"step", "lapsed"})
            versions.setdefault(content, []).append(run)
    if len(versions) < 2:
        return []
    (first, *_), *others = list(versions.values())[: _MAX_COMPARED_VERSIONS + 1]
    base, diffs = first.history, []
    for version_runs in others:
        history = version_runs[0].history
        if changed := compare_records(base.records[-1], history.records[-1], base.texts | history.texts):
            diffs.append(VersionDiff(first, version_runs, changed))
    return diffs
