"""Runs functions in child processes that have this process's environment and plugins."""

import logging
import multiprocessing
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Self

import cloudpickle
from tqdm import tqdm

from training.core.registry import load_plugins
from training.core.shutdown import ProcessShutdownHandler, ShutdownHandler
from training.envs import catalog
from training.envs.processes import hide_main_module
from training.spec.environment import EnvSpec

Task = Callable[[ShutdownHandler, Connection], None]
"""Receives its process's shutdown handler, and a connection to the parent process."""


class ProcessExit(NamedTuple):
    exit_code: int


class ProcessPool:
    """One process per task. A fork starts at once and shares memory, but breaks threads, OpenMP and CUDA."""

    def __init__(
        self, tasks: Sequence[Task], env: EnvSpec, *, fork: bool, stop_timeout_seconds: float = 0
    ) -> None:
        """On exit, each process has `stop_timeout_seconds` to end before it is killed."""
        self._stop_timeout_seconds = stop_timeout_seconds
        self._context: Any = multiprocessing.get_context("fork" if fork else "spawn")
        self._portable_env = catalog.serialize_registration(*catalog.resolve_env_id(env))
        self.connections: list[Connection] = []
        self.processes: list[Any] = []
        self.stop_requested = False
        for task in tasks:
            self.start_process(task)

    def start_process(self, task: Task) -> None:
        """Call `task` in a new process, which gets the next index in `processes` and `connections`."""
        parent_connection, child_connection = self._context.Pipe()
        arguments = (self._portable_env, cloudpickle.dumps(task), child_connection)
        process = self._context.Process(target=_run_task, args=arguments)
        with hide_main_module():
            process.start()
        child_connection.close()
        self.connections.append(parent_connection)
        self.processes.append(process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process, connection in zip(self.processes, self.connections, strict=True):
            process.join(self._stop_timeout_seconds)
            process.kill()
            process.join()
            connection.close()

    def receive_messages(self) -> Iterator[tuple[int, Any] | None]:
        """Yield `(process_index, message)` until every process has exited, and None after each idle second.

        The last message of each process is a `ProcessExit`.
        """
        exited: set[Connection] = set()
        while open_connections := [connection for connection in self.connections if connection not in exited]:
            ready: list[Any] = wait(open_connections, timeout=1)
            if not ready:
                yield None
            for connection in ready:
                index = self.connections.index(connection)
                try:
                    message = connection.recv()
                except (EOFError, OSError):
                    exited.add(connection)
                    self.processes[index].join()
                    message = ProcessExit(self.processes[index].exitcode)
                yield index, message

    def request_stop(self) -> None:
        self.stop_requested = True
        for process in self.processes:
            process.terminate()


def _run_task(portable_env: bytes, task: bytes, connection: Connection) -> None:
    logging.basicConfig(format="%(message)s")
    tqdm.set_lock(threading.RLock())  # its default lock is a semaphore, which the exit below would leak
    with ProcessShutdownHandler(stoppable=True) as shutdown_handler:
        load_plugins()
        catalog.load_registration(portable_env)
        pickle.loads(task)(shutdown_handler, connection)
    os._exit(0)  # without waiting for an environment's threads
