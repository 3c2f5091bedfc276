"""What the server costs a run: the wait for the first point, and speed beside the command line's.

    python -m benchmarks.overhead [--preset cartpole-ppo] [--steps 200000] [--repeats 5]

Each run on the server is watched in Chromium. Speed is steps over the run's own training seconds.
"""

import json
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import click
from playwright.sync_api import Page, sync_playwright

from tests.web.harness import Server, wait_for
from training.cli import load_document

FIRST_POINT = "[...document.querySelectorAll('.js-plotly-plot')].some(c => c.data?.some(t => t.x?.length))"


def wait_until_idle(server: Server) -> None:
    def get_cpu_seconds() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in server.process.children(recursive=True))

    def is_idle() -> bool:
        before = get_cpu_seconds()
        time.sleep(1)
        return get_cpu_seconds() - before < 0.1

    wait_for(lambda: server.get("workers") and is_idle())


def time_on_server(server: Server, page: Page, spec: dict[str, Any]) -> tuple[float, float]:
    """Return the seconds from the request to a drawn point, and the steps per second."""
    wait_until_idle(server)
    started = time.monotonic()
    run_id = server.submit(spec)
    page.goto(f"{server.url}/runs/{run_id}/")
    page.wait_for_function(FIRST_POINT, polling=20)
    first_point = time.monotonic() - started
    while server.get(f"runs/{run_id}")["status"] == "running":
        page.wait_for_timeout(2000)
    run = server.wait(run_id)
    page.goto("about:blank")
    return first_point, run["step"] / run["seconds"]


def time_on_command_line(server: Server, spec: dict[str, Any]) -> float:
    wait_until_idle(server)
    with tempfile.TemporaryDirectory() as name:
        path, out = Path(name, "spec.json"), Path(name, "run")
        path.write_text(json.dumps(spec))
        server.run_command("train", path, "--out", out).check_returncode()
        last = json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])
    return last["step"] / last["seconds"]


@click.command(help=__doc__)
@click.option("--preset", default="cartpole-ppo")
@click.option("--steps", default=200_000)
@click.option("--repeats", default=5)
def main(preset: str, steps: int, repeats: int) -> None:
    spec = load_document(preset, (f"steps={steps}", "evaluation.stop_at=null"))
    with tempfile.TemporaryDirectory() as home, Server(home) as server, sync_playwright() as playwright:
        # With a profile on disk, as a user's browser has, Chromium keeps the scripts that it has compiled.
        profile, program = Path(home, "profile"), shutil.which("chromium")
        page = playwright.chromium.launch_persistent_context(profile, executable_path=program).new_page()
        server.create_owner(page)
        rows = [
            (*time_on_server(server, page, spec), time_on_command_line(server, spec)) for _ in range(repeats)
        ]
    first_point, served, direct = map(statistics.median, zip(*rows, strict=True))
    click.echo(f"First point after {first_point:.2f} s (each: {', '.join(f'{row[0]:.2f}' for row in rows)})")
    click.echo(
        f"{served:,.0f} steps/s on the server, {direct:,.0f} by `gymdeck train`: {served / direct:.0%}"
    )


if __name__ == "__main__":
    main()
