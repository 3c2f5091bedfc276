"""Masks secrets in messages and source code, including those that it has seen elsewhere."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from training.core.redaction.documents import Secret
from training.core.redaction.patterns import MASK, Span, find_secret_spans, is_secret, mask_spans
from training.core.redaction.source import scan_source

_MIN_LENGTH = 4  # a shorter value would match unrelated text
_DISTINCTIVE_LENGTH = 8  # a shorter value matches only as a whole word


class Masker:
    """Masks known secret values wherever they occur, since an exception may quote a password without its name."""

    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        self._values: frozenset[str] = frozenset()  # replaced and never mutated, since threads share it
        for secret in secrets:
            value = str(secret["value"])
            if secret["masked_value"] == MASK:
                self._add_value(value)
            for start, end in find_secret_spans(value):
                self._add_value(value[start:end])

    @property
    def has_values(self) -> bool:
        return bool(self._values)

    def _add_value(self, value: str) -> None:
        if len(value) >= _MIN_LENGTH and value not in MASK:
            escaped = (repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="", errors="replace"))
            self._values |= {value, *escaped}

    def add_environment_variables(self) -> None:
        for name, value in os.environ.items():
            # The path test excludes PWD.
            if len(value) >= _DISTINCTIVE_LENGTH and is_secret(name, value) and not os.path.exists(value):  # noqa: PTH110
                self._add_value(value)

    def add_sources(self, texts: Iterable[str]) -> None:
        """Add the secret literals of the Python sources `texts` to the known values."""
        for text in texts:
            scan = scan_source(text)
            for value in scan.literals.values():
                self._add_value(value)
            for prose in (text[start:end] for start, end in scan.prose):
                for start, end in find_secret_spans(prose):
                    # A purely alphabetic match is probably an ordinary word in a docstring.
                    if end - start >= _MIN_LENGTH and not prose[start:end].isalpha():
                        self._add_value(prose[start:end])

    def _find_spans(self, text: str) -> Iterator[Span]:
        yield from find_secret_spans(text)
        for value in self._values:
            if value in text:
                pattern = re.escape(value)
                if len(value) < _DISTINCTIVE_LENGTH:
                    pattern = f"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])"
                yield from (match.span() for match in re.finditer(pattern, text))

    def mask_text(self, text: str) -> str:
        return mask_spans(text, self._find_spans(text))

    def mask_strings(self, value: Any) -> Any:
        """Apply `mask_text` to every string value of the JSON data `value`."""
        if isinstance(value, dict):
            return {key: self.mask_strings(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.mask_strings(inner) for inner in value]
        return self.mask_text(value) if isinstance(value, str) else value

    def mask_source(self, text: str) -> str:
        """Mask the literals and comments of Python source, and leave its identifiers unchanged."""
        scan = scan_source(text)
        spans = list(scan.literals)
        for offset, stop in scan.prose:
            spans += [(offset + start, offset + end) for start, end in self._find_spans(text[offset:stop])]
        return mask_spans(text, spans)
