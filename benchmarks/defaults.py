"""What the default settings learn, beside Stable-Baselines3's: python -m benchmarks.defaults [LEARNER...]

Both sides get only a learner and a task, and play greedy episodes after each tenth of the steps. The peer's
curves are kept beside its installation, since they do not change. With --hostile, the default normalizers are
compared with `connectors: []` on tasks that are hard on running statistics.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

from benchmarks.cases import (
    CARTPOLE_SOLVED_RETURN,
    DEFAULTS_EPISODES,
    HELD_OUT_TASKS,
    HOSTILE_STEPS,
    PPO_TUNED_WITHOUT_NORMALIZATION,
    STUDY_STEPS,
    TUNING_TASKS,
)
from benchmarks.common import PEERS, get_peer_command, print_header, print_row, read_output, run_training
from benchmarks.hostile import VARIANTS
from training.cli import parse_settings, set_option

SEEDS = (1, 2, 3)


def build_spec(learner: Any, env: dict[str, Any], steps: int) -> dict[str, Any]:
    return {
        "steps": steps,
        "env": env,
        "modules": {"default": {"learner": learner}},
        "evaluation": {"every": steps // 10, "episodes": DEFAULTS_EPISODES},
        "runtime": {"threads": 1, "env_processes": 1},
    }


def measure_curve(spec: dict[str, Any], settings: dict[str, Any], seed: int) -> list[float]:
    """Train `spec` with `settings`, and return the mean return of each evaluation."""
    with TemporaryDirectory() as directory:
        (path := Path(directory, "spec.json")).write_text(json.dumps(spec | {"seed": seed}))
        _, reports = run_training(path, settings)
    metrics = [report["metrics"] for report in reports]
    return [values["evaluation/return"] for values in metrics if "evaluation/return" in values]


def build_hostile_cases() -> dict[str, tuple[dict[str, Any], tuple[int, ...]]]:
    """Return each case's spec and seeds."""
    tuned = build_spec(PPO_TUNED_WITHOUT_NORMALIZATION, {"id": "CartPole-v1"}, 100_000) | {"rollout": 64}
    cases = {"tuned-without-normalization": (tuned, (11, 12, 13, 14))}
    for variant in VARIANTS:
        env = {"id": "benchmarks.hostile:HostileCartPole-v0", "kwargs": {"variant": variant}}
        spec = build_spec("ppo", env, HOSTILE_STEPS)
        spec["evaluation"]["env"] = {"kwargs": {"evaluating": True}}
        cases[variant] = spec, SEEDS
    return cases


def summarize_stability(curves: np.ndarray) -> list[str]:
    """Format the final returns, the mean return, and how many evaluations after solving are still solved."""
    solved = curves >= CARTPOLE_SOLVED_RETURN
    after_solving = np.logical_or.accumulate(solved, axis=1)[:, :-1]
    stability = f"{(solved[:, 1:] & after_solving).sum()} of {after_solving.sum()}"
    return [format_values(curves[:, -1]), f"{curves.mean():.4g}", stability]


def print_hostile_table(settings: dict[str, Any]) -> None:
    columns = ("final returns", "mean over the run", "solved after solving")
    print_header("case", *columns, *(f"{column}, `connectors: []`" for column in columns))
    with ThreadPoolExecutor(2) as pool:
        for name, (spec, seeds) in build_hostile_cases().items():
            sides = [
                pool.map(partial(measure_curve, spec, side), seeds)
                for side in (settings, settings | {"modules.default.connectors": []})
            ]
            print_row(name, *(cell for side in sides for cell in summarize_stability(np.array(list(side)))))


def train_peer(learner: str, task: str, seed: int) -> list[float]:
    command = get_peer_command("defaults", learner, task, seed)
    path = PEERS / f"defaults-{learner}-{task}-{seed}.json"
    if not path.exists():
        path.write_text(read_output(command))
    return json.loads(path.read_text())


def compute_fraction_to_reach(curve: np.ndarray, score: float) -> float:
    reached = np.flatnonzero(curve >= score)
    return (reached[0] + 1) / len(curve) if len(reached) else np.inf


def format_values(values: np.ndarray) -> str:
    return ", ".join(f"{value:.4g}" for value in values)


@click.command(help=__doc__)
@click.argument("learners", nargs=-1, type=click.Choice(list(STUDY_STEPS)))
@click.option("--tuning", is_flag=True, help="Only Gymdeck, on the tasks that defaults are chosen on.")
@click.option("--hostile", is_flag=True, help="PPO with and without normalizers, on variants of CartPole.")
@set_option
def main(learners: tuple[str, ...], tuning: bool, hostile: bool, settings: tuple[str, ...]) -> None:
    changes = dict(parse_settings(settings))
    if hostile:
        print_hostile_table(changes)
        return
    peer_columns = [] if tuning else ["SB3's final returns", "SB3's mean", "steps to SB3's final median"]
    print_header("learner", "task", "final returns", "mean over the run", *peer_columns)
    with ThreadPoolExecutor(2) as pool:
        for learner in learners or STUDY_STEPS:
            tasks = (TUNING_TASKS if tuning else HELD_OUT_TASKS)[learner]
            specs = {task: build_spec(learner, {"id": task}, STUDY_STEPS[learner]) for task in tasks}
            pending_curves = {
                task: pool.map(partial(measure_curve, specs[task], changes), SEEDS) for task in tasks
            }
            for task in tasks:
                curves = np.array(list(pending_curves[task]))
                cells = [format_values(curves[:, -1]), f"{curves.mean():.4g}"]
                if not tuning:
                    peer_curves = np.array(list(pool.map(partial(train_peer, learner, task), SEEDS)))
                    share = compute_fraction_to_reach(
                        np.median(curves, axis=0), np.median(peer_curves[:, -1])
                    )
                    reached = f"{share:.0%}" if share <= 1 else "never"
                    cells += [format_values(peer_curves[:, -1]), f"{peer_curves.mean():.4g}", reached]
                print_row(learner, task, *cells)


if __name__ == "__main__":
    main()
