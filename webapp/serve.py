"""`gymdeck serve`: runs a web server and a worker as child processes, and restarts either if it exits."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from functools import partial

from django.conf import settings
from gunicorn.app.base import BaseApplication

from training.core.signals import get_stop_signals
from training.core.startup import freeze_gc
from webapp.news import delivery
from webapp.news.collector import collect_announcements
from webapp.processes import ChildProcess
from webapp.runs.services import purge_expired
from webapp.scheduling.reaper import Reaper, start_periodic_thread

logger = logging.getLogger(__name__)


def run_server(listener: socket.socket, processes: int, worker_options: Sequence[str] | None) -> None:
    """Run until SIGTERM, SIGHUP or Ctrl-C. With `worker_options=None`, no worker is started.

    This process holds `listener`, so no connection is refused while the web server restarts.
    """
    stopping = threading.Event()
    for signal_number in get_stop_signals():
        signal.signal(signal_number, lambda *_: stopping.set())
    receivers = delivery.get_receivers()
    descriptor = listener.fileno()
    children = [_SupervisedProcess(["web", str(descriptor), str(processes)], [descriptor])]
    if worker_options is not None:
        children.append(_SupervisedProcess(["worker", "--attached", *worker_options]))
    start_periodic_thread(Reaper().sweep, stopping)
    start_periodic_thread(purge_expired, stopping)
    start_periodic_thread(collect_announcements, stopping)
    base_url = settings.PUBLIC_URL or f"http://127.0.0.1:{listener.getsockname()[1]}"
    for receiver in receivers:  # one thread each, so that an unreachable receiver delays no other
        start_periodic_thread(partial(delivery.send_due_deliveries, receiver, base_url), stopping)
    while not stopping.wait(1):
        for child in children:
            child.restart_if_exited()
    logger.info("Stopping. Active runs save a checkpoint and resume at the next start.")
    for child in children:
        child.process.terminate()
    for child in children:
        child.process.wait()  # the worker exits when its runs are saved or the storage times out
        child.kill_process_group()


class _SupervisedProcess:
    def __init__(self, arguments: list[str], descriptors: Sequence[int] = ()) -> None:
        self.arguments = arguments
        self.descriptors = descriptors
        self.process = self._spawn_process()

    def _spawn_process(self) -> ChildProcess:
        return ChildProcess("-m", "webapp", *self.arguments, pass_fds=self.descriptors)

    def restart_if_exited(self) -> None:
        if (code := self.process.poll()) is not None:
            logger.warning("The %s process exited with status %s; restarting it.", self.arguments[0], code)
            self.kill_process_group()
            self.process = self._spawn_process()

    def kill_process_group(self) -> None:
        self.process.kill_group()
        self.process.close()


def terminate_with_parent() -> None:
    """Send SIGTERM to this process when stdin closes, which happens even if `serve` is killed."""

    def wait_for_eof() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait_for_eof, daemon=True).start()


class WebServer(BaseApplication):
    def __init__(self, descriptor: int, processes: int) -> None:
        self.options = {
            "bind": f"fd://{descriptor}",
            "workers": processes,
            "worker_class": "gthread",
            "threads": 16,
            "keepalive": 75,  # longer than clients and proxies keep a connection, so they close first
            "graceful_timeout": 2,
            "loglevel": "warning",
            "control_socket_disable": True,
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self.options.items():
            self.cfg.set(name, value)

    def load(self) -> Callable:
        from webapp.wsgi import application  # after the fork, since it starts the inspector

        freeze_gc()
        return application
