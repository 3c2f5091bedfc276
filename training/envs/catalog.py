"""Finds environments in the Gymnasium and PettingZoo registries or by their class, and creates instances."""

import importlib
import inspect
import logging
import pickle
import pkgutil
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium
import pettingzoo
from gymnasium.vector import AutoresetMode, VectorEnv
from pettingzoo.env_registry.exceptions import FailedToImport

from training.core.errors import SpecError, format_suggestion, prefix_error_path, refusal
from training.core.registry import build_from_spec, format_broken_plugins, import_user_module
from training.envs import batched_gym, classes, suites
from training.envs.checks import OLD_GYM_HINT
from training.envs.classes import EnvFactory, EnvKind
from training.envs.errors import ENV_EXCEPTIONS, describe_error, is_old_gym
from training.envs.kwargs_check import find_unknown_kwargs
from training.envs.wrappers import import_wrapper_class
from training.spec import data_files
from training.spec.environment import EnvSpec, normalize_env_id
from training.spec.experiment import Spec
from training.spec.wrappers import ImportedWrapper, WrapperSpec

log = logging.getLogger(__name__)

_BUILTIN_MODULES = ("gymnasium.", "pettingzoo.", "ale_py.", "mpe2.", "training.spec.", "training.envs.")

for _example in ("CartPole", "Pendulum"):
    gymnasium.register(
        f"tensor/{_example}-v1", vector_entry_point=f"training.envs.tensor_examples:{_example}"
    )


def _get_registered_ids() -> dict[str, str]:
    pettingzoo_ids = dict.fromkeys([*pettingzoo.aec_registry, *pettingzoo.parallel_registry], "pettingzoo")
    return pettingzoo_ids | dict.fromkeys(gymnasium.registry, "gymnasium")


def list_environments() -> dict[str, str]:
    """Import every installed suite, and return "gymnasium" or "pettingzoo" for each registered id."""
    for suite in suites.SUITES:
        suites.load_suite(suite)
    return _get_registered_ids()


def _find_registered_id(name: str) -> str | None:
    """Return the registered id that matches `name` ignoring case, importing suites until one has it."""
    unloaded_suites = suites.iter_suites(name)
    while name not in _get_registered_ids():
        if registered_id := {normalize_env_id(option): option for option in _get_registered_ids()}.get(
            normalize_env_id(name)
        ):
            return registered_id
        if not (suite := next(unloaded_suites, None)):
            return None
        suites.load_suite(suite)
    return name


def _make_unknown_id_error(name: str) -> SpecError:
    suite = suites.find_suite(name)
    if suite and (reason := suites.load_suite(suite)):
        hint = f": {reason}"
    elif suite:
        suite_ids = [option for option in _get_registered_ids() if suites.find_suite(option) == suite]
        hint = format_suggestion(name, suite_ids) if suite_ids else suites.get_install_hint(name)
    else:
        hint = format_suggestion(name, _get_registered_ids())
    return refusal(f"no environment {name!r}{hint}{format_broken_plugins()}", "env", "id")


def _find_factory(env_id: str) -> EnvFactory | None:
    """Return the factory of an unregistered environment, or None. Imports the module before the id's colon."""
    if env_id in classes.registered_factories:
        return classes.registered_factories[env_id]
    module_name, _, name = env_id.rpartition(":")
    if not module_name:
        return None
    try:
        module = import_user_module(module_name)
    except Exception as error:
        raise refusal(describe_error(error), "env", "id") from None
    return None if name in _get_registered_ids() else classes.find_class_factory(module, name)


def resolve_env_id(spec: EnvSpec) -> tuple[str, EnvKind]:
    """Return the id as the registry spells it, and the environment's API kind."""
    if factory := _find_factory(spec.id.strip()):
        return spec.id.strip(), factory.kind
    module, _, name = spec.id.strip().rpartition(":")
    registered_id = _find_registered_id(name)
    if registered_id is None:
        if module and (module == "__main__" or "<" in name):
            raise refusal(
                f"{name} was passed as a Python object; pass it to gymdeck.open as env=", "env", "id"
            )
        raise _make_unknown_id_error(name)
    if _get_registered_ids()[registered_id] == "gymnasium":
        return registered_id, "single"
    pettingzoo_kinds: tuple[EnvKind, ...] = ("parallel", "turns")
    supported_kinds = [kind for kind in pettingzoo_kinds if registered_id in _get_registry(kind)]
    for kind in supported_kinds:
        if spec.api in ("auto", kind):
            return registered_id, kind
    message = f"{registered_id!r} is not registered for env.api={spec.api!r}"
    raise refusal(f"{message}; supported values: auto, {', '.join(supported_kinds)}", "env", "api")


def _get_registry(kind: EnvKind) -> dict[str, Any]:
    pettingzoo_registry: Any = pettingzoo.parallel_registry if kind == "parallel" else pettingzoo.aec_registry
    return gymnasium.registry if kind == "single" else pettingzoo_registry


def serialize_registration(name: str, kind: EnvKind) -> bytes:
    """Serialize the environment's factory or registration, for `load_registration` in another process."""
    return cloudpickle.dumps(
        (name, kind, classes.registered_factories.get(name), _get_registry(kind).get(name))
    )


def load_registration(serialized: bytes) -> None:
    name, kind, factory, registration = pickle.loads(serialized)
    if factory:
        classes.registered_factories[name] = factory
    elif registration:
        _get_registry(kind).setdefault(name, registration)


def get_entry_point_name(name: str) -> str:
    """Return a registered environment's entry point or its module name, or "" if `name` is not registered."""
    if name not in _get_registered_ids():
        return ""
    entry = (
        gymnasium.registry.get(name)
        or pettingzoo.aec_registry.get(name)
        or pettingzoo.parallel_registry[name]
    )
    entry_point = entry.entry_point or getattr(entry, "vector_entry_point", None)
    return entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")


def get_definitions(spec: EnvSpec) -> list[Any]:
    """Return the classes, functions or module names that define the environment and its wrappers."""
    wrapper_classes = [
        import_wrapper_class(wrapper) for wrapper in spec.wrappers if isinstance(wrapper, ImportedWrapper)
    ]
    entry_point, _ = _get_entry_point(spec)
    return [entry_point.partition(":")[0] if isinstance(entry_point, str) else entry_point, *wrapper_classes]


def get_constructor_kwargs(spec: EnvSpec) -> dict[str, Any]:
    """Return the constructor's arguments: its defaults, overridden by the registry's, then by `spec.kwargs`."""
    entry_point, registered_kwargs = _get_entry_point(spec)
    defaults = {}
    with suppress(ValueError, TypeError, ImportError, AttributeError):  # some callables have no signature
        constructor = pkgutil.resolve_name(entry_point) if isinstance(entry_point, str) else entry_point
        defaults = {
            name: parameter.default for name, parameter in inspect.signature(constructor).parameters.items()
        }
    kwargs = defaults | registered_kwargs | spec.kwargs
    return {name: str(value) if isinstance(value, Path) else value for name, value in kwargs.items()}


def _get_entry_point(spec: EnvSpec) -> tuple[Any, dict[str, Any]]:
    if factory := _find_factory(spec.id.strip()):
        return factory.make, {}
    name, kind = resolve_env_id(spec)
    entry = _get_registry(kind)[name]
    return entry.entry_point or entry.vector_entry_point, entry.kwargs


def get_wrapper_module(spec: WrapperSpec) -> str:
    """Return the name of the module that defines the wrapper."""
    return (
        import_wrapper_class(spec).__module__ if isinstance(spec, ImportedWrapper) else type(spec).__module__
    )


def is_builtin(spec: EnvSpec) -> bool:
    """Return whether only built-in code runs, which is known to support multiple instances and `fork`."""
    wrappers = [get_wrapper_module(wrapper) for wrapper in spec.wrappers]
    return all(
        module.startswith(_BUILTIN_MODULES)
        for module in (get_entry_point_name(resolve_env_id(spec)[0]), *wrappers)
    )


def needs_single_instance(spec: Spec) -> bool:
    """Return whether a run must never have two instances of its environment open at once."""
    if detect_simulator(spec.env) == "isaac_lab":
        return True
    return spec.env.copies == 1 and spec.evaluation.copies is None and not is_builtin(spec.env)


def detect_simulator(spec: EnvSpec) -> batched_gym.Simulator | None:
    """Return the simulator if the environment is a batched `gymnasium.Env`, which needs an adapter."""
    if any(wrapper.type.endswith(batched_gym.UNBATCHING_WRAPPER) for wrapper in spec.wrappers):
        return None
    if factory := _find_factory(spec.id.strip()):
        return factory.simulator
    name, kind = resolve_env_id(spec)
    if kind != "single" or get_entry_point_name(name).startswith(_BUILTIN_MODULES):
        return None
    return batched_gym.detect_from_registration(gymnasium.registry[name])


def is_batched(spec: EnvSpec) -> bool:
    """Return whether one `VectorEnv` instance holds all sub-environments."""
    if detect_simulator(spec):
        return True
    if factory := _find_factory(spec.id.strip()):
        return factory.batched
    name, kind = resolve_env_id(spec)
    return kind == "single" and gymnasium.registry[name].entry_point is None


def is_tensor_env(spec: EnvSpec) -> bool:
    """Return whether the environment is an unwrapped `TensorEnv`."""
    if spec.wrappers or not is_batched(spec):
        return False
    if factory := _find_factory(spec.id.strip()):
        return factory.on_tensors
    if detect_simulator(spec):
        return False
    entry_point, _ = _get_entry_point(spec)
    return classes.is_tensor_env_class(
        pkgutil.resolve_name(entry_point) if isinstance(entry_point, str) else entry_point
    )


def is_atari(spec: EnvSpec) -> bool:
    """Return whether the standard Atari preprocessing applies."""
    name, kind = resolve_env_id(spec)
    if spec.atari is None or kind != "single" or not get_entry_point_name(name).startswith("ale_py"):
        return False
    return {**gymnasium.registry[name].kwargs, **spec.kwargs}.get("obs_type") != "ram"


def make_env(spec: EnvSpec, **extra_kwargs: Any) -> Any:
    """Return a wrapped environment, or a `VectorEnv` of `num_envs` sub-environments.

    `extra_kwargs` override `spec.kwargs`. An exception in the constructor is raised as a `SpecError`.
    """
    name, kind = resolve_env_id(spec)
    if batched := is_batched(spec):
        if "num_envs" in spec.kwargs:
            raise refusal(
                "num_envs is not allowed in env.kwargs; set env.copies instead", "env", "kwargs", "num_envs"
            )
        extra_kwargs = {"num_envs": 1} | extra_kwargs
    try:
        env = _create_unwrapped(
            spec, name, kind, **(data_files.resolve_data_paths(spec.kwargs) | extra_kwargs)
        )
    except (ImportError, gymnasium.error.DependencyNotInstalled, FailedToImport) as error:
        hint = suites.get_install_hint(name, get_entry_point_name(name))
        raise refusal(
            f"{name} needs a missing package" + (hint or f": {describe_error(error)}"), "env", "id"
        ) from None
    except ENV_EXCEPTIONS as error:
        if isinstance(error, TypeError) and not detect_simulator(spec):
            entry_point, _ = _get_entry_point(spec)
            if problems := find_unknown_kwargs(name, entry_point, spec.kwargs, error):
                raise SpecError(problems) from None
        message = describe_error(error) + (f". {OLD_GYM_HINT}" if is_old_gym(error) else "")
        raise refusal(message, "env", "kwargs" if spec.kwargs else "id") from error
    try:
        env = _apply_wrappers(env, spec, name)
    except SpecError:
        with suppress(*ENV_EXCEPTIONS):
            env.close()  # a simulator may allow no further instance while this one is open
        raise
    if is_tensor_env(spec):
        env.max_episode_steps = spec.max_episode_steps or env.max_episode_steps
    elif batched:
        _check_batched(env, spec, extra_kwargs["num_envs"])
    return env


def _apply_wrappers(env: Any, spec: EnvSpec, name: str) -> Any:
    """Apply `env.wrappers`. A batched `gymnasium.Env` is adapted before the first vector wrapper, or last."""
    simulator = detect_simulator(spec)

    def apply_adapter(env: Any) -> Any:
        return batched_gym.ADAPTERS[simulator](env) if simulator and not isinstance(env, VectorEnv) else env

    for index, wrapper in enumerate(spec.wrappers):
        with prefix_error_path("env", "wrappers", index):
            if isinstance(wrapper, ImportedWrapper) and issubclass(import_wrapper_class(wrapper), VectorEnv):
                env = apply_adapter(env)
            try:
                env = build_from_spec(wrapper, env)
            except SpecError:
                raise
            except Exception as error:
                raise refusal(f"does not fit {name}: {describe_error(error)}") from error
    return apply_adapter(env)


def _check_batched(env: Any, spec: EnvSpec, num_envs: int) -> None:
    mode = env.metadata.get("autoreset_mode")
    if env.num_envs != num_envs:
        error = refusal(f"expected num_envs={num_envs}, but the environment has {env.num_envs}", "env", "id")
    elif mode not in AutoresetMode:
        message = f"metadata['autoreset_mode'] must be a gymnasium.vector.AutoresetMode, got {mode!r}"
        error = refusal(message, "env", "id")
    elif spec.max_episode_steps and AutoresetMode(mode) is not AutoresetMode.DISABLED:
        message = "a vector environment with autoreset must apply its own time limit; set it in env.kwargs"
        error = refusal(message, "env", "max_episode_steps")
    else:
        return
    env.close()
    raise error


@cache
def _log_once(warning: str) -> None:
    """Replace MuJoCo's handler, which prints each warning per instance and writes a log file."""
    log.log(logging.DEBUG if "deprecated" in warning else logging.WARNING, "MuJoCo: %s", warning)


def _create_unwrapped(spec: EnvSpec, name: str, kind: EnvKind, /, **kwargs: Any) -> Any:
    if factory := _find_factory(spec.id.strip()):
        env_instance = factory.make(**kwargs)
        step_limit = kind == "single" and not is_batched(spec) and spec.max_episode_steps
        return gymnasium.wrappers.TimeLimit(env_instance, step_limit) if step_limit else env_instance
    if simulator := detect_simulator(spec):
        return batched_gym.make_registered(simulator, name, spec, kwargs)
    if is_batched(spec):
        return gymnasium.make_vec(name, **kwargs)
    if kind == "parallel":
        return pettingzoo.make("parallel", name, **kwargs)
    if kind == "turns":
        return pettingzoo.make("aec", name, **kwargs)
    if get_entry_point_name(name).startswith("gymnasium.envs.mujoco"):
        importlib.import_module("mujoco").set_mju_user_warning(_log_once)
    if not (spec.atari and is_atari(spec)):
        return gymnasium.make(
            name, max_episode_steps=spec.max_episode_steps, disable_env_checker=True, **kwargs
        )
    # The wrapper skips frames and reads the screen itself, so the emulator must skip none.
    frame_skip = kwargs.pop("frameskip", spec.atari.frame_skip)
    env: gymnasium.Env[Any, Any] = gymnasium.wrappers.AtariPreprocessing(
        gymnasium.make(name, -1, True, **{**kwargs, "frameskip": 1, "obs_type": "grayscale"}),
        spec.atari.noop_max,
        frame_skip,
        spec.atari.size,
        grayscale_newaxis=True,
    )
    return gymnasium.wrappers.TimeLimit(env, spec.max_episode_steps) if spec.max_episode_steps else env
