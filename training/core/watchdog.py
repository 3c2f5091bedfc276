"""A small process beside a job, which acts when the job is dead or its interpreter is blocked.

It terminates every process that the job leaves behind, and kills a stopping job that sends no heartbeats.
`shutdown.py` runs this file with `Watchdog`'s arguments as JSON, and writes to its standard input.
"""

import json
import os
import select
import signal
import sys
import time
from contextlib import suppress

import psutil

MARKER_VARIABLE = (
    "GYMDECK_JOB"  # a variable that a job's processes inherit, even those that leave its process tree
)
HEARTBEAT_TIMEOUT_SECONDS = 7.0
HEARTBEAT, BUSY, FREE, DONE = (
    b".",
    b"[",
    b"]",
    b"!",
)  # any other byte is the number of a signal that the job got
STOP = b"\n"  # the line that tells the job to stop; any other is a forwarded control message
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


class Watchdog:
    """Reads control messages from `parent_fd`, and kills the job when that is closed.

    `ignored_pids` are children that the job's process had before, which are not terminated.
    """

    def __init__(self, job_pid: int, marker: str, parent_fd: int | None, ignored_pids: list[int]) -> None:
        self.job, self.marker, self.parent_fd, self.ignored_pids = (
            psutil.Process(job_pid),
            marker,
            parent_fd,
            ignored_pids,
        )
        self.stopping = self.busy = self.done = False
        self.heartbeat_time = time.monotonic()
        self.descendants: set[psutil.Process] = set()
        self._partial_line = b""

    def watch_job(self) -> None:
        scan_time = 0.0
        while not self.done and os.getppid() == self.job.pid:
            sources = [0] if self.parent_fd is None else [0, self.parent_fd]
            for source in select.select(sources, [], [], 0.1)[0]:
                if source == 0:
                    self._handle_job_input(os.read(0, 4096))
                else:
                    self._handle_parent_input(os.read(source, 4096))
            now = time.monotonic()
            if self.done or now - scan_time > 1:
                scan_time = now
                self._update_descendants()
            if self.stopping and not self.busy and now - self.heartbeat_time > HEARTBEAT_TIMEOUT_SECONDS:
                _print_message("The run did not respond, so it was killed. Its saved checkpoints remain.")
                self._kill_job()

    def _handle_job_input(self, message: bytes) -> None:
        self.done = not message or DONE in message
        for byte in message:
            if byte in HEARTBEAT + BUSY + FREE:
                self.heartbeat_time = time.monotonic()
            if byte in BUSY + FREE:
                self.busy = byte in BUSY
            if byte in _STOP_SIGNALS:
                self._forward_stop()

    def _handle_parent_input(self, data: bytes) -> None:
        if not data:
            self._kill_job()
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            if json.loads(line)["control"] == "stop_process":
                self._forward_stop()
            else:
                _send_to_job(line + b"\n")

    def _forward_stop(self) -> None:
        if not self.stopping:
            self.stopping, self.heartbeat_time = True, time.monotonic()
            _send_to_job(STOP)

    def _kill_job(self) -> None:
        self._update_descendants()
        with suppress(psutil.NoSuchProcess):
            self.job.kill()
        self.done = True

    def _update_descendants(self) -> None:
        """Record the job's descendants, which can be found only while it is alive."""
        self.descendants = {process for process in self.descendants if process.is_running()}
        with suppress(psutil.Error):
            descendants = self.job.children(recursive=True)
            for process in descendants:  # parents come first
                with suppress(psutil.Error):
                    parent = process.parent()
                    if parent in self.descendants or (
                        parent == self.job and process.pid not in self.ignored_pids
                    ):
                        self.descendants.add(process)

    def terminate_descendants(self) -> None:
        orphans = [process for process in psutil.process_iter() if self._is_orphan(process)]
        for process in orphans:
            with suppress(psutil.Error):
                process.terminate()
        deadline = time.monotonic() + 1
        while any(map(_is_alive, orphans)) and time.monotonic() < deadline:
            time.sleep(0.02)
        for process in orphans:
            with suppress(psutil.Error):
                process.kill()

    def _is_orphan(self, process: psutil.Process) -> bool:
        try:
            if process.pid in (os.getpid(), self.job.pid):
                return False
            # The tracker frees the job's semaphores once the job is gone, and then ends by itself.
            if "multiprocessing.resource_tracker" in " ".join(process.cmdline()):
                return False
            return process in self.descendants or process.environ().get(MARKER_VARIABLE) == self.marker
        except psutil.Error:
            return False


def _send_to_job(line: bytes) -> None:
    with suppress(BrokenPipeError):
        os.write(1, line)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _print_message(text: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        print(text, file=sys.stderr, flush=True)


def main() -> None:
    watchdog = Watchdog(**json.loads(sys.argv[1]))
    try:
        watchdog.watch_job()
    finally:
        watchdog.terminate_descendants()


if __name__ == "__main__":
    main()
