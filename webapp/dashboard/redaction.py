"""Removes paths, URLs and secrets from a spec before it is exported."""

import re
from typing import Any

_SECRET_KEY = re.compile(
    r"token|secret|passw|pwd|credential|auth|licen[cs]e|(api|access|private).?key|^key$", re.IGNORECASE
)
_PATH_SEPARATOR = re.compile(r"[/\\]")
_FREE_FORM_KEYS = ("kwargs", "wrappers", "start_from")


class Redactor:
    """Replaces equal values with equal placeholders, so that a table still shows which runs differ."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def redact_spec(self, value: Any, key: str = "", *, is_free_form: bool = False) -> Any:
        """Return a redacted copy of `value`.

        `is_free_form` is true in sections that accept arbitrary values.
        """
        is_free_form = is_free_form or key in _FREE_FORM_KEYS
        if is_free_form and _SECRET_KEY.search(key) and value is not None:
            return self._get_placeholder(value)
        if isinstance(value, dict):
            return {
                self.redact_spec(name, is_free_form=is_free_form): self.redact_spec(
                    inner, name, is_free_form=is_free_form
                )
                for name, inner in value.items()
            }
        if isinstance(value, list):
            return [self.redact_spec(inner, key, is_free_form=is_free_form) for inner in value]
        if key == "id" and not is_free_form:
            return self.redact_env_id(value)
        return (
            self._get_placeholder(value)
            if is_free_form and isinstance(value, str) and _PATH_SEPARATOR.search(value)
            else value
        )

    def redact_env_id(self, env_id: Any) -> Any:
        """Strip the directory from a `path:Class` id.

        A registered id, which may contain a slash, is unchanged.
        """
        return _PATH_SEPARATOR.split(env_id)[-1] if isinstance(env_id, str) and ":" in env_id else env_id

    def _get_placeholder(self, value: Any) -> str:
        return f"(hidden {self._numbers.setdefault(repr(value), len(self._numbers) + 1)})"
