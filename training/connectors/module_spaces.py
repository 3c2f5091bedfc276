"""A module's observation and action spaces: those shared by its agents, or those declared in its spec."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from training.connectors.base import Key, ModuleKey
from training.core.errors import refusal
from training.envs.spaces import (
    DEFAULT_KEY,
    STATE,
    Spaces,
    check_observation_size,
    format_observation_spaces,
    format_space,
    get_action_format,
    get_choice_counts,
)
from training.spec.environment import StatedSpace
from training.spec.experiment import Spec


def _build_declared_space(space: StatedSpace) -> Box | Discrete:
    if space.shape is None:
        return Discrete(space.n or 1)
    low, high = (0, 255) if space.dtype == "uint8" else (-np.inf, np.inf)
    if space.low is not None:
        low = space.low
    if space.high is not None:
        high = space.high
    return Box(low, high, space.shape, np.dtype(space.dtype).type)


def resolve_module_spaces(spec: Spec, name: str, agents: list[str], spaces: dict[Key, Spaces]) -> Spaces:
    declared = spec.modules[name].spaces
    if ModuleKey(name) in spaces:
        if agents:
            raise refusal(
                f"a connector already returns ModuleKey({name!r}), so {', '.join(agents)} cannot be mapped to it",
                "mapping",
            )
        return spaces[ModuleKey(name)]
    if declared:
        for key, space in (("observation", declared.observation), ("action", declared.action)):
            check_observation_size(tuple(space.shape or [space.n or 1]), "modules", name, "spaces", key)
        return _apply_declared_spaces(
            name,
            _build_declared_space(declared.observation),
            _build_declared_space(declared.action),
            agents,
            spaces,
        )
    if not agents:
        raise refusal(f"no agent is mapped to {name}; map one to it, or set its spaces", "modules", name)
    first = spaces[agents[0]]
    for agent in agents[1:]:
        if (spaces[agent].parts, spaces[agent].action) != (first.parts, first.action):
            descriptions = [
                _describe_agent(key, spaces[key].parts, spaces[key].action) for key in (agents[0], agent)
            ]
            raise refusal(
                f"module {name} has agents with different spaces: {'; '.join(descriptions)}", "mapping"
            )
    return replace(first, slots=first.slots * len(agents))


def _describe_agent(agent: str, parts: dict[str, Any], action: Any) -> str:
    return f"{agent} has observation space {format_observation_spaces(parts)} and action space {format_space(action)}"


def _get_comparable_dtype(space: Any) -> np.dtype[Any]:
    return np.dtype(np.float32) if space.dtype.kind == "f" else space.dtype


def _apply_declared_spaces(
    name: str,
    observation: Box | Discrete,
    action: Box | Discrete,
    agents: list[str],
    spaces: dict[Key, Spaces],
) -> Spaces:
    """Return the declared spaces. Their bounds replace the agents', which may then differ. Shapes must agree."""
    if isinstance(observation, Discrete):
        observation = Box(0, 1, (int(observation.n),), np.float32)  # as `EncodeObservations` encodes it
    if not agents:
        return Spaces({DEFAULT_KEY: observation}, action, slots=0)
    for agent in agents:
        inputs = {part: space for part, space in spaces[agent].inputs.items() if part != STATE}
        signatures = [(space.shape, _get_comparable_dtype(space)) for space in inputs.values()]
        if (
            signatures != [(observation.shape, observation.dtype)]
            or spaces[agent].parts.keys() != spaces[agents[0]].parts.keys()
            or get_action_format(spaces[agent].action) != get_action_format(action)
            or get_choice_counts(spaces[agent].action) != get_choice_counts(action)
        ):
            description = _describe_agent(agent, inputs, spaces[agent].action)
            raise refusal(f"do not match the module's agent: {description}", "modules", name, "spaces")
    first = spaces[agents[0]]
    declared = {part: observation for part, space in inputs.items() if space.dtype != np.float64}
    return replace(first, parts=first.parts | declared, action=action, slots=first.slots * len(agents))
