"""The run page, its polling endpoint and its actions."""

from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.text import normalize_newlines
from django.views.decorators.http import require_GET, require_POST
from ninja import Field, Schema
from pydantic import ValidationError

from training.core.errors import InputError
from training.spec import to_yaml
from training.spec.documents import parse_count
from training.spec.error_messages import format_validation_error
from webapp.dashboard import diagnostics, labeling, layout, provenance
from webapp.dashboard.arguments import SeriesQuery, parse_form, parse_query
from webapp.dashboard.flash_messages import add_deletion_message
from webapp.dashboard.templatetags.dashboard import number
from webapp.metrics import bins, series
from webapp.metrics.models import Digest
from webapp.metrics.reports import read_reports
from webapp.runs import services
from webapp.runs.models import Run

MAX_LOG_LINES = 300
REPORTS_PER_POLL = 200
Tab = Literal["charts", "checkpoints", "spec", "log", "notes"]


class ViewQuery(Schema):
    tab: Tab = "charts"
    module: str = ""


class Cursor(Schema):
    """Identifies the data that the client already has."""

    after: int | None = Field(None, ge=-1, lt=2**63)
    revision: int = 0
    metric_count: int = 0


def _build_context(request: HttpRequest, run_id: int) -> dict[str, Any]:
    run = get_object_or_404(Run, pk=run_id)
    digest, view = Digest.get_or_build(run_id), parse_query(ViewQuery, request.GET)
    context = {
        "run": run,
        "digest": digest,
        "view": view,
        "modules": sorted(run.spec["modules"]),
        "editable": run.is_editable_by(request.user),
    }
    if view.tab == "charts":
        context["notices"] = diagnostics.diagnose_run(run, digest)
        context["images"] = run.reconstructions.defer("png").order_by("module")
    elif view.tab == "log":
        context["log"] = list(run.log.reverse().values_list("text", flat=True)[:MAX_LOG_LINES])[::-1]
    return context


def _build_chart_context(context: dict[str, Any]) -> dict[str, layout.Layout]:
    return {"layout": layout.build_layout(context["run"], context["digest"].latest, context["view"].module)}


def _build_marks(run: Run) -> list[dict[str, Any]]:
    """Return the chart markers for forks, resumes and code or data changes.

    A fork's start is not a resume.
    """
    labels = dict.fromkeys(run.resumed_at, "resumed")
    if run.fork_step is not None:
        labels[run.fork_step] = "forked"
    labels |= dict.fromkeys(run.invalidation_steps, "code or data changed")
    seconds = run.reports.values_list("seconds", flat=True)
    return [
        {"step": step, "seconds": seconds.filter(step__lte=step).last() or 0, "label": label}
        for step, label in sorted(labels.items())
    ]


def _to_form_values(labels: labeling.Labels) -> dict[str, str]:
    return {"tags": ", ".join(labels.tags), "note": labels.note}


def _from_form_values(form: dict[str, str]) -> labeling.Labels:
    tags = [tag for tag in form["tags"].split(",") if tag.strip()]
    return labeling.Labels(tags=tags, note=normalize_newlines(form["note"]))


def _build_spec_context(run: Run) -> dict[str, Any]:
    """Return the Spec tab's context.

    The summary omits the evaluation details that the Checkpoints tab shows.
    """
    history, summary = run.history, dict(run.summary or {})
    if evaluation := summary.get("evaluation"):
        summary["evaluation"] = {
            key: value for key, value in evaluation.items() if key not in ("spread", "episodes")
        }
    return {
        "yaml": to_yaml(run.spec),
        "summary": summary and to_yaml(summary),
        "history": history,
        "revisions": provenance.list_revisions(history),
    }


def _render_page(request: HttpRequest, context: dict[str, Any], status: int = 200) -> HttpResponse:
    run = context["run"]
    labels = labeling.get_labels(run)
    page_context = {
        "tabs": get_args(Tab),
        "seeds": Run.objects.filter(experiment=run.experiment_id).count(),
        "labels": _to_form_values(labels),
        "initial": _to_form_values(labels),
    }
    if context["view"].tab == "spec":
        page_context |= _build_spec_context(run)
    return render(
        request, "dashboard/run.html", page_context | context | _build_chart_context(context), status=status
    )


@require_GET
def show_run(request: HttpRequest, run_id: int) -> HttpResponse:
    return _render_page(request, _build_context(request, run_id))


@require_GET
def poll_run(request: HttpRequest, run_id: int) -> JsonResponse:
    """Return the page's live fragments, the reports after the cursor, and the requested series.

    `reports` is null if the client cannot catch up by appending. It must then discard and refetch its series.
    """
    context, cursor = _build_context(request, run_id), parse_query(Cursor, request.GET)
    run, digest, query = context["run"], context["digest"], parse_query(SeriesQuery, request.GET)
    reports = None
    if cursor.after is not None and cursor.revision == digest.revision:
        new_reports = read_reports(run_id, cursor.after, REPORTS_PER_POLL, until=digest.step)
        reports = [row._asdict() for row in new_reports] if len(new_reports) < REPORTS_PER_POLL else None
    html = render_to_string("dashboard/run/live.html", context)
    if context["view"].tab == "charts" and cursor.metric_count != len(digest.latest):
        html += render_to_string("dashboard/run/sections.html", context | _build_chart_context(context))
    series_by_metric = series.read_series(digest, query.metric, query)
    return JsonResponse(
        {
            "active": run.active,
            "cursor": {"after": digest.step, "revision": digest.revision, "metric_count": len(digest.latest)},
            "extent": {"step": max(run.step, digest.step), "seconds": run.seconds},
            "latest": {name: number(value) for name, value in digest.latest.items()},
            "marks": _build_marks(run),
            "reports": reports,
            "series": {name: bins.as_columns(metric_bins) for name, metric_bins in series_by_metric.items()},
            "html": html,
        }
    )


@require_POST
def apply_action(request: HttpRequest, run_id: str, action: str) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    if action == "delete":
        services.delete_run(request.user, run)
        add_deletion_message(request, f"{run.name} #{run.pk}")
        return redirect("dashboard:runs")
    try:
        if action == "stop":
            services.stop_run(request.user, run)
        elif action == "rename":
            labeling.relabel_runs(request.user, [run.pk], parse_form(labeling.LabelUpdate, request.POST))
        else:
            steps = request.POST.get("steps")
            services.resume_run(request.user, run, parse_count(steps, "steps") if steps else None)
    except (services.Conflict, InputError) as error:
        messages.error(request, str(error))
    return _redirect_to_run(request, run)


def _redirect_to_run(request: HttpRequest, run: Run, tab: Tab | None = None) -> HttpResponse:
    """Redirect to the run page, preserving the referrer's tab and zoom."""
    query = QueryDict(urlsplit(request.headers.get("Referer", "")).query, mutable=True)
    if tab:
        query["tab"] = tab
    return redirect(reverse("dashboard:run", args=[run.pk], query=query))


@require_POST
def save_labels(request: HttpRequest, run_id: int) -> HttpResponse:
    """Save the edited labels.

    The form also submits its initial values, so that concurrent edits can be merged.
    """
    run = get_object_or_404(Run, pk=run_id)
    saved = _to_form_values(labeling.get_labels(run))
    submitted = {key: request.POST.get(key, text) for key, text in saved.items()}
    initial = {key: request.POST.get(f"{key}_was", text) for key, text in saved.items()}

    def render_form(status: int, **context: Any) -> HttpResponse:
        form = {"view": ViewQuery(tab="notes"), "labels": submitted, "initial": initial}
        return _render_page(request, _build_context(request, run_id) | form | context, status)

    try:
        labeling.merge_labels(request.user, run, _from_form_values(initial), _from_form_values(submitted))
    except ValidationError as error:
        return render_form(
            422, errors={problem["loc"][0]: format_validation_error(problem) for problem in error.errors()}
        )
    except labeling.NoteConflictError as conflict:
        return render_form(409, conflict=conflict, initial=initial | {"note": conflict.note})
    messages.success(request, "Saved.")
    return _redirect_to_run(request, run, tab="notes")


@require_GET
def download_log(request: HttpRequest, run_id: int) -> HttpResponse:
    lines = get_object_or_404(Run, pk=run_id).log.values_list("text", flat=True)
    return HttpResponse("\n".join(lines), content_type="text/plain; charset=utf-8")
