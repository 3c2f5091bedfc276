"""Steps per second beside Stable-Baselines3, sb3-contrib and SBX: python -m benchmarks.speed [CASE...]

Each side trains the same case in a process of its own, alternately, and is timed from outside by the steps
that it reports. Gymdeck's first round has an empty compile cache, which gives the cold start-up. A peer's
first round tries each way to use the cores, and the later rounds take its best.
"""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import click

from benchmarks.cases import CASES
from benchmarks.common import ROOT, get_peer_command, get_train_command, print_header, print_row
from benchmarks.floor import compute_step_rate_limit

CORES = len(os.sched_getaffinity(0))


class Timing(NamedTuple):
    rate: float  # steps per second
    start_up: float  # seconds from the launch to the end of the first updates
    memory: float  # the training process's peak, in MB


@contextmanager
def start_process(command: list[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL, start_new_session=True, **options
    ) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def measure_timing(process: subprocess.Popen[str], steps: Iterator[int], seconds: float) -> Timing:
    """The first tenth of the time is a warm-up, as is whatever comes before the first updates."""
    launched, marks = time.perf_counter(), []
    for step in steps:
        marks.append((time.perf_counter(), step))
        steady = (
            [mark for mark in marks if mark[0] >= marks[0][0] + seconds / 10]
            if marks[-1][0] > marks[0][0] + seconds
            else []
        )
        if len(steady) > 1:
            peak = next(
                line
                for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
                if "VmHWM" in line
            )
            (start, first), (end, last) = steady[0], steady[-1]
            return Timing((last - first) / (end - start), marks[0][0] - launched, int(peak.split()[1]) / 1024)
    raise click.ClickException(f"{' '.join(map(str, process.args))} ended early")


def iter_reported_steps(process: subprocess.Popen[str], path: Path) -> Iterator[int]:
    """Yield the step of each report that follows an update, except the first, which precedes compilation."""
    while not path.exists() and process.poll() is None:
        time.sleep(0.01)
    with path.open() as file:
        while not file.readline() and process.poll() is None:
            time.sleep(0.005)
        while process.poll() is None:
            if not (line := file.readline()):
                time.sleep(0.005)
            elif (report := json.loads(line))["metrics"]["module/default/updates"]:
                yield report["step"]


def time_gymdeck(name: str, seconds: float, cache: str, settings: dict[str, Any]) -> Timing:
    with tempfile.TemporaryDirectory() as directory:
        (spec := Path(directory) / "spec.json").write_text(json.dumps(CASES[name].to_spec()))
        env = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}
        with start_process(
            get_train_command(spec, out := Path(directory) / "run", settings), env=env
        ) as process:
            return measure_timing(process, iter_reported_steps(process, out / "metrics.jsonl"), seconds)


def time_peer(name: str, peer: str, threads: str, seconds: float) -> Timing:
    pinned = (
        ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if (peer, threads) == ("sbx", "1") else []
    )  # JAX has no setting
    with start_process(
        [*pinned, *get_peer_command("speed", name, peer, threads)], stdout=subprocess.PIPE
    ) as process:
        return measure_timing(
            process, (int(line) for line in process.stdout or () if line.strip().isdecimal()), seconds
        )


def list_thread_options(name: str) -> list[str]:
    """Return the thread counts to try. With "p", each sub-environment has a process."""
    return ["1", str(CORES), *([f"{CORES}p"] if CASES[name].atari else [])]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--rounds", default=3)
@click.option("--seconds", default=3.0, help="Timed per side and round.")
@click.option(
    "--bf16", is_flag=True, help="Also time Gymdeck at precision bf16 in the cases with wide layers."
)
@click.option("--device", default="auto", help="For Gymdeck and for Stable-Baselines3.")
def main(names: tuple[str, ...], rounds: int, seconds: float, bf16: bool, device: str) -> None:
    os.environ["PEER_DEVICE"] = "cpu" if device == "auto" else device
    print_header(
        "case",
        "steps/s",
        "peers' steps/s",
        "ratio (range)",
        "bf16",
        "matmul limit",
        "start-up, s: cold, warm, peer",
        "MB: ours, peer",
    )
    for name in names or CASES:
        case, settings = CASES[name], {"runtime.device": device}
        peers = {peer: list_thread_options(name) for peer in case.peers if device == "auto" or peer == "sb3"}
        timings, bf16_rates, peer_timings = [], [], {peer: [] for peer in peers}
        with tempfile.TemporaryDirectory() as cache:
            for _ in range(rounds):
                timings.append(time_gymdeck(name, seconds, cache, settings))
                if bf16 and case.is_wide:
                    bf16_rates.append(
                        time_gymdeck(name, seconds, cache, settings | {"runtime.precision": "bf16"}).rate
                    )
                for peer, options in peers.items():
                    timing, threads = max(
                        (time_peer(name, peer, threads, seconds), threads) for threads in options
                    )
                    peers[peer] = [threads]
                    peer_timings[peer].append(timing)
        rate, rates = (
            median(item.rate for item in timings),
            {peer: median(item.rate for item in peer_timings[peer]) for peer in peers},
        )
        fastest = max(rates, key=rates.__getitem__)
        ratios = [item.rate / other.rate for item, other in zip(timings, peer_timings[fastest], strict=True)]
        print_row(
            name,
            f"{rate:,.0f}",
            ", ".join(f"{peer.upper()} {item:,.0f}" for peer, item in rates.items()),
            f"**{rate / rates[fastest]:.1f}** ({min(ratios):.1f}-{max(ratios):.1f})",
            f"{median(bf16_rates) / rates[fastest]:.1f}" if bf16_rates else "",
            f"{compute_step_rate_limit(case):,.0f}" if case.is_wide and device == "auto" else "",
            f"{timings[0].start_up:.1f}, {timings[-1].start_up:.1f}, {peer_timings[fastest][-1].start_up:.1f}",
            f"{max(item.memory for item in timings):.0f}, {peer_timings[fastest][-1].memory:.0f}",
        )


if __name__ == "__main__":
    main()
