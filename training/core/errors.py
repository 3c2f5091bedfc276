"""The exceptions that end a job early: invalid input, a failed run, and a stop request."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

KeyPath = tuple[str | int, ...]


class InputError(ValueError):
    """The user's input is invalid. The message names the key or file, and is shown without a traceback."""


class RunError(RuntimeError):
    """Training cannot continue. The message names the invalid quantity or the environment's error."""


class Interrupted(Exception):
    """A stop request aborted the current operation."""


class Problem(NamedTuple):
    """One validation error, at a key path of the spec."""

    path: KeyPath
    message: str

    @property
    def key(self) -> str:
        return ".".join(map(str, self.path))

    def __str__(self) -> str:
        return f"{self.key}: {self.message}" if self.path else self.message

    def as_json(self) -> dict[str, Any]:
        return {"path": list(self.path), "key": self.key, "message": self.message}


class SpecError(InputError):
    """One or more validation errors, each at a key of the spec."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(map(str, self.problems)))


def refusal(message: str, *path: str | int) -> SpecError:
    """Return a validation error to raise. The builder shows it beside the field.

    Args:
        message: What is invalid, and what is allowed.
        *path: The keys and list indices of the field, relative to the spec section that is being validated or built.

    Returns:
        A `SpecError`, which is a `ValueError`, with one problem.
    """
    return SpecError([Problem(path, message)])


@contextmanager
def prefix_error_path(*path: str | int) -> Iterator[None]:
    """Prepend `path` to the key path of each `SpecError` problem that is raised in the block."""
    try:
        yield
    except SpecError as error:
        raise SpecError(Problem((*path, *p.path), p.message) for p in error.problems) from None


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a message suffix for the unknown `name`: the closest of `valid_names`, or else a short list of them."""
    names = {option.lower(): option for option in valid_names}
    if matches := difflib.get_close_matches(name.lower()[:100], names, n=1):
        return f"; did you mean {names[matches[0]]!r}?"
    return f"; choose from {', '.join(names.values())}" if 0 < len(names) <= 25 else ""
