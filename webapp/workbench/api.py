from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.urls import reverse
from ninja import Field, File, Query, Router, Schema, UploadedFile
from ninja import Status as StatusResponse

from training.spec import with_settings
from webapp.accounts.services import get_signed_in_user
from webapp.api.schemas import Count, RunOut
from webapp.runs.lookups import find_checkpoint
from webapp.runs.models import Checkpoint, Run, Status
from webapp.scheduling.models import SUFFIXES, Job, Kind
from webapp.workbench import jobs, lineage, ranges

router = Router(tags=["workbench"])

CHECKPOINT_ROUTE = "runs/{int:run_id}/checkpoints/{int:step}"


class JobOut(Schema):
    id: int
    kind: Kind
    status: Status = Field(description="A cancelled job is `stopped`.")
    waiting: str = Field(description="Why a queued job cannot start.")
    done: int | None = Field(
        description="The number of episodes, out of `total`, that a running evaluation has completed."
    )
    total: int | None
    run_id: int | None = Field(None, validation_alias="checkpoint.run_id")
    step: int | None = Field(
        None, validation_alias="checkpoint.step", description="The step of the job's checkpoint."
    )
    arguments: dict[str, Any]
    error: str
    result: dict[str, Any] | None
    url: str | None = Field(description="The download URL of the video or ONNX file, once it exists.")
    created: datetime

    @staticmethod
    def resolve_url(job: Job, context: dict[str, Any]) -> str | None:
        return (
            context["request"].build_absolute_uri(reverse("api:download_job_file", args=[job.pk]))
            if job.file
            else None
        )


class ForkIn(Schema):
    run: Count
    step: Count | None = Field(
        None, description="The checkpoint's step. Defaults to the run's last checkpoint."
    )
    settings: dict[str, Any] = Field(
        {},
        description="New values by dotted key.",
        examples=[{"steps": 200_000, "modules.default.learner.lr": 1e-4}],
    )


class EvaluationIn(Schema):
    episodes: int = 10
    set: list[str] = Field(
        [], max_length=100, description="A spec override, such as `env.kwargs.split=test`. Repeatable."
    )
    seed: Count | None = Field(None, description="The evaluation's seed. Defaults to the run's seed.")
    explore: bool = Field(False, description="Sample actions as in training.")


class EnvironmentIn(Schema):
    env: dict[str, Any] = Field(description="The `env` section of a spec.", examples=[{"id": "CartPole-v1"}])


@router.post(f"{CHECKPOINT_ROUTE}/video", response={202: JobOut})
def request_video(request: HttpRequest, run_id: int, step: int) -> StatusResponse[Job]:
    """Record a video of one episode. Repeating the request returns the same job."""
    return StatusResponse(202, jobs.request_video(get_signed_in_user(request), find_checkpoint(run_id, step)))


@router.post(f"{CHECKPOINT_ROUTE}/export", response={202: JobOut})
def request_export(
    request: HttpRequest, run_id: int, step: int, module: Query[str | None] = None
) -> StatusResponse[Job]:
    """Export a module's policy to ONNX. Repeating the request returns the same job."""
    return StatusResponse(
        202, jobs.request_export(get_signed_in_user(request), find_checkpoint(run_id, step), module)
    )


@router.post(f"{CHECKPOINT_ROUTE}/evaluate", response={202: JobOut})
def request_evaluation(
    request: HttpRequest, run_id: int, step: int, query: Query[EvaluationIn]
) -> StatusResponse[Job]:
    """Evaluate a checkpoint. The result has each metric's mean, spread and 95% interval, and the episodes."""
    user, checkpoint = get_signed_in_user(request), find_checkpoint(run_id, step)
    return StatusResponse(
        202, jobs.request_evaluation(user, checkpoint, query.episodes, query.set, query.seed, query.explore)
    )


@router.get(f"{CHECKPOINT_ROUTE}/jobs", response=list[JobOut])
def list_checkpoint_jobs(request: HttpRequest, run_id: int, step: int) -> QuerySet[Job]:
    return find_checkpoint(run_id, step).jobs.all()


@router.get("runs/{int:run_id}/videos", response=list[JobOut])
def list_videos(request: HttpRequest, run_id: int) -> list[Job]:
    """List the video jobs of the best and the last checkpoint. The first request queues them."""
    return list(
        map(jobs.ensure_featured_video, jobs.get_featured_checkpoints(get_object_or_404(Run, pk=run_id)))
    )


@router.post("environments/check", response={202: JobOut})
def check_environment(request: HttpRequest, body: EnvironmentIn) -> StatusResponse[Job]:
    """Step an environment with random actions. The result lists wrong shapes, dtypes, bounds and NaNs."""
    return StatusResponse(202, jobs.request_environment_check(get_signed_in_user(request), body.env))


@router.get("jobs", response=list[JobOut])
def list_active_jobs(request: HttpRequest) -> QuerySet[Job]:
    """List the queued and running jobs, oldest first."""
    return Job.objects.active().select_related("checkpoint__run")


@router.get("jobs/{int:job_id}", response=JobOut)
def get_job(request: HttpRequest, job_id: int) -> Job:
    return get_object_or_404(Job, pk=job_id)


@router.post("jobs/{int:job_id}/cancel", response=JobOut)
def cancel_job(request: HttpRequest, job_id: int) -> Job:
    """Cancel a job. A queued job stops immediately, a running job within seconds; an ended job is unchanged."""
    job = get_object_or_404(Job, pk=job_id)
    jobs.cancel_job(get_signed_in_user(request), job)
    return job


@router.get("jobs/{int:job_id}/file")
def download_job_file(request: HttpRequest, job_id: int) -> HttpResponseBase:
    """Download the job's video or ONNX file, or the bytes that the `Range` header requests."""
    job = get_object_or_404(Job.objects.exclude(file=""), pk=job_id)
    assert job.checkpoint
    filename = job.checkpoint.make_download_name(job.arguments.get("module"), SUFFIXES[job.kind])
    return ranges.make_file_response(
        request, job.file, filename=filename, as_attachment=job.kind != Kind.VIDEO
    )


@router.post("forks", response={201: RunOut})
def create_fork(request: HttpRequest, body: ForkIn) -> StatusResponse[Run]:
    """Queue a run that continues from a checkpoint, with changed learner settings or more steps."""
    checkpoints = Checkpoint.objects.filter(run=body.run)
    checkpoint = checkpoints.latest("step") if body.step is None else checkpoints.get(step=body.step)
    spec = with_settings(checkpoint.run.spec, body.settings.items())
    return StatusResponse(201, lineage.create_fork(get_signed_in_user(request), checkpoint, spec))


@router.post("uploads", response={201: RunOut})
def upload_checkpoint(request: HttpRequest, file: File[UploadedFile]) -> StatusResponse[Run]:
    """Create a run from a checkpoint file, to evaluate, export or fork. An invalid file gets a 422."""
    return StatusResponse(201, lineage.import_checkpoint(get_signed_in_user(request), file))
