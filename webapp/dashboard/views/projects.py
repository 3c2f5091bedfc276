"""The project list and its actions."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import filesizeformat, pluralize
from django.views.decorators.http import require_GET, require_POST

from training.core.errors import InputError
from webapp.dashboard import labeling, projects
from webapp.dashboard.arguments import PruneRequest, RenameProjectRequest, parse_form, parse_query
from webapp.runs.project_selection import PROJECT_SESSION_KEY, get_selected_project


@require_GET
def list_projects(request: HttpRequest) -> HttpResponse:
    return render(request, "dashboard/projects.html", {"projects": projects.list_projects(request.user)})


@require_POST
def rename_project(request: HttpRequest) -> HttpResponse:
    try:
        arguments = parse_form(RenameProjectRequest, request.POST)
    except InputError as error:
        messages.error(request, str(error))
    else:
        labeling.rename_project(request.user, arguments.project, arguments.to)
        if get_selected_project(request) == arguments.project:
            request.session[PROJECT_SESSION_KEY] = arguments.to
    return redirect("dashboard:projects")


@require_POST
def prune_project(request: HttpRequest) -> HttpResponse:
    arguments = parse_query(PruneRequest, request.POST)
    result = projects.prune_checkpoints(request.user, arguments.project, arguments.days)
    count = result["checkpoints"]
    messages.success(
        request,
        f"Deleted {count} checkpoint{pluralize(count)}, which freed {filesizeformat(result['bytes'])}.",
    )
    return redirect("dashboard:projects")
