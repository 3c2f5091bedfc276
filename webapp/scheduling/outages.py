"""Distinguishes transient errors from permanent ones."""

import errno
import time
from collections.abc import Callable

from django import db
from django.conf import settings

from webapp.runs import storage

DATABASE_ERRORS = (db.OperationalError, db.InterfaceError, db.InternalError)


def is_disk_full(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error.__cause__, "sqlite_errorname", None) == "SQLITE_FULL"


def is_outage(error: Exception) -> bool:
    """Return whether a later retry may succeed."""
    is_transient = isinstance(error, DATABASE_ERRORS + storage.backend.errors)
    return is_transient and not storage.backend.is_permanent_error(error) and not is_disk_full(error)


def retry_during_outage[T](
    action: Callable[[], T], *, should_give_up: Callable[[], bool], warn: Callable[[str], None]
) -> T:
    """Return the result of `action`, retrying on a new database connection while it raises outage errors.

    The error is raised once `should_give_up` returns true. `warn` receives one message per outage.
    """
    has_warned = False
    while True:
        try:
            return action()
        except Exception as error:
            if not is_outage(error) or should_give_up():
                raise
            if not has_warned:
                warn(f"The database or the storage is unreachable, and will be tried again: {error}")
                has_warned = True
            db.connection.close()
            time.sleep(settings.HEARTBEAT_SECONDS)
