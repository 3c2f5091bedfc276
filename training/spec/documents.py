"""Parses YAML or JSON into a validated spec, and serializes a spec as YAML."""

import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import Node
from ruamel.yaml.representer import SafeRepresenter

from training.core.errors import InputError, KeyPath, Problem, SpecError, prefix_error_path, refusal
from training.spec import limits
from training.spec.base import Settings, UnknownKey
from training.spec.error_messages import format_validation_error
from training.spec.experiment import Spec
from training.spec.scalars import THOUSANDS_OR_DECIMAL, AmbiguousFloat, Steps, YesOrNo

_TOO_DEEP = f"a spec may be at most {limits.SPEC_DEPTH} levels deep"
_TOO_MANY = f"a spec may contain at most {limits.SPEC_VALUES:,} values, with its aliases expanded"
_TOO_LONG = f"a spec may be at most {limits.SPEC_BYTES // 1024} KB long"


class _Constructor(SafeConstructor):
    def construct_float(self, node: Node) -> float:
        value = self.construct_yaml_float(node)
        return AmbiguousFloat(value) if THOUSANDS_OR_DECIMAL.fullmatch(node.value) else value

    def construct_string(self, node: Any) -> str:
        # JSON escapes an emoji as a surrogate pair, which ruamel does not combine. A lone surrogate raises.
        value = self.construct_yaml_str(node).encode("utf-16", "surrogatepass").decode("utf-16")
        return YesOrNo(value) if not node.style and value.lower() in YesOrNo.WORDS else value

    def flatten_mapping(self, node: Any) -> None:
        super().flatten_mapping(node)
        if len(node.value) > limits.SPEC_VALUES:  # merge keys expand exponentially, like aliases
            raise refusal(_TOO_MANY)


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_float)
_Constructor.add_constructor("tag:yaml.org,2002:str", _Constructor.construct_string)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_inline_list(self, data: list[Any]) -> Node:
        inline = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=inline)

    def represent_portable_float(self, data: float) -> Node:
        node = self.represent_float(data)
        node.value = re.sub(r"^(-?\d+)e", r"\1.0e", node.value)  # YAML 1.1 parses 1e-08 as a string
        return node

    def represent_ambiguous_float(self, data: AmbiguousFloat) -> Node:
        return self.represent_scalar("tag:yaml.org,2002:float", f"{data:.3f}")

    def represent_string(self, data: str) -> Node:
        quoted = data.lower() in YesOrNo.WORDS and not isinstance(data, YesOrNo)
        return self.represent_scalar("tag:yaml.org,2002:str", str(data), style="'" if quoted else None)


_Representer.add_representer(float, _Representer.represent_portable_float)
_Representer.add_representer(list, _Representer.represent_inline_list)
_Representer.add_representer(AmbiguousFloat, _Representer.represent_ambiguous_float)
_Representer.add_representer(str, _Representer.represent_string)
_Representer.add_representer(YesOrNo, _Representer.represent_string)


def _create_yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)  # YAML 1.2, where 3e-4 is a number and "no" is a string
    yaml.Constructor, yaml.Representer = _Constructor, _Representer
    yaml.default_flow_style, yaml.width = False, 120
    yaml.representer.sort_base_mapping_type_on_output = False
    return yaml


def read_value(text: str) -> Any:
    """Parse a YAML or JSON value. Raise `SpecError` if it is malformed or exceeds a size limit."""
    if len(text) > limits.SPEC_BYTES:
        raise refusal(_TOO_LONG)
    try:
        depth = 0
        for event in _create_yaml().parse(text):  # the loader recurses, so the depth is counted first
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            if depth > limits.SPEC_DEPTH:
                raise refusal(_TOO_DEEP)
        value = _create_yaml().load(text)
    except SpecError:
        raise
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"line {mark.line + 1}: " if mark else ""
        raise refusal(
            f"{location}{getattr(error, 'problem', None) or error}{_get_syntax_hint(text)}"
        ) from None
    _check_size(value)
    return value


def _get_syntax_hint(text: str) -> str:
    """Return a message suffix with the likely reason why a pasted `text` is not valid YAML."""
    if "\xa0" in text:
        return "; replace the no-break spaces with regular spaces"
    if re.search(r"^```", text, re.MULTILINE):
        return "; remove the ``` lines around the spec"
    if re.search(r"^ *\t+[\w-]", text, re.MULTILINE):
        return "; indent YAML with spaces, not tabs"
    return ""


def read_document(text: str) -> dict[str, Any]:
    document = read_value(text.removeprefix("\ufeff"))
    if not isinstance(document, dict):
        raise refusal("a spec must be a map of keys, with at least env and modules")
    return document


def read_text(path: Path) -> str:
    """Read a UTF-8 file, up to one character more than `limits.SPEC_BYTES`."""
    try:
        with path.open(encoding="utf-8") as file:
            return file.read(limits.SPEC_BYTES + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_file(path: Path) -> dict[str, Any]:
    try:
        return read_document(read_text(path))
    except SpecError as error:
        raise InputError(f"{path}: {error}") from None


def to_yaml(document: dict[str, Any]) -> str:
    text = io.StringIO()
    _create_yaml().dump(document, text)
    return text.getvalue()


def _check_size(document: Any) -> None:
    pending, value_count, character_count = [(document, 0)], 0, 0
    while pending:
        value, depth = pending.pop()
        if depth > limits.SPEC_DEPTH:
            raise refusal(_TOO_DEEP)
        if isinstance(value, dict | list | tuple):
            value_count += len(value)
            children = [*value, *value.values()] if isinstance(value, dict) else value
            pending += [(child, depth + 1) for child in children]
        elif isinstance(value, str):
            character_count += len(value)
        if value_count > limits.SPEC_VALUES:
            raise refusal(_TOO_MANY)
        if character_count > limits.SPEC_BYTES:
            raise refusal(_TOO_LONG)


def validate(document: Any) -> Spec:
    """Return `document` as a `Spec`. Raise a `SpecError` that names each invalid key."""
    return validate_section(Spec, document)


def validate_section(model: type[Settings], document: Any) -> Any:
    _check_size(document)
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise SpecError(
            problem for details in error.errors() for problem in _convert_error(details)
        ) from None


class _Count(Settings):
    count: Steps


def parse_count(text: str | None, key: str) -> int:
    """Parse the form field `key` as a positive integer, with the spec's number syntax."""
    try:
        return validate_section(_Count, {"count": text}).count
    except SpecError as error:
        raise refusal(error.problems[0].message, key) from None


def _convert_error(details: ErrorDetails) -> Iterator[Problem]:
    path = tuple(key for key in details["loc"] if key != "[key]")
    if isinstance(cause := details.get("ctx", {}).get("error"), SpecError):
        yield from (Problem((*path, *problem.path), problem.message) for problem in cause.problems)
    elif isinstance(details["input"], UnknownKey):
        yield Problem(path, details["input"].message)
    else:
        yield Problem(path, format_validation_error(details))


def read_settings(lines: Iterable[str]) -> list[tuple[str, Any]]:
    """Parse each `key.key=value` line into a dotted key and its value."""
    settings = []
    for line in lines:
        key, equals, value = line.partition("=")
        if not (key.strip() and equals):
            raise refusal("must have the form key.key=value", line)
        with prefix_error_path(key.strip()):
            settings.append((key.strip(), read_value(value)))
    return settings


def with_settings(document: dict[str, Any], settings: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return a copy of `document` with each dotted key set. A number in a key is a list index."""
    for key, value in settings:
        document = _with_value(document, key.split("."), value)
    return document


def _with_value(section: Any, path: list[str], value: Any) -> Any:
    """Copy each section along `path`, so that other uses of a YAML alias are unchanged."""
    if not path:
        return value
    key, *rest = path
    with prefix_error_path(key):
        if isinstance(section, list):
            if not key.isdecimal() or int(key) >= len(section):
                raise refusal(f"must be an index below the list's length, {len(section)}")
            return [
                _with_value(item, rest, value) if index == int(key) else item
                for index, item in enumerate(section)
            ]
        if not isinstance(section, dict):
            section = {"type": section} if isinstance(section, str) else {}
        if key not in section:
            key = next(
                (existing_key for existing_key in section if str(existing_key).lower() == key.lower()), key
            )
        return {**section, key: _with_value(section.get(key), rest, value)}


def iter_differences(old: Any, new: Any, path: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield the key paths at which two documents differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from iter_differences(old.get(key), new.get(key), (*path, key))
    elif old != new:
        yield path
