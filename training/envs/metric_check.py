"""Checks, by random play, that the environment provides the `info` key that `evaluation.metric` names."""

import difflib
import json
import time
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from functools import lru_cache

from training.core import seeds
from training.core.errors import Problem, RunError, format_suggestion, prefix_error_path, refusal
from training.envs.dry_run import DRY_STEPS, seed_random_actions, write_random_actions
from training.envs.group import EnvCallbacks
from training.envs.layout import Layout, probe_layout
from training.envs.vector import Environments
from training.spec import Spec
from training.spec.environment import EnvSpec

_TIMEOUT_SECONDS = 2.0
_MAX_STEPS = 5_000
_MAX_EPISODES = 20
_TYPO_SIMILARITY = 0.8  # difflib's ratio, from which a provided key counts as the intended one


def sample_info_keys(env: EnvSpec, expected_key: str) -> frozenset[str]:
    """Return the numeric `info` keys that occur in random play, which stops early once `expected_key` appears.

    One truncated episode yields the keys of ordinary steps, however long a complete episode takes. Errors
    end the sampling silently: the dry run and training report them.
    """
    keys: set[str] = set()
    deadline = time.monotonic() + _TIMEOUT_SECONDS

    def play_episodes(layout: Layout, step_limit: int | None, max_episodes: int) -> None:
        callbacks, rng, episode_count = (
            EnvCallbacks(on_fault=lambda error_info: None),
            seed_random_actions(layout),
            0,
        )
        with closing(
            Environments(env, layout, [0], step_limit=step_limit, callbacks=callbacks)
        ) as environments:
            for _ in range(_MAX_STEPS):
                write_random_actions(environments, rng)
                for episode in environments.step().episodes:
                    keys.update(episode.info.numbers)
                    episode_count += 1
                timed_out = step_limit is None and time.monotonic() > deadline
                if timed_out or expected_key in keys or episode_count >= max_episodes:
                    return

    with suppress(RunError), seeds.preserve_global_rngs():
        layout = probe_layout(env)
        play_episodes(layout, DRY_STEPS, 1)
        if expected_key not in keys:
            play_episodes(layout, None, _MAX_EPISODES)
    return frozenset(keys)


def sample_info_keys_cached(env: EnvSpec, expected_key: str) -> frozenset[str]:
    """Like `sample_info_keys`, for the builder, which checks the spec after every edit."""
    return _sample_from_json(json.dumps(env.document(), sort_keys=True), expected_key)


@lru_cache(maxsize=64)
def _sample_from_json(env_json: str, expected_key: str) -> frozenset[str]:
    return sample_info_keys(EnvSpec.model_validate_json(env_json), expected_key)


def check_metric(
    spec: Spec, sample_keys: Callable[[EnvSpec, str], frozenset[str]] = sample_info_keys
) -> list[Problem]:
    """Return a notice if random play never provides the metric's key, as a trained policy still may.

    Raises `SpecError` if it provides a nearly identical key instead, unless `env.info` declares the metric's.
    """
    if not (key := spec.scored_info_key):
        return []
    env = spec.evaluation_env
    # `env.info` is cleared because a key that it sums is reported as 0 even if no step provides it.
    with prefix_error_path("evaluation") if spec.evaluation.env else nullcontext():
        provided_keys = sample_keys(env.model_copy(update={"info": {}, "copies": 1}), key)
    if key in provided_keys:
        return []
    message = f"random play never produced info[{key!r}]"
    hint = format_suggestion(key, sorted(provided_keys))
    lowercase_keys = [provided.lower() for provided in provided_keys]
    if key not in env.info and difflib.get_close_matches(key.lower(), lowercase_keys, 1, _TYPO_SIMILARITY):
        advice = f"If the key is right and only rarely set, declare it with env.info: {{{key}: last}}"
        raise refusal(f"{message}{hint} {advice}", "evaluation", "metric")
    return [Problem(("evaluation", "metric"), f"may give no score: {message}{hint}")]
