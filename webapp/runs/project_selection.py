"""The project that the user has selected, which is stored in the session."""

from typing import Any

from django.http import HttpRequest

from training.spec.labels import ALL_PROJECTS
from webapp.runs.models import Run

PROJECT_SESSION_KEY = "project"


def get_selected_project(request: HttpRequest) -> str:
    """Return the selected project's name, or an empty string if all projects are selected."""
    name = request.session.get(PROJECT_SESSION_KEY, ALL_PROJECTS)
    return "" if name == ALL_PROJECTS else name


def get_template_context(request: HttpRequest) -> dict[str, Any]:
    return {
        "selected_project": lambda: get_selected_project(request),
        "project_names": Run.with_deleted.order_by("project").values_list("project", flat=True).distinct(),
    }
