"""Builds one module's pipelines from the connectors in its spec and the default connectors."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from training.connectors.base import (
    ActionConnector,
    Connector,
    LearnerConnector,
    ObservationConnector,
    RewardConnector,
    RunConnector,
)
from training.connectors.feedback import LastAction
from training.connectors.observations import NormalizeObservations, RoundToFloat32
from training.connectors.pipelines import ModulePipelines
from training.connectors.rewards import NormalizeRewards
from training.connectors.storage import RecordStep, StoreInReplay
from training.connectors.time_axis import TimeAxis
from training.core.errors import KeyPath, prefix_error_path, refusal
from training.core.registry import build_from_spec, get_implementation
from training.envs.goals import ACHIEVED, DESIRED
from training.envs.spaces import Spaces
from training.spec import connectors as specs
from training.spec.experiment import ModuleSpec
from training.spec.learners import PPO, OffPolicySpec, OnPolicySpec


class ConnectorEntry(NamedTuple):
    """A connector's spec and its key path in the run's spec."""

    spec: specs.ConnectorSpec
    path: KeyPath

    @property
    def connector_class(self) -> Any:
        with prefix_error_path(*self.path):
            return get_implementation(type(self.spec))

    def build(self, spaces: Any) -> Any:
        with prefix_error_path(*self.path):
            return build_from_spec(self.spec, spaces)


def has_normalizer(connectors: Iterable[specs.ConnectorSpec]) -> bool:
    return any(isinstance(connector, specs.NormalizeObservations) for connector in connectors)


def build_module(
    module: ModuleSpec, entries: list[ConnectorEntry], input_spaces: Spaces, *, learns: bool, time_axis: bool
) -> ModulePipelines:
    """Return a module's pipelines. `input_spaces` are the output spaces of the mapping.

    Unless `learns` is true, no experience is stored and statistics are frozen.
    """
    hindsight = getattr(module.learner, "hindsight", None)
    if hindsight:  # real rewards may be constant for long, and do not indicate the scale of relabeled ones
        entries = [entry for entry in entries if not isinstance(entry.spec, specs.NormalizeRewards)]
    paths = _build_connectors(entries, input_spaces)
    connectors = list(paths)
    spaces = connectors[-1].spaces if connectors else input_spaces
    for connector in connectors:
        connector.frozen = not learns
        if hindsight and isinstance(connector, NormalizeObservations):
            connector.shared_keys = tuple(name for name in (ACHIEVED, DESIRED) if name in connector.moments)
        if isinstance(connector, RewardConnector):
            connector.gamma = getattr(module.learner, "gamma", connector.gamma)
        # Moving statistics destabilize PPO, whereas statistics that lag slow down DQN's exploration.
        if isinstance(connector, NormalizeObservations) and connector.spec.tolerance == "auto":
            connector.tolerance = float(isinstance(module.learner, PPO))
        # Replay retains the failures that an on-policy critic forgets.
        if isinstance(connector, NormalizeRewards):
            connector.pessimistic = isinstance(module.learner, OnPolicySpec)

    step_connectors = [
        connector for connector in connectors if not isinstance(connector, ActionConnector | LearnerConnector)
    ]
    action_connectors = [
        connector for connector in reversed(connectors) if isinstance(connector, ActionConnector)
    ]
    learner_connectors = [connector for connector in connectors if isinstance(connector, LearnerConnector)]

    has_replay = isinstance(module.learner, OffPolicySpec)
    before_record, after_record = (
        _split_at_replay(step_connectors, paths) if has_replay else (step_connectors, [])
    )
    before_replay, after_replay = (
        _split_at_replay(learner_connectors, paths) if has_replay else (learner_connectors, [])
    )
    _add_last_action(before_record, input_spaces, spaces.action)
    stored_spaces = replace(before_record[-1].spaces if before_record else input_spaces, action=spaces.action)

    record, replay = None, None
    env_to_module = [*before_record, *after_record]
    learner: list[Connector] = []
    if learns:
        record = RecordStep(None, stored_spaces)
        env_to_module.insert(len(before_record), record)
        learner += before_replay
        if has_replay:
            sample_connectors = [*after_record, *after_replay]
            replay = StoreInReplay(stored_spaces, sample_connectors)
            learner += [replay, *sample_connectors]
        elif time_axis and isinstance(module.learner, OnPolicySpec):
            memory = module.network.memory
            learner.append(TimeAxis(memory.sequence if memory else 1, spaces))

    return ModulePipelines(
        env_to_module=env_to_module,
        module_to_env=action_connectors,
        learner=learner,
        named=_index_by_name(connectors),
        spaces=spaces,
        stored_spaces=stored_spaces,
        record=record,
        replay=replay,
    )


def _build_connectors(entries: list[ConnectorEntry], spaces: Spaces) -> dict[Connector, KeyPath]:
    """Return the active connectors in order, each with its key path in the spec."""
    paths: dict[Connector, KeyPath] = {}
    if not has_normalizer(entry.spec for entry in entries):
        rounding = RoundToFloat32(spaces)
        if rounding.active:
            paths[rounding], spaces = (), rounding.spaces
    for entry in entries:
        if issubclass(entry.connector_class, RunConnector):
            message = f"{entry.spec.type} needs all agents, so list it in the run's connectors, before any normalizer"
            raise refusal(message, *entry.path)
        connector = entry.build(spaces)
        if connector.active:
            paths[connector], spaces = entry.path, connector.spaces
    return paths


def _add_last_action(step_connectors: list[Connector], spaces: Spaces, action_space: Any) -> None:
    """Insert `LastAction` before the first connector that needs the module's actions, if there is one."""
    for index, connector in enumerate(step_connectors):
        if connector.per_module:
            step_connectors.insert(index, LastAction(spaces, action_space))
            return
        spaces = connector.spaces


def _split_at_replay(connectors: list[Any], paths: dict[Connector, KeyPath]) -> tuple[list[Any], list[Any]]:
    """Split before the first `running` connector. Replay stores its input, and applies the rest to samples."""
    first_running = next(
        (index for index, connector in enumerate(connectors) if connector.running), len(connectors)
    )
    before, after = connectors[:first_running], connectors[first_running:]
    for connector in after:
        if not isinstance(connector, ObservationConnector | RewardConnector):
            message = (
                f"replay applies running connectors to its samples, but cannot apply {connector.spec.type}; "
                "list it before them"
            )
            raise refusal(message, *paths[connector])
    return before, after


def _index_by_name(connectors: list[Connector]) -> dict[str, Connector]:
    """Return the spec's connectors by name: `type` for the first of a type, then `type#2`, and so on."""
    named: dict[str, Connector] = {}
    for connector in connectors:
        if connector.spec is not None:
            name = connector.spec.type
            previous_count = sum(other.spec.type == name for other in named.values())
            named[f"{name}#{previous_count + 1}" if previous_count else name] = connector
    return named
