"""Records the code, data and packages that a run uses."""

import hashlib
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from training.checkpoints.record import FILE_BYTES, MAX_ENTRIES, Code, Commit, Data, Package, Record
from training.core.registry import get_implementation, mapping_functions
from training.core.versions import get_versions
from training.envs import catalog
from training.run.data_hashes import hash_data
from training.run.user_code import UserCode, normalize_source
from training.spec import Spec, data_files
from training.spec.base import Choice
from training.spec.environment import EnvSpec
from training.spec.wrappers import ImportedWrapper

_OUTPUT_KEY = re.compile(
    r"(^|_)(log|out|output|save|cache|tmp|temp|video|render|result)s?($|_)", re.IGNORECASE
)


def build_record(spec: Spec, step: int, heartbeat: Callable[[], None]) -> tuple[Record, dict[str, str]]:
    """Return the record, and the texts of the small source files by hash. `heartbeat` is called while data is read."""
    environments = [spec.env, spec.evaluation_env]
    code = UserCode()
    for definition in _iter_definitions(spec, environments):
        code.add_entry_point(definition)
    hashes = {
        name[-500:]: Code(
            sha256=_hash_text(text),
            logic=_hash_text(normalize_source(text)),
            is_definition=code.is_definition(name),
        )
        for name, text in code.texts.items()
    }
    texts = {_hash_text(text): text for text in code.texts.values() if len(text.encode()) <= FILE_BYTES}
    record = Record(
        step=step,
        code=hashes,
        data=_hash_data_arguments(environments, heartbeat),
        packages=_list_packages(
            code.packages,
            {catalog.get_entry_point_name(catalog.resolve_env_id(env)[0]) for env in environments},
        ),
        commit=_get_commit(code.files),
    )
    return record, texts


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _iter_definitions(spec: Spec, environments: list[EnvSpec]) -> Iterator[Any]:
    """Yield the classes, functions and module names that define the environments and plugins."""
    for env in environments:
        yield from catalog.get_definitions(env)
    yield from (mapping_functions[rule.function] for rule in spec.mapping if rule.function)
    for choice in _iter_choices(spec):
        if not type(choice).__module__.startswith("training."):
            yield from (type(choice), get_implementation(type(choice)))


def _iter_choices(value: Any) -> Iterator[Choice]:
    if isinstance(value, Choice):
        yield value
    if isinstance(value, BaseModel):  # dict(value) would call a field named `keys`
        value = [field_value for _, field_value in value]
    elif isinstance(value, dict):
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _iter_choices(inner)


@cache
def _get_distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())


def _list_packages(imported: set[str], origins: set[str]) -> dict[str, Package]:
    """Return the standard packages and those that the run's code imports. `origins` are its environments' modules."""
    packages = {name: Package(version=version) for name, version in get_versions().items()}
    defining = {re.split("[.:]", origin)[0] for origin in origins}
    for package in sorted(imported - packages.keys() - {"training", "ale_py"}):
        for name in _get_distributions().get(package, ()):
            packages[name] = Package(version=metadata.version(name), used=package in defining)
    return dict(islice(packages.items(), MAX_ENTRIES))


def _get_commit(files: list[Path]) -> Commit | None:
    """Return the commit of the repository that holds the first of `files`, or else the working directory."""

    def run_git(*arguments: str | Path) -> str:
        directory = files[0].parent if files else None
        result = subprocess.run(
            ["git", *arguments], cwd=directory, capture_output=True, check=True, timeout=10
        )
        return os.fsdecode(result.stdout).strip()

    with suppress(OSError, subprocess.SubprocessError):
        root, head = run_git("rev-parse", "--show-toplevel", "HEAD").splitlines()
        inside = [file for file in files if file.resolve().is_relative_to(root)]
        changed = run_git("--no-optional-locks", "status", "--porcelain", "--", *inside) if inside else ""
        return Commit(id=head, dirty=bool(changed))
    return None


def _hash_data_arguments(environments: list[EnvSpec], heartbeat: Callable[[], None]) -> dict[str, Data]:
    paths = {}
    for env in environments:
        wrappers = [wrapper.arguments for wrapper in env.wrappers if isinstance(wrapper, ImportedWrapper)]
        for argument in data_files.iter_string_arguments([catalog.get_constructor_kwargs(env), *wrappers]):
            if any(_OUTPUT_KEY.search(str(key)) for key in argument.key):
                continue
            path = argument.data_path or os.path.expanduser(argument.text)  # noqa: PTH111 - it never raises
            if os.path.isfile(path) or (argument.has_path_key and os.path.isdir(path)):  # noqa: PTH112, PTH113
                paths[argument.text[-500:]] = Path(path)
    hashes = {}
    for name, path in islice(paths.items(), MAX_ENTRIES):
        with suppress(OSError):
            hashes[name] = hash_data(path, len(paths), heartbeat)
    return hashes
