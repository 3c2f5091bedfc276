"""Checks that the policies are compatible with `evaluation.env`, the held-out environment."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gymnasium.spaces import Box

from training.core.errors import prefix_error_path, refusal
from training.envs.layout import SOLE_AGENT, Agent, Layout, probe_layout
from training.envs.spaces import format_observation_spaces, format_space
from training.spec import Spec
from training.spec.environment import EnvSpec

_KIND_DESCRIPTIONS = {
    "single": "one agent",
    "parallel": "agents that act at once",
    "turns": "agents that take turns",
}


def get_evaluation_layout(
    spec: Spec, training_layout: Layout, get_layout: Callable[[EnvSpec], Layout] = probe_layout
) -> Layout:
    """Return the evaluation environment's layout, or raise `SpecError` if the policies cannot act in it."""
    if not spec.evaluation.env:
        return training_layout
    with prefix_error_path("evaluation"):
        return require_compatible_layout(spec, get_layout(spec.evaluation_env), training_layout)


def require_compatible_layout(spec: Spec, layout: Layout, training_layout: Layout) -> Layout:
    """Return `layout` with the training channel order, or raise `SpecError` if the two layouts are incompatible."""
    if reason := _describe_mismatch(layout, training_layout):
        raise refusal(f"the policy was made for {reason}", "env")
    if spec.central_critics and not (
        layout.state and _is_compatible_space(layout.state, training_layout.state)
    ):
        raise refusal("its state_space differs from the one that the central critic was built for", "env")
    return replace(layout, channels=training_layout.channels)


def _describe_mismatch(layout: Layout, training_layout: Layout) -> str | None:
    if layout.kind != training_layout.kind:
        return f"{_KIND_DESCRIPTIONS[training_layout.kind]}, not {_KIND_DESCRIPTIONS[layout.kind]}"
    if list(layout.agents) != list(training_layout.agents):
        return f"the agents {', '.join(training_layout.agents)}, not {', '.join(layout.agents)}"
    for name, agent in training_layout.agents.items():
        other_agent, prefix = layout.agents[name], "" if name == SOLE_AGENT else f"{name} with "
        if not _has_same_observations(agent, other_agent):
            expected, actual = (
                format_observation_spaces(agent.parts),
                format_observation_spaces(other_agent.parts),
            )
            return f"{prefix}observations of {expected}, not {actual}"
        if agent.action != other_agent.action:
            expected, actual = _format_action_space(agent.action), _format_action_space(other_agent.action)
            return f"{prefix}actions of {expected}, not {actual}"
    return None


def _has_same_observations(first: Agent, other: Agent) -> bool:
    return first.parts.keys() == other.parts.keys() and all(
        _is_compatible_space(space, other.parts[name]) for name, space in first.parts.items()
    )


def _is_compatible_space(first: Any, other: Any) -> bool:
    """Return whether two spaces match, ignoring Box bounds, which often depend on the data split."""
    if isinstance(first, Box) and isinstance(other, Box):
        return (first.shape, first.dtype) == (other.shape, other.dtype)
    return first == other


def _format_action_space(action: Any) -> str:
    """Format an action space, including the per-element bounds that `format_space` omits."""
    return str(action) if isinstance(action, Box) else format_space(action)
