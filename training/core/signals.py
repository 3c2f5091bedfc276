"""Catches the signals that stop a run, in a way that its child processes do not inherit."""

import os
import signal
from collections.abc import Callable
from typing import Any

_previous_handlers: dict[int, Any] = {}


def get_stop_signals() -> list[signal.Signals]:
    """Return SIGINT, SIGTERM and, unless `nohup` has it ignored, SIGHUP."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM] if under_nohup else [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def catch_stop_signals(handler: Callable[[], None]) -> None:
    """Call `handler` on each stop signal. Use this to ignore them too: exec resets a handler, but not SIG_IGN."""
    for number in get_stop_signals():
        _previous_handlers.setdefault(number, signal.signal(number, lambda *_: handler()))


def restore_handlers() -> None:
    """Restore the handlers that `catch_stop_signals` replaced."""
    if _previous_handlers:
        signal.set_wakeup_fd(-1)
    while _previous_handlers:
        signal.signal(*_previous_handlers.popitem())


os.register_at_fork(after_in_child=restore_handlers)
