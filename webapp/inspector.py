"""The client of the inspector, a subprocess that loads torch and the environments for the web process."""

import atexit
import json
import subprocess
import threading
import time
from typing import Any

from training.checkpoints.schema import CheckpointSchema
from training.core.errors import Problem
from training.core.exit_codes import format_exit_code
from training.core.sources import has_changed_since
from training.service.messages import (
    CatalogRequest,
    CatalogResponse,
    CheckRequest,
    CheckResponse,
    Document,
    EnvironmentRequest,
    EnvironmentResponse,
    GpusRequest,
    GpusResponse,
    InspectorRequest,
    InspectorResponse,
    StartsRequest,
    ZooRequest,
    ZooResponse,
)
from webapp.processes import ChildProcess


class _NoResponseError(Exception):
    """The child process exited or timed out. The message is for the user."""


class Inspector:
    """A child process with a line-based request and response protocol. It is replaced if it exits or hangs.

    The child writes one line when it has started, which may take `startup_timeout` seconds. `timeout` applies
    to each request after that, so slow imports on a busy machine do not count against a check.
    """

    def __init__(self, *arguments: str, timeout: float, startup_timeout: float = 600) -> None:
        self.arguments = arguments
        self.timeout, self.startup_timeout = timeout, startup_timeout
        self._is_ready = False
        self._process: ChildProcess | None = None
        self._start_time = 0.0  # of the current process
        self._lock = threading.RLock()

    def start(self) -> ChildProcess:
        """Start the child unless it is running. Return immediately, without waiting for its imports."""
        with self._lock:
            if self._process is None or not self._process.alive:
                self.stop()
                self._start_time, self._is_ready = time.time(), False
                self._process = ChildProcess(*self.arguments, stdout=subprocess.PIPE)
            return self._process

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            assert process.stdout
            process.close()
            process.stdout.close()

    def send_request[ResponseT: InspectorResponse](
        self, request: InspectorRequest, response_type: type[ResponseT]
    ) -> ResponseT:
        """Return the child's response. If a source file that it loaded has changed, restart it and retry."""
        with self._lock:
            response = self._send_once(request, response_type)
            if has_changed_since(self._start_time, response.watched_paths):
                self.stop()
                return self._send_once(request, response_type)
            return response

    def _send_once[ResponseT: InspectorResponse](
        self, request: InspectorRequest, response_type: type[ResponseT]
    ) -> ResponseT:
        try:
            return response_type.model_validate(json.loads(self._send_line(request.to_line())))
        except _NoResponseError as error:
            self.stop()
            self.start()
            return response_type(problems=[Problem((), str(error))])

    def _send_line(self, request: bytes) -> bytes:
        process = self.start()
        if not self._is_ready:
            _read_line(
                process,
                b"",
                self.startup_timeout,
                "The process that checks specs",
                timeout_hint="The machine is too busy to start it. Try again later.",
                crash_hint="It had not finished starting: see the server's log.",
            )
            self._is_ready = True
        return _read_line(
            process,
            request,
            self.timeout,
            "The check",
            timeout_hint="Either the machine is too busy, or the environment or a plugin hangs. Try again.",
            crash_hint="The environment or a plugin may be at fault: see the server's log.",
        )


def _read_line(
    process: ChildProcess, request: bytes, timeout: float, subject: str, *, timeout_hint: str, crash_hint: str
) -> bytes:
    """Send `request` and return the next line of output, or kill `process` after `timeout` seconds.

    Raises `_NoResponseError` with a message that starts with `subject` and ends with the applicable hint.
    """
    assert process.stdout
    deadline = time.monotonic() + timeout
    watchdog = threading.Timer(timeout, process.kill)
    watchdog.daemon = True
    watchdog.start()
    try:
        process.send(request)
        if (line := process.stdout.readline()).endswith(b"\n"):
            return line
        exit_code = process.wait()
    finally:
        watchdog.cancel()
    if time.monotonic() >= deadline:
        raise _NoResponseError(f"{subject} did not respond within {timeout:g} s. {timeout_hint}")
    raise _NoResponseError(f"{subject} {format_exit_code(exit_code)}. {crash_hint}")


_inspector = Inspector("-m", "training.service.inspector", timeout=60)
atexit.register(_inspector.stop)


def start_process() -> None:
    """Start the inspector before the first request needs it. Call this after any fork."""
    _inspector.start()


def stop_process() -> None:
    """Free the inspector's memory. The next request starts it again."""
    _inspector.stop()


def check_spec(spec: Any = None, text: str | None = None) -> CheckResponse:
    """Validate a spec, response as a document or as YAML, and dry-run it."""
    return _inspector.send_request(CheckRequest(spec=spec, text=text), CheckResponse)


def check_start_from(spec: Document, checkpoint_schemas: dict[str, CheckpointSchema]) -> InspectorResponse:
    """Check that each module is compatible with its `start_from` checkpoint.

    `checkpoint_schemas` maps each checkpoint reference in `spec` to the structure of that checkpoint.
    """
    return _inspector.send_request(StartsRequest(spec=spec, outlines=checkpoint_schemas), InspectorResponse)


def describe_environment(env: Document, *, list_info_keys: bool = False) -> EnvironmentResponse:
    """Describe a spec's `env`."""
    return _inspector.send_request(
        EnvironmentRequest(env=env, list_info_keys=list_info_keys), EnvironmentResponse
    )


def convert_zoo_entry(text: str, env_id: str, learner: str) -> ZooResponse:
    """Convert an RL Baselines3 Zoo entry to a spec."""
    return _inspector.send_request(ZooRequest(text=text, env_id=env_id, learner=learner), ZooResponse)


def get_catalog() -> CatalogResponse:
    return _inspector.send_request(CatalogRequest(), CatalogResponse)


def probe_gpus() -> GpusResponse:
    """Test each GPU. The inspector then holds GPU memory until it is stopped."""
    return _inspector.send_request(GpusRequest(), GpusResponse)
