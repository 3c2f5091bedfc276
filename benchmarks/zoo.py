"""Zoo entries, imported and under SB3: python -m benchmarks.zoo DIRECTORY [ALGORITHM:ENV...]

DIRECTORY holds RL Baselines3 Zoo's hyperparameter files. With no entry named, it counts those that convert.
"""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from benchmarks.cases import EPISODES
from benchmarks.common import get_peer_command, print_header, print_row, read_output, run_training
from training.core.errors import InputError
from training.spec.documents import read_value
from training.zoo.importing import import_entry


def count_conversions(directory: Path) -> None:
    print_header("file", "entries", "convert")
    for path in sorted(directory.glob("*.yml")):
        entries, converted = read_value(text := path.read_text()), 0
        for name in entries:
            try:
                import_entry(text, name, path.stem)
                converted += 1
            except InputError as error:
                click.echo(error, err=True)
        print_row(path.name, len(entries), converted)


def train_gymdeck(path: Path, env: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        (spec := Path(directory, "spec.yaml")).write_text(import_entry(path.read_text(), env, path.stem)[0])
        summary, _ = run_training(
            spec,
            {"seed": seed, "runtime.threads": 1, "runtime.env_processes": 1, "evaluation.episodes": EPISODES},
        )
    return summary["evaluation"]["return"]


def train_peer(path: Path, env: str, seed: int) -> float:
    return float(read_output(get_peer_command("zoo", path, env, path.stem, seed)).split()[-1])


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, path_type=Path, resolve_path=True))
@click.argument("entries", nargs=-1)
@click.option("--seeds", default=3)
def main(directory: Path, entries: tuple[str, ...], seeds: int) -> None:
    if not entries:
        count_conversions(directory)
        return
    print_header("entry", "Gymdeck", "SB3")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        started = {}
        for entry in entries:
            algorithm, env = entry.split(":")
            started[entry] = [
                [pool.submit(score, directory / f"{algorithm}.yml", env, seed) for seed in range(seeds)]
                for score in (train_gymdeck, train_peer)
            ]
        for entry, sides in started.items():
            print_row(entry, *(", ".join(f"{run.result():.4g}" for run in side) for side in sides))


if __name__ == "__main__":
    main()
