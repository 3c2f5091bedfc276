"""The process that a worker supervises: it imports torch, executes one request, and sends events.

Each later line on its standard input is a `ControlMessage`, and the end of that input kills it.
"""

import base64
import logging
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from training.checkpoints.record import Record
from training.core.errors import InputError, RunError
from training.core.registry import load_plugins
from training.core.shutdown import ProcessShutdownHandler
from training.core.startup import import_and_freeze
from training.run.listener import Listener, SavedCheckpoint
from training.service.channel import Channel
from training.service.messages import (
    AliveEvent,
    CheckpointEvent,
    EndEvent,
    ImageEvent,
    LimitThreads,
    LogEvent,
    NoticeEvent,
    PhaseEvent,
    ProgressEvent,
    RecordEvent,
    ReportEvent,
    RunEvent,
    StopRun,
    TrainBatchRequest,
    TrainRequest,
    WorkRequest,
    parse_control_message,
    parse_work_request,
)
from training.spec import validate

if TYPE_CHECKING:
    from training.run.driver import ManagedRun
    from training.run.trainer import Trainer


class EventSender(Listener):
    """The listener that sends each call to the worker as an event."""

    def __init__(self, send: Callable[[Any], None]) -> None:
        self.send = send
        self._last_progress = 0.0

    def on_progress(self, done: int, total: int) -> None:
        if time.monotonic() - self._last_progress > 0.5:
            self._last_progress = time.monotonic()
            self.send(ProgressEvent(done=done, total=total))

    def on_phase(self, name: str) -> None:
        self.send(PhaseEvent(phase=name))

    def on_heartbeat(self) -> None:
        self.send(AliveEvent())

    def on_report(self, step: int, seconds: float, metrics: dict[str, float | None]) -> None:
        self.send(ReportEvent(step=step, seconds=seconds, metrics=metrics))

    def on_image(self, module: str, step: int, png: bytes) -> None:
        self.send(ImageEvent(module=module, step=step, png=base64.b64encode(png).decode()))

    def on_notice(self, kind: str, text: str, detail: str) -> None:
        self.send(NoticeEvent(kind=kind, text=text, detail=detail))

    def on_record(self, record: Record, texts: dict[str, str]) -> None:
        self.send(RecordEvent(record=record.model_dump(), texts=texts))

    def on_checkpoint(self, saved: SavedCheckpoint) -> None:
        """Give the files unique names, since the worker may still hold an earlier checkpoint of this step."""
        stem = uuid.uuid4().hex
        path = saved.path.rename(saved.path.with_stem(stem))
        replay = saved.replay.rename(saved.replay.with_stem(stem)) if saved.replay else None
        self.send(CheckpointEvent(**saved._replace(path=path, replay=replay)._asdict()))

    def on_end(self, summary: dict[str, Any]) -> None:
        self.send(EndEvent(status=summary["status"], error=summary["error"], summary=summary))

    def report_error(self, error: Exception) -> None:
        """End a run or job that has no summary."""
        logging.getLogger("training").error("%s", error, exc_info=error.__cause__)
        self.send(EndEvent(status="failed", error=str(error), summary={}))


# The listener of the batched run that is executing. The driver gives each run its own context.
_current_listener: ContextVar[EventSender | None] = ContextVar("current_listener", default=None)


class _RunLogHandler(logging.Handler):
    """Sends what a batched run logs to that run's log only."""

    def emit(self, record: logging.LogRecord) -> None:
        if listener := _current_listener.get():
            listener.send(LogEvent(text=self.format(record)))
        else:
            print(self.format(record), file=sys.stderr)


class _RequestHandler:
    """Executes one request, and applies the control messages that arrive meanwhile on another thread."""

    def __init__(self, request: WorkRequest, channel: Channel) -> None:
        self._request, self._channel = request, channel
        self._shutdown_handler = ProcessShutdownHandler(
            stoppable=True, parent_fd=channel.input.fileno(), on_message=self._handle_message
        )
        self._max_threads: int | None = None
        self._runs: list[ManagedRun] = []
        if isinstance(request, TrainRequest):
            self._add_run(request, channel.send)
        elif isinstance(request, TrainBatchRequest):
            for run_index, run_request in enumerate(request.requests):
                self._add_run(run_request, partial(self._send_run_event, run_index))

    def execute_request(self) -> None:
        # These imports are local because every environment process imports this module again.
        from training.run.driver import train_runs
        from training.service import jobs

        listener = EventSender(self._channel.send)
        with self._shutdown_handler:
            try:
                load_plugins()
                if isinstance(self._request, TrainRequest | TrainBatchRequest):
                    train_runs(self._runs, self._shutdown_handler)
                else:
                    listener.send(
                        EndEvent(status="finished", result=jobs.run_job(self._request, listener.on_progress))
                    )
            except (InputError, RunError) as error:
                listener.report_error(error)

    def _add_run(self, request: TrainRequest, send: Callable[[Any], None]) -> None:
        from training.run.driver import ManagedRun

        listener = EventSender(send)
        self._runs.append(
            ManagedRun(lambda run: self._open_trainer(request, listener), listener.report_error)
        )

    def _send_run_event(self, run_index: int, event: Any) -> None:
        self._channel.send(RunEvent(run_index=run_index, payload=event))

    @contextmanager
    def _open_trainer(self, request: TrainRequest, listener: EventSender) -> Iterator["Trainer"]:
        from training.run import distributed
        from training.run.setup import Origin
        from training.run.trainer import Trainer

        if isinstance(self._request, TrainBatchRequest):
            _current_listener.set(listener)
        listener.on_phase("starting")
        origin = Origin(request.checkpoint, fork=request.fork, best=request.best, sources=request.sources)
        spec = validate(request.spec)
        with distributed.run_as_rank_zero(spec, request.cores):
            cores = distributed.get_cores_per_rank(spec, request.cores)
            trainer = Trainer(
                spec,
                listener,
                request.out,
                origin,
                cores=cores,
                shutdown_handler=self._shutdown_handler,
                run_count=len(self._runs),
            )
            trainer.get_max_threads = lambda: self._max_threads
            yield trainer

    def _handle_message(self, line: bytes) -> None:
        match parse_control_message(line):
            case StopRun(run_index=run_index):
                self._runs[run_index].request_stop()
            case LimitThreads(max_threads=max_threads):
                self._max_threads = max_threads


def main() -> None:
    channel = Channel()
    logging.basicConfig(
        format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", handlers=[_RunLogHandler()]
    )
    logging.getLogger("training").setLevel(logging.INFO)
    # These take seconds, which no request should wait for.
    import_and_freeze("training.run.trainer", "training.run.distributed", "training.service.jobs")
    channel.send(AliveEvent())
    if not (line := channel.input.readline()):
        return
    _RequestHandler(parse_work_request(line), channel).execute_request()
    os._exit(0)  # without waiting for an environment's threads


if __name__ == "__main__":
    main()
