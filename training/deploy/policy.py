"""The Python interface of a trained policy."""

from collections.abc import Sequence
from functools import reduce
from operator import getitem
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete

from training.checkpoints import checkpoint
from training.core.errors import InputError
from training.core.registry import load_plugins
from training.deploy.standalone import Standalone
from training.envs.checks import EnvOutputError, as_reward, require_finite
from training.envs.layout import SOLE_AGENT, Agent, ObservationWriter, format_observation_name
from training.envs.spaces import DEFAULT_KEY, MASK, get_storage_dtype
from training.ops.arrays import Parts, select_rows_where
from training.ops.distributions import Categorical

Info = dict[str, Any]


class LoadedPolicy:
    """A trained policy with its connectors, which acts for one agent. Call `reset` when an episode starts.

    A batch is a list of observations, or the batched observation of a Gymnasium vector environment. If the policy
    has a memory or a frame stack, each row is a separate episode that continues in the same row of the next call.

    Args:
        path: A checkpoint file or a run directory.
        module: The id of the module to load, which may be omitted if the checkpoint has only one.

    Raises:
        InputError: The checkpoint or module does not exist, or the module has a random policy, has no agent or
            needs a connector over all agents. `InputError` is a subclass of `ValueError`.
    """

    def __init__(self, path: str | PathLike[str], module: str | None = None) -> None:
        load_plugins()
        self._standalone = Standalone(checkpoint.locate_checkpoint(Path(path)), module)
        self._agent = self._standalone.agent
        self._writer = ObservationWriter(SOLE_AGENT, self._agent, notify=lambda text: None)
        self._rng = np.random.default_rng()
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Clear the recurrent state and the stacked frames. `seed` makes exploration reproducible."""
        self._state: Parts | None = None
        self._step = 0
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(
        self, observation: Any, info: Info | None = None, reward: float = 0.0, *, explore: bool = False
    ) -> Any:
        """Return the action for one observation, and advance the recurrent state.

        Args:
            observation: An observation as the environment returns it.
            info: The step's `info`, required if it holds the action mask.
            reward: The previous step's reward, which is used only if the module observes it.
            explore: Whether to sample as in training instead of acting greedily.

        Returns:
            An `int` for a Discrete action space, and otherwise an array with the space's shape and dtype.

        Raises:
            ValueError: The observation does not match its space, a value is not finite, a required `info` is
                missing, or the policy holds the state of a larger batch.
        """
        (action,) = self.act_batch([observation], None if info is None else [info], [reward], explore=explore)
        return action.item() if isinstance(self._agent.action, Discrete) else action

    @torch.inference_mode()
    def act_batch(
        self,
        observations: Any,
        infos: Sequence[Info] | Info | None = None,
        rewards: Sequence[float] | None = None,
        *,
        first: Sequence[bool] | None = None,
        explore: bool = False,
    ) -> np.ndarray:
        """Return an action for each row of a batch, and advance the recurrent state.

        Args:
            observations: A batch of observations.
            infos: An `info` per row, or a vector environment's `info`. Required if it holds the action mask.
            rewards: Each row's previous reward. The default is 0.
            first: A flag per row that is true if its episode starts with this observation.
            explore: Whether to sample as in training instead of acting greedily.

        Returns:
            An array of shape [rows, *action_space.shape], with the action space's dtype.

        Raises:
            ValueError: An input is invalid as for `act`, the arguments differ in length, or a stateful policy
                gets a different number of rows without a `reset`.
        """
        parts, reward = self._parse_inputs(observations, infos, rewards)
        state, starts = self._get_state(len(reward), first)
        noise = torch.from_numpy(self._standalone.policy.noise(self._rng, len(reward))) if explore else None
        action, self._state = self._standalone(parts, state, starts, reward, noise)
        self._step += 1
        return action.astype(self._agent.action.dtype)

    @torch.inference_mode()
    def probabilities(
        self,
        observations: Any,
        infos: Sequence[Info] | Info | None = None,
        rewards: Sequence[float] | None = None,
    ) -> np.ndarray:
        """Return each discrete action's probability during exploration, without advancing the state.

        `observations`, `infos` and `rewards` are as for `act_batch`.

        Returns:
            An array of shape [rows, actions] for a Discrete space, and otherwise [rows, factors, choices],
            where a factor is one component of the action.

        Raises:
            ValueError: The actions are continuous, or an input is invalid as for `act_batch`.
        """
        distribution = self._standalone.policy.distribution(
            self._compute_inputs(observations, infos, rewards)
        )
        if not isinstance(distribution, Categorical):
            raise InputError("continuous actions have no probabilities; sample them with explore=True")
        probabilities = distribution.logits.softmax(-1).numpy()
        return probabilities[:, 0] if isinstance(self._agent.action, Discrete) else probabilities

    @torch.inference_mode()
    def values(
        self,
        observations: Any,
        infos: Sequence[Info] | Info | None = None,
        rewards: Sequence[float] | None = None,
    ) -> np.ndarray:
        """Return the expected discounted return in the environment's reward units, without advancing the state.

        `observations`, `infos` and `rewards` are as for `act_batch`.

        Returns:
            An array of shape [rows], or [rows, actions] for DQN.

        Raises:
            ValueError: An input is invalid as for `act_batch`.
        """
        return self._standalone.compute_values(self._compute_inputs(observations, infos, rewards))

    def _compute_inputs(self, observations: Any, infos: Any, rewards: Sequence[float] | None) -> Parts:
        """Return the network inputs for `observations`, without advancing the state."""
        parts, reward = self._parse_inputs(observations, infos, rewards)
        state, starts = self._get_state(len(reward), None)
        inputs, _ = self._standalone.transform_observation(parts, state, starts, reward)
        return inputs

    def _get_state(self, row_count: int, first: Sequence[bool] | None) -> tuple[Parts, np.ndarray]:
        """Return each row's state, and the mask of the rows whose episode starts now."""
        initial_state = {name: row.repeat(row_count, axis=0) for name, row in self._standalone.state.items()}
        if not self._state:
            return initial_state, np.ones(row_count, bool)
        if (state_row_count := len(next(iter(self._state.values())))) != row_count:
            raise InputError(
                f"the policy holds the state of {state_row_count} episodes, but got {row_count} rows; "
                "call reset() first"
            )
        starts = np.zeros(row_count, bool) if first is None else np.asarray(first, bool)
        if starts.shape != (row_count,):
            raise InputError(f"first must have shape ({row_count},), one flag per row; got {starts.shape}")
        return {
            name: select_rows_where(starts, initial_state[name], values)
            for name, values in self._state.items()
        }, starts

    def _parse_inputs(
        self, observations: Any, infos: Any, rewards: Sequence[float] | None
    ) -> tuple[Parts, np.ndarray]:
        """Return the observations as one [rows, ...] array per key, and the rewards as a [rows] array."""
        if MASK in self._agent.parts and MASK not in self._agent.paths and infos is None:
            raise ValueError("this environment gives its action mask in info: call act(observation, info)")
        rows = _split_observations(observations, self._agent)
        infos = _split_infos(infos, len(rows))
        rewards = [0.0] * len(rows) if rewards is None else rewards
        if not 0 < len(rows) == len(infos) == len(rewards):
            raise InputError(
                "observations, infos and rewards must have the same nonzero length; "
                f"got {len(rows)}, {len(infos)} and {len(rewards)}"
            )
        spaces = self._agent.parts
        parts = {
            name: np.zeros((len(rows), *space.shape), get_storage_dtype(space))
            for name, space in spaces.items()
        }
        try:
            for row, (observation, info) in enumerate(zip(rows, infos, strict=True)):
                self._writer.write(parts, row, observation, info)
            for name, values in parts.items():
                if values.dtype.kind == "f":
                    require_finite(values, format_observation_name(SOLE_AGENT, name))
            reward = np.array([as_reward(value) for value in rewards], np.float32)
            require_finite(reward, "reward")
        except EnvOutputError as error:
            raise InputError(
                f"at step {self._step} of the episode, act was given {error.description}"
            ) from None
        return parts, reward


def _split_observations(observations: Any, agent: Agent) -> Sequence[Any]:
    """Split a batch into observations. A vector environment batches a Dict or Tuple as a container of arrays."""
    if isinstance(observations, list):
        return observations
    if agent.paths.get(DEFAULT_KEY) == ():  # the observation space is not a Dict or Tuple
        return list(np.atleast_1d(observations))
    try:
        columns = {path: reduce(getitem, path, observations) for path in agent.paths.values()}
        rows: list[dict[Any, Any]] = []
        for values in zip(*columns.values(), strict=True):
            rows.append({})
            for (*parents, key), value in zip(columns, values, strict=True):
                container = reduce(lambda inner, parent: inner.setdefault(parent, {}), parents, rows[-1])
                container[key] = value
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"observations must have the same number of rows for each of {', '.join(agent.paths)}"
        ) from None
    return rows


def _split_infos(infos: Sequence[Info] | Info | None, row_count: int) -> Sequence[Info]:
    """Return an `info` per row. Of a vector environment's batched `info`, only the action mask is kept."""
    if not isinstance(infos, dict | None):
        return infos
    if infos and MASK in infos:
        return [{MASK: mask} for mask in infos[MASK]]
    return [{}] * row_count
