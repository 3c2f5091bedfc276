"""Base classes of the spec's models: strict keys, case-insensitive names, and unions selected by `type`."""

import difflib
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from training.core.errors import format_suggestion, refusal
from training.core.registry import format_broken_plugins
from training.spec.key_suggestions import find_equivalent_key


def setting(default: Any, description: str, *, advanced: bool = False, **bounds: Any) -> Any:
    """Declare a field of a spec model.

    Args:
        default: The default value. It is validated like user input.
        description: The help text, shown in the builder and in the JSON schema.
        advanced: Whether the builder collapses the field under Advanced.
        **bounds: Constraints for `pydantic.Field`, such as `gt=0` or `max_length=8`.

    Returns:
        A pydantic field to assign to an annotated class attribute.
    """
    extra: dict[str, Any] | None = {"advanced": True} if advanced else None
    return Field(default, description=description, json_schema_extra=extra, **bounds)


@dataclass
class UnknownKey:
    """Replaces the value of an unknown key, to pass the suggestion into pydantic's error."""

    message: str


class Settings(BaseModel):
    """Base class of a spec section. It is immutable and rejects unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, validate_default=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        if data is None:  # a YAML key with no value
            return {}
        if not isinstance(data, dict):
            return data
        normalized = {}
        for original_key, value in data.items():
            key = str(original_key).strip().lower()
            if key in normalized:
                raise refusal("duplicate key (keys are case-insensitive)", key)
            if key in cls.model_fields:
                normalized[key] = value
            elif suggestion := find_equivalent_key(key, cls.model_fields):
                normalized[str(original_key)] = UnknownKey(f"unknown key; Gymdeck calls this {suggestion}")
            else:
                normalized[str(original_key)] = UnknownKey(
                    "unknown key" + format_suggestion(key, cls.model_fields)
                )
        return normalized

    def document(self) -> dict[str, Any]:
        """Return the section as JSON data, with its defaults filled in."""
        return self.model_dump(mode="json")


class Choice(Settings):
    """Base class of a union of sections that are selected by `type`.

    A direct subclass defines a union. Each of its subclasses with `type: Literal["name"] = "name"` is registered
    when it is defined, so a plugin's types are accepted wherever the union is.
    """

    type: str
    registered_types: ClassVar[dict[str, Any]]  # by type name

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if Choice in cls.__bases__:
            cls.registered_types = {}
        elif isinstance(name := cls.model_fields["type"].default, str):
            cls.registered_types[name.lower()] = cls

    @classmethod
    def parse(cls, data: Any) -> Self:
        if isinstance(data, cls):
            return data
        if isinstance(data, str):
            data = {"type": data}
        if not isinstance(data, dict):
            raise refusal("must be a type name, or a map with the key 'type'")
        key = next((key for key in data if str(key).strip().lower() == "type"), None)
        if key is None:
            original_keys = {str(key).lower(): str(key) for key in data}
            for typo in difflib.get_close_matches("type", original_keys, n=1, cutoff=0.7):
                raise refusal("unknown key; did you mean 'type'?", original_keys[typo])
            raise refusal("required" + format_suggestion("", cls.registered_types), "type")
        name = str(data[key]).strip().lower()
        if name not in cls.registered_types:
            hint = format_suggestion(name, cls.registered_types) + format_broken_plugins()
            raise refusal(f"unknown type {data[key]!r}{hint}", "type")
        model = cls.registered_types[name]
        return model.model_validate({**data, key: model.model_fields["type"].default})


@dataclass(frozen=True)
class OneOf:
    """Annotates a field as any type of a `Choice` union. Types are looked up on use, to include later plugins."""

    union: type[Choice]
    excluded_types: tuple[str, ...] = ()
    name_only: bool = False  # serialize a type that has no settings as its name only

    def _parse_choice(self, data: Any) -> Choice:
        choice = self.union.parse(data)
        if choice.type in self.excluded_types:
            raise refusal(f"type {choice.type!r} is not allowed in this field", "type")
        return choice

    def _serialize_choice(self, choice: Choice) -> Any:
        document = {"type": choice.type, **choice.document()}
        return choice.type if self.name_only and len(document) == 1 else document

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        dump = core_schema.plain_serializer_function_ser_schema(self._serialize_choice)
        return core_schema.no_info_plain_validator_function(self._parse_choice, serialization=dump)

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Any:
        models = [
            model for name, model in self.union.registered_types.items() if name not in self.excluded_types
        ]
        union = handler(core_schema.union_schema([model.__pydantic_core_schema__ for model in models]))
        return {"oneOf": union.get("anyOf", [union])}


CaseInsensitive = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
"""Makes a `Literal` field case-insensitive."""

Switch = BeforeValidator(lambda value: {} if value is True else None if value is False else value)
"""Lets `true` enable an optional section with its defaults, and `false` disable it."""


def with_error_message(message: str) -> WrapValidator:
    """Return a validator that replaces the error message of the preceding annotations, such as a pattern's."""

    def validate_value(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise refusal(message) from None

    return WrapValidator(validate_value)


Name = Annotated[
    str,
    Field(pattern=r"^[\w-]+$", max_length=64),
    with_error_message("a module id must be 1 to 64 letters, digits, _ and -, with no spaces"),
]
