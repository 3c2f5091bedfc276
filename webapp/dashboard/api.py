"""The dashboard's JSON API."""

from typing import Any, Literal

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema

from webapp.dashboard import diagnostics, labeling, listing, projects, tables
from webapp.dashboard.aggregate import Aggregate, aggregate_scores
from webapp.dashboard.arguments import BulkRequest, PruneRequest, RenameProjectRequest, SeriesQuery
from webapp.dashboard.comparison import Comparison, Selection
from webapp.dashboard.labeling import Labels
from webapp.dashboard.listing import Search
from webapp.dashboard.report import render_report
from webapp.metrics import bins, series
from webapp.metrics.models import Digest
from webapp.pagination import Pagination
from webapp.runs.models import Run, Status

router = Router(tags=["analysis"])


class RunSearchItem(Schema):
    id: int
    name: str
    project: str
    experiment_id: int
    seed: int
    env_id: str
    status: Status
    step: int
    steps: int
    episode_return: float | None = Field(None, validation_alias="digest.episode_return")
    score: float | None = Field(None, validation_alias="score.value")
    labels: Labels
    columns: dict[str, float | str | None] = Field(
        {}, description="Metrics are numbers, and settings are text."
    )

    @staticmethod
    def resolve_labels(run: Run) -> Labels:
        return labeling.get_labels(run)


class GroupOut(Schema):
    kind: Literal["run", "experiment"]
    id: int
    label: str


class EstimateOut(Schema):
    """A value and its 95% bootstrap confidence interval."""

    value: float
    low: float
    high: float


class ScoreOut(Schema):
    group: GroupOut
    scores: list[float]
    unfinished: int
    estimate: EstimateOut


class PairwiseComparisonOut(Schema):
    first: GroupOut
    second: GroupOut
    probability: EstimateOut = Field(
        description="The probability that a run of `first` beats a run of `second`."
    )


class ComparisonOut(Schema):
    metric: str
    metrics: list[str]
    goal: Literal["maximize", "minimize"]
    groups: list[GroupOut]
    differences: dict[str, list[Any]] = Field(
        description="Each differing setting's value per group, or {varies: [{value, seeds}]} where its seeds differ."
    )
    scores: list[ScoreOut]
    contests: list[PairwiseComparisonOut]


class RunSearchResult(Schema):
    items: list[RunSearchItem]
    count: int


class MethodResultOut(Schema):
    label: str
    colour: int
    runs: int
    environments: list[EstimateOut] = Field(
        description="Estimates of the raw scores, in the order of `environments`."
    )
    iqm: EstimateOut = Field(description="The interquartile mean of the normalized scores.")
    profile: dict[str, list[float]] = Field(
        description="For each score `x`, the fraction of runs that reach it."
    )


class AggregateOut(Schema):
    environments: list[str]
    left_out: list[str] = Field(description="Environments in which at least one method has no score.")
    tied: list[str] = Field(description="Environments in which all runs tie. They do not affect the ranking.")
    standings: list[MethodResultOut]


class ProjectOut(Schema):
    name: str
    runs: int
    disk: int | None = Field(
        description="Bytes of checkpoints and replay buffers. Null except for the server's owner."
    )
    thinnable: int | None


@router.get("runs/search", response=RunSearchResult)
def search_runs(request: HttpRequest, search: Query[Search], page: Query[Pagination.Input]) -> dict[str, Any]:
    run_search = listing.RunSearch(search)
    ids = list(
        run_search.get_sorted_runs().values_list("pk", flat=True)[page.offset : page.offset + page.limit]
    )
    runs: dict[int, Any] = listing.prefetch_row_data(Run.objects.defer("spec")).in_bulk(ids)
    for pk, cells in run_search.get_cells(list(runs)).items():
        runs[pk].columns = cells
    return {"items": [runs[pk] for pk in ids if pk in runs], "count": run_search.filter_runs().count()}


@router.post("runs/bulk", response=list[int])
def apply_bulk_action(request: HttpRequest, payload: BulkRequest) -> list[int]:
    """Stop, delete, label, restore or purge several runs, and return their ids."""
    return payload.apply_action(request.user)


@router.get("projects", response=list[ProjectOut])
def list_projects(request: HttpRequest) -> list[projects.Project]:
    return projects.list_projects(request.user)


@router.post("projects/rename", response=list[int])
def rename_project(request: HttpRequest, payload: RenameProjectRequest) -> list[int]:
    """Move the project's runs that the user may edit, and return their ids."""
    return labeling.rename_project(request.user, payload.project, payload.to)


@router.post("projects/thin", response=dict[str, int])
def prune_project(request: HttpRequest, payload: PruneRequest) -> dict[str, int]:
    """Permanently delete old checkpoints, except each run's best and last. Requires the server's owner."""
    return projects.prune_checkpoints(request.user, payload.project, payload.days)


@router.get("runs/{int:run_id}/labels", response=Labels)
def get_labels(request: HttpRequest, run_id: int) -> Labels:
    return labeling.get_labels(get_object_or_404(Run, pk=run_id))


@router.put("runs/{int:run_id}/labels", response=Labels)
def set_labels(request: HttpRequest, run_id: int, labels: Labels) -> Labels:
    """Replace the run's tags and note."""
    run = get_object_or_404(Run, pk=run_id)
    labeling.set_labels(request.user, run, labels)
    return labeling.get_labels(run)


@router.patch("runs/{int:run_id}/labels", response=Labels)
def update_labels(request: HttpRequest, run_id: int, labels: Labels) -> Labels:
    """Replace the tags or the note. An omitted field is unchanged."""
    run = get_object_or_404(Run, pk=run_id)
    with labeling.lock_labels(request.user, run) as saved:
        labeling.set_labels(request.user, run, saved.model_copy(update=labels.model_dump(exclude_unset=True)))
    return labeling.get_labels(run)


@router.get("runs/{int:run_id}/series")
def get_run_series(request: HttpRequest, run_id: int, query: Query[SeriesQuery]) -> dict[str, Any]:
    """Return the named metrics (default: all), downsampled.

    Each bin has its step, seconds, mean value, low, high and count.
    """
    digest = Digest.get_or_build(get_object_or_404(Run, pk=run_id).pk)
    series_by_metric = series.read_series(digest, query.metric or list(digest.latest), query)
    return {name: bins.as_columns(metric_bins) for name, metric_bins in series_by_metric.items()}


@router.get("runs/{int:run_id}/notices", response=list[diagnostics.Notice])
def list_notices(request: HttpRequest, run_id: int) -> list[diagnostics.Notice]:
    """Return the detected training problems, each with a setting to change."""
    return diagnostics.diagnose_run(get_object_or_404(Run, pk=run_id), Digest.get_or_build(run_id))


@router.get("compare", response=ComparisonOut)
def get_comparison(request: HttpRequest, selection: Query[Selection]) -> Comparison:
    """Return the differing settings, the final scores and the probabilities of improvement."""
    return Comparison(selection)


@router.get("compare/curves")
def get_curves(
    request: HttpRequest, selection: Query[Selection], window: Query[series.Window]
) -> dict[str, Any]:
    """Return a curve per group.

    `low` and `high` are one run's minimum and maximum, or the 95% confidence interval over `runs` seeds.
    """
    comparison = Comparison(selection)
    return {"metric": comparison.metric, "curves": comparison.get_curves(window)}


@router.get("compare.csv")
def export_metrics_csv(request: HttpRequest, selection: Query[Selection]) -> StreamingHttpResponse:
    """Return every reported value of `metric` (default: all metrics) as CSV."""
    lines = Comparison(selection).iter_csv([selection.metric] if selection.metric else None)
    headers = {"Content-Disposition": 'attachment; filename="gymdeck.csv"'}
    return StreamingHttpResponse(lines, content_type="text/csv; charset=utf-8", headers=headers)


@router.get("compare/environments", response=AggregateOut)
def get_aggregate(request: HttpRequest, selection: Query[Selection]) -> Aggregate:
    """Return normalized interquartile means and performance profiles (Agarwal et al. 2021)."""
    return aggregate_scores(Comparison(selection))


def _make_download_response(text: str, filename: str, media_type: str) -> HttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return HttpResponse(text, content_type=f"{media_type}; charset=utf-8", headers=headers)


@router.get("compare/table.csv")
def export_table_csv(request: HttpRequest, selection: Query[Selection]) -> HttpResponse:
    """Return the final scores and their 95% confidence intervals as CSV."""
    return _make_download_response(
        tables.as_csv(tables.build_table(Comparison(selection))), "scores.csv", "text/csv"
    )


@router.get("compare/table.tex")
def export_table_latex(request: HttpRequest, selection: Query[Selection]) -> HttpResponse:
    """Return the final scores and their 95% confidence intervals as a LaTeX booktabs table."""
    return _make_download_response(
        tables.as_latex(tables.build_table(Comparison(selection))), "scores.tex", "text/x-tex"
    )


@router.get("compare.html")
def export_report(request: HttpRequest, selection: Query[Selection]) -> HttpResponse:
    """Return charts, scores, settings, specs and notes as one HTML file that opens offline."""
    return _make_download_response(render_report(selection), "gymdeck-report.html", "text/html")
