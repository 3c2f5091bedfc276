"""Builds a run's pipelines from its spec."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from training.connectors.actions import RescaleActions
from training.connectors.base import (
    ActionConnector,
    Connector,
    Key,
    LearnerConnector,
    ModuleKey,
    PerAgent,
    RewardConnector,
    RunConnector,
)
from training.connectors.filtering import require_supported
from training.connectors.mapping import AgentToModule, ModuleToAgent, group_teams, match_agent
from training.connectors.module_builder import ConnectorEntry, build_module, has_normalizer
from training.connectors.observations import EncodeObservations
from training.connectors.pipelines import Pipelines
from training.core.errors import format_suggestion, prefix_error_path, refusal
from training.core.registry import get_implementation
from training.envs.goals import ACHIEVED, DESIRED
from training.envs.layout import Layout
from training.envs.spaces import STATE, Spaces, get_choice_counts
from training.spec import connectors as specs
from training.spec.experiment import Spec
from training.spec.learners import OnPolicySpec


class _RunPipelines:
    """The two pipelines between the environment and the mapping, built starting at the environment."""

    def __init__(self, spaces: dict[Key, Spaces]) -> None:
        self.spaces = spaces
        self.env_to_module: list[RunConnector] = []
        self.module_to_env: list[RunConnector] = []
        self.mixes_agents = False  # a plugin's `RunConnector` is active

    def add_per_agent(self, spec: specs.ConnectorSpec | None, connectors: dict[Key, Connector]) -> None:
        connector = PerAgent(spec, connectors)
        if not connector.active:
            return
        self.spaces = connector.spaces
        if any(isinstance(instance, ActionConnector) for instance in connectors.values()):
            self.module_to_env.insert(0, connector)
        else:
            self.env_to_module.append(connector)

    def add_entry(self, entry: ConnectorEntry) -> None:
        if not issubclass(entry.connector_class, RunConnector):
            self.add_per_agent(entry.spec, {key: entry.build(spaces) for key, spaces in self.spaces.items()})
        elif (connector := entry.build(self.spaces)).active:
            self.spaces, self.mixes_agents = connector.spaces, True
            self.env_to_module.append(connector)
            self.module_to_env.insert(0, connector)


def build_pipelines(
    spec: Spec, layout: Layout, num_envs: int, *, learning: bool = True, doubles: bool = True
) -> Pipelines:
    """Return the pipelines for `num_envs` sub-environments, or raise `SpecError`.

    Without `learning` they only serve to act, with frozen statistics. With `doubles`, values that need float64 keep
    it until a normalizer has subtracted their mean.
    """
    defaults, central = spec.default_connectors, spec.central_critics
    if central and layout.state is None:
        raise refusal(f"{layout.id} has no global state", "modules", central[0], "learner", "central_critic")
    run = _RunPipelines({**layout.get_spaces(num_envs, bool(central))})  # type: ignore[dict-item]
    _add_defaults(run, spec, doubles)
    before_mapping, per_module = _split_at_mapping(spec)
    for entry in before_mapping:
        run.add_entry(entry)
    _check_replaced(spec, run)

    mapping = AgentToModule(spec, run.spaces, num_envs)
    _check_teams(spec, mapping)
    if defaults.agent_to_module:
        run.env_to_module.append(mapping)
    if defaults.module_to_agent:
        run.module_to_env.insert(0, ModuleToAgent(mapping))

    modules = {}
    for name, module in sorted(spec.modules.items()):
        spaces = mapping.spaces[ModuleKey(name)]
        modules[name] = build_module(
            module,
            [*per_module, *_iter_module_entries(spec, name, layout)],
            spaces if name in central else _without_state(spaces),
            learns=learning and module.learns,
            time_axis=defaults.time_axis,
        )
        if getattr(module.learner, "hindsight", None):
            _check_hindsight(spec, name, layout, modules[name].stored_spaces)
        if module.learner.type != "random":
            require_supported(modules[name].spaces)
    return Pipelines(
        env_to_module=run.env_to_module,
        module_to_env=run.module_to_env,
        mapping=mapping,
        modules=modules,
        with_state=bool(central),
        every_slot_acts=layout.kind == "single" and not mapping.dynamic_agents and not run.mixes_agents,
    )


def _add_defaults(run: _RunPipelines, spec: Spec, doubles: bool) -> None:
    """Add the default connectors that are adjacent to the environment."""
    if spec.default_connectors.rescale_actions:
        run.add_per_agent(None, {key: RescaleActions(spaces) for key, spaces in run.spaces.items()})
    if spec.default_connectors.observations:
        connector_lists = (spec.connectors, *(module.connectors for module in spec.modules.values()))
        precise = doubles and any(map(has_normalizer, connector_lists))
        run.add_per_agent(
            None, {key: EncodeObservations(None, spaces, precise) for key, spaces in run.spaces.items()}
        )
    elif not spec.connectors:
        parts = [part for spaces in run.spaces.values() for part in spaces.inputs.values()]
        if any(map(get_choice_counts, parts)):
            message = (
                "must be true for discrete observations, unless one of the run's connectors encodes them"
            )
            raise refusal(message, "default_connectors", "observations")


def _split_at_mapping(spec: Spec) -> tuple[list[ConnectorEntry], list[ConnectorEntry]]:
    """Return the run's connectors that precede the mapping, and those that are instantiated for each module.

    Statistics belong to a module, since they are saved with its weights. So a connector that is `running` or
    `per_module` is placed after the mapping, as are those listed after it and all learner connectors.
    """
    before_mapping: list[ConnectorEntry] = []
    after_mapping: list[ConnectorEntry] = []
    is_after_mapping = False
    for index, connector in enumerate(spec.connectors):
        entry = ConnectorEntry(connector, ("connectors", index))
        connector_class = entry.connector_class
        if is_after_mapping or issubclass(connector_class, LearnerConnector):
            after_mapping.append(entry)
        elif issubclass(connector_class, Connector) and (
            connector_class.running or connector_class.per_module
        ):
            after_mapping.append(entry)
            is_after_mapping = True
        else:
            before_mapping.append(entry)
    return before_mapping, after_mapping


def _iter_module_entries(spec: Spec, name: str, layout: Layout) -> Iterator[ConnectorEntry]:
    """Yield a module's connectors, after those of the Atari preprocessing that the spec does not replace."""
    module = spec.modules[name]
    connector_specs = (*spec.connectors, *module.connectors)
    if layout.atari and spec.env.atari:
        if not (
            module.network.memory
            or any(isinstance(connector, specs.FrameStack) for connector in connector_specs)
        ):
            yield ConnectorEntry(specs.FrameStack(frames=spec.env.atari.frames), ("env", "atari"))
        reward_types = {connector.type for connector in connector_specs if connector.pipeline == "learner"}
        if spec.env.atari.clip_rewards and reward_types <= {"normalize_rewards"}:
            yield ConnectorEntry(specs.ClipRewards(), ("env", "atari"))
    for index, connector in enumerate(module.connectors):
        yield ConnectorEntry(connector, ("modules", name, "connectors", index))


def _check_hindsight(spec: Spec, name: str, layout: Layout, stored_spaces: Spaces) -> None:
    """Raise `SpecError` unless replay, which stores the first normalizer's input, receives unmodified goals."""
    with prefix_error_path("modules", name, "learner", "hindsight"):
        if reason := layout.hindsight_unsupported_reason:
            raise refusal(reason)
        connector_specs = (*spec.connectors, *spec.modules[name].connectors)
        step_connectors = [
            connector for connector in connector_specs if connector.pipeline == "env_to_module"
        ]
        for connector in takewhile(
            lambda entry: not getattr(get_implementation(type(entry)), "running", False), step_connectors
        ):
            if not isinstance(connector, specs.FilterObservations):
                raise refusal(f"needs unmodified goals in replay, but {connector.type} comes before replay")
        (agent,) = layout.agents.values()
        for goal in (ACHIEVED, DESIRED):
            expected_shape = agent.parts[goal].shape or (1,)
            if goal not in stored_spaces.parts or stored_spaces.parts[goal].shape != expected_shape:
                raise refusal(f"needs {goal} in replay, with its original shape")


def _without_state(spaces: Spaces) -> Spaces:
    parts = {name: space for name, space in spaces.parts.items() if name != STATE}
    frames = {name: count for name, count in spaces.frames.items() if name in parts}
    return replace(spaces, parts=parts, frames=frames)


def _check_teams(spec: Spec, mapping: AgentToModule) -> None:
    for name, module in spec.modules.items():
        if not module.self_play:
            continue
        globs, agents = module.self_play.teams, mapping.module_agents.get(name, [])
        with prefix_error_path("modules", name, "self_play"):
            if len(agents) < 2:
                raise refusal(f"needs two or more agents mapped to this module, got {len(agents)}")
            for index, glob in enumerate(globs):
                if not any(match_agent(agent, glob) for agent in agents):
                    message = f"{glob!r} matches no agent of this module" + format_suggestion(glob, agents)
                    raise refusal(message, "teams", index)
            if len(group_teams(globs, agents)) < 2:
                raise refusal(f"{globs} leaves no agent to play against; two teams are required", "teams")


def _check_replaced(spec: Spec, run: _RunPipelines) -> None:
    """Raise `SpecError` if a default connector is disabled and no plugin connector replaces it."""
    defaults = spec.default_connectors
    agents = [key for key in run.spaces if isinstance(key, str)]
    if agents and not defaults.agent_to_module:
        message = f"is false, but no connector maps {', '.join(agents)} to a module"
        raise refusal(message, "default_connectors", "agent_to_module")
    if not defaults.module_to_agent and not run.mixes_agents:
        message = "is false, but no connector returns the actions to the agents"
        raise refusal(message, "default_connectors", "module_to_agent")
    for name, module in spec.modules.items():
        connector_specs = (*spec.connectors, *module.connectors)
        connector_classes = [
            get_implementation(type(connector))
            for connector in connector_specs
            if connector.pipeline == "learner"
        ]
        is_replaced = any(
            not issubclass(connector_class, RewardConnector) for connector_class in connector_classes
        )
        if isinstance(module.learner, OnPolicySpec) and not (defaults.time_axis or is_replaced):
            message = f"is false, but no learner connector of module {name} sets experience.sequences"
            raise refusal(message, "default_connectors", "time_axis")
