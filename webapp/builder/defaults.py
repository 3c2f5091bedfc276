"""Removes default values from a stored spec, in which every key is filled in.

The builder treats each key in a draft as the user's choice, and keeps it when a `type` changes.
Defaults are read from the inspector's JSON schema, because it includes the plugins' types.
"""

from contextlib import suppress
from typing import Any

from training.spec import SpecError, validate

Document = dict[str, Any]


def remove_spec_defaults(spec: Document, schema: Document) -> Document:
    """Return a document without default values that validates to `spec`."""
    document = _remove_defaults(spec, schema, schema["$defs"])
    # A module's default connectors depend on its learner and on the run's connectors, which `schema` omits.
    modules = document.get("modules", {})
    for module in modules.values():
        module.pop("connectors", None)
    implied_connectors = {}
    with suppress(SpecError):  # plugins' types are not loaded here, so with one the connectors stay explicit
        implied_modules = validate(document).document()["modules"]
        implied_connectors = {name: module["connectors"] for name, module in implied_modules.items()}
    for name, module in modules.items():
        connectors = spec["modules"][name].get("connectors")
        if connectors != implied_connectors.get(name):
            modules[name] = {"connectors": connectors} | module
    return document


def remove_network_defaults(network: Document, schema: Document) -> Document:
    """Return a module's `network` section without default values. `schema` describes the whole spec."""
    return _remove_defaults(network, schema["$defs"]["NetworkSpec"], schema["$defs"])


def _remove_defaults(value: Any, schema: Document, definitions: Document) -> Any:
    schema = _resolve_schema(value, schema, definitions)
    if isinstance(value, list):
        return [_remove_defaults(item, schema.get("items", {}), definitions) for item in value]
    if not isinstance(value, dict):
        return value
    result = {}
    for key, child in value.items():
        child_schema = _get_child_schema(schema, key)
        if key == "type" or not _is_default(child, child_schema, definitions):
            result[key] = _remove_defaults(child, child_schema, definitions)
    return result


def _is_default(value: Any, schema: Document, definitions: Document) -> bool:
    if "default" not in schema:
        return False
    # A choice may be written as its type's name, such as "adam" for {"type": "adam"}.
    actual, default = (
        {"type": item} if isinstance(item, str) else _remove_defaults(item, schema, definitions)
        for item in (value, schema["default"])
    )
    return actual == default


def _resolve_schema(value: Any, schema: Document, definitions: Document) -> Document:
    """Follow a reference, and return the union variant that describes `value`, or {} if none does."""
    if "$ref" in schema:
        return _resolve_schema(value, definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        options = [option for option in schema["anyOf"] if option.get("type") != "null"]
        return _resolve_schema(value, options[0], definitions) if len(options) == 1 else {}
    if "oneOf" in schema and isinstance(value, dict):
        variants = (_resolve_schema(value, variant, definitions) for variant in schema["oneOf"])
        type_name = value.get("type")
        return next((item for item in variants if item["properties"]["type"].get("const") == type_name), {})
    return schema


def _get_child_schema(schema: Document, key: str) -> Document:
    """Return the schema of a section's `key`, or of a map's values."""
    candidates = (
        schema.get("properties", {}).get(key),
        *schema.get("patternProperties", {}).values(),
        schema.get("additionalProperties"),
    )
    return next((candidate for candidate in candidates if isinstance(candidate, dict)), {})
