"""The endpoints of `gymdeck push` and `--report-to`. The views parse the bodies, which may exceed 1 MiB."""

import json
from typing import Any

from django.http import HttpRequest
from ninja import File, Query, Router, Schema, UploadedFile
from pydantic import TypeAdapter, ValidationError

from training.core.errors import InputError
from training.spec.error_messages import format_validation_error
from webapp.accounts.services import get_signed_in_user
from webapp.api.schemas import Count
from webapp.request_body import decode_body
from webapp.runs import local
from webapp.runs.local_messages import ChunkPosition, OpaqueId, RunIdentity, RunState, SentReport

router = Router(tags=["local runs"])

_MAX_BODY_BYTES = 2**24
_IDENTITY, _STATE, _REPORTS = TypeAdapter(RunIdentity), TypeAdapter(RunState), TypeAdapter(list[SentReport])


class LocalRunOut(Schema):
    id: int
    cursor: str
    checkpoints: list[str]
    branches: list[dict[str, Any]] = []


class StateOut(Schema):
    stop_requested: bool


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not a valid JSON number")


def _parse_json[T](adapter: TypeAdapter[T], text: str) -> T:
    try:
        return adapter.validate_python(json.loads(text, parse_constant=_reject_constant))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{'.'.join(map(str, problem['loc']))}: {format_validation_error(problem)}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not valid JSON: {error}") from None


@router.post("local-runs", response=LocalRunOut)
def open_local_run(request: HttpRequest) -> dict[str, Any]:
    """Find or create the run for a JSON body with `key`, `origin`, `machine` and `spec`.

    The response has the run's cursor and the fingerprints of its stored checkpoints.
    """
    user, identity = (
        get_signed_in_user(request),
        _parse_json(_IDENTITY, decode_body(request, _MAX_BODY_BYTES)),
    )
    if identity.list_branches and (branches := local.list_branches(user, identity)):
        return {"id": branches[0]["id"], "cursor": "", "checkpoints": [], "branches": branches}
    run = local.find_or_create_run(user, identity)
    return {"id": run.pk, "cursor": run.sender.cursor, "checkpoints": local.get_fingerprints(run)}


@router.post("local-runs/{int:run_id}/reports", response=int)
def add_local_reports(request: HttpRequest, run_id: Count, position: Query[ChunkPosition]) -> int:
    """Store the lines of metrics.jsonl in the body.

    They replace the stored reports from their first step on, or all stored reports if `first` is true.
    """
    lines = [line for line in decode_body(request, _MAX_BODY_BYTES).split("\n") if line.strip()]
    reports = _parse_json(_REPORTS, f"[{','.join(lines)}]")
    local.add_reports(get_signed_in_user(request), run_id, reports, position)
    return len(reports)


@router.post("local-runs/{int:run_id}/checkpoints", response=str)
def add_local_checkpoint(
    request: HttpRequest,
    run_id: Count,
    file: File[UploadedFile],
    fingerprint: OpaqueId = "",
    best: bool = False,
    superseded_best: bool = False,
) -> str:
    local.add_checkpoint(
        get_signed_in_user(request), run_id, file, fingerprint, best=best, superseded_best=superseded_best
    )
    return fingerprint


@router.patch("local-runs/{int:run_id}", response=StateOut)
def set_local_state(request: HttpRequest, run_id: Count) -> dict[str, bool]:
    """Update a run from a JSON body with `status` and optionally `summary`, `notices` and `history`.

    A running run sends this once a second, as its heartbeat.
    """
    state = _parse_json(_STATE, decode_body(request, _MAX_BODY_BYTES))
    return {"stop_requested": local.set_state(get_signed_in_user(request), run_id, state)}
