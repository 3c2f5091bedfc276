"""Formats the exit code of a child process for error messages."""

import signal


def format_exit_code(exit_code: int) -> str:
    """Return a predicate such as "exited with status 1". A negative `exit_code` is a signal number."""
    if exit_code == -signal.SIGKILL:
        return "was killed (SIGKILL), as happens when the machine runs out of memory"
    if exit_code < 0:
        return f"died of signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with status {exit_code}"
