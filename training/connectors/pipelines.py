"""The three pipelines. Each is an ordered list of connectors, and no connector runs outside of one.

A step passes through the run's connectors, the mapping and a module's connectors. Actions take the reverse path.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from training.connectors.base import (
    Connector,
    Key,
    ObservationConnector,
    PerAgent,
    RewardConnector,
    RunConnector,
)
from training.connectors.feedback import RecurrentState
from training.connectors.mapping import AgentToModule
from training.connectors.observations import NormalizeObservations
from training.connectors.storage import RecordStep, StoreInReplay
from training.connectors.time_axis import TimeAxis
from training.data.columns import Columns, Experience
from training.envs.spaces import Spaces
from training.ops.arrays import Parts


@dataclass(eq=False)
class ModulePipelines:
    """One module's connectors, which follow the mapping."""

    env_to_module: list[Any]
    module_to_env: list[Any]
    learner: list[Any]
    named: dict[str, Connector]  # by type and occurrence, so that saved state survives edits of the spec
    spaces: Spaces  # of the networks' inputs and actions
    stored_spaces: Spaces  # of the contents of the rollout buffer and replay
    record: RecordStep | None  # in `env_to_module`, if the module learns
    replay: StoreInReplay | None  # in `learner`, if it learns from replay

    def add_memory(self, sizes: dict[str, int]) -> None:
        """Add the connector for recurrent states. Their `sizes` are known only once the networks are built."""
        if not sizes:
            return
        if self.record:
            memory = RecurrentState(sizes, self.stored_spaces)
            self.env_to_module.insert(self.env_to_module.index(self.record), memory)
            self.stored_spaces = self.record.spaces = memory.spaces
        else:
            self.env_to_module.append(RecurrentState(sizes, self.spaces))

    def prepare(self, experience: Experience) -> Experience:
        """Run the learner pipeline on an iteration's `experience`, up to and including the replay connector."""
        for connector in self.learner:
            connector(experience)
            if connector is self.replay:
                break
        return experience

    def transform_sampled_observation(self, parts: Parts) -> Parts:
        """Run the rest of the learner pipeline on observations from replay."""
        assert self.replay
        for connector in self.replay.on_observations:
            parts = connector.transform(parts)
        return parts

    def transform_stored_reward(self, reward: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        """Apply the reward connectors that precede replay."""
        for connector in self.learner[: self.learner.index(self.replay)]:
            if isinstance(connector, RewardConnector):
                reward = connector.transform_steps(reward, terminated)
        return reward

    def transform_sampled_reward(self, reward: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        """Run the rest of the learner pipeline on rewards from replay."""
        assert self.replay
        for connector in self.replay.on_rewards:
            reward = connector.transform_steps(reward, terminated)
        return reward

    @property
    def running_observation_connectors(self) -> dict[str, ObservationConnector]:
        """The observation connectors that have running statistics, by name."""
        return {
            name: connector
            for name, connector in self.named.items()
            if connector.running and isinstance(connector, ObservationConnector)
        }

    def state(self) -> dict[str, Any]:
        return {name: state for name, connector in self.named.items() if (state := connector.state())}

    def load_state(self, state: dict[str, Any]) -> None:
        for name, connector in self.named.items():
            if name in state:
                connector.load_state(state[name])


class Route(NamedTuple):
    """The complete pipelines for the agents of one module."""

    env_to_module: list[Any]
    module_to_env: list[Any]
    learner: list[Any]


@dataclass(eq=False)
class Pipelines:
    """The run's connectors, which receive every agent's data, and each module's pipelines."""

    env_to_module: list[RunConnector]
    module_to_env: list[RunConnector]
    mapping: AgentToModule
    modules: dict[str, ModulePipelines]
    with_state: bool  # a critic reads the environment's global state
    every_slot_acts: bool  # at every step

    def to_modules(self, batch: dict[Key, Columns]) -> dict[Key, Columns]:
        for connector in self.env_to_module:
            batch = connector(batch)
        return batch

    def to_agents(self, actions: dict[Key, np.ndarray]) -> dict[Key, np.ndarray]:
        for connector in self.module_to_env:
            actions = connector.actions(actions)
        return actions

    @property
    def supports_tensor_rollout(self) -> bool:
        """Whether a rollout can stay on a device, which requires that no connector has per-step NumPy state."""
        (module, *others) = self.modules.values()
        if others or not (self.every_slot_acts and module.record):
            return False
        per_agent = [connector for connector in self.env_to_module if isinstance(connector, PerAgent)]
        connectors = [
            *(inner for connector in per_agent for inner in connector.connectors.values()),
            *module.env_to_module,
        ]
        are_steps_supported = all(
            isinstance(connector, RecordStep | NormalizeObservations)
            or (isinstance(connector, ObservationConnector) and not connector.running)
            for connector in connectors
        )
        supported_types = RewardConnector | ObservationConnector | StoreInReplay | TimeAxis
        return are_steps_supported and all(
            isinstance(connector, supported_types) for connector in module.learner
        )

    def get_route(self, module: str, agents: Sequence[Key]) -> Route:
        """Return the module's route. Of per-agent connectors it includes the first that one of `agents` has."""
        pipelines = self.modules[module]
        return Route(
            env_to_module=[
                *_iter_agent_connectors(agents, self.env_to_module),
                *pipelines.env_to_module,
            ],
            module_to_env=[
                *pipelines.module_to_env,
                *_iter_agent_connectors(agents, self.module_to_env),
            ],
            learner=pipelines.learner,
        )


def _iter_agent_connectors(
    agents: Sequence[Key], pipeline: list[RunConnector]
) -> Iterator[Connector | RunConnector]:
    for connector in pipeline:
        if not isinstance(connector, PerAgent):
            yield connector
        elif matches := [connector.connectors[agent] for agent in agents if agent in connector.connectors]:
            yield matches[0]
