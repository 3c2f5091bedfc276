"""Project selection, disk usage and checkpoint pruning."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import wraps
from typing import Any

from django.contrib.auth.models import AnonymousUser, User
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from training.spec.labels import ALL_PROJECTS
from webapp.runs import storage
from webapp.runs.models import ACTIVE, Checkpoint, Run
from webapp.runs.project_selection import PROJECT_SESSION_KEY, get_selected_project

View = Callable[[HttpRequest], HttpResponse]


def remember_project(view: View) -> View:
    """Decorate a list view to store its `project` parameter in the session.

    A request without that parameter is redirected to the stored project.
    """

    @wraps(view)
    def wrapped_view(request: HttpRequest) -> HttpResponse:
        if "X-Requested-With" in request.headers:  # a background refresh must not change the selection
            return view(request)
        if name := request.GET.get("project"):
            if name != request.session.get(PROJECT_SESSION_KEY, ALL_PROJECTS) and name.isprintable():
                request.session[PROJECT_SESSION_KEY] = name[:100]
        elif (name := get_selected_project(request)) and "experiment" not in request.GET:
            query = request.GET.copy()
            query["project"] = name
            return redirect(f"{request.path}?{query.urlencode()}")
        return view(request)

    return wrapped_view


@dataclass
class Project:
    name: str
    runs: int = 0
    disk: int | None = None  # bytes of checkpoints and replay buffers, including deleted runs
    thinnable: int | None = None  # bytes that pruning can free


def list_projects(user: User | AnonymousUser) -> list[Project]:
    """Return the projects. Disk usage is set only for the server's owner."""
    counts = Run.with_deleted.values_list("project").annotate(live=Count("pk", filter=Q(deleted=None)))
    projects = [Project(name, runs) for name, runs in counts.order_by("project")]
    if not user.is_superuser:
        return [project for project in projects if project.runs]
    checkpoint_bytes, prunable_bytes = (
        _sum_by_project(Checkpoint.with_deleted.all(), "size"),
        _sum_by_project(_get_prunable_checkpoints(), "size"),
    )
    replay_bytes = _sum_by_project(Checkpoint.with_deleted.exclude(replay=""), "replay_size")
    for project in projects:
        project.disk = checkpoint_bytes.get(project.name, 0) + replay_bytes.get(project.name, 0)
        project.thinnable = prunable_bytes.get(project.name, 0)
    return projects


def _sum_by_project(checkpoints: QuerySet[Checkpoint], field: str) -> dict[str, int]:
    return dict(checkpoints.order_by().values_list("run__project").annotate(total=Sum(field)))


def _get_prunable_checkpoints() -> QuerySet[Checkpoint]:
    """Return the checkpoints that are not best, superseded best, last or in use by a worker."""
    later = Checkpoint.with_deleted.filter(run=OuterRef("run"), step__gt=OuterRef("step"))
    return Checkpoint.objects.filter(Exists(later), best=False, superseded_best=False).exclude(
        Q(run__status__in=ACTIVE) | Q(jobs__status__in=ACTIVE)
    )


def prune_checkpoints(user: User | AnonymousUser, project: str, days: int) -> dict[str, Any]:
    """Delete the prunable checkpoints of `project` that are at least `days` old.

    Their videos and exports are deleted too. Return the number of `checkpoints` deleted and of `bytes` freed.
    """
    if not user.is_superuser:
        raise PermissionDenied("Only the server's owner may thin checkpoints.")
    expired = _get_prunable_checkpoints().filter(
        run__project=project, created__lte=timezone.now() - timedelta(days=days)
    )
    count = freed_bytes = 0
    for run_id in sorted(set(expired.values_list("run", flat=True))):
        with transaction.atomic():
            Run.objects.select_for_update().filter(pk=run_id).values("pk").first()  # blocks a resume
            to_delete = list(expired.filter(run=run_id))
            storage.delete_on_commit(
                [name for checkpoint in to_delete for name in (checkpoint.file.name, checkpoint.replay.name)]
            )
            Checkpoint.objects.filter(pk__in=[checkpoint.pk for checkpoint in to_delete]).delete()
        count, freed_bytes = (
            count + len(to_delete),
            freed_bytes + sum(checkpoint.size for checkpoint in to_delete),
        )
    return {"checkpoints": count, "bytes": freed_bytes}
