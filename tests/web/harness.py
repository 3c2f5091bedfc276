"""Real `gymdeck` processes on loopback, for tests and benchmarks."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

ROOT = Path(__file__).parents[2]
USERNAME, PASSWORD = "ada", "a long test password"
REQUEST_TIMEOUT_SECONDS = 90  # on a busy machine, a sign-in alone exceeds httpx's default of 5 s


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, timeout=120):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(0.1)
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for descendant in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
    process.wait()


class Server:
    """`gymdeck serve` in `home`. Keyword arguments are environment variables, for its workers too."""

    def __init__(self, home, *options, **variables):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.options = options
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("GYMDECK_", "DJANGO_", "AWS_"))}
        self.env = inherited | {"GYMDECK_HOME": str(home), "PYTHONPATH": str(ROOT)} | variables
        self.processes = []
        self.api = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise

    def __exit__(self, *exception):
        for process in self.processes:
            kill_tree(process)
        if self.api:
            self.api.close()
        if exception and exception[0]:
            print(self.output[-10_000:], file=sys.stderr)

    def start(self):
        """Start the server. A restart reuses the same data and port."""
        self.process = self.spawn("serve", "--port", str(self.port), *self.options)
        wait_for(self._is_ready)
        if not self.api:
            self.token = self.run_command("token").stdout.strip()
            headers = {"Authorization": f"Bearer {self.token}"}
            self.api = self.create_client("/api/v1/", headers)
        return self

    def create_client(self, base_path="", headers=None):
        return httpx.Client(base_url=self.url + base_path, headers=headers, timeout=REQUEST_TIMEOUT_SECONDS)

    def _is_ready(self):
        assert self.process.poll() is None, self.output
        # There is no TLS here, and loading certificates for every poll would keep a core busy.
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/healthz", verify=False).is_success

    def spawn(self, *arguments, prefix=(), **variables):
        """Start a `gymdeck` command in the background. It is killed when this context manager exits."""
        with (self.home / "output.log").open("a") as log:
            process = psutil.Popen(
                [*prefix, sys.executable, "-m", "webapp", *arguments],
                env=self.env | variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def run_command(self, *arguments, **variables):
        """Run a `gymdeck` command to completion, and return the `CompletedProcess`."""
        command = [sys.executable, "-m", "webapp", *arguments]
        return subprocess.run(command, env=self.env | variables, capture_output=True, text=True)

    def run_shell(self, code):
        """Run Python against this server's database, and return what it prints."""
        command = [sys.executable, ROOT / "manage.py", "shell", "--verbosity=0", "--command", code]
        return subprocess.run(command, env=self.env, stdout=subprocess.PIPE, text=True, check=True).stdout

    @property
    def output(self):
        return (self.home / "output.log").read_text()

    @property
    def owner_link(self):
        return wait_for(lambda: re.findall(r"http\S+/welcome/\S+", self.output))[-1]

    def create_owner(self, page):
        """Follow the printed link in a browser's page, which is then signed in."""
        page.goto(self.owner_link)
        page.get_by_label("Username").fill(USERNAME)
        page.get_by_label("Password", exact=True).fill(PASSWORD)
        page.get_by_label("Password confirmation").fill(PASSWORD)
        page.get_by_role("button", name="Create account").click()
        page.wait_for_url(f"{self.url}/")

    def get(self, path):
        return self.api.get(path).raise_for_status().json()

    def submit(self, spec):
        response = self.api.post("runs", json=spec)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def wait(self, run_id, status="finished", timeout=120):
        """Wait until the run has `status`, and return it. Fail if it ends with another status."""

        def get_run_if_ready():
            run = self.get(f"runs/{run_id}")
            assert run["status"] in (status, "queued", "running"), (run["error"], self.output[-5000:])
            return run["status"] == status and run

        return wait_for(get_run_if_ready, timeout)

    def get_reports(self, run_id):
        lines = self.api.get(f"runs/{run_id}/metrics.jsonl").raise_for_status().text.splitlines()
        return [json.loads(line) for line in lines]
