"""Request and response schemas that several routers share."""

from datetime import datetime
from typing import Annotated, Any

from ninja import Field, Schema

from webapp.runs.models import Origin, Run, Status

Count = Annotated[int, Field(ge=0, lt=2**63)]


class TrainerNotice(Schema):
    kind: str
    text: str
    detail: str = Field(description="Further detail, such as a traceback.")


class RunOut(Schema):
    id: int
    name: str
    project: str
    experiment_id: int
    owner: str = Field(validation_alias="owner.username")
    seed: int
    origin: Origin = Field(description="Any value but `server` means that a user's machine sent the run.")
    status: Status
    phase: str = Field(description="starting, compiling, training, stalled or saving, while it runs.")
    waiting: str = Field(description="Why a queued run has not started.")
    stop_requested: bool
    step: int
    steps: int
    seconds: float
    error: str | None
    summary: dict[str, Any] | None
    spec: dict[str, Any]
    parent_id: int | None
    fork_step: int | None
    resumed_at: list[int] = Field(description="The steps at which it resumed from a checkpoint.")
    notices: list[TrainerNotice] = Field(description="The trainer's warnings and other messages.")
    created: datetime
    ended: datetime | None
    restorable_until: datetime | None = Field(description="When a deleted run will be purged.")

    @staticmethod
    def resolve_error(run: Run) -> str | None:
        return run.error or None
