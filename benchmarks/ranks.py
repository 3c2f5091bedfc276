"""Pong PPO on one rank and on two, each of one thread: python -m benchmarks.ranks"""

from dataclasses import replace
from json import dumps
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.cases import CASES
from benchmarks.common import print_header, print_row, run_training


def measure_step_rate(ranks: int) -> float:
    """Return the steps per second, without the first and last iterations, which include start-up and evaluation."""
    runtime = {"ranks": ranks, "threads": 1, "env_processes": 1, "compile": "off"}
    with TemporaryDirectory() as directory:
        (spec := Path(directory, "spec.json")).write_text(
            dumps(replace(CASES["ppo-pong"], steps=6 * 1024).to_spec())
        )
        _, (first, *_, last, _) = run_training(spec, {"runtime": runtime})
    return (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])


if __name__ == "__main__":
    one, two = measure_step_rate(1), measure_step_rate(2)
    print_header("one rank, steps/s", "two ranks", "ratio")
    print_row(f"{one:.0f}", f"{two:.0f}", f"{two / one:.2f}")
