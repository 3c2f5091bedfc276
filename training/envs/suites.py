"""Environment suites: optional packages whose environments become available once they are installed."""

import importlib
import importlib.util
import logging
import re
import shlex
import sys
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from training.envs.errors import ENV_EXCEPTIONS, describe_error

log = logging.getLogger(__name__)


class Suite(NamedTuple):
    package: str
    id_pattern: str  # a regular expression that matches the start of its ids
    requirement: str
    register: str = ""  # a function of the package that registers them, if importing it does not


SUITES = (
    Suite("ale_py", r"ALE/|\w+NoFrameskip-", "gymdeck[atari]"),
    Suite("mpe2", "mpe", "gymdeck[multiagent]"),
    Suite("minigrid", "MiniGrid-|BabyAI-", "minigrid"),
    Suite(
        "highway_env",
        "(highway|merge|roundabout|parking|intersection|racetrack|lane-keeping|two-way|u-turn|exit)-",
        "highway-env",
    ),
    Suite(
        "gymnasium_robotics",
        "Fetch|Hand(Reach|Manipulate)|Adroit|(Ant|Point)Maze|FrankaKitchen",
        "gymnasium-robotics",
    ),
    Suite("mani_skill", r"(Pick|Push|Pull|Stack|Poke)Cube|PushT-v1|PegInsertionSide|MS-", "mani-skill"),
    Suite("popgym", "popgym-", "popgym"),
    Suite("minatar", "MinAtar/", "minatar", register="gym.register_envs"),
    Suite("shimmy", "dm_control/", "shimmy[dm-control]"),
    Suite("shimmy", "bsuite/", "shimmy[bsuite]"),
)
# The extras that built-in Gymnasium and PettingZoo environments need, by a substring of the module name.
_EXTRAS = {"box2d": "gymdeck[box2d]", "mujoco": "gymdeck[mujoco]", "classic.": "gymdeck[multiagent]"}


def find_suite(env_id: str) -> Suite | None:
    return next((suite for suite in SUITES if re.match(suite.id_pattern, env_id, re.IGNORECASE)), None)


def iter_suites(env_id: str) -> Iterator[Suite]:
    """Iterate over all suites, starting with the one whose pattern matches `env_id`."""
    return iter(sorted(SUITES, key=lambda suite: suite != find_suite(env_id)))


@cache
def load_suite(suite: Suite) -> str | None:
    """Import `suite` and register its environments. Return the reason if that fails, or else None."""
    if not importlib.util.find_spec(suite.package):
        return f"it needs a missing package{_format_install_command(suite.requirement)}"
    try:
        importlib.import_module(suite.package)
        if suite.register:
            module, _, function = suite.register.rpartition(".")
            getattr(importlib.import_module(f"{suite.package}.{module}"), function)()
    except ENV_EXCEPTIONS as error:
        log.warning("%s does not load: %s", suite.package, describe_error(error))
        return f"{suite.package} does not load: {describe_error(error)}"
    return None


def get_install_hint(env_id: str, module: str = "") -> str:
    """Return an error message suffix with the install command for `env_id`, which `module` defines."""
    if suite := find_suite(env_id):
        return _format_install_command(suite.requirement)
    return next(
        (_format_install_command(extra) for substring, extra in _EXTRAS.items() if substring in module), ""
    )


def _format_install_command(requirement: str) -> str:
    tools = ", which needs swig and a C++ compiler" if "box2d" in requirement else ""
    return f'; install it with {shlex.quote(sys.executable)} -m pip install "{requirement}"{tools}'
