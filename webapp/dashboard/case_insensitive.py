"""Case-insensitive substring search for non-ASCII text.

`icontains` folds only ASCII on SQLite, and on PostgreSQL in the C locale.
"""

import unicodedata
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Func, Q, TextField, Value
from django.db.models.lookups import Contains


class FoldCase(Func):
    """Maps text to a form that is independent of case and of Unicode composition."""

    function = "GYMDECK_FOLD_CASE"
    output_field = TextField()

    def as_postgresql(self, compiler: Any, connection: BaseDatabaseWrapper, **context: Any) -> Any:
        # CASEFOLD needs PostgreSQL 18. LOWER alone would keep the Greek final sigma distinct.
        template = 'NORMALIZE(UPPER(LOWER(%(expressions)s COLLATE "und-x-icu")))'
        return self.as_sql(compiler, connection, template=template, **context)


def _fold_case(text: str | None) -> str | None:
    return text and unicodedata.normalize("NFC", text.casefold())


def register_sqlite_function(connection: BaseDatabaseWrapper, **signal: Any) -> None:
    """Define the SQL function of `FoldCase` on a new SQLite connection."""
    if connection.vendor == "sqlite":
        connection.connection.create_function(FoldCase.function, 1, _fold_case, deterministic=True)


def build_contains_filter(field: str, word: str) -> Q:
    """Return a filter for the rows whose `field` contains `word`, ignoring case."""
    if word.isascii():
        return Q(**{f"{field}__icontains": word})
    return Q(Contains(FoldCase(field), FoldCase(Value(word))))
