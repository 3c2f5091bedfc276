"""Distinguishes the user's Python files from installed packages, and detects changes to them."""

import site
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_GYMDECK_PACKAGES = ("gymdeck", "training", "webapp")


def get_site_directories() -> list[Path]:
    directories = [*site.getsitepackages(), site.getusersitepackages()]
    return [path for path in map(Path, directories) if path.is_dir()]


@cache
def _get_installed_prefixes() -> tuple[str, ...]:
    gymdeck_directories = [Path(__file__).parents[2] / name for name in _GYMDECK_PACKAGES]
    return tuple(
        f"{directory}/"
        for directory in (sysconfig.get_path("stdlib"), *get_site_directories(), *gymdeck_directories)
    )


def is_user_file(file: str) -> bool:
    return file.endswith(".py") and file.startswith("/") and not file.startswith(_get_installed_prefixes())


def list_loaded_user_files() -> list[Path]:
    """Return the files of the user's modules that this process has imported."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return [Path(file) for file in files if file and is_user_file(file)]


def has_changed_since(timestamp: float, paths: Iterable[str]) -> bool:
    """Return whether a path is missing or changed since `timestamp`. The ctime also detects a moved or copied file."""
    try:
        return any(Path(path).stat().st_ctime >= timestamp for path in paths)
    except OSError:
        return True
