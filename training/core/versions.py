"""The software versions that a run records."""

import platform
from functools import cache
from importlib import metadata

from training.core.registry import load_plugins

_PACKAGES = ("gymdeck", "torch", "numpy", "gymnasium", "pettingzoo", "ale-py", "mpe2", "mujoco", "box2d-py")


@cache
def get_versions() -> dict[str, str]:
    packages = {
        name: distribution.version for name in _PACKAGES for distribution in metadata.distributions(name=name)
    }
    plugins = {f"plugin:{name}": version for name, version in load_plugins().items()}
    return {"python": platform.python_version(), **packages, **plugins}
