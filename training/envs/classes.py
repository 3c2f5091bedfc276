"""Unregistered environments: a class that `env.id` names, or a callable that is passed in Python."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, Literal, NamedTuple

import gymnasium
import pettingzoo
from gymnasium.vector import VectorEnv

from training.core.errors import refusal
from training.envs import batched_gym
from training.envs.checks import OLD_GYM_HINT

EnvKind = Literal["single", "parallel", "turns"]

ENV_KINDS: dict[type, EnvKind] = {
    gymnasium.Env: "single",
    VectorEnv: "single",
    pettingzoo.ParallelEnv: "parallel",
    pettingzoo.AECEnv: "turns",
}


class EnvFactory(NamedTuple):
    make: Callable[..., Any]
    kind: EnvKind
    batched: bool
    on_tensors: bool
    simulator: batched_gym.Simulator | None  # set if it makes a batched `gymnasium.Env`


registered_factories: dict[str, EnvFactory] = {}
"""The factories from `register_env_factory`, by environment id."""


def register_env_factory(make: Callable[..., Any], kwargs: dict[str, Any]) -> str:
    """Register a class or function that creates one environment, in this process, and return its id."""
    if not callable(make):
        raise refusal(f"expected a class or a function that creates one environment, got {make!r:.80}", "env")
    if inspect.isclass(make):
        factory = _build_factory(make, make)
    else:
        env = make(**kwargs | ({"num_envs": 1} if "num_envs" in inspect.signature(make).parameters else {}))
        factory = _build_factory(make, type(env))._replace(simulator=batched_gym.detect_from_instance(env))
        env.close()
    definition = make.func if isinstance(make, partial) else make
    name = f"{definition.__module__}:{getattr(definition, '__qualname__', type(definition).__name__)}"
    registered_factories[name] = factory
    return name


def find_class_factory(module: ModuleType, name: str) -> EnvFactory | None:
    """Return the factory for the class `name` of `module`, or None if `name` is not a class.

    Functions are excluded: a spec may come from an untrusted checkpoint, and must not call arbitrary code.
    """
    attribute = getattr(module, name, None)
    return _build_factory(attribute, attribute) if inspect.isclass(attribute) else None


def _build_factory(make: Callable[..., Any], env_class: type) -> EnvFactory:
    return EnvFactory(
        make,
        _get_kind(env_class),
        batched=issubclass(env_class, VectorEnv),
        on_tensors=is_tensor_env_class(env_class),
        simulator=batched_gym.detect_from_class(env_class),
    )


def is_tensor_env_class(env_class: Any) -> bool:
    """Return whether `env_class` is a `TensorEnv` subclass, without importing torch."""
    module = sys.modules.get("training.envs.tensor")
    return bool(module and inspect.isclass(env_class) and issubclass(env_class, module.TensorEnv))


def _get_kind(env_class: type) -> EnvKind:
    for base, kind in ENV_KINDS.items():
        if issubclass(env_class, base):
            return kind
    is_old_gym = any(base.__module__.startswith("gym.") for base in env_class.__mro__)
    bases = "gymnasium.Env, gymnasium.vector.VectorEnv, pettingzoo.ParallelEnv or pettingzoo.AECEnv"
    message = f"{env_class.__name__} is not a subclass of {bases}"
    raise refusal(f"{message}. {OLD_GYM_HINT}" if is_old_gym else message, "env", "id")
