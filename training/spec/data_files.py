"""Finds file paths in an environment's arguments, and resolves them in the GYMDECK_DATA directories."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from training.core.errors import KeyPath

_PATH_KEY = re.compile(r"(^|_)(file|filename|path|dir|directory|folder|url)s?($|_)", re.IGNORECASE)
_PATH_TEXT = re.compile(r"^[/~.]|\\|://|/\.\.(/|$)|\w\.[a-z]\w{0,10}$")
_SUFFIX = re.compile(r"\w\.[A-Za-z]\w{0,10}$")


class Argument(NamedTuple):
    """A non-empty string among an environment's arguments, with its key path."""

    key: KeyPath
    text: str

    @property
    def has_path_key(self) -> bool:
        return any(_PATH_KEY.search(str(key)) for key in self.key)

    @property
    def may_be_path(self) -> bool:
        """Whether the text looks like a path. BTC/USDT does not, unless the working directory contains `BTC`."""
        if self.has_path_key or (_PATH_TEXT.search(self.text) and not re.fullmatch(r"\.\d+", self.text)):
            return True
        return os.path.lexists(self.text.partition("/")[0])

    @property
    def data_path(self) -> Path | None:
        """The path that the text names in a GYMDECK_DATA directory, or None.

        A single word is resolved only under a key such as `data_dir`, since `train` may be the name of a split.
        """
        if ".." in Path(self.text).parts or not (self.may_be_path or _SUFFIX.search(self.text)):
            return None
        if not (self.has_path_key or _SUFFIX.search(self.text) or self.text.startswith("/")):
            return None
        for directory in get_data_directories():
            path = directory / self.text
            if os.path.exists(path) and path.resolve().is_relative_to(directory):  # noqa: PTH110 - it never raises
                return path.resolve()
        return None


def get_data_directories() -> list[Path]:
    names = (name.strip() for name in os.environ.get("GYMDECK_DATA", "").split(","))
    return [Path(name).expanduser().resolve() for name in names if name]


def iter_string_arguments(value: Any, key: KeyPath = ()) -> Iterator[Argument]:
    if isinstance(value, dict | list):
        for name, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_string_arguments(child, (*key, name))
    elif isinstance(value, str) and value:
        yield Argument(key, value)


def resolve_data_paths(value: Any, key: KeyPath = ()) -> Any:
    """Return the arguments, with the absolute path for each string that names a path in GYMDECK_DATA."""
    if isinstance(value, dict):
        return {name: resolve_data_paths(child, (*key, name)) for name, child in value.items()}
    if isinstance(value, list):
        return [resolve_data_paths(child, key) for child in value]
    data_path = Argument(key, value).data_path if isinstance(value, str) and value else None
    return str(data_path) if data_path else value
