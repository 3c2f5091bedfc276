"""A subprocess that steps a subset of the sub-environments, with the slot buffers in shared memory."""

import atexit
import ctypes
import math
import multiprocessing
import os
import pickle
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection, wait
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from training.core import signals
from training.core.errors import Interrupted, RunError
from training.core.registry import load_plugins
from training.envs import catalog
from training.envs.adapters import SlotBuffers
from training.envs.errors import EnvErrorInfo
from training.envs.group import EnvCallbacks, EnvGroup, EnvWorkerConfig, StepResult

_SPIN_COUNT = 4000  # about half a millisecond: waking a sleeping process costs as much as a fast step
_CLOSE_TIMEOUT_SECONDS = 10.0
_ENGINE_LOADER = Path(__file__).parents[2] / "gymdeck" / "_packages.py"


class StepInfos(NamedTuple):
    """One subprocess's rows of `SlotBuffers.info`."""

    indices: list[int]
    encoded_infos: list[str]


Event = StepResult | StepInfos | EnvErrorInfo | str | Exception  # a str is a notice


class SharedArrays:
    """Allocates zeroed shared arrays. Given `buffers`, the same sequence of calls returns the same arrays."""

    def __init__(self, buffers: list[Any] | None = None) -> None:
        self.buffers: list[Any] = []
        self._existing_buffers: Iterator[Any] = iter(buffers or [])

    def __call__(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        count = math.prod(shape)
        buffer = next(self._existing_buffers, None)
        if buffer is None:
            buffer = multiprocessing.RawArray("b", max(count * np.dtype(dtype).itemsize, 1))
        self.buffers.append(buffer)
        return np.frombuffer(buffer, dtype, count).reshape(shape)


def _acquire_with_spin(semaphore: Any, timeout: float | None) -> bool:
    for _ in range(_SPIN_COUNT):
        if semaphore.acquire(False):
            return True
    return semaphore.acquire(timeout=timeout)


class _StepChannel:
    """Synchronizes the parent and its subprocess. A step without events uses two semaphores and no message."""

    def __init__(self, context: Any) -> None:
        self.step_requested, self.step_finished = context.Semaphore(0), context.Semaphore(0)
        self.has_events, self.closing = context.RawValue(ctypes.c_bool), context.RawValue(ctypes.c_bool)


class GroupProcess:
    def __init__(
        self, config: EnvWorkerConfig, indices: list[int], shared: SharedArrays, callbacks: EnvCallbacks
    ) -> None:
        # `fork` is faster, but threads, OpenMP and CUDA do not survive it, and user code may use any of them.
        context: Any = multiprocessing.get_context("fork" if catalog.is_builtin(config.spec) else "spawn")
        self._callbacks, self._channel = callbacks, _StepChannel(context)
        self._messages, sender = context.Pipe(duplex=False)
        payload = cloudpickle.dumps(
            (config, catalog.serialize_registration(config.layout.id, config.layout.kind))
        )
        arguments = (payload, indices, shared.buffers, self._channel, sender)
        self._process = context.Process(target=_run_worker, args=arguments, daemon=True)
        with hide_main_module():
            self._process.start()
        sender.close()
        self._kill = weakref.finalize(self, self._process.kill)
        # This runs before multiprocessing's exit handler, which sends SIGTERM and waits forever.
        atexit.register(self._kill)

    def start_step(self) -> None:
        self._channel.step_requested.release()

    def finish_step(self, result: StepResult, slots: SlotBuffers) -> None:
        """Wait for the subprocess, and add its results to `result` and `slots`."""
        while not _acquire_with_spin(self._channel.step_finished, 0.1):
            if self._callbacks.halt.value:
                raise Interrupted
            if not self._process.is_alive():
                raise RunError(f"an environment subprocess exited with status {self._process.exitcode}")
        for event in self._messages.recv() if self._channel.has_events.value else ():
            if isinstance(event, StepResult):
                result.episodes.extend(event.episodes)
                result.aborted_indices.extend(event.aborted_indices)
            elif isinstance(event, StepInfos):
                slots.info[event.indices] = event.encoded_infos
            elif self._callbacks.halt.value:
                raise Interrupted
            elif isinstance(event, EnvErrorInfo):
                self._callbacks.on_fault(event)
            elif isinstance(event, str):
                self._callbacks.on_notice(event)
            else:
                raise event

    def start_close(self) -> None:
        self._channel.closing.value = True
        self._channel.step_requested.release()

    def finish_close(self) -> None:
        self._process.join(_CLOSE_TIMEOUT_SECONDS)
        atexit.unregister(self._kill)
        self._kill()
        self._process.join()


@contextmanager
def hide_main_module() -> Iterator[None]:
    """Keep a spawned process from running the user's script again. Objects from it are pickled by value.

    The process runs `_ENGINE_LOADER` instead, since the script's directory may hold a `training.py`.
    """
    replacement = ModuleType("__main__")
    replacement.__file__ = str(_ENGINE_LOADER)
    main, sys.modules["__main__"] = sys.modules["__main__"], replacement
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _run_worker(
    payload: bytes, indices: list[int], buffers: list[Any], channel: _StepChannel, sender: Connection
) -> None:
    signals.catch_stop_signals(lambda: None)  # the parent handles these signals by saving a checkpoint
    multiprocessing.current_process().daemon = False  # a daemon process cannot start a simulator's process
    threading.Thread(target=_watch_parent, daemon=True).start()
    events: list[Event] = []

    def send_response() -> None:
        channel.has_events.value = bool(events)
        channel.step_finished.release()
        if events:
            sender.send(events)
            events.clear()

    try:
        load_plugins()
        config, registration = pickle.loads(payload)
        catalog.load_registration(registration)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
        slots = SlotBuffers(config.layout, len(config.seeds), config.with_state, SharedArrays(buffers))
        callbacks = EnvCallbacks(on_fault=events.append, on_notice=events.append, halt=channel.closing)
        with closing(EnvGroup(config, indices, slots, callbacks)) as group:
            group.start()
            send_response()
            while _acquire_with_spin(channel.step_requested, None) and not channel.closing.value:
                if any(result := group.step()):
                    events.append(result)
                if slots.records_info[0]:
                    events.append(StepInfos(indices, slots.info[indices].tolist()))
                send_response()
    except Interrupted:
        pass
    except Exception as error:
        traceback.print_exc()
        events.append(RunError(str(error)))
        send_response()


def _watch_parent() -> None:
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel])
    os._exit(1)
