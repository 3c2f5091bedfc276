"""Restrictions on specs that a server receives: they may use only the code and data that the operator installed."""

import re
from collections.abc import Iterator
from typing import Any

from training.core.errors import KeyPath, Problem, SpecError
from training.core.registry import is_plugin
from training.spec import data_files
from training.spec.documents import with_settings
from training.spec.environment import EnvSpec
from training.spec.experiment import Spec
from training.spec.wrappers import ImportedWrapper

# The only way to name a checkpoint on a server. The numbers fit a 64-bit database integer.
RUN_REFERENCE = re.compile(r"run:(?P<run>\d{1,18})(@(?P<step>\d{1,18}))?", re.ASCII)


def _find_path_problems(arguments: dict[str, Any], *path: str | int) -> Iterator[Problem]:
    for argument in data_files.iter_string_arguments(arguments):
        if argument.may_be_path and not argument.data_path:
            message = "on a server, file paths must exist in one of the GYMDECK_DATA directories"
            yield Problem((*path, *argument.key), message)


def _find_env_problems(env: EnvSpec, path: KeyPath = ("env",)) -> Iterator[Problem]:
    if ":" in env.id:
        message = "module:Env ids import code, so a server rejects them; add the module to GYMDECK_PLUGINS"
        yield Problem((*path, "id"), message)
    if env.kwargs.get("render_mode") == "human":
        message = "a server has no display; record a video on a checkpoint's page instead"
        yield Problem((*path, "kwargs", "render_mode"), message)
    yield from _find_path_problems(env.kwargs, *path, "kwargs")
    for index, wrapper in enumerate(env.wrappers):
        if isinstance(wrapper, ImportedWrapper):
            module, _ = wrapper.module_and_class
            if not is_plugin(module):
                message = f"an import path runs code, so a server needs {module} in GYMDECK_PLUGINS"
                yield Problem((*path, "wrappers", index, "type"), message)
            yield from _find_path_problems(wrapper.arguments, *path, "wrappers", index)


def _find_all_env_problems(spec: Spec) -> list[Problem]:
    """Return the problems of `env`, or else those of `evaluation.env`, which would repeat them."""
    return list(_find_env_problems(spec.env)) or list(
        _find_env_problems(spec.evaluation_env, ("evaluation", "env"))
    )


def check_environment(env: EnvSpec) -> None:
    if problems := list(_find_env_problems(env)):
        raise SpecError(problems)


def check_environments(spec: Spec) -> None:
    if problems := _find_all_env_problems(spec):
        raise SpecError(problems)


def check_spec(spec: Spec) -> None:
    problems = _find_all_env_problems(spec)
    for name, module in spec.modules.items():
        if module.start_from and not RUN_REFERENCE.fullmatch(module.start_from.checkpoint):
            path = ("modules", name, "start_from", "checkpoint")
            problems.append(Problem(path, "on a server, must be run:ID or run:ID@STEP"))
    if problems:
        raise SpecError(problems)


def with_registry_ids(document: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's spec with each `package:Id` replaced by `Id`, to use the server's registration."""
    for key in ("env.id", "evaluation.env.id"):
        value: Any = document
        for name in key.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if isinstance(value, str):
            document = with_settings(document, [(key, value.rpartition(":")[2])])
    return document
