from datetime import datetime
from typing import Any, Literal

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema
from ninja import Status as StatusResponse
from ninja.pagination import paginate

from training.core.errors import refusal
from training.core.redaction.documents import split_secrets
from training.spec import read_document, to_yaml
from webapp.accounts.services import get_signed_in_user
from webapp.request_body import decode_body
from webapp.sweeps import services
from webapp.sweeps.models import Sweep
from webapp.sweeps.plan import Plan

router = Router(tags=["sweeps"])

EXAMPLE_BODY = {
    "spec": {"env": {"id": "CartPole-v1"}, "modules": {"default": {"learner": {"type": "ppo"}}}},
    "method": "tpe",
    "parameters": [{"key": "modules.default.learner.lr", "low": 1e-4, "high": 1e-2, "log": True}],
}
# The body is parsed like a spec, so it may be YAML and its validation errors name their keys.
REQUEST_BODY_SCHEMA = {
    "description": f"The base `spec`, and the plan's keys: {', '.join(Plan.model_fields)}.",
    "required": True,
    "content": {"application/json": {"schema": {"type": "object"}, "example": EXAMPLE_BODY}},
}


class TrialOut(Schema):
    number: int
    status: Literal["queued", "running", "finished", "pruned", "stopped", "failed"] = Field(
        validation_alias="display_status"
    )
    settings: dict[str, Any]
    score: float | None
    experiment_id: int | None
    error: str


class SweepSummary(Schema):
    id: int
    name: str
    status: Sweep.Status
    reason: str = Field(description="Why the sweep failed, or why the server stopped it.")
    metric: str
    plan: dict[str, Any] = Field(validation_alias="plan_document")
    created: datetime


class SweepOut(SweepSummary):
    waiting: str = Field(description="Why a running sweep has no running run; otherwise empty.")
    trials: list[TrialOut]
    best: TrialOut | None


@router.post("sweeps", response={201: SweepOut}, openapi_extra={"requestBody": REQUEST_BODY_SCHEMA})
def create_sweep(request: HttpRequest) -> StatusResponse[Sweep]:
    plan = read_document(decode_body(request))
    if not isinstance(spec := plan.pop("spec", None), dict):
        raise refusal("is required, and must be a mapping: the spec of the experiment to vary", "spec")
    return StatusResponse(201, services.create_sweep(get_signed_in_user(request), to_yaml(spec), plan))


@router.get("sweeps", response=list[SweepSummary])
@paginate
def list_sweeps(request: HttpRequest) -> QuerySet[Sweep]:
    """List the sweeps, newest first."""
    return Sweep.objects.all()


@router.get("sweeps/{int:sweep_id}", response=SweepOut)
def get_sweep(request: HttpRequest, sweep_id: int) -> Sweep:
    return get_object_or_404(Sweep.objects.with_active_runs(), pk=sweep_id)


@router.get("sweeps/{int:sweep_id}/trials/{int:number}/spec")
def get_trial_spec(request: HttpRequest, sweep_id: int, number: int) -> dict[str, Any]:
    """Return the trial's spec with its secrets masked. It can be submitted as a new experiment."""
    trial = get_object_or_404(get_object_or_404(Sweep, pk=sweep_id).trials, number=number)
    return split_secrets(services.build_trial_spec(trial))[0]


@router.post("sweeps/{int:sweep_id}/stop", response=SweepOut)
def stop_sweep(request: HttpRequest, sweep_id: int) -> Sweep:
    sweep = get_object_or_404(Sweep, pk=sweep_id)
    services.stop_sweep(get_signed_in_user(request), sweep)
    return sweep


@router.post("sweeps/{int:sweep_id}/resume", response=SweepOut)
def resume_sweep(request: HttpRequest, sweep_id: int) -> Sweep:
    """Resume a stopped sweep. Its stopped runs resume from their checkpoints."""
    sweep = get_object_or_404(Sweep, pk=sweep_id)
    services.resume_sweep(get_signed_in_user(request), sweep)
    return sweep


@router.delete("sweeps/{int:sweep_id}", response={204: None})
def delete_sweep(request: HttpRequest, sweep_id: int) -> StatusResponse[None]:
    """Stop and delete the sweep. Its runs are not deleted."""
    services.delete_sweep(get_signed_in_user(request), get_object_or_404(Sweep, pk=sweep_id))
    return StatusResponse(204, None)
