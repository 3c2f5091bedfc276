"""The final scores of presets or spec files over seeds: python -m benchmarks.scores PRESET... [--set KEY=VALUE]

Runs go side by side, one to a core. `sbx` in a preset's place trains SBX's SAC on HalfCheetah-v5.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import click

from benchmarks.common import get_peer_command, print_header, print_row, read_output, run_training
from training.cli import set_option
from training.spec import presets, read_document, validate
from training.spec.documents import read_value

FIRST_SEED = 100  # the presets were tuned on seeds below 10


def compute_final_score(name: str, settings: dict[str, Any], out: Path | None) -> tuple[float, int, float]:
    """Return the score, the steps, and the seconds if they are known."""
    if name == "sbx":
        return (
            float(read_output(get_peer_command("score", settings["steps"], settings["seed"])).split()[-1]),
            settings["steps"],
            0,
        )
    summary, reports = run_training(
        name,
        {"runtime.threads": 1, "runtime.env_processes": 1} | settings,
        out and out / f"{name}-{settings['seed']}",
    )
    document = (
        read_document(Path(name).read_text()) if Path(name).is_file() else presets.load_preset(name).document
    )
    return (
        reports[-1]["metrics"][validate(document).score_name],
        summary["steps"],
        summary["seconds"],
    )


@click.command(help=__doc__)
@click.argument("names", nargs=-1, required=True)
@set_option
@click.option("--seeds", default=3)
@click.option("--at-once", default=os.cpu_count())
@click.option(
    "--out", type=click.Path(path_type=Path, resolve_path=True), help="Keep the runs in this directory."
)
def main(
    names: tuple[str, ...], settings: tuple[str, ...], seeds: int, at_once: int, out: Path | None
) -> None:
    changes = {key: read_value(value) for key, value in (setting.split("=", 1) for setting in settings)}
    print_header("preset", "steps", "scores", "median", "median seconds")
    with ThreadPoolExecutor(at_once) as pool:
        runs = {
            name: [
                pool.submit(compute_final_score, name, changes | {"seed": FIRST_SEED + seed}, out)
                for seed in range(seeds)
            ]
            for name in names
        }
        for name, futures in runs.items():
            scores, steps, seconds = zip(*(future.result() for future in futures), strict=True)
            listed = ", ".join(f"{score:.4g}" for score in scores)
            print_row(name, f"{max(steps):,}", listed, f"{median(scores):.4g}", f"{median(seconds):.0f}")


if __name__ == "__main__":
    main()
