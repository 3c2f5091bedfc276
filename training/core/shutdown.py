"""Delivers stop requests to a job that owns its process, and enforces them."""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

import psutil

from training.core import signals, watchdog

ABORT_TIMEOUT_SECONDS = 5.0  # after a stop request, until another thread saves a blocked run


class ShutdownHandler:
    """The null handler, for a run inside a program that handles its own signals."""

    def set_callbacks(self, stop: Callable[[], None], abort: Callable[[], bool]) -> None:
        """Call `stop` on a stop request. Then call `abort` every `ABORT_TIMEOUT_SECONDS`, and exit once it
        returns True.
        """

    def send_heartbeat(self) -> None:
        """Signal that the job is making progress."""

    @contextmanager
    def suspend_watchdog(self) -> Iterator[None]:
        """Keep the watchdog from killing the job in this block, however long it sends no heartbeat."""
        yield


class ProcessShutdownHandler(ShutdownHandler):
    """While it is entered, no process that this one starts outlives it, even after a `kill -9`.

    If `stoppable`, Ctrl-C, SIGTERM and SIGHUP request a stop. The parent may write control messages to
    `parent_fd`, and closing that kills this process. A thread passes all messages but `StopProcess` to
    `on_message`.
    """

    def __init__(
        self,
        *,
        stoppable: bool = False,
        parent_fd: int | None = None,
        on_message: Callable[[bytes], None] = lambda line: None,
    ) -> None:
        self._stoppable, self._parent_fd, self._on_message = stoppable, parent_fd, on_message
        self._stop_requested = False
        self._exited = threading.Event()
        self._stop: Callable[[], None] = lambda: None
        self._abort: Callable[[], bool] = lambda: False

    def __enter__(self) -> Self:
        marker, pass_fds = uuid.uuid4().hex, [] if self._parent_fd is None else [self._parent_fd]
        ignored_pids = [child.pid for child in psutil.Process().children()]
        arguments = {
            "job_pid": os.getpid(),
            "marker": marker,
            "parent_fd": self._parent_fd,
            "ignored_pids": ignored_pids,
        }
        self._watchdog = subprocess.Popen(
            [sys.executable, "-P", watchdog.__file__, json.dumps(arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        assert self._watchdog.stdin
        self._watchdog_fd = self._watchdog.stdin.fileno()
        os.environ[watchdog.MARKER_VARIABLE] = marker
        if self._stoppable:
            signals.catch_stop_signals(self.request_stop)
            # A handler waits for the main thread, which may be blocked; this descriptor is written at once.
            os.set_blocking(self._watchdog_fd, False)
            signal.set_wakeup_fd(self._watchdog_fd, warn_on_full_buffer=False)
        self._reader_thread = threading.Thread(target=self._await_stop, daemon=True)
        self._reader_thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exited.set()
        os.environ.pop(watchdog.MARKER_VARIABLE, None)
        self._stop_watchdog()
        signals.restore_handlers()
        for pipe in (self._watchdog.stdin, self._watchdog.stdout):
            assert pipe
            pipe.close()

    def set_callbacks(self, stop: Callable[[], None], abort: Callable[[], bool]) -> None:
        self._stop, self._abort = stop, abort
        if self._stop_requested:
            stop()

    @contextmanager
    def stop_on_interrupt(self) -> Iterator[None]:
        """Make the first SIGINT request a stop, and then restore the host program's handler."""
        previous_handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(previous_handler):
            yield
            return

        def handle_interrupt(number: int, frame: object) -> None:
            signal.signal(signal.SIGINT, previous_handler)
            self.request_stop()

        signal.signal(signal.SIGINT, handle_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous_handler)

    def send_heartbeat(self) -> None:
        self._send_to_watchdog(watchdog.HEARTBEAT)

    @contextmanager
    def suspend_watchdog(self) -> Iterator[None]:
        self._send_to_watchdog(watchdog.BUSY)
        try:
            yield
        finally:
            self._send_to_watchdog(watchdog.FREE)

    def _send_to_watchdog(self, message: bytes) -> None:
        with suppress(OSError):
            os.write(self._watchdog_fd, message)

    def request_stop(self) -> None:
        self._stop_requested = True
        self._stop()

    def _await_stop(self) -> None:
        assert self._watchdog.stdout
        with suppress(ValueError):  # the pipe was closed before this thread ran
            while (line := self._watchdog.stdout.readline()) != watchdog.STOP:
                if not line:
                    return
                self._on_message(line)
            self.request_stop()
            while not self._exited.wait(ABORT_TIMEOUT_SECONDS):
                if self._abort():
                    self._stop_watchdog()
                    os._exit(0)

    def _stop_watchdog(self) -> None:
        """Make the watchdog terminate the remaining descendants, and wait for it to exit."""
        self._send_to_watchdog(watchdog.DONE)
        self._watchdog.wait()
