"""Finds the user code behind a run's environment and plugins by following its imports."""

import ast
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import pettingzoo

from training.checkpoints.record import MAX_ENTRIES
from training.core.sources import is_user_file

_CONSTANTS = (bool, int, float, str, tuple, list, dict)
_ENV_CLASSES = (gymnasium.Env, gymnasium.vector.VectorEnv, pettingzoo.AECEnv, pettingzoo.ParallelEnv)


class UserCode:
    """`texts` maps short names to source texts. `packages` are the installed packages that they import."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self.files: list[Path] = []
        self.packages: set[str] = set()
        self._defining_modules: set[str] = set()

    def add_entry_point(self, entry_point: Any) -> None:
        """Add a class, function or module name that defines the environment or a plugin, with its imports."""
        if isinstance(entry_point, str):
            self.add_module(module_name := entry_point)
        else:
            self.add_definition(entry_point := _unwrap_definition(entry_point))
            module_name = entry_point.__module__
        self._defining_modules.add(module_name)
        if inspect.isclass(entry_point):
            classes = [entry_point]
        else:  # a package or a factory's module may import the environment class from elsewhere
            members = getattr(sys.modules.get(module_name), "__dict__", {}).values()
            classes = [member for member in members if _is_env_class(member)]
        self._defining_modules |= {base.__module__ for cls in classes for base in cls.__mro__}

    def is_definition(self, name: str) -> bool:
        """Return whether `texts[name]` defines an entry point or its base class. All of a script's texts do."""
        module_name = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        return not name.endswith(".py") or module_name in self._defining_modules

    def add_module(self, name: str) -> None:
        if (file := _find_module_file(name)) is None:
            return
        if not is_user_file(file):
            self.packages.add(name.partition(".")[0])
        elif (path := Path(file)) not in self.files and len(self.texts) < MAX_ENTRIES:
            self.files.append(path)
            is_package = path.name == "__init__.py"
            # The file may have been removed or broken since its import.
            with suppress(OSError, SyntaxError, ImportError):
                text = importlib.util.decode_source(path.read_bytes())
                self.texts[name.replace(".", "/") + ("/__init__.py" if is_package else ".py")] = text
                for imported in _iter_imports(text, package=name if is_package else name.rpartition(".")[0]):
                    self.add_module(imported)

    def add_definition(self, definition: Any) -> None:
        """Add a class or function. The rest of a script or notebook is ignored, since it holds settings and plots."""
        definition = _unwrap_definition(definition)
        if definition.__module__ != "__main__":
            self.add_module(definition.__module__)
        elif definition.__qualname__ not in self.texts and len(self.texts) < MAX_ENTRIES:
            self.texts[definition.__qualname__] = ""
            self.texts[definition.__qualname__] = self._get_source(definition)

    def _get_source(self, definition: Any) -> str:
        """Return the source of `definition`, preceded by the global constants that it reads.

        A class is assembled from its members, since Python cannot return the source of a notebook's class.
        """
        is_class = inspect.isclass(definition)
        members = (
            {name: _unwrap_member(attribute) for name, attribute in vars(definition).items()}
            if is_class
            else {"": definition}
        )
        lines = [f"class {definition.__name__}:\n"] if is_class else []
        constants: dict[str, Any] = {}
        for base in definition.__bases__ if is_class else ():
            self.add_definition(base)
        for name, member in members.items():
            if inspect.isfunction(member):
                with suppress(OSError):
                    lines.append(inspect.getsource(member) + "\n")
                constants |= self._add_referenced_globals(member)
            elif _is_constant(member) and not name.startswith("__"):
                lines.append(f"    {name} = {member!r}\n")
        return "".join([*(f"{name} = {value!r}\n" for name, value in sorted(constants.items())), *lines])

    def _add_referenced_globals(self, function: Any) -> dict[str, Any]:
        """Add the code that a function refers to, and return the constants."""
        constants = {}
        for name in sorted(set(_iter_names(function.__code__)) & function.__globals__.keys()):
            value = function.__globals__[name]
            if inspect.ismodule(value):
                self.add_module(value.__name__)
            elif inspect.isclass(value) or inspect.isfunction(value):
                self.add_definition(value)
            elif _is_constant(value) and (name.isupper() or isinstance(value, int | float)):
                constants[name] = value
        return constants


def _unwrap_definition(value: Any) -> Any:
    """Return the class or function behind a partial or an instance."""
    if isinstance(value, partial):
        value = value.func
    return value if inspect.isclass(value) or inspect.isfunction(value) else type(value)


def _is_env_class(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, _ENV_CLASSES)


def _unwrap_member(member: Any) -> Any:
    return member.fget if isinstance(member, property) else getattr(member, "__func__", member)


def _is_constant(value: Any) -> bool:
    """Return whether `value` is a small literal. Anything else may be a mutable log, or have no stable repr."""
    if type(value) not in _CONSTANTS or (hasattr(value, "__len__") and len(value) > 100):
        return False
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(repr(value)) == value
    return False


def _iter_names(code: Any) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _iter_names(inner)


def _find_module_file(name: str) -> str | None:
    """Return the path of the module `name` without importing it, whether or not it has been imported."""
    top, *inner = name.split(".")
    if top in sys.stdlib_module_names or top == "__main__":
        return None
    try:
        module_spec = importlib.util.find_spec(top)
    except ValueError:  # a module that has no __spec__
        return None
    if module_spec is None or not inner:
        return module_spec.origin if module_spec else None
    for directory in module_spec.submodule_search_locations or ():
        for path in (Path(directory, *inner, "__init__.py"), Path(directory, *inner).with_suffix(".py")):
            if path.is_file():
                return str(path)
    return None


def _iter_imports(text: str, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


def normalize_source(text: str) -> str:
    """Return the source `text` without its comments, docstrings and formatting."""
    try:
        tree = ast.parse(text)
    except SyntaxError:  # such as a lambda within a longer statement
        return text
    for node in ast.walk(tree):
        is_scope = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if is_scope and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            node.body = node.body[1:] or [ast.Pass()]  # type: ignore[attr-defined]
    return ast.unparse(tree)
