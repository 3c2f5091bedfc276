"""One module with its connectors, independent of a run. `LoadedPolicy` calls it, and the ONNX export traces it."""

from pathlib import Path

import numpy as np
import torch

from training.checkpoints import checkpoint
from training.checkpoints.archive import choose_module
from training.connectors.base import HistoryConnector, RewardConnector, RunConnector
from training.connectors.feedback import FeedbackConnector
from training.connectors.mapping import AgentToModule, ModuleToAgent
from training.connectors.observations import NormalizeObservations
from training.connectors.pipeline_builder import build_pipelines
from training.connectors.pipelines import ModulePipelines, Pipelines, Route
from training.core.errors import InputError
from training.data.columns import Columns
from training.networks.policies import RandomPolicy
from training.ops.arrays import Array, Parts
from training.spec import validate, with_settings


class Standalone:
    """A pure function from raw observations and state to actions in the environment's units and the next state.

    It takes batches of arrays or tensors. `state` holds one row of each initial state. With `prefer_float32` it
    computes in float32, unless the normalizer's statistics require float64.
    """

    def __init__(self, path: Path, module: str | None, *, prefer_float32: bool = False) -> None:
        manifest, model = checkpoint.load_model(path, require_all_modules=False)
        name = choose_module(manifest, module)
        self.manifest, self.module, self._learner = manifest, name, model.learners[name]
        self.policy = self._learner.policy.requires_grad_(False).eval()
        if isinstance(self.policy, RandomPolicy):
            raise InputError(f"module {name} acts at random, and has no policy to load")

        trained_pipelines = model.pipelines.modules[name]
        self._reward_connectors = [
            connector
            for connector in trained_pipelines.named.values()
            if isinstance(connector, RewardConnector)
        ]
        self.uses_float64 = _needs_float64(trained_pipelines) or not prefer_float32
        # Acting needs no global state.
        settings = [(f"modules.{key}.learner.central_critic", False) for key in model.spec.central_critics]
        spec = validate(with_settings(manifest.spec, settings))
        pipelines = build_pipelines(spec, model.layout, num_envs=1, learning=False, doubles=self.uses_float64)
        pipelines.modules[name].load_state(trained_pipelines.state())
        pipelines.modules[name].add_memory(self.policy.state_sizes)
        agent, self.route = _get_single_agent_route(pipelines, name)
        self.agent = model.layout.agents[agent]

        history = [
            connector for connector in self.route.env_to_module if isinstance(connector, HistoryConnector)
        ]
        self._feedback = [connector for connector in history if isinstance(connector, FeedbackConnector)]
        observation_history = [connector for connector in history if connector not in self._feedback]
        self.needs_first = bool(observation_history)
        self.needs_reward = any(connector.per_module for connector in self.route.env_to_module)
        self.state: Parts = {}
        # For each connector, maps the keys of `carried` to their names in `state`.
        self._state_names = {
            connector: self._add_state(connector) for connector in (*observation_history, *self._feedback)
        }

    def _add_state(self, connector: HistoryConnector) -> dict[str, str]:
        names = {}
        for key, values in connector.carried.items():
            name = connector.get_export_name(key)
            while name in self.state:
                name += "_"
            names[key], self.state[name] = name, values[:1]
        return names

    def transform_observation(
        self, observation: Parts, state: Parts, first: Array, reward: Array
    ) -> tuple[Parts, dict[HistoryConnector, Parts]]:
        """Return the network inputs, and the next state of each history connector."""
        # `transform` and `advance` never read `terminated`, `truncated` or `acting`.
        columns = Columns(
            observation, None, reward, terminated=first, truncated=first, acting=first, first=first
        )
        carried: dict[HistoryConnector, Parts] = {}
        for connector in self.route.env_to_module:
            if isinstance(connector, HistoryConnector):
                connector_state = {key: state[name] for key, name in self._state_names[connector].items()}
                columns.observation, carried[connector] = connector.advance(columns, connector_state)
            else:
                columns.observation = connector.transform(columns.observation)
        return {name: torch.as_tensor(part) for name, part in columns.observation.items()}, carried

    def compute_values(self, inputs: Parts) -> np.ndarray:
        """Return the expected return for network `inputs`, in the environment's reward units."""
        values = self._learner.estimate_return(inputs).numpy()
        for connector in reversed(self._reward_connectors):
            values = connector.raw_value(values)
        return values

    def __call__(
        self, observation: Parts, state: Parts, first: Array, reward: Array, noise: torch.Tensor | None = None
    ) -> tuple[Array, Parts]:
        """Return the action and the next state. The action is greedy if `noise` is None.

        `first` and `reward` have shape [rows], and may be None if no connector needs them.
        """
        parts, carried = self.transform_observation(observation, state, first, reward)
        action: Array
        action, memory, _ = self.policy.act(parts, noise)
        if isinstance(next(iter(observation.values())), np.ndarray):
            action, memory = action.numpy(), {name: values.numpy() for name, values in memory.items()}
        for connector in self._feedback:
            carried[connector] = connector.select_state(action, memory)

        for connector in self.route.module_to_env:
            action = connector(action)
        next_state = {
            name: carried[connector][key]
            for connector, names in self._state_names.items()
            for key, name in names.items()
        }
        return action.reshape(-1, *self.agent.action.shape), next_state


def _needs_float64(pipelines: ModulePipelines) -> bool:
    connectors = pipelines.env_to_module
    return any(
        isinstance(connector, NormalizeObservations) and connector.needs_doubles for connector in connectors
    )


def _get_single_agent_route(pipelines: Pipelines, module: str) -> tuple[str, Route]:
    """Return the module's first agent and its route, without the mapping, which one agent does not need."""
    agents = pipelines.mapping.module_agents.get(module, [])[:1]
    route = pipelines.get_route(module, agents)
    env_to_module = [
        connector for connector in route.env_to_module if not isinstance(connector, AgentToModule)
    ]
    module_to_env = [
        connector for connector in route.module_to_env if not isinstance(connector, ModuleToAgent)
    ]
    if not agents or any(isinstance(connector, RunConnector) for connector in env_to_module):
        raise InputError(
            f"module {module} has no agent mapped to it, or needs a connector that sees every agent"
        )
    return agents[0], Route(env_to_module=env_to_module, module_to_env=module_to_env, learner=[])
