"""The request bodies of local runs. Only the fields that the pages read are validated: no spec is built."""

from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, StringConstraints, model_validator

from training.checkpoints.record import History, Step
from training.checkpoints.redaction import redact_history
from training.core.redaction.documents import split_secrets
from training.core.redaction.masker import Masker
from training.spec import limits
from training.spec.base import Name
from training.spec.experiment import CheckpointSpec, EvaluationSpec
from training.spec.labels import DEFAULT_PROJECT, ProjectName, Tags
from webapp.runs.sanitize import sanitize_value

MAX_METRICS = 10_000  # in one report

Label = Annotated[str, StringConstraints(max_length=500, pattern=r"^[^\x00]*$")]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Number = FiniteFloat | None
OpaqueId = Annotated[str, StringConstraints(max_length=100, pattern=r"^[\w:.+-]*$")]


class _Typed(BaseModel):
    type: Label


class _Module(BaseModel):
    learner: _Typed


class _Env(BaseModel):
    id: Label


class RequiredSpecFields(BaseModel):
    name: Label = ""
    project: ProjectName = DEFAULT_PROJECT
    tags: Tags = []
    seed: Count
    steps: Count
    env: _Env
    modules: dict[Name, _Module] = Field(min_length=1, max_length=limits.MODULES)
    evaluation: EvaluationSpec
    checkpoint: CheckpointSpec = CheckpointSpec()


def _validate_spec(spec: dict[str, Any]) -> dict[str, Any]:
    """Validate `spec`, and return it with defaults filled in and secrets masked."""
    required_fields = RequiredSpecFields.model_validate(spec)
    filled = required_fields.model_dump(mode="json", exclude={"env", "modules"})
    return split_secrets(sanitize_value(spec | filled))[0]


class ReportId(BaseModel):
    step: Step
    seconds: FiniteFloat


class Rewind(BaseModel):
    step: int = Field(ge=-1, le=2 * limits.STEPS, description="Later reports and checkpoints are deleted.")
    cursor: Label = Field(description="The run's cursor, as the sender read it.")


class RunIdentity(BaseModel):
    key: Label = Field(min_length=1, description="Identifies the run among the user's local runs.")
    origin: Literal["local", "tensorboard"]
    machine: Label
    spec: Annotated[dict[str, Any], AfterValidator(_validate_spec)]
    list_branches: bool = Field(
        False, description="If runs with this key exist, list them and change nothing."
    )
    last_report: ReportId | None = Field(
        None, description="The sender's last report, to look up in each listed run."
    )
    rewind: Rewind | None = None
    starts_training: bool = Field(
        False, description="Cancels a stop request that a previous trainer never received."
    )


class _Evaluation(BaseModel):
    episode_return: Number = Field(alias="return")
    length: Number
    modules: dict[Label, Number]
    against_random: dict[Label, dict[Label, Number]] = {}
    info: dict[Label, Number] = {}
    metric: Label = "return"
    spread: dict[Label, dict[Label, Number]] = {}
    episodes: list[dict[Label, Number]] = []
    errors: Count = 0


class _Summary(BaseModel):
    steps: Step
    error: str | None
    evaluation: _Evaluation | None


def _validate_summary(summary: dict[str, Any]) -> dict[str, Any]:
    summary = sanitize_value(summary)
    _Summary.model_validate(summary, strict=True)
    return summary


class TrainerNotice(BaseModel):
    kind: Label
    text: Annotated[Any, AfterValidator(str)]
    detail: Annotated[Any, AfterValidator(str)]


class RunState(BaseModel):
    status: Literal["running", "finished", "stopped", "failed"]
    live: bool = Field(
        True, description="False for a running run that is pushed once and sends no heartbeat."
    )
    summary: Annotated[dict[str, Any], AfterValidator(_validate_summary)] | None = None
    notices: list[TrainerNotice] = Field([], max_length=100)
    history: History | None = Field(None, description="If omitted, the stored history is unchanged.")

    @model_validator(mode="after")
    def _mask_secrets(self) -> Self:
        """Mask secrets in every text, even though the sender should already have done so."""
        masker = Masker()
        self.history = self.history and redact_history(self.history, masker)
        self.summary = masker.mask_strings(self.summary)
        self.notices = [TrainerNotice(**masker.mask_strings(dict(notice))) for notice in self.notices]
        return self


class ChunkPosition(BaseModel):
    cursor: OpaqueId = Field("", description="The sender's position after these reports.")
    previous_cursor: OpaqueId | None = Field(
        None, description="The request fails with 412 if this is not the run's cursor."
    )
    directory_id: OpaqueId = ""
    first: bool = Field(False, description="Whether these reports replace all stored reports.")


class SentReport(TypedDict):
    step: Step
    seconds: Annotated[FiniteFloat, Field(ge=0, le=1e12)]
    metrics: Annotated[dict[Label, Number], Field(max_length=MAX_METRICS)]
