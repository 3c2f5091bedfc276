"""What it costs to show a local run on a server: python -m benchmarks.local_runs"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.common import ROOT, print_header, print_row
from benchmarks.overhead import wait_until_idle
from tests.web.harness import Server

ROUNDS = 5
REPORTS = 100_000
SETTINGS = ["steps=150_000", "evaluation.stop_at=null", "runtime.compile=off"]


def time_import() -> float:
    code = "import time; start = time.perf_counter(); import gymdeck; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT))


def time_training(server: Server, out: Path, *options: str) -> float:
    wait_until_idle(server)
    changes = [f"--set={setting}" for setting in SETTINGS]
    arguments = ["train", "cartpole-ppo", "--out", str(out), *changes, *options]
    server.run_command(*arguments, GYMDECK_TOKEN=server.token).check_returncode()
    return json.loads((out / "summary.json").read_text())["seconds"]


def time_push(server: Server, run_directory: Path) -> float:
    """Return the seconds to push `run_directory`, after repeating its reports."""
    path = run_directory / "metrics.jsonl"
    reports = [json.loads(line) for line in path.read_text().splitlines()]
    repeated = (reports[index % len(reports)] | {"step": index + 1} for index in range(REPORTS))
    path.write_text("".join(json.dumps(report) + "\n" for report in repeated))
    wait_until_idle(server)
    start = time.perf_counter()
    server.run_command(
        "push", str(run_directory), "--url", server.url, GYMDECK_TOKEN=server.token
    ).check_returncode()
    return time.perf_counter() - start


def main() -> None:
    print_header("measures", "result")
    print_row("`import gymdeck`", f"{median(time_import() for _ in range(ROUNDS)):.2f} s")
    with tempfile.TemporaryDirectory() as name, Server(Path(name, "home")) as server:
        ratios = [
            time_training(server, Path(name, f"alone-{index}"))
            / time_training(server, Path(name, f"reported-{index}"), "--report-to", server.url)
            for index in range(ROUNDS)
        ]
        print_row(
            "speed with `--report-to`", f"{median(ratios):.0%} ({min(ratios):.0%} to {max(ratios):.0%})"
        )
        print_row(f"pushing {REPORTS:,} reports", f"{time_push(server, Path(name, 'alone-0')):.1f} s")


if __name__ == "__main__":
    main()
