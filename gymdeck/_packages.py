"""Makes `import training` load Gymdeck's engine, even where a user's file has that name.

Python searches a script's directory first, so `python training.py` would import the script in place of the engine.
A spawned process runs this file as its main module, so it may import only the standard library.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any, NoReturn

_INSTALL_DIRECTORY = Path(__file__).resolve().parents[1]


def find_conflict(name: str, search_path: list[str]) -> str | None:
    """Return the path of a user's module or package on `search_path` that is named like Gymdeck's package `name`."""
    for entry in search_path:
        spec = PathFinder.find_spec(name, [entry])
        if spec and spec.origin and not _is_builtin(name, spec.origin):
            return spec.origin
    return None


def describe_conflict(name: str, path: str) -> str:
    return f"{path} has the name {name!r}, which one of Gymdeck's packages needs; rename it to import both"


def load_package(name: str) -> None:
    """Import Gymdeck's top-level package `name`. Raises `ImportError` if a user's module was imported as `name`."""
    if loaded := sys.modules.get(name):
        path = loaded.__file__ or str(next(iter(loaded.__path__)))
        if not _is_builtin(name, path):
            raise ImportError(describe_conflict(name, path), name=name)
        return
    spec: Any = PathFinder.find_spec(name, [str(_INSTALL_DIRECTORY)])
    sys.modules[name] = package = module_from_spec(spec)
    spec.loader.exec_module(package)
    reporter = _ConflictReporter(name)
    vars(package)["__getattr__"] = reporter.reject_attribute
    sys.meta_path.append(reporter)


def _is_builtin(name: str, path: str) -> bool:
    return Path(path).resolve().parent == _INSTALL_DIRECTORY / name


class _ConflictReporter:
    """Names the cause when code asks Gymdeck's package for something that a user's package of that name has."""

    def __init__(self, name: str) -> None:
        self.name = name

    def find_spec(self, fullname: str, *arguments: Any) -> None:
        """As the last finder on `sys.meta_path`, it sees only imports that have failed."""
        if fullname.startswith(f"{self.name}.") and (path := find_conflict(self.name, sys.path)):
            raise ImportError(
                f"cannot import {fullname}: {describe_conflict(self.name, path)}", name=fullname
            )

    def reject_attribute(self, attribute: str) -> NoReturn:
        cause = (
            f": {describe_conflict(self.name, path)}" if (path := find_conflict(self.name, sys.path)) else ""
        )
        raise AttributeError(f"module {self.name!r} has no attribute {attribute!r}{cause}")


load_package("training")
