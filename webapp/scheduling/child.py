"""The worker's handle on the process that trains a run or executes a job."""

import os
import queue
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Iterator
from typing import IO, Self

from django.conf import settings

from training.core.exit_codes import format_exit_code
from training.service.messages import ControlMessage, Event, StopProcess, WorkRequest, parse_event
from webapp.processes import ChildProcess

LOG_LINE_BYTES = 4000

worker_closing = threading.Event()  # set once the worker is asked to shut down


class Child:
    def __init__(self, gpu: str = "") -> None:
        self.process = ChildProcess(
            "-m",
            "training.service.child",
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": gpu},
        )
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()  # None once it has exited
        # Separate from the events and bounded, so that a flood of output delays nothing and fills no memory.
        self._log: deque[str] = deque(maxlen=settings.LOG_LINES)
        self._last_line = ""
        self.stop_requested = False
        self._readers = [
            threading.Thread(target=self._read_events, args=[self.process.stdout], daemon=True),
            threading.Thread(target=self._read_log, args=[self.process.stderr], daemon=True),
        ]
        for thread in [*self._readers, threading.Thread(target=self._await_exit, daemon=True)]:
            thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read_events(self, stream: IO[bytes]) -> None:
        with stream:
            for line in stream:
                if line.endswith(b"\n"):  # a killed child leaves a partial line
                    self._lines.put(line)

    def _read_log(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(LOG_LINE_BYTES):
                if text := line.decode(errors="replace").rstrip():
                    self._last_line = text
                    self._log.append(text)

    def _await_exit(self) -> None:
        self.process.wait()
        for reader in self._readers:  # the pipes close once its watchdog has terminated its descendants
            reader.join(timeout=5)
        self._lines.put(None)

    def start(self, request: WorkRequest) -> None:
        self.process.send(request.to_line())

    def request_stop(self) -> None:
        """Make the process save and exit. Its watchdog kills it if it stops responding."""
        if not self.stop_requested:
            self.stop_requested = True
            self.send_message(StopProcess())

    def send_message(self, message: ControlMessage) -> None:
        self.process.send(message.to_line())

    def pop_log_lines(self) -> list[str]:
        """Return the lines of output since the last call."""
        return [self._log.popleft() for _ in range(len(self._log))]

    def iter_events(self) -> Iterator[Event | None]:
        """Yield the process's events until it exits, and None for every 0.1 s without one."""
        while True:
            try:
                line = self._lines.get(timeout=0.1)
            except queue.Empty:
                yield None
                continue
            if line is None:
                return
            yield parse_event(line)

    def describe_exit(self) -> str:
        exit_code = self.process.wait()
        cause = f"The trainer {format_exit_code(exit_code)}."
        if exit_code == -signal.SIGKILL or not self._last_line:
            return cause
        return f"{cause} Its last output: {self._last_line}"

    def close(self) -> None:
        self.process.close()


class WarmProcessPool:
    """Holds one idle child per device that has already imported torch, which takes seconds."""

    def __init__(self) -> None:
        self._children: dict[str, Child] = {}
        self._lock = threading.RLock()

    def start_idle_child(self, gpu: str = "") -> None:
        with self._lock:
            if gpu not in self._children and not worker_closing.is_set():
                self._children[gpu] = Child(gpu)

    def acquire_child(self, gpu: str = "") -> Child:
        with self._lock:
            child = self._children.pop(gpu, None)
            if child is None or not child.process.alive:
                child = Child(gpu)
            if "," not in gpu:  # multi-GPU combinations are too many to keep warm
                self.start_idle_child(gpu)
            return child

    def close(self) -> None:
        with self._lock:
            while self._children:
                self._children.popitem()[1].close()


warm_processes = WarmProcessPool()
