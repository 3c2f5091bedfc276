from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from training.core.redaction.documents import split_secrets
from training.spec import SpecError, to_yaml
from webapp import inspector
from webapp.accounts.services import get_signed_in_user
from webapp.builder import page
from webapp.dashboard.arguments import parse_query
from webapp.dashboard.differences import flatten_spec
from webapp.dashboard.listing import Search
from webapp.dashboard.projects import remember_project
from webapp.metrics.models import Score
from webapp.runs.models import Run
from webapp.runs.services import Conflict
from webapp.sweeps import plot, services
from webapp.sweeps.forms import PARAMETER_KINDS, ParameterRow, SweepForm
from webapp.sweeps.models import Sweep, Trial
from webapp.sweeps.plan import MAX_PARAMETERS, MAX_RUNS, RESERVED_KEYS

PAGE_SIZE = 50
MAX_COMPARED_TRIALS = 8
ROW_COUNTS = [str(count) for count in range(1, MAX_PARAMETERS + 1)]


@require_GET
@remember_project
def list_sweeps(request: HttpRequest) -> HttpResponse:
    sweeps = Sweep.objects.filter(parse_query(Search, request.GET).in_project)
    page = Paginator(sweeps.prefetch_related("trials"), PAGE_SIZE).get_page(request.GET.get("page"))
    return render(request, "sweeps/list.html", {"page": page})


@require_http_methods(["GET", "POST"])
def create_sweep(request: HttpRequest) -> HttpResponse:
    """Show or submit the form. A POST without `action`, which the builder sends, only fills in the spec."""
    row_count = request.GET.get("rows", "")
    form = SweepForm(request.POST, empty_row_count=int(row_count) if row_count in ROW_COUNTS else 1)
    form.text = form.text or page.get_spec_source(request)["text"]
    action = request.POST.get("action")
    if action == "add":
        form.rows.append(ParameterRow())
    elif action == "start":
        try:
            sweep = services.create_sweep(get_signed_in_user(request), form.text, form.build_plan())
            return redirect("sweeps:sweep", sweep.pk)
        except SpecError as error:
            form.add_errors(error)
    context = {
        "form": form,
        "origin": request.GET.get("preset") or request.GET.get("copy", ""),
        "kinds": PARAMETER_KINDS,
        "keys": _list_sweepable_keys(form.text),
        "row_added": action == "add",
        "max_runs": MAX_RUNS,
        "max_parameters": MAX_PARAMETERS,
    }
    return render(request, "sweeps/new.html", context)


def _list_sweepable_keys(text: str) -> list[tuple[str, Any]]:
    """Return the spec's sweepable keys with their current values, learner keys first."""
    pairs = [
        pair for pair in flatten_spec(inspector.check_spec(text=text).spec) if pair[0] not in RESERVED_KEYS
    ]
    return sorted(pairs, key=lambda pair: ".learner." not in pair[0])


@require_GET
def show_sweep(request: HttpRequest, sweep_id: int) -> HttpResponse:
    sweep = get_object_or_404(Sweep.objects.with_active_runs(), pk=sweep_id)
    trials = sweep.rank_trials()
    experiments_with_runs = set(
        Run.objects.filter(experiment__trial__sweep=sweep).values_list("experiment", flat=True)
    )
    experiment_ids = [
        trial.experiment_id for trial in trials if trial.experiment_id in experiments_with_runs
    ][:MAX_COMPARED_TRIALS]
    context = {
        "sweep": sweep,
        "trials": trials,
        "experiments_with_runs": experiments_with_runs,
        "waiting": sweep.waiting,
        "is_live": sweep.status == Sweep.Status.RUNNING or not all(trial.settled for trial in trials),
        "ended_count": sum(trial.status != Trial.Status.RUNNING for trial in trials),
        "labels": plot.get_axis_labels(sweep.plan),
        "plot": plot.build_dimensions(sweep),
        "editable": sweep.is_editable_by(request.user),
        "compare": experiment_ids and _build_compare_url(sweep, experiment_ids),
    }
    return render(request, "sweeps/sweep.html", context)


def _build_compare_url(sweep: Sweep, experiment_ids: list[int]) -> str:
    """Return the URL of the Compare page. It includes the sweep's goal only if a trial's score has another."""
    query: dict[str, Any] = {"experiment": experiment_ids}
    if Score.objects.filter(run__experiment__in=experiment_ids).exclude(goal=sweep.plan.goal).exists():
        query["goal"] = sweep.plan.goal
    return reverse("dashboard:compare", query=query)


@require_GET
def open_trial(request: HttpRequest, sweep_id: int, number: int) -> HttpResponse:
    trial = get_object_or_404(get_object_or_404(Sweep, pk=sweep_id).trials, number=number)
    return page.render_builder(request, {"text": to_yaml(split_secrets(services.build_trial_spec(trial))[0])})


@require_POST
def stop_sweep(request: HttpRequest, sweep_id: int) -> HttpResponse:
    services.stop_sweep(get_signed_in_user(request), get_object_or_404(Sweep, pk=sweep_id))
    return redirect("sweeps:sweep", sweep_id)


@require_POST
def resume_sweep(request: HttpRequest, sweep_id: int) -> HttpResponse:
    try:
        services.resume_sweep(get_signed_in_user(request), get_object_or_404(Sweep, pk=sweep_id))
    except Conflict as error:
        messages.error(request, str(error))
    return redirect("sweeps:sweep", sweep_id)


@require_POST
def delete_sweep(request: HttpRequest, sweep_id: int) -> HttpResponse:
    sweep = get_object_or_404(Sweep, pk=sweep_id)
    services.delete_sweep(get_signed_in_user(request), sweep)
    messages.success(request, f"Deleted the sweep {sweep.name}. Its runs are still in the run list.")
    return redirect("sweeps:list")
