"""One child process for a batch of runs. Each run's supervisor has a `RunChannel`, which acts as its `Child`."""

import queue
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Self

from django.conf import settings

from training.service.messages import (
    EndEvent,
    Event,
    LogEvent,
    PhaseEvent,
    RunEvent,
    StopRun,
    TrainBatchRequest,
    TrainRequest,
    WorkRequest,
)
from webapp.scheduling.child import Child, warm_processes

# A stopped run ends only when it next executes, which a hung or slow run in its process prevents.
# So the whole process is stopped when a request is pending and either timeout expires outside of a compilation.
SILENCE_TIMEOUT_SECONDS = 2.0  # since the last event of any run; an executing run sends one per second
STOP_TIMEOUT_SECONDS = 8.0  # since the request, or since a run last ended
REQUEUE_MESSAGE = "Another run in this process did not stop in time. This run is saved and queued again."


class SharedChild:
    """Starts the process when every `RunChannel` has submitted its `TrainRequest` or has been closed."""

    def __init__(self, run_count: int, gpu: str) -> None:
        self.channels = [RunChannel(self) for _ in range(run_count)]
        self.child: Child | None = None
        self._gpu, self._lock = gpu, threading.Lock()
        self._unstopped: dict[
            RunChannel, int
        ] = {}  # the index of each run in the child, until it is sent `StopRun`

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.child:
            self.child.close()

    def sync_channels(self) -> None:
        """Start the process if all channels are ready, and send it their new stop requests."""
        with self._lock:
            open_channels = [channel for channel in self.channels if not channel.is_closed]
            if not self.child and open_channels and all(channel.request for channel in open_channels):
                self.child = warm_processes.acquire_child(self._gpu)
                self.child.start(
                    TrainBatchRequest(
                        requests=[channel.request for channel in open_channels if channel.request]
                    )
                )
                self._unstopped = {channel: run_index for run_index, channel in enumerate(open_channels)}
                threading.Thread(
                    target=self._route_events, args=[self.child, open_channels], daemon=True
                ).start()
            if not self.child:
                return
            for channel in [channel for channel in self._unstopped if channel.stopping]:
                self.child.send_message(StopRun(run_index=self._unstopped.pop(channel)))
            if not self._unstopped:  # the child's watchdog then ends even a blocked process
                self.child.request_stop()

    def _route_events(self, child: Child, channels: list["RunChannel"]) -> None:
        active_channels, is_compiling = set(channels), False
        last_event_time = stop_request_time = time.monotonic()
        try:
            for event in child.iter_events():
                now = time.monotonic()
                if isinstance(event, RunEvent):
                    channels[event.run_index].event_queue.put(event.payload)
                    if isinstance(event.payload, PhaseEvent):
                        is_compiling = event.payload.phase == "compiling"
                    elif isinstance(event.payload, EndEvent):
                        active_channels.discard(channels[event.run_index])
                        is_compiling, stop_request_time = False, now
                for line in child.pop_log_lines():
                    for channel in channels:
                        channel.log.append(line)
                if event or is_compiling:
                    last_event_time = now
                if is_compiling or not any(channel.stopping for channel in active_channels):
                    stop_request_time = now
                elif (
                    now - last_event_time > SILENCE_TIMEOUT_SECONDS
                    or now - stop_request_time > STOP_TIMEOUT_SECONDS
                ):
                    self._stop_process(child, active_channels)
        finally:
            for channel in channels:
                channel.event_queue.put(None)

    def _stop_process(self, child: Child, active_channels: set["RunChannel"]) -> None:
        """Stop every run of `child`. Those without a stop request of their own return to the queue."""
        with self._lock:
            if not child.stop_requested:
                for channel in active_channels:
                    if not channel.stopping:
                        channel.log.append(REQUEUE_MESSAGE)
                child.request_stop()


class RunChannel:
    def __init__(self, shared: SharedChild) -> None:
        self._shared = shared
        self.request: TrainRequest | None = None
        self.is_closed = self.stopping = False
        self.event_queue: queue.SimpleQueue[Event | None] = (
            queue.SimpleQueue()
        )  # None once the child has exited
        self.log: deque[str] = deque(maxlen=settings.LOG_LINES)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start(self, request: WorkRequest) -> None:
        assert isinstance(request, TrainRequest)
        self.request = request
        self._shared.sync_channels()

    def request_stop(self) -> None:
        self.stopping = True
        self._shared.sync_channels()

    @property
    def stop_requested(self) -> bool:
        """Whether this run, or its process, has been asked to stop."""
        return self.stopping or bool(self._shared.child and self._shared.child.stop_requested)

    def close(self) -> None:
        self.is_closed = True
        self.request_stop()

    def pop_log_lines(self) -> list[str]:
        return [self.log.popleft() for _ in range(len(self.log))]

    def iter_events(self) -> Iterator[Event | None]:
        """Yield the run's events until it ends, and None for every 0.1 s without one."""
        while True:
            try:
                event = self.event_queue.get(timeout=0.1)
            except queue.Empty:
                yield None
                continue
            if isinstance(event, LogEvent):
                self.log.extend(event.text.splitlines())
            elif event:
                yield event
            if event is None or isinstance(event, EndEvent):
                return

    def describe_exit(self) -> str:
        assert self._shared.child
        return self._shared.child.describe_exit()
