"""Seconds to a solved task, presets beside the Zoo's settings: python -m benchmarks.solve [TASK...]

Both sides are evaluated equally often, and a run that never solves the task counts as infinite. Training seconds omit
start-up and evaluations. Process seconds include everything; for the cold figure, the first seed is also
run with an empty compile cache.
"""

import math
import os
import tempfile
import time
from statistics import median
from typing import NamedTuple

import click

from benchmarks.cases import EPISODES, TASKS
from benchmarks.common import get_peer_command, print_header, print_row, read_output, run_training

FIRST_SEED = 100  # the presets were tuned on seeds below 10


class Timing(NamedTuple):
    training_seconds: float
    process_seconds: float


def time_gymdeck(name: str, seed: int) -> Timing:
    task, start_time = TASKS[name], time.perf_counter()
    evaluation = {"every": task.every, "episodes": EPISODES, "stop_at": task.goal}
    _, reports = run_training(name, {"seed": seed, "evaluation": evaluation})
    if reports[-1]["metrics"]["evaluation/return"] < task.goal:
        return Timing(math.inf, math.inf)
    evaluation_seconds = sum(report["metrics"].get("time/evaluate", 0) for report in reports)
    return Timing(reports[-1]["seconds"] - evaluation_seconds, time.perf_counter() - start_time)


def time_peer(name: str, seed: int, timeout_seconds: float) -> Timing:
    start_time = time.perf_counter()
    seconds = float(read_output(get_peer_command("solve", name, seed, timeout_seconds)).split()[-1])
    return Timing(seconds, time.perf_counter() - start_time if seconds < math.inf else math.inf)


def format_seconds(seconds: float) -> str:
    return f"{seconds:.3g}" if seconds < math.inf else "unsolved"


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(TASKS)))
@click.option("--seeds", "seed_count", default=5)
@click.option("--give-up", default=math.inf, help="End a peer's run at this multiple of Gymdeck's median.")
def main(names: tuple[str, ...], seed_count: int, give_up: float) -> None:
    print_header("task", "goal", "training, s", "SB3's", "ratio of medians", "process, s: cold, warm, SB3")
    seeds = range(FIRST_SEED, FIRST_SEED + seed_count)
    for name in names or TASKS:
        with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
            cold, *timings = (time_gymdeck(name, seed) for seed in (seeds[0], *seeds))
        training, process = zip(*timings, strict=True)
        timeout_seconds = give_up * median(training)
        peer_training, peer_process = zip(
            *(time_peer(name, seed, timeout_seconds) for seed in seeds), strict=True
        )
        ratio = median(peer_training) / median(training)
        print_row(
            name,
            TASKS[name].goal,
            ", ".join(map(format_seconds, sorted(training))),
            ", ".join(map(format_seconds, sorted(peer_training)))
            + (f" (ended at {timeout_seconds:.3g})" if timeout_seconds < max(peer_training) else ""),
            f"**{ratio:.1f}**" if ratio < math.inf else f"over **{give_up:g}**",
            ", ".join(map(format_seconds, (cold.process_seconds, median(process), median(peer_process)))),
        )


if __name__ == "__main__":
    main()
