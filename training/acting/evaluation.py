"""Evaluates a model on separate episodes, with raw rewards and frozen connector statistics."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from statistics import fmean
from typing import Any

from training.acting.actors import Actor, Opponent
from training.acting.rollout import EpisodeResult, OpponentSelector, Rollout
from training.acting.trajectories import Trajectory, TrajectoryRecorder, count_samples
from training.core import seeds
from training.core.errors import RunError
from training.envs import catalog
from training.envs.held_out import get_evaluation_layout
from training.envs.info import InfoKeys
from training.envs.layout import Layout
from training.envs.vector import Environments
from training.model.model import Model
from training.networks.policies import RandomPolicy
from training.ops.statistics import summarize_values
from training.spec import Spec
from training.spec.metrics import sort_metric_names

MAX_NUM_ENVS = 16
MAX_STEPS = 27_000  # half an hour of Atari

Evaluation = dict[str, Any]


def _get_num_envs(spec: Spec, episodes: int) -> int:
    """Return the number of sub-environments for an evaluation.

    A user's simulator may have few licenses, ports or robots, so by default it gets no more than in training.
    """
    default_count = (
        MAX_NUM_ENVS if catalog.is_builtin(spec.evaluation_env) else min(spec.env.copies, MAX_NUM_ENVS)
    )
    return min(episodes, spec.evaluation.copies or default_count)


def iter_evaluation_steps(
    model: Model,
    episodes: int,
    seed_key: tuple[str | int, ...],
    opponents: dict[str, OpponentSelector] | None = None,
    *,
    layout: Layout | None = None,
    step_rollout: Callable[[Rollout], list[EpisodeResult]] = Rollout.step,
    **options: Any,
) -> Iterator[tuple[Environments, list[EpisodeResult]]]:
    """Yield after every step until the episodes numbered below `episodes` have ended.

    Each sub-environment runs a fixed share of them, since taking the first to end would favor short episodes.
    `layout` describes the evaluation environment, if it is already known. `options` are passed to `Environments`.
    """
    spec, num_envs = model.spec, _get_num_envs(model.spec, episodes)
    layout = layout or get_evaluation_layout(spec, model.layout)
    pipelines, rng = (
        model.build_frozen_pipelines(num_envs),
        seeds.make_generator(spec.seed, *seed_key, "actions"),
    )
    actors = {
        name: Actor(model.learners[name], module_pipelines, rng, spec.evaluation.explore)
        for name, module_pipelines in pipelines.modules.items()
        if module_pipelines.spaces.slots
    }
    limit = spec.evaluation.max_steps or (None if layout.time_limited else MAX_STEPS)
    episode_seeds = seeds.generate_seeds(episodes, spec.seed, *seed_key)
    options |= {"with_state": pipelines.with_state, "step_limit": limit, "episode_seeds": episode_seeds}
    step = 0
    try:
        with (
            seeds.preserve_global_rngs(),
            closing(
                Environments(spec.evaluation_env, layout, episode_seeds[:num_envs], **options)
            ) as environments,
        ):
            rollout, remaining_count = Rollout(environments, pipelines, actors, rng, opponents), episodes
            yield environments, []
            while remaining_count:
                step += 1
                results = step_rollout(rollout)
                remaining_count -= len(results)
                for result in results:
                    if rollout.episode_numbers[result.episode.env_index] >= episodes:
                        environments.deactivate_env(result.episode.env_index)
                yield environments, results
    except RunError as error:
        raise RunError(f"in step {step} of an evaluation, {error}") from error.__cause__


def evaluate(
    model: Model,
    episodes: int,
    seed_key: tuple[str | int, ...],
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    info_keys: InfoKeys | None = None,
    **options: Any,
) -> Evaluation:
    """Return the summary of `episodes` episodes, whose seeds derive from the run's seed and `seed_key`.

    A self-play module also plays against a random policy, alternating sides. After each step, `on_progress`
    receives the completed and the total episode count. `info_keys` holds the keys of `info` that previous
    evaluations found. `options` are passed to `iter_evaluation_steps`.

    Episodes that the environment aborts by raising are replaced, and counted in `errors`. They may be the
    failures, so such an evaluation reports no means, except for rates in which they count as the worst outcome.
    Its `spread` and `episodes` still describe the completed episodes.
    """
    spec = model.spec
    done, total = 0, episodes * (1 + sum(bool(module.self_play) for module in spec.modules.values()))

    def run_episodes(
        episode_key: tuple[str | int, ...], opponents: Any = None, **keywords: Any
    ) -> tuple[list[EpisodeResult], int]:
        """Return the results in the order of their completion, and the number of aborted episodes."""
        nonlocal done
        results, aborted_count = [], 0
        for environments, ended in iter_evaluation_steps(
            model, episodes, episode_key, opponents, **keywords, **options
        ):
            results += ended
            done, aborted_count = done + len(ended), environments.aborted_episode_count
            on_progress(done, total)
        return results, aborted_count

    recorder = TrajectoryRecorder()
    results, error_count = run_episodes(seed_key, step_rollout=recorder.record_step)
    order = _get_episode_order(results)
    evaluation = _summarize_episodes(
        model,
        [results[index] for index in order],
        [recorder.trajectories[index] for index in order],
        info_keys or InfoKeys(spec.named_info_keys),
        error_count,
    )
    for name, learner in model.learners.items():
        if spec.modules[name].self_play:
            opponent = Opponent(RandomPolicy(learner.spaces).to(model.device))
            games, aborted_count = run_episodes(
                (*seed_key, name), {name: lambda episode, opponent=opponent: (episode, opponent)}
            )
            error_count += aborted_count
            if margins := [game.margins[name] for game in games if name in game.margins]:
                margins += [-1.0] * aborted_count
                won, lost = fmean(margin > 0 for margin in margins), fmean(margin < 0 for margin in margins)
                rates = {"win_rate": won, "loss_rate": lost, "unbeaten_rate": 1 - lost}
                evaluation.setdefault("against_random", {})[name] = rates
    return evaluation | ({"errors": error_count} if error_count else {})


def _get_episode_order(results: list[EpisodeResult]) -> list[int]:
    """Return the indices of `results` by episode number, so that the tables of two policies line up."""
    ended: Counter[int] = Counter()
    indices = {}
    for index, result in enumerate(results):
        env_index = result.episode.env_index
        indices[ended[env_index], env_index] = index
        ended[env_index] += 1
    return [indices[key] for key in sorted(indices)]


def _summarize_episodes(
    model: Model,
    results: list[EpisodeResult],
    trajectories: list[Trajectory],
    info_keys: InfoKeys,
    aborted_count: int,
) -> Evaluation:
    spec = model.spec
    metric = spec.score_name.removeprefix("evaluation/")
    rows = _build_episode_rows(results, info_keys, per_module=len(model.learners) > 1)
    spreads = _compute_spreads(rows, trajectories, metric)
    means = {name: statistics["mean"] for name, statistics in spreads.items()}
    returns = {
        name: [total for result in results for total in result.modules.get(name, [])]
        for name in model.learners
    }
    if aborted_count:
        means, returns = {}, {name: [] for name in returns}
        key = spec.scored_info_key or ""
        is_flag = any(key in result.episode.info.flags for result in results)
        if is_flag and spec.evaluation_env.info.get(key) != "sum":
            worst_value = 0.0 if spec.evaluation.goal == "maximize" else 1.0
            spreads[metric] = summarize_values([row[metric] for row in rows] + [worst_value] * aborted_count)
            means[metric] = spreads[metric]["mean"]
    return {
        "return": means.get("return"),
        "length": means.get("length"),
        "modules": {name: fmean(totals) if totals else None for name, totals in returns.items()},
        "info": {
            name.removeprefix("info/"): mean for name, mean in means.items() if name.startswith("info/")
        },
        "metric": metric,
        "spread": spreads,
        "episodes": rows,
    }


def _build_episode_rows(
    results: list[EpisodeResult], info_keys: InfoKeys, *, per_module: bool
) -> list[dict[str, float]]:
    """Return each episode's values, under the names that `evaluation.metric` accepts."""
    rows = []
    for result, info in zip(
        results, info_keys.build_rows([result.episode.info for result in results]), strict=True
    ):
        row = {"return": result.episode.mean_return, "length": result.episode.length}
        if per_module:
            row |= {f"module/{name}/return": fmean(totals) for name, totals in result.modules.items()}
        rows.append(row | info)
    return rows


def _compute_spreads(
    rows: list[dict[str, float]], trajectories: list[Trajectory], metric: str
) -> dict[str, dict[str, Any]]:
    spreads = {}
    for name in sort_metric_names({name for row in rows for name in row}, metric):
        episodes = [
            (trajectory, row[name]) for trajectory, row in zip(trajectories, rows, strict=True) if name in row
        ]
        values = [value for _, value in episodes]
        spreads[name] = summarize_values(
            values, may_be_rate=name != "length", sample_count=count_samples(episodes)
        )
    return spreads
