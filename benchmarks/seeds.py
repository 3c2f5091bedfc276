"""Seeds on the tensor environments, beside Rejax: python -m benchmarks.seeds [CASE...]

Each side is timed as a whole process. Gymdeck's compile cache is warm, and Rejax's compiling is not counted.
With --server, 16 seeds of Gymnasium's CartPole run on a server, from the request to the last finish.
"""

import json
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import click
import psutil

from benchmarks.cases import CASES, TENSOR_CASES
from benchmarks.common import ROOT, get_peer_command, get_train_command, print_header, print_row, read_output


def time_gymdeck(name: str, seeds: int, steps: int, device: str) -> tuple[float, float]:
    """Return the seconds, and the peak memory of all processes in MB, with shared pages counted once."""
    with tempfile.TemporaryDirectory() as directory:
        (spec := Path(directory, "spec.json")).write_text(
            json.dumps(replace(TENSOR_CASES[name], steps=steps).to_spec())
        )
        settings = {"runtime.compile": "on", "runtime.device": device}
        settings |= {} if device == "cpu" else {"runtime.members": seeds}
        command = [*get_train_command(spec, Path(directory, "out"), settings), f"--seeds={seeds}"]
        started, memory = time.perf_counter(), 0
        process = psutil.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):  # also when the wait runs out
                process_tree = [process, *process.children(recursive=True)]
                memory = max(memory, sum(child.memory_full_info().pss for child in process_tree))
                process.wait(timeout=2)
        if len(list(Path(directory).glob("out/*/checkpoints/best.zip"))) < seeds:
            raise click.ClickException(f"{name} failed")
        return time.perf_counter() - started, memory / 2**20


def time_rejax(name: str, seeds: int, steps: int, device: str) -> float:
    command, started = get_peer_command(name, seeds, steps, module="rejax_peer"), time.perf_counter()
    compiling = float(read_output(command, JAX_PLATFORMS=device).split()[-1])
    return time.perf_counter() - started - compiling


def time_server(launches: int) -> None:
    from benchmarks.overhead import wait_until_idle
    from tests.web.harness import Server

    spec = replace(CASES["ppo-cartpole"], steps=102_400).to_spec()
    with tempfile.TemporaryDirectory() as home, Server(home) as server:
        for launch in range(launches):
            wait_until_idle(server)
            started = time.perf_counter()
            runs = server.api.post("experiments", params={"seeds": 16}, json=spec).json()["runs"]
            for run in runs:
                while server.get(f"runs/{run['id']}")["status"] in ("queued", "running"):
                    time.sleep(0.5)
                server.wait(run["id"])
            print(f"Launch {launch + 1}: {time.perf_counter() - started:.1f} s", flush=True)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(TENSOR_CASES)))
@click.option("--seeds", "counts", multiple=True, default=[1, 16])
@click.option("--device", default="cpu", type=click.Choice(["cpu", "cuda"]))
@click.option("--server", type=int, metavar="LAUNCHES")
def main(names: tuple[str, ...], counts: tuple[int, ...], device: str, server: int | None) -> None:
    if server:
        time_server(server)
        return
    print_header("case", "seeds", "steps each", "steps/s", "Rejax", "ratio", "MB")
    for name in names or TENSOR_CASES:
        case = TENSOR_CASES[name]
        for seeds in counts:
            steps = case.steps if seeds == 1 or case.learner == "ppo" else case.steps // 4
            # Fills the compile cache. On the CPU, the libraries do not depend on the number of seeds.
            time_gymdeck(
                name, 1 if device == "cpu" else seeds, case.warmup + 3 * case.copies * case.rollout, device
            )
            gymdeck_seconds, memory = time_gymdeck(name, seeds, steps, device)
            peer_seconds = time_rejax(name, seeds, steps, device)
            rates = (f"{seeds * steps / seconds:,.0f}" for seconds in (gymdeck_seconds, peer_seconds))
            print_row(
                name,
                seeds,
                f"{steps:,}",
                *rates,
                f"**{peer_seconds / gymdeck_seconds:.2f}**",
                f"{memory:.0f}",
            )


if __name__ == "__main__":
    main()
