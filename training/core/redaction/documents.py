"""Separates a spec, or another JSON document, from its secrets."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any, TypedDict

from training.core.errors import KeyPath
from training.core.redaction.patterns import MASK, find_secret_spans, is_secret, is_secret_name, mask_spans

_FREE_FORM_KEYS = {"kwargs", "wrappers"}


class Secret(TypedDict):
    path: list[str | int]
    value: str | int
    masked_value: str


def iterate_scalars(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iterate_scalars(inner, (*path, key))
    else:
        yield path, value


def _get_names(document: Any, path: KeyPath) -> list[str]:
    """Return the names that describe the scalar at `path`.

    Only free-form values inherit a name, as in `credentials: {user: ...}`: a module's id may be any word.
    """
    names = [part for key in path if isinstance(key, str) for part in key.split(".")]
    start = next((index for index, name in enumerate(names) if name in _FREE_FORM_KEYS), None)
    if start is None:
        return [] if names[-3:-1] == ["env", "info"] else names[-1:]
    inherited = [name for name in names[start:-1] if is_secret_name(name)]
    if isinstance(index := path[-1], int) and index > 0:  # a command line: [--password, hunter2]
        previous = reduce(getitem, path[:-1], document)[index - 1]
        inherited += [previous] if isinstance(previous, str) and previous.startswith("--") else []
    return [*inherited, names[-1]]


def split_secrets(document: dict[str, Any]) -> tuple[dict[str, Any], list[Secret]]:
    """Return a copy of `document` with its secrets masked, and what `restore_secrets` needs to undo that."""
    masked_document, secrets = copy.deepcopy(document), []
    for path, value in iterate_scalars(document):
        if path[0] in ("name", "project", "tags"):  # labels, which are public by intent
            continue
        if any(is_secret(name, value) for name in _get_names(document, path)):
            masked_value = MASK
        else:
            masked_value = mask_spans(value, find_secret_spans(value)) if isinstance(value, str) else value
        if isinstance(masked_value, str) and masked_value != value:
            reduce(getitem, path[:-1], masked_document)[path[-1]] = masked_value  # type: ignore[index,arg-type]
            secrets.append(Secret(path=list(path), value=value, masked_value=masked_value))
    return masked_document, secrets


def restore_secrets(document: dict[str, Any], secrets: list[Secret]) -> dict[str, Any]:
    """Return a copy of `document` with each of `secrets` in place, unless its masked value has been edited."""
    restored: Any = copy.deepcopy(document)
    for secret in secrets:
        *parent_path, key = secret["path"]
        with suppress(LookupError, TypeError):
            if (parent := reduce(getitem, parent_path, restored))[key] == secret["masked_value"]:
                parent[key] = secret["value"]
    return restored


def find_masked_paths(document: Any) -> list[KeyPath]:
    return [path for path, value in iterate_scalars(document) if isinstance(value, str) and MASK in value]
