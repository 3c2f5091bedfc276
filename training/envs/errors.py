"""Formats the exceptions that environments raise, and limits how often they may occur."""

import traceback
from collections import deque
from pathlib import Path
from typing import NamedTuple, Self

from training.core.errors import RunError
from training.envs.checks import OLD_GYM_HINT

MAX_ERRORS = 10  # A run fails if one sub-environment raises this many exceptions within a window.
WINDOW_STEPS = 1000  # the window if it completed at least as many episodes as it raised exceptions
LONG_WINDOW_STEPS = 100_000  # the window if it completed fewer
RESTART_TIMEOUT_SECONDS = 60  # how long to retry restarting a sub-environment that has worked before

ENV_EXCEPTIONS = (Exception, SystemExit)  # simulator clients may also call sys.exit

# Messages that indicate the old Gym API, whether Gymnasium's wrappers or the adapters raise them.
_OLD_GYM_MESSAGES = (
    "not enough values to unpack (expected 5, got 4)",
    "reset() got an unexpected keyword argument 'seed'",
    "Gym is incompatible with Gymnasium",
)
_SKIPPED_PACKAGES = ("gymnasium", "pettingzoo", "importlib")


def describe_error(error: BaseException) -> str:
    """Return the error's type and message, with the file and line of the environment code that raised it."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return f"{text} ({location})" if (location := _find_source_location(error)) else text


def _find_source_location(error: BaseException) -> str:
    """Return the file and line of the deepest frame in the package that Gymdeck called, or ""."""
    for cause in (error, error.__cause__):  # gymnasium.make re-raises a TypeError from its own frame
        frames = [
            (frame.f_globals.get("__name__", "").partition(".")[0], frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(cause.__traceback__ if cause else None)
        ]
        user_frames = [frame for frame in frames if frame[0] not in ("training", *_SKIPPED_PACKAGES)]
        if user_frames:
            _, file, line = [frame for frame in user_frames if frame[0] == user_frames[0][0]][-1]
            return f"{Path(file).name}, line {line}"
    return ""


def is_old_gym(error: BaseException) -> bool:
    return any(message in str(error) for message in _OLD_GYM_MESSAGES)


def make_run_error(error: BaseException) -> RunError:
    hint = f". {OLD_GYM_HINT}" if is_old_gym(error) else ""
    return RunError(f"the environment raised {describe_error(error)}{hint}")


class EnvErrorInfo(NamedTuple):
    """An exception after which a sub-environment is recreated, as text that can pass between processes."""

    error: str
    traceback: str

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        return cls(describe_error(error), "".join(traceback.format_exception(error)))


class ErrorTracker:
    """Tracks the most recent exceptions of one sub-environment."""

    def __init__(self, max_errors: int = MAX_ERRORS) -> None:
        self._errors: deque[tuple[int, int]] = deque(maxlen=max_errors)

    def add(self, error: BaseException, step: int, episodes: int) -> None:
        """Record `error` at `step`, after `episodes` completed episodes. Raise `RunError` at the error limit."""
        if is_old_gym(error):
            raise make_run_error(error) from error
        self._errors.append((step, episodes))
        first_step, first_episodes = self._errors[0]
        step_count, episode_count = step - first_step + 1, episodes - first_episodes
        window_steps = LONG_WINDOW_STEPS if episode_count < len(self._errors) else WINDOW_STEPS
        if len(self._errors) == self._errors.maxlen and step_count <= window_steps:
            raise RunError(
                f"{make_run_error(error)}. Error limit exceeded: one sub-environment raised "
                f"{len(self._errors)} exceptions in {step_count:,} steps ({episode_count:,} episodes completed); "
                f"the limit is {len(self._errors) - 1} in {window_steps:,} steps"
            ) from error
