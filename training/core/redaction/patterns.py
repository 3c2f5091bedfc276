"""Recognizes a secret by the name that it is assigned to, or by its own format."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

MASK = "<secret>"

Span = tuple[int, int]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD_NAME = re.compile(r"pass(word|wd|phrase|code)s?\b|\b(pass|pwd|pw|pin)$")
_SECRET_NAME = re.compile(
    r"secrets?( value| id)?$|\b(credentials?|creds|o?auth|authorization|bearer|cookies?|licen[cs]e)$"
    r"|(api|app|access|auth|private|secret|licen[cs]e|account|master|signing|encryption|subscription) ?keys?\b"
    r"|(api|access|auth|refresh|session) ?tokens?\b"
)
_TOKEN_NAME = re.compile(r"tokens?$")
_KEY_NAME = re.compile(r"\bkeys?$")
# With such a last word, the value describes or locates a secret.
_METADATA_NAME = re.compile(
    r" (file|filename|path|dir|directory|url|name|env|var|type|mode|length|len|size|count|prompt|header)$"
)

_FORMATS = [
    re.compile(pattern)
    for pattern in (
        r"://[^\s:/@'\"]{0,200}:([^\s/'\"]{1,500})@",  # a URL's password
        r"://([\w-]{20,500})@",  # a token as a URL's user name
        r"\b(?:Bearer|Basic) +((?=[\w.~+/=-]{0,200}[\d=])[\w.~+/=-]{8,})",
        r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(.+?)(?:-----END|['\"]|\Z)",
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]+)",
        r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})",  # a JSON web token
        r"\b((?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35})",
        r"(?<![\w-])((?:sk|[sr]k_live|gh[opsur]|github_pat|glpat|xox[abprs]|hf|gd)[-_](?=[\w-]{0,200}[A-Z\d])[\w-]{16,})",
    )
]
# The value is in a lookahead, so that assignments within it are found too.
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]{1,80})(?:["'\]]{0,2}[ \t]{0,8}[:=][ \t]{0,8}|(?P<space>[ ]))"""
    r"""(?=b?"(?P<double>[^"\n]{1,2000})|b?'(?P<single>[^'\n]{1,2000})|(?P<bare>[^\s,;&"'(){}\[\]=]{1,2000}))"""
)
_RANDOM_TEXT = re.compile(r"[\w+/=-]{20,}", re.ASCII)


def _split_words(name: str) -> str:
    return " ".join(_WORD.findall(name[-200:])).lower()


def is_random(text: str) -> bool:
    """Return whether `text` alternates between digits and letters as often as a generated key does."""
    if not _RANDOM_TEXT.fullmatch(text) or len(set(text)) < 10:
        return False
    kinds = [(character.isdigit(), character.isupper()) for character in text if character.isalnum()]
    transition_count = sum(first != second for first, second in pairwise(kinds))
    return any(map(str.isdigit, text)) and transition_count > 0.3 * len(text)


def is_secret_name(name: str) -> bool:
    words = _split_words(name)
    patterns = (_PASSWORD_NAME, _SECRET_NAME, _TOKEN_NAME)
    return not _METADATA_NAME.search(words) and any(pattern.search(words) for pattern in patterns)


def is_secret(name: str, value: Any) -> bool:
    """Return whether the scalar `value` is a secret when it is assigned to `name`."""
    words = _split_words(name)
    if _METADATA_NAME.search(words) or isinstance(value, bool) or value in ("", MASK):
        return False
    # YAML parses an unquoted 123456 as a number. A small number is a count or an index.
    if isinstance(value, int):
        return value >= 1000 and bool(_PASSWORD_NAME.search(words) or _SECRET_NAME.search(words))
    if not isinstance(value, str):
        return False
    if _PASSWORD_NAME.search(words) or _SECRET_NAME.search(words):
        return True
    if _TOKEN_NAME.search(words):  # not a ticker such as ETH, or a vocabulary's <pad>
        return len(value) >= 6 and value[0] not in "<["
    return bool(_KEY_NAME.search(words)) and is_random(value)  # `key` often names a part of an observation


def find_secret_spans(text: str) -> Iterator[Span]:
    """Yield the spans of well-known formats, and of values after `password=`, `token:` or `--api-key`."""
    for pattern in _FORMATS:
        yield from (match.span(1) for match in pattern.finditer(text))
    for match in _ASSIGNMENT.finditer(text):
        group = match.lastgroup or ""
        if (not match["space"] or match["name"].startswith("--")) and is_secret(match["name"], match[group]):
            yield match.span(group)


def mask_spans(text: str, spans: Iterable[Span]) -> str:
    """Replace each span with `MASK`. Overlapping spans share one."""
    parts, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join(parts) + text[position:]
