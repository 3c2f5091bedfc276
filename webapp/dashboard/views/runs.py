"""The run list, and the list of deleted runs."""

from collections import Counter
from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST

from training.core.errors import InputError
from webapp.dashboard import listing
from webapp.dashboard.arguments import BulkRequest, parse_form, parse_query
from webapp.dashboard.columns import ColumnCatalog
from webapp.dashboard.comparison import Selection
from webapp.dashboard.flash_messages import add_deletion_message
from webapp.dashboard.models import Tag
from webapp.dashboard.projects import remember_project
from webapp.dashboard.rows import PAGE_SIZE, get_page
from webapp.runs.models import Experiment, Run, Status

SUCCESS_VERBS = {"label": "Changed", "stop": "Stopping", "restore": "Restored", "purge": "Purged"}


@require_GET
@remember_project
def list_runs(request: HttpRequest) -> HttpResponse:
    search, fold = parse_query(listing.Search, request.GET), bool(request.GET.get("fold"))
    runs = Run.objects.filter(search.in_project)
    context: dict[str, Any] = {
        "search": search,
        "fold": fold,
        "experiment": search.experiment and Experiment.objects.filter(pk=search.experiment).first(),
        "columns": list(dict.fromkeys(search.column)),
        "statuses": Status.values,
        "envs": runs.order_by("env_id").values_list("env_id", flat=True).distinct(),
        "tags": Tag.objects.filter(run__in=runs).values_list("name", flat=True).distinct(),
        "deleted": Run.with_deleted.deleted(),
    }
    try:
        context["page"] = get_page(search, request.GET.get("page"), fold=fold)
    except InputError as error:
        context["search_error"] = str(error)
    return render(request, "dashboard/runs.html", context)


@require_GET
def list_column_names(request: HttpRequest) -> HttpResponse:
    return render(request, "dashboard/list/column_names.html", {"names": ColumnCatalog().list_names()})


@require_GET
def list_deleted_runs(request: HttpRequest) -> HttpResponse:
    runs = Run.with_deleted.deleted().annotate(size=Sum("checkpoints__size")).select_related("owner")
    page = Paginator(runs.order_by("-deleted", "-id"), PAGE_SIZE).get_page(request.GET.get("page"))
    return render(request, "dashboard/deleted.html", {"page": page})


def _build_compare_query(runs: list[Run]) -> dict[str, list[int]]:
    """Return the Compare query for `runs`.

    If all seeds of an experiment are selected along with other runs, they are compared as that experiment.
    """
    selected_counts = Counter(run.experiment_id for run in runs)
    sizes = Counter(Run.objects.filter(experiment__in=selected_counts).values_list("experiment", flat=True))
    complete_ids = [
        pk for pk, count in selected_counts.items() if 1 < count == sizes[pk] and count < len(runs)
    ]
    return {
        "experiment": complete_ids,
        "run": [run.pk for run in runs if run.experiment_id not in complete_ids],
    }


@require_POST
def apply_bulk_action(request: HttpRequest) -> HttpResponse:
    """Apply an action to the selected runs. The query string holds the list's state, for the redirect."""
    if request.POST.get("action") == "compare":
        selected_runs = Run.objects.filter(pk__in=parse_query(Selection, request.POST).run).order_by("id")
        return redirect(reverse("dashboard:compare", query=_build_compare_query(list(selected_runs))))
    has_text_input = request.POST.get("action") == "label"
    try:
        bulk_request = (parse_form if has_text_input else parse_query)(BulkRequest, request.POST)
        count = len(bulk_request.apply_action(request.user))
    except InputError as error:
        messages.error(request, str(error))
        return redirect(reverse("dashboard:runs", query=request.GET))
    runs = f"{count} run{pluralize(count)}"
    if not count:
        messages.warning(request, f"None of these runs was left to {bulk_request.action}.")
    elif bulk_request.action == "delete":
        add_deletion_message(request, runs)
    else:
        messages.success(request, f"{SUCCESS_VERBS[bulk_request.action]} {runs}.")
    page = "dashboard:runs" if bulk_request.action in ("label", "stop", "delete") else "dashboard:deleted"
    return redirect(reverse(page, query=request.GET))
