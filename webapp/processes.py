"""The base class of the server's subprocesses: the web server, workers, trainers and the inspector."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any


class ChildProcess(subprocess.Popen[bytes]):
    """A Python subprocess. Its program must exit when stdin closes, so that it never outlives this process."""

    def __init__(self, *arguments: str, **options: Any) -> None:
        # -P keeps a training.py in the working directory from shadowing the package.
        command = [sys.executable, "-P", *arguments]
        # A new session shields it from the terminal's Ctrl-C, and puts its descendants in one process group.
        super().__init__(command, stdin=subprocess.PIPE, start_new_session=True, **options)

    @property
    def alive(self) -> bool:
        return self.poll() is None

    def send(self, line: bytes) -> None:
        """Write `line` to stdin. A broken pipe is ignored: the caller detects an exit by EOF on the output."""
        assert self.stdin
        with suppress(BrokenPipeError):
            self.stdin.write(line)
            self.stdin.flush()

    def kill_group(self) -> None:
        """Kill the process and its descendants. Do not use this if its watchdog must survive to clean up."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def close(self) -> None:
        assert self.stdin
        self.kill()
        self.wait()
        with suppress(BrokenPipeError):
            self.stdin.close()
