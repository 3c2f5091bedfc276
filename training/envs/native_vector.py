"""Native vector versions of registered environments, which step in one call. Only training uses them."""

from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from training.core.errors import refusal
from training.envs import catalog
from training.envs.tensor_examples import Pendulum
from training.spec import Spec
from training.spec.environment import EnvSpec

VectorSource = Literal["copies", "registered", "envpool"]

_SMALL_TASKS = ("CartPole-v0", "CartPole-v1", "Pendulum-v1")
_MIN_NUM_ENVS = 32  # from this many sub-environments, the overhead of array operations is amortized
_NO_TIME_LIMIT = 2**31 - 1  # EnvPool's max_episode_steps is a C int, and cannot be None
_INTERNAL_INFO_KEYS = ("env_id", "players", "elapsed_step")


class NativeVectorConfig(NamedTuple):
    source: VectorSource
    threads: int


def select_vector_source(spec: Spec) -> VectorSource:
    """Resolve `runtime.vector`. "auto" selects a native version only if a test shows it to be equivalent."""
    env, requested = spec.env, spec.runtime.vector
    name, kind = catalog.resolve_env_id(env)
    if requested == "envpool":
        _require_envpool(env, name)
        return requested
    is_unmodified = kind == "single" and not (env.wrappers or env.kwargs or env.max_episode_steps)
    if requested == "copies" or not is_unmodified or not catalog.is_builtin(env):
        return "copies"
    is_large_batch = name in _SMALL_TASKS and env.copies >= _MIN_NUM_ENVS
    return "registered" if is_large_batch or (name.startswith("ALE/") and catalog.is_atari(env)) else "copies"


def _require_envpool(env: EnvSpec, name: str) -> None:
    if not find_spec("envpool"):
        raise refusal('EnvPool is missing; install "gymdeck[envpool]"', "runtime", "vector")
    import envpool

    if env.wrappers or env.kwargs:
        raise refusal("EnvPool takes neither env.wrappers nor env.kwargs", "runtime", "vector")
    if not catalog.get_entry_point_name(name).startswith("gymnasium.") or name not in envpool.list_all_envs():
        raise refusal(f"EnvPool has no version of {name}", "runtime", "vector")


def make_vector_env(
    spec: EnvSpec, config: NativeVectorConfig, num_envs: int, seed: int
) -> VectorEnv[Any, Any, Any]:
    name, _ = catalog.resolve_env_id(spec)
    if config.source == "envpool":
        return _EnvPool(spec, name, num_envs, config.threads, seed)
    if catalog.is_atari(spec):
        return _Atari(spec, name, num_envs, config.threads)
    if name == "Pendulum-v1":
        return Pendulum(num_envs)
    return gymnasium.make_vec(name, num_envs, vectorization_mode="vector_entry_point")


def _drop_internal_keys(info: dict[str, Any]) -> dict[str, Any]:
    return {key: values for key, values in info.items() if key not in _INTERNAL_INFO_KEYS}


class _Atari(VectorEnv[Any, Any, Any]):
    """Wraps ale_py's vector environment, which preprocesses in C++.

    It returns one frame, channels last, since a connector stacks frames. It uses `NEXT_STEP` because under
    `SAME_STEP` ale_py drops the `info` of an episode's last step.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, spec: EnvSpec, name: str, num_envs: int, threads: int) -> None:
        from ale_py.vector_env import AtariVectorEnv

        assert spec.atari
        self.num_envs = num_envs
        registered_kwargs = gymnasium.registry[name].kwargs
        forwarded_keys = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
        self._env: Any = AtariVectorEnv(
            registered_kwargs["game"],
            num_envs,
            num_threads=threads,
            autoreset_mode=AutoresetMode.NEXT_STEP,
            img_height=spec.atari.size,
            img_width=spec.atari.size,
            frameskip=spec.atari.frame_skip,
            noop_max=spec.atari.noop_max,
            stack_num=1,
            reward_clipping=False,
            use_fire_reset=False,
            **{key: registered_kwargs[key] for key in forwarded_keys},
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        frames, info = self._env.reset(seed=seed)
        return np.moveaxis(frames, 1, -1), _drop_internal_keys(info)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        frames, rewards, terminated, truncated, info = self._env.step(actions)
        return np.moveaxis(frames, 1, -1), rewards, terminated, truncated, _drop_internal_keys(info)


class _EnvPool(VectorEnv[Any, Any, Any]):
    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, spec: EnvSpec, name: str, num_envs: int, threads: int, seed: int) -> None:
        import envpool

        self.num_envs = num_envs
        limit = spec.max_episode_steps or gymnasium.registry[name].max_episode_steps
        self._pool = envpool.make_gymnasium(
            name,
            num_envs=num_envs,
            num_threads=threads,
            seed=seed // 2,
            max_episode_steps=limit or _NO_TIME_LIMIT,
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, info = self._pool.reset()
        return observations, _drop_internal_keys(info)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self._pool.step(actions)
        return observations, rewards, terminated, truncated, _drop_internal_keys(info)
