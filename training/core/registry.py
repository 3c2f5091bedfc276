"""Maps spec models to the code that builds them, and loads the operator's plugins."""

import importlib
import importlib.util
import logging
import os
import sys
import traceback
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from training.core import sources
from training.core.errors import refusal

if TYPE_CHECKING:
    from training.spec.base import Choice

log = logging.getLogger(__name__)

MappingFunction = Callable[[str, int], str]

_implementations: dict[type["Choice"], Any] = {}
mapping_functions: dict[str, MappingFunction] = {}
broken_plugins: dict[str, BaseException] = {}


def implements[Factory: Callable[..., Any]](*models: type["Choice"]) -> Callable[[Factory], Factory]:
    """Return a decorator that registers a class or function as the implementation of `models`.

    Args:
        *models: Spec models. The implementation is called with the validated model, followed by the arguments that
            the model's base class documents.

    Returns:
        A decorator that returns its argument unchanged. A later registration for a model replaces an earlier one.
    """

    def register_factory(factory: Factory) -> Factory:
        _implementations.update(dict.fromkeys(models, factory))
        return factory

    return register_factory


def get_implementation(model: type["Choice"]) -> Any:
    if model not in _implementations:
        raise refusal(f"its plugin has no @implements({model.__name__}){format_broken_plugins()}", "type")
    return _implementations[model]


def build_from_spec(spec: "Choice", *arguments: Any) -> Any:
    return get_implementation(type(spec))(spec, *arguments)


def mapping_function(function: MappingFunction) -> MappingFunction:
    """Register `function` under its `__name__`, for the `function` key of a mapping rule.

    Args:
        function: Takes the agent id and the episode number, and returns a module id.

    Returns:
        `function`, unchanged.
    """
    mapping_functions[function.__name__] = function
    return function


def import_user_module(name: str) -> ModuleType:
    """Import `name`: the path of a .py file, an installed module, or a module in the working directory."""
    if name.endswith(".py"):
        return _import_file(Path(name).expanduser().resolve())
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """Import a file under its stem, so that it and its sibling files can import each other."""
    if not path.is_file():
        raise FileNotFoundError(f"no file {path}")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    module_spec = importlib.util.find_spec(path.stem) if "." not in path.stem else None
    if not (module_spec and module_spec.origin and Path(module_spec.origin).resolve() == path):
        raise ImportError(
            f"{path.name} is not the module that Python finds as {path.stem!r}; rename the file"
        )
    return importlib.import_module(path.stem)


def _find_plugins() -> dict[str, str]:
    """Return the modules in GYMDECK_PLUGINS and the `gymdeck.plugins` entry points, with their package versions."""
    plugins = {name.strip(): "" for name in os.environ.get("GYMDECK_PLUGINS", "").split(",") if name.strip()}
    for entry in metadata.entry_points(group="gymdeck.plugins"):
        plugins[entry.module] = entry.dist.version if entry.dist else ""
    return plugins


@cache
def load_plugins() -> dict[str, str]:
    """Import the plugins, and return the versions of those that load. Failures are stored in `broken_plugins`."""
    versions = {}
    for name, version in _find_plugins().items():
        try:
            module = import_user_module(name)
        except (Exception, SystemExit) as error:
            broken_plugins[name] = error
            log.warning("The plugin %s does not load: %s", name, format_plugin_errors()[name])
        else:
            versions[name] = version or str(getattr(module, "__version__", "unknown"))
    return versions


def is_plugin(module: str) -> bool:
    """Return whether `module` is a loaded plugin, or is inside a package that is one."""
    names = [Path(name).stem if name.endswith(".py") else name for name in load_plugins()]
    return module in load_plugins() or (
        not module.endswith(".py") and any(f"{module}.".startswith(f"{name}.") for name in names)
    )


def _find_user_frames(error: BaseException) -> list[tuple[Path, int | None]]:
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    return [(Path(file), line) for file, line in frames if sources.is_user_file(file)]


def format_plugin_errors() -> dict[str, str]:
    errors = {}
    for name, error in broken_plugins.items():
        message = error.msg if isinstance(error, SyntaxError) else error
        locations = [f" ({file.name}, line {line})" for file, line in _find_user_frames(error)]
        errors[name] = f"{type(error).__name__}: {message}{''.join(locations[-1:])}"
    return errors


def format_broken_plugins() -> str:
    """Return a suffix for an unknown-name error that lists the broken plugins, which may define the name."""
    return "".join(
        f" (The plugin {name} does not load: {error})" for name, error in format_plugin_errors().items()
    )


def get_watched_paths() -> list[str]:
    """Return the paths whose modification may change the plugins or environments that a new process loads."""
    paths = {*sources.list_loaded_user_files(), *sources.get_site_directories()}
    for name, error in broken_plugins.items():
        # A failed module is not in `sys.modules`, and its fix may be in a sibling file.
        files = [Path(name).expanduser().absolute(), *(file for file, _ in _find_user_frames(error))]
        paths |= {sibling for file in files for sibling in file.parent.glob("*.py")}
        if isinstance(error, FileNotFoundError | ModuleNotFoundError):
            paths |= {file.parent for file in files if file.parent.is_dir()}
    return sorted(map(str, paths))
