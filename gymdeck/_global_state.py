"""Runs the engine inside the caller's process without changing that process's global state."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from training.core import seeds
from training.core.registry import load_plugins
from training.core.shutdown import ProcessShutdownHandler
from training.envs import classes


@contextmanager
def preserve_global_state() -> Iterator[ProcessShutdownHandler]:
    """Restore torch's thread count and the global generators after the block, and end the processes that it started."""
    load_plugins()
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with seeds.preserve_global_rngs(), ProcessShutdownHandler() as shutdown_handler:
            yield shutdown_handler
    finally:
        torch.set_num_threads(thread_count)


def register_env(env: Callable[..., Any], document: dict[str, Any]) -> str:
    """Register the factory `env`, which receives the document's `env.kwargs`, and return its `env.id`."""
    section = document.get("env")
    return classes.register_env_factory(
        env, (section.get("kwargs") or {}) if isinstance(section, dict) else {}
    )
