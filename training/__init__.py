"""Gymdeck's training engine."""

import os
from typing import TYPE_CHECKING

from training.core import openmp  # noqa: F401  (must precede torch)

if TYPE_CHECKING:
    from training.deploy.policy import LoadedPolicy


def load_policy(path: str | os.PathLike[str], module: str | None = None) -> "LoadedPolicy":
    """Load a deterministic policy, including its connectors, without creating an environment.

    Args:
        path: A checkpoint file, or a run directory, whose latest checkpoint is used.
        module: The module id. It is required if the checkpoint has several modules.

    Raises:
        ValueError: If the checkpoint is missing or damaged, or `module` does not select one of its modules.
    """
    from training.deploy.policy import LoadedPolicy  # importing the package must not load torch

    return LoadedPolicy(path, module)
