import json
from typing import Annotated

from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from ninja import Query, Router, Schema
from ninja import Status as StatusResponse
from ninja.pagination import paginate

from training.checkpoints.record import History
from training.spec.base import Name
from training.spec.labels import ProjectName
from webapp.accounts.services import get_signed_in_user
from webapp.api.schemas import Count, RunOut
from webapp.metrics.reports import iter_report_batches
from webapp.request_body import decode_body
from webapp.runs import services
from webapp.runs.models import Experiment, Run, Status

router = Router(tags=["runs"])

# The body is parsed by the inspector, which loads the plugins, so it is only documented here.
SPEC_BODY = {
    "requestBody": {
        "required": True,
        "description": "An experiment spec.",
        "content": {
            "application/json": {
                "schema": {"type": "object"},
                "example": {
                    "env": {"id": "CartPole-v1"},
                    "modules": {"default": {"learner": {"type": "ppo"}}},
                },
            },
            "application/yaml": {"schema": {"type": "object"}},
        },
    }
}


class ExperimentOut(Schema):
    id: int
    name: str
    runs: list[RunOut]

    @staticmethod
    def resolve_runs(experiment: Experiment) -> QuerySet[Run]:
        return experiment.runs.select_related("owner").prefetch_related("notices").order_by("seed")


class LogLineOut(Schema):
    id: int
    text: str


def _launch_experiment(request: HttpRequest, seeds: int) -> list[Run]:
    return services.launch_experiment(get_signed_in_user(request), text=decode_body(request), seeds=seeds)


@router.post("runs", response={201: RunOut}, openapi_extra=SPEC_BODY)
def create_run(request: HttpRequest) -> StatusResponse[Run]:
    """Check a spec and queue it. A 422 response lists each invalid key."""
    return StatusResponse(201, _launch_experiment(request, seeds=1)[0])


@router.post("experiments", response={201: ExperimentOut}, openapi_extra=SPEC_BODY)
def create_experiment(
    request: HttpRequest, seeds: Annotated[int, Query(ge=1, le=settings.MAX_SEEDS)] = 1
) -> StatusResponse[Experiment]:
    """Queue one run per seed, counting up from the spec's."""
    return StatusResponse(201, _launch_experiment(request, seeds)[0].experiment)


@router.get("experiments/{int:experiment_id}", response=ExperimentOut)
def get_experiment(request: HttpRequest, experiment_id: int) -> Experiment:
    return get_object_or_404(Experiment, pk=experiment_id, pk__in=Run.objects.values("experiment"))


@router.get("runs", response=list[RunOut])
@paginate
def list_runs(
    request: HttpRequest,
    status: Status | None = None,
    deleted: bool = False,
    project: ProjectName | None = None,
) -> QuerySet[Run]:
    """List runs, newest first. With `deleted`, list the deleted runs that can still be restored."""
    runs = Run.with_deleted.filter(deleted__isnull=not deleted)
    runs = runs.select_related("owner").prefetch_related("notices").order_by("-id")
    filters = {"status": status, "project": project}
    return runs.filter(**{field: value for field, value in filters.items() if value})


@router.get("runs/{int:run_id}", response=RunOut)
def get_run(request: HttpRequest, run_id: int) -> Run:
    return get_object_or_404(Run.objects.select_related("owner"), pk=run_id)


@router.delete("runs/{int:run_id}", response={204: None})
def delete_run(request: HttpRequest, run_id: int, purge: bool = False) -> StatusResponse[None]:
    """Stop and delete a run. It can be restored for a week, unless `purge` removes it and its files now."""
    if purge:
        services.purge_run(request.user, get_object_or_404(Run.with_deleted, pk=run_id))
    else:
        services.delete_run(request.user, get_object_or_404(Run, pk=run_id))
    return StatusResponse(204, None)


@router.post("runs/{int:run_id}/restore", response=RunOut)
def restore_run(request: HttpRequest, run_id: int) -> Run:
    """Restore a deleted run. If it was training, it is now stopped and can be resumed."""
    run = get_object_or_404(Run.with_deleted, pk=run_id)
    services.restore_run(request.user, run)
    return run


@router.post("runs/{int:run_id}/stop", response=RunOut)
def stop_run(request: HttpRequest, run_id: int) -> Run:
    """Stop a run. A running run saves a checkpoint first, so its status becomes `stopped` after a delay."""
    run = get_object_or_404(Run, pk=run_id)
    services.stop_run(request.user, run)
    return run


@router.post("runs/{int:run_id}/resume", response=RunOut)
def resume_run(request: HttpRequest, run_id: int, steps: Count | None = None) -> Run:
    """Resume a run from its last checkpoint. `steps` sets a new total, and is required for a finished run.

    With `steps`, an `evaluation.stop_at` that the run has met is cleared, so that training continues.
    """
    run = get_object_or_404(Run, pk=run_id)
    services.resume_run(request.user, run, steps)
    return run


@router.get("runs/{int:run_id}/metrics.jsonl", url_name="metrics")
def stream_metrics(request: HttpRequest, run_id: int, after: Count | None = None) -> StreamingHttpResponse:
    """Stream the run's reports as JSON Lines. With `after`, only reports after that step are included."""
    report_batches = iter_report_batches(get_object_or_404(Run, pk=run_id).pk, -1 if after is None else after)
    lines = ("".join(json.dumps(row._asdict()) + "\n" for row in batch) for batch in report_batches)
    return StreamingHttpResponse(lines, content_type="application/x-ndjson")


@router.get("runs/{int:run_id}/log", response=list[LogLineOut])
def list_log_lines(request: HttpRequest, run_id: int, after: Count | None = None) -> QuerySet:
    """List the trainer's latest output lines. With `after`, only lines with a greater id are included."""
    return get_object_or_404(Run, pk=run_id).log.filter(id__gt=after or 0)


@router.get("runs/{int:run_id}/record", response=History)
def get_record(request: HttpRequest, run_id: int) -> History:
    """Return the code, data, packages and git commit that were recorded at each start of the run."""
    return get_object_or_404(Run, pk=run_id).history


@router.get("runs/{int:run_id}/reconstructions/{module}.png", url_name="reconstruction")
def get_reconstruction(request: HttpRequest, run_id: int, module: Name) -> HttpResponse:
    """Return a PNG image of a module's latest inputs above their reconstructions."""
    image = get_object_or_404(Run, pk=run_id).reconstructions.get(module=module)
    return HttpResponse(bytes(image.png), content_type="image/png")
