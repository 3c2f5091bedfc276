"""The messages between a server and the engine's processes, each a line of JSON. This module needs no torch."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from training.core.errors import Problem, SpecError

Document = dict[str, Any]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    def to_line(self) -> bytes:
        # Not pydantic's JSON, which rejects the lone surrogates that an environment's error may hold.
        return json.dumps(dict(self), default=_to_json_value).encode() + b"\n"


def _to_json_value(value: Message | Path) -> Any:
    return dict(value) if isinstance(value, Message) else os.fspath(value)


# A worker's requests to its child


class TrainRequest(Message):
    job: Literal["train"] = "train"
    spec: Document
    out: Path
    cores: int | None = None
    checkpoint: Path | None = None  # to resume from
    fork: bool = False  # whether that checkpoint was written under another spec
    best: float | None = None  # its score, if it is the run's best
    sources: dict[str, str] = {}  # the file behind each `start_from`


class TrainBatchRequest(Message):
    job: Literal["train_batch"] = "train_batch"
    requests: list[TrainRequest]


class VideoRequest(Message):
    job: Literal["video"] = "video"
    checkpoint: Path
    out: Path


class ExportRequest(Message):
    job: Literal["export"] = "export"
    checkpoint: Path
    out: Path
    module: str


class EvaluateRequest(Message):
    job: Literal["evaluate"] = "evaluate"
    checkpoint: Path
    episodes: int
    settings: Document = {}  # by dotted key


class CheckEnvironmentRequest(Message):
    job: Literal["check_environment"] = "check_environment"
    env: Document


JobRequest = VideoRequest | ExportRequest | EvaluateRequest | CheckEnvironmentRequest
WorkRequest = TrainRequest | TrainBatchRequest | JobRequest


# Control messages, which a worker may send after its request


class StopProcess(Message):
    """Save and stop every run. The watchdog handles it, so it works even while the interpreter is blocked."""

    control: Literal["stop_process"] = "stop_process"


class StopRun(Message):
    """Save and stop one run of a batch."""

    control: Literal["stop_run"] = "stop_run"
    run_index: int


class LimitThreads(Message):
    """Release the burst cores, which other runs now need."""

    control: Literal["limit_threads"] = "limit_threads"
    max_threads: int


ControlMessage = StopProcess | StopRun | LimitThreads


# The child's events. `Listener` says when a trainer sends which.


class AliveEvent(Message):
    event: Literal["alive"] = "alive"


class PhaseEvent(Message):
    event: Literal["phase"] = "phase"
    phase: str


class ProgressEvent(Message):
    event: Literal["progress"] = "progress"
    done: int
    total: int


class ReportEvent(Message):
    event: Literal["report"] = "report"
    step: int
    seconds: float
    metrics: dict[str, int | float | None]


class ImageEvent(Message):
    event: Literal["image"] = "image"
    module: str
    step: int
    png: str  # in base64


class NoticeEvent(Message):
    event: Literal["notice"] = "notice"
    kind: str
    text: str
    detail: str


class RecordEvent(Message):
    event: Literal["record"] = "record"
    record: Document
    texts: dict[str, str]


class CheckpointEvent(Message):
    event: Literal["checkpoint"] = "checkpoint"
    step: int
    path: Path
    replay: Path | None = None
    score: float | None = None
    best: bool = False
    is_recovery: bool = False

    def delete_files(self) -> None:
        self.path.unlink()
        if self.replay:
            self.replay.unlink()


class EndEvent(Message):
    event: Literal["end"] = "end"
    status: Literal["finished", "stopped", "failed"]
    error: str | None = None
    summary: Document | None = None  # of a run
    result: Document | None = None  # of a job


class LogEvent(Message):
    event: Literal["log"] = "log"
    text: str


class RunEvent(Message):
    event: Literal["run"] = "run"
    run_index: int  # in `TrainBatchRequest.requests`
    payload: Annotated["Event", Field(discriminator="event")]


Event = (
    AliveEvent
    | LogEvent
    | RunEvent
    | PhaseEvent
    | ProgressEvent
    | ReportEvent
    | ImageEvent
    | NoticeEvent
    | RecordEvent
    | CheckpointEvent
    | EndEvent
)


# Requests to the inspector, and its responses


class CheckRequest(Message):
    op: Literal["check"] = "check"
    spec: Any = None
    text: str | None = None  # YAML, in place of `spec`


class StartsRequest(Message):
    op: Literal["starts"] = "starts"
    spec: Document
    outlines: dict[str, Any]  # an `Outline` for each `start_from`


class EnvironmentRequest(Message):
    op: Literal["environment"] = "environment"
    env: Document
    list_info_keys: bool = False  # adds `info_keys` to the description, which takes up to 2 s of random play


class CatalogRequest(Message):
    op: Literal["catalog"] = "catalog"


class GpusRequest(Message):
    op: Literal["gpus"] = "gpus"


class ZooRequest(Message):
    op: Literal["zoo"] = "zoo"
    text: str
    env_id: str
    learner: str


InspectorRequest = (
    ZooRequest | CheckRequest | StartsRequest | EnvironmentRequest | CatalogRequest | GpusRequest
)


class InspectorResponse(Message):
    """If `problems` is not empty, the other fields may be."""

    problems: list[Problem] = []
    watched_paths: list[str] = []  # paths whose change would make the inspector's responses outdated

    def raise_for_problems(self) -> Self:
        """Return this response, or raise its problems as a `SpecError`."""
        if self.problems:
            raise SpecError(self.problems)
        return self


class CheckResponse(InspectorResponse):
    spec: Document = {}  # with its defaults filled in
    description: Document = {}  # agents, pipelines and layers


class EnvironmentResponse(InspectorResponse):
    description: Document = {}  # its full id, its agents' spaces, and the unsupported learners and encoders


class CatalogResponse(InspectorResponse):
    spec_schema: Document = {}
    environments: dict[str, str] = {}  # each id's suite, plugins included
    plugin_errors: dict[str, str] = {}


class ZooResponse(InspectorResponse):
    text: str = ""  # a spec, headed by a comment for each note
    notes: list[str] = []


class GpusResponse(InspectorResponse):
    working: list[str] = []  # as values for CUDA_VISIBLE_DEVICES
    rejected: dict[str, str] = {}  # with the reasons


_WORK_REQUESTS: TypeAdapter[WorkRequest] = TypeAdapter(Annotated[WorkRequest, Field(discriminator="job")])
_CONTROL_MESSAGES: TypeAdapter[ControlMessage] = TypeAdapter(
    Annotated[ControlMessage, Field(discriminator="control")]
)
_EVENTS: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
_INSPECTOR_REQUESTS: TypeAdapter[InspectorRequest] = TypeAdapter(
    Annotated[InspectorRequest, Field(discriminator="op")]
)


def parse_work_request(line: bytes) -> WorkRequest:
    return _WORK_REQUESTS.validate_python(json.loads(line))


def parse_control_message(line: bytes) -> ControlMessage:
    return _CONTROL_MESSAGES.validate_python(json.loads(line))


def parse_event(line: bytes) -> Event:
    return _EVENTS.validate_python(json.loads(line))


def parse_inspector_request(line: bytes) -> InspectorRequest:
    return _INSPECTOR_REQUESTS.validate_python(json.loads(line))
