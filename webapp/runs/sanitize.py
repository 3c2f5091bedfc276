from typing import Any


def sanitize_value(value: Any) -> Any:
    """Return text or JSON data that a database accepts: NULs are removed, and lone surrogates become `?`."""
    if isinstance(value, dict):
        return {sanitize_value(key): sanitize_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [sanitize_value(item) for item in value]
    return value.replace("\0", "").encode(errors="replace").decode() if isinstance(value, str) else value
