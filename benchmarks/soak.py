"""Short runs on three workers, with polling clients and a random kill at intervals.

    python -m benchmarks.soak [--runs 200] [--clients 20] [--kill-every 20] [--embedded]

By default on PostgreSQL, Redis and SeaweedFS, which it starts on loopback. It exits with 1 unless every
run finishes once, every listed checkpoint loads and no request fails.
"""

import random
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import click
import httpx
import psutil

from tests.web.harness import Server
from tests.web.services import S3, Postgres, Redis
from training.checkpoints.checkpoint import load_model

WORKERS, STEPS, ITERATION_STEPS = 3, 8192, 512
SPEC = {
    "steps": STEPS,
    "rollout": ITERATION_STEPS // 8,
    "report_every": ITERATION_STEPS,
    "env": {"id": "CartPole-v1", "copies": 8},
    "modules": {"default": {"learner": {"type": "ppo"}}},
    "evaluation": {"episodes": 2},
    "checkpoint": {"every": STEPS // 4},
}


def poll_server(server: Server, runs: list[int], done: threading.Event, statuses: list[str]) -> None:
    with httpx.Client(base_url=server.api.base_url, headers=server.api.headers, timeout=30) as client:
        while not done.wait(1):
            part = random.choice(["", "/metrics.jsonl", "/checkpoints", "/log", "/series"])
            try:
                statuses.append(str(client.get(f"runs/{random.choice(runs)}{part}").status_code))
            except httpx.HTTPError as error:
                statuses.append(type(error).__name__)


def start_worker(server: Server, number: int, embedded: bool) -> psutil.Popen:
    home = server.home if embedded else server.home / f"worker-{number}"
    return server.spawn("worker", "--name", f"w{number}", "--slots=1", "--cores=1", GYMDECK_HOME=str(home))


def kill_one(server: Server, workers: list[psutil.Popen], embedded: bool) -> str:
    """Send SIGKILL to a worker, which is then replaced, or to its oldest child, which is the one that trains."""
    number = random.randrange(WORKERS)
    with suppress(psutil.NoSuchProcess):
        if random.random() < 0.5 and (
            children := [c for c in workers[number].children() if "training.service.child" in c.cmdline()]
        ):
            min(children, key=psutil.Process.create_time).kill()
            return "trainer"
    workers[number].kill()
    workers[number].wait()
    workers[number] = start_worker(server, number, embedded)
    return "worker"


def count_unfinished_runs(server: Server) -> int:
    runs = server.get("runs?limit=1000")["items"]
    return sum(run["status"] in ("queued", "running") for run in runs)


def find_problems(server: Server, run_id: int) -> list[str]:
    run, problems = server.get(f"runs/{run_id}"), []
    if run["status"] != "finished":
        problems.append(f"{run['status']}: {run['error']}")
    if [report["step"] for report in server.get_reports(run_id)] != list(
        range(ITERATION_STEPS, STEPS + 1, ITERATION_STEPS)
    ):
        problems.append("reports are missing or doubled")
    checkpoints = server.get(f"runs/{run_id}/checkpoints")
    if not checkpoints or checkpoints[-1]["step"] != STEPS:
        problems.append("no final checkpoint")
    for checkpoint in checkpoints:
        try:
            content = server.api.get(checkpoint["url"]).raise_for_status().content
            (server.home / "download.zip").write_bytes(content)
            load_model(server.home / "download.zip")
        except Exception as error:
            problems.append(f"checkpoint {checkpoint['step']}: {error}")
    return [f"run {run_id}: {problem}" for problem in problems]


@click.command(help=__doc__)
@click.option("--runs", "count", type=click.IntRange(1, 1000), default=200)
@click.option("--clients", default=20)
@click.option("--kill-every", default=20.0, help="Seconds.")
@click.option("--minutes", default=40.0, help="Give up after this long.")
@click.option("--embedded", is_flag=True, help="SQLite, the embedded broker and a directory.")
def main(count: int, clients: int, kill_every: float, minutes: float, embedded: bool) -> None:
    with ExitStack() as stack:
        variables: dict[str, str] = {}
        for service in () if embedded else (Postgres, Redis, S3):
            variables |= stack.enter_context(service()).variables
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(Server(home, "--no-worker", **variables))
        workers = [start_worker(server, number, embedded) for number in range(WORKERS)]
        runs = [server.submit(SPEC | {"seed": seed}) for seed in range(count)]

        done, statuses, kills = threading.Event(), list[str](), Counter[str]()
        stack.callback(done.set)
        for _ in range(clients):
            threading.Thread(target=poll_server, args=[server, runs, done, statuses], daemon=True).start()
        started = time.monotonic()
        while count_unfinished_runs(server) and (seconds := time.monotonic() - started) < 60 * minutes:
            if seconds > (kills.total() + 1) * kill_every:
                kills[kill_one(server, workers, embedded)] += 1
            time.sleep(2)
        seconds, requests = time.monotonic() - started, Counter(statuses)
        problems = [problem for run in runs for problem in find_problems(server, run)]
        code = "from webapp.runs.models import Run; print(Run.objects.filter(lease__gt=1).count())"
        resumed = int(server.run_shell(code))

    click.echo(f"{count} runs in {seconds:.0f} s, of which {resumed} were resumed; kills: {dict(kills)}")
    click.echo(f"requests by status: {dict(requests)}")
    click.echo("\n".join(problems) or "Every run finished once, and every listed checkpoint loads.")
    raise SystemExit(bool(problems or set(requests) - {"200"}))


if __name__ == "__main__":
    main()
