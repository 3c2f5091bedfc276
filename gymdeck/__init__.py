"""Gymdeck's Python API, described in docs/python.md. Importing it loads neither torch nor Django."""

from gymdeck import _packages  # noqa: F401  (loads the engine, so it must come first)
from gymdeck.client import Client, ServerRun
from gymdeck.runs import Run, open, train

__all__ = ["Client", "Run", "ServerRun", "open", "train"]
