"""Converts pydantic's validation errors to messages for the author of a spec."""

from typing import Any

from pydantic_core import ErrorDetails

from training.core.errors import format_suggestion

# Templates by pydantic's error type. The placeholders are keys of the error's context.
_MESSAGES = {
    "missing": "required",
    "extra_forbidden": "unknown key",
    "model_type": "must be a map of keys, such as {{key: value}}",
    "dict_type": "must be a map of keys, such as {{key: value}}",
    "list_type": "must be a list, such as [a, b]",
    "tuple_type": "must be a list, such as [a, b]",
    "string_type": "must be a string",
    "string_unicode": "contains invalid Unicode",
    "string_pattern_mismatch": "does not have the required format",
    "string_too_short": "must have at least {min_length} character{s}",
    "string_too_long": "must have at most {max_length} character{s}",
    "too_short": "must have at least {min_length} item{s}",
    "too_long": "must have at most {max_length} item{s}",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "int_type": "must be an integer",
    "int_parsing": "must be an integer",
    "int_from_float": "must be an integer",
    "int_parsing_size": "this number is too large",
    "float_type": "must be a number",
    "float_parsing": "must be a number",
    "finite_number": "must be a finite number",
    "greater_than": "must be above {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be below {lt}",
    "less_than_equal": "must be at most {le}",
    "multiple_of": "must be a multiple of {multiple_of}",
    "invalid-json-value": "must be a number, a string, true or false, a list or a map",
}


def format_validation_error(details: ErrorDetails) -> str:
    context = details.get("ctx", {})
    if details["type"] in ("literal_error", "enum"):
        return _format_choices(details["input"], context["expected"])
    if template := _MESSAGES.get(details["type"]):
        is_singular = context.get("min_length", context.get("max_length")) == 1
        message = template.format(
            s="" if is_singular else "s", **{key: _format_bound(value) for key, value in context.items()}
        )
        # Only a number is quoted: another value may be long, or a secret.
        value = details["input"]
        is_quotable = template.startswith("must be") and type(value) in (int, float) and abs(value) < 1e18
        return f"{message}, not {_format_bound(value)}" if is_quotable else message
    message = details["msg"].removeprefix("Input ").removeprefix("Value error, ")
    return message[:1].lower() + message[1:]


def _format_choices(value: Any, expected: str) -> str:
    """Format the error for a value that is not among `expected`, which has the form `'a', 'b' or 'c'`."""
    options = [option.strip("'") for option in expected.replace(" or ", ", ").split(", ")]
    hint = format_suggestion(str(value), options)
    return "must be " + expected.replace("'", "") + (hint if "did you mean" in hint else "")


def _format_bound(bound: Any) -> str:
    """Format `bound` in a notation that a spec accepts."""
    if not isinstance(bound, int | float) or bound % 1:
        return str(bound)
    return f"{int(bound):_}" if abs(bound) >= 10_000 else str(int(bound))
