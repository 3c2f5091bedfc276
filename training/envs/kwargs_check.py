"""Explains a constructor's `TypeError` that is caused by an unknown key in `env.kwargs`."""

import difflib
import inspect
import pkgutil
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from training.core.errors import Problem


def find_unknown_kwargs(
    env_id: str, entry_point: Any, keys: Iterable[str], error: TypeError
) -> list[Problem]:
    """Return a problem for each of `keys` that the constructor rejected when it raised `error`."""
    parameters = _list_parameters(entry_point)
    if parameters is None:
        return []
    passed_keys = _get_innermost_kwargs(error)
    accepted = ", ".join(name for name in parameters if name != "num_envs") or "no parameters"
    problems = []
    for key in keys:
        if key not in parameters and key in passed_keys:
            matches = difflib.get_close_matches(key.lower(), parameters, n=1)
            suggestion = f"; did you mean {matches[0]!r}?" if matches else "."
            message = f"unknown parameter {key!r}{suggestion} {env_id} accepts {accepted}"
            problems.append(Problem(("env", "kwargs", key), message))
    return problems


def _get_innermost_kwargs(error: TypeError) -> dict[str, Any]:
    """Return the `**kwargs` of the frame that raised `error`. They lack the keys that a caller consumed."""
    original_error = error.__cause__ or error  # gymnasium.make re-raises from its own frame
    frames = [frame for frame, _ in traceback.walk_tb(original_error.__traceback__ or error.__traceback__)]
    arguments = inspect.getargvalues(frames[-1])
    return arguments.locals.get(arguments.keywords or "", {})


def _list_parameters(entry_point: Any) -> list[str] | None:
    """Return the constructor's keyword parameters, or None if its signatures do not determine them."""
    names: list[str] = []
    for function in _iter_constructors(entry_point):
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # an extension type may have no signature
            return None
        names += [
            parameter.name
            for parameter in parameters
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        ]
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return [name for name in dict.fromkeys(names) if name != "self"]
    return None


def _iter_constructors(entry_point: Any) -> Iterator[Any]:
    """Yield the constructor, then each function to which it conventionally forwards `**kwargs`."""
    constructor = pkgutil.resolve_name(entry_point) if isinstance(entry_point, str) else entry_point
    while not inspect.isclass(constructor):
        yield constructor
        if not inspect.isfunction(constructor):
            return
        # By PettingZoo's convention, `parallel_env` calls `env_fn`, which calls `raw_env`.
        variables = inspect.getclosurevars(constructor)
        references = {**variables.globals, **variables.nonlocals}
        constructor = references.get("raw_env") or references.get("env_fn")
    for base in constructor.__mro__:
        if base is object:
            yield lambda: None  # `object.__init__` accepts nothing, although its signature has `**kwargs`
        elif "__init__" in vars(base):
            yield vars(base)["__init__"]
