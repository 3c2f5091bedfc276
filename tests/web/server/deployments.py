"""The embedded and distributed deployments, with a common interface for the fault tests."""

import sqlite3
import time
from contextlib import ExitStack, closing, contextmanager

from tests.web.harness import Server, kill_tree, wait_for
from tests.web.server.support import PLUGIN
from tests.web.services import S3, Postgres, Redis

LEASE_SECONDS = 4
SERVER_VARIABLES = {
    "GYMDECK_PLUGINS": PLUGIN,
    "GYMDECK_LEASE_SECONDS": str(LEASE_SECONDS),
    "GYMDECK_STALL_SECONDS": "2",
    "GYMDECK_VISIBILITY_SECONDS": "1",
}


class Embedded:
    """SQLite, the embedded broker and local storage, with the worker that `serve` supervises."""

    def __init__(self, directory):
        self.directory = directory
        self.stack = ExitStack()

    def __enter__(self):
        with ExitStack() as self.stack:
            self.server = self.stack.enter_context(self.make_server())
            self.ensure_worker()
            self.stack = self.stack.pop_all()
        return self

    def __exit__(self, *exception):
        self.stack.close()

    def make_server(self):
        return Server(self.directory / "web", **SERVER_VARIABLES)

    def get_worker_process(self):
        return wait_for(lambda: [p for p in self.server.process.children() if "worker" in p.cmdline()])[0]

    def ensure_worker(self):
        pass

    def start_second_worker(self):
        return self.server.spawn("worker", "--name", "second")

    def kill_all_processes(self):
        for process in self.server.processes:
            kill_tree(process)

    def list_stored_checkpoints(self, run_id):
        return {path.name for path in (self.server.home / f"storage/runs/{run_id}").glob("checkpoints/*")}

    @contextmanager
    def simulate_database_outage(self):
        with closing(sqlite3.connect(self.server.home / "gymdeck.sqlite3", timeout=60)) as database:
            database.execute("BEGIN IMMEDIATE")
            yield

    def suspend_worker(self, worker):
        """Suspend `worker` outside a transaction, or it would hold SQLite's only write lock."""
        with self.simulate_database_outage():
            worker.suspend()


class Distributed(Embedded):
    """PostgreSQL, Redis and S3, with workers that share no directory with the web server."""

    process = None

    def make_server(self):
        self.postgres, self.redis, self.s3 = (
            self.stack.enter_context(service()) for service in (Postgres, Redis, S3)
        )
        variables = self.postgres.variables | self.redis.variables | self.s3.variables
        return Server(self.directory / "web", "--no-worker", **SERVER_VARIABLES, **variables)

    def get_worker_process(self):
        return self.process

    def ensure_worker(self):
        if self.process is None or self.process.poll() is not None:
            self.process = self.server.spawn("worker", GYMDECK_HOME=str(self.directory / "first"))

    def start_second_worker(self):
        return self.server.spawn("worker", "--name", "second", GYMDECK_HOME=str(self.directory / "second"))

    def kill_all_processes(self):
        """Kill the processes during a checkpoint upload, which the suspended S3 server keeps open."""
        self.s3.process.suspend()
        time.sleep(1.5)
        super().kill_all_processes()
        self.s3.process.resume()

    def list_stored_checkpoints(self, run_id):
        return {name.rpartition("/")[2] for name in self.s3.list_keys(f"runs/{run_id}/checkpoints/")}

    def simulate_database_outage(self):
        return self.postgres.simulate_outage()

    def suspend_worker(self, worker):
        worker.suspend()
