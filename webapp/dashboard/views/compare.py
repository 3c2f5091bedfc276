"""The Compare page, and an experiment's page, which compares its seeds."""

from typing import Any

from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_GET

from training.core.errors import InputError
from training.spec.metrics import describe_metric
from webapp.dashboard import listing
from webapp.dashboard.aggregate import aggregate_scores
from webapp.dashboard.arguments import parse_query
from webapp.dashboard.comparison import Comparison, Selection
from webapp.runs.models import Experiment, Run
from webapp.runs.project_selection import get_selected_project

MAX_CANDIDATES = 8


def _build_context(selection: Selection) -> dict[str, Any]:
    comparison = Comparison(selection)
    return {
        "comparison": comparison,
        "aggregate": aggregate_scores(comparison),
        "metric_info": describe_metric(comparison.metric),
        "active": any(run.active for group in comparison.groups for run in group.runs),
    }


@require_GET
def show_comparison(request: HttpRequest) -> HttpResponse:
    return render(request, "dashboard/compare.html", _build_context(parse_query(Selection, request.GET)))


@require_GET
def show_experiment(request: HttpRequest, experiment_id: int) -> HttpResponse:
    experiment = get_object_or_404(Experiment, pk=experiment_id, pk__in=Run.objects.values("experiment"))
    selection = parse_query(Selection, request.GET).model_copy(
        update={"experiment": [experiment.pk], "run": []}
    )
    runs = listing.find_runs(listing.Search(experiment=experiment.pk, sort="created"))
    return render(
        request,
        "dashboard/experiment.html",
        _build_context(selection) | {"experiment": experiment, "runs": runs},
    )


@require_GET
def list_candidates(request: HttpRequest) -> HttpResponse:
    """Render the experiments and runs that can be added to a comparison."""
    selection = parse_query(Selection, request.GET)
    try:
        runs = listing.find_runs(
            listing.Search(
                q=parse_query(listing.Search, request.GET).q, project=get_selected_project(request)
            )
        )
    except InputError:  # an incomplete filter, such as "lr < 1e"
        runs = Run.objects.none()
    experiments = (
        Experiment.objects.filter(pk__in=runs.values("experiment"))
        .exclude(pk__in=selection.experiment)
        .annotate(seeds=Count("runs", filter=Q(runs__deleted=None)))
        .filter(seeds__gt=1)
    )
    context = {
        "experiments": experiments.order_by("-id")[:MAX_CANDIDATES],
        "runs": runs.exclude(pk__in=selection.run)[:MAX_CANDIDATES],
    }
    return render(request, "dashboard/compare/candidates.html", context)
