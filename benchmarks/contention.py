"""Default SAC's steps per second beside one busy process: python -m benchmarks.contention

It compares the automatic thread count with one thread, with and without that process.
"""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click

from benchmarks.common import get_train_command, print_header, print_row
from benchmarks.speed import iter_reported_steps, measure_timing, start_process

SPEC = "env: {id: Pendulum-v1}\nmodules: {default: {learner: sac}}"


@contextmanager
def occupy_one_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def measure_rate(threads: int | str, seconds: float) -> float:
    with TemporaryDirectory() as directory:
        (spec_path := Path(directory, "spec.yaml")).write_text(SPEC)
        run_directory = Path(directory, "run")
        settings = {"runtime.threads": threads, "report_every": 50}
        with start_process(get_train_command(spec_path, run_directory, settings)) as process:
            return measure_timing(
                process, iter_reported_steps(process, run_directory / "metrics.jsonl"), seconds
            ).rate


@click.command(help=__doc__)
@click.option("--rounds", default=3)
@click.option("--seconds", default=5.0, help="Timed per case and round.")
def main(rounds: int, seconds: float) -> None:
    print_header("machine", "automatic threads", "one thread", "ratio")
    for name, load in (("idle", nullcontext), ("one busy process", occupy_one_core)):
        rates = defaultdict(list)
        with load():
            for threads in ("auto", 1) * rounds:
                rates[threads].append(measure_rate(threads, seconds))
        automatic, single = median(rates["auto"]), median(rates[1])
        print_row(name, f"{automatic:.0f}", f"{single:.0f}", f"{automatic / single:.2f}")


if __name__ == "__main__":
    main()
