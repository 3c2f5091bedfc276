"""The connector base classes. A connector transforms batches of arrays, and declares its output spaces."""

from typing import Any, NamedTuple

import numpy as np

from training.data.columns import Columns, Experience
from training.envs.spaces import Spaces
from training.ops.arrays import Array, Parts, select_rows_where


class Connector:
    """A pipeline stage for the slots of one agent or one module. A slot is one agent in one sub-environment.

    The constructor receives the connector's `spec` and its input `spaces`. A subclass's constructor replaces
    `self.spaces` if the output spaces differ, sets `active = False` if the connector has no effect, and raises
    `refusal(...)` for a spec that it cannot support. A connector replaces arrays and never modifies them.
    """

    active = True
    running = False  # has statistics, which are saved; replay applies such a connector to its samples
    per_module = False  # needs the module's actions, so it is placed after the mapping
    frozen = False  # set by `build_module` if the statistics must not be updated
    is_traceable = False  # after `move_statistics`, it can be called inside a step of `Runner.wrap`

    def __init__(self, spec: Any, spaces: Spaces) -> None:
        self.spec, self.spaces = spec, spaces

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint stores: nested dicts of NumPy arrays and JSON values."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore a result of `state`."""

    def move_statistics(self, device: Any, rollout_length: int) -> None:
        """Move the statistics into tensors on `device`, which are only updated in place from then on.

        A reward connector then receives tensors of [`rollout_length`, slots] in which every transition is valid.
        Further calls have no effect. Runs with several ranks must not call it.
        """


class ObservationConnector(Connector):
    """An environment-to-module connector whose output depends only on the current observation."""

    def transform(self, parts: Parts) -> Parts:
        """Return the transformed `parts`, which holds an array of [rows, ...] for each observation key.

        The arrays are NumPy arrays when acting, and tensors from replay, in an export and with a tensor environment.
        """
        raise NotImplementedError

    def observe(self, parts: Parts, acting: Any) -> None:
        """Update the statistics of a `running` connector from the rows of `parts` that `acting` selects.

        `acting` is a boolean array of [rows]. After `move_statistics` it may be None, which selects every row.
        """

    def __call__(self, columns: Columns) -> None:
        if self.running and not self.frozen:
            self.observe(columns.observation, columns.acting)
        columns.observation = self.transform(columns.observation)
        if columns.final is not None:
            columns.final = self.transform(columns.final)


class HistoryConnector(Connector):
    """An environment-to-module connector with per-slot state, which advances whenever the slot acts.

    The constructor sets `carried` to the initial state: an array of [slots, ...] for each key.
    """

    carried: Parts

    def advance(self, columns: Columns, carried: Parts) -> tuple[Parts, Parts]:
        """Return the transformed observation and the next value of `carried`, as arrays of [slots, ...].

        `columns` is the current step, and `columns.first` marks the slots whose episode starts. This must be a pure
        function that accepts both NumPy arrays and tensors.
        """
        raise NotImplementedError

    def get_export_name(self, key: str) -> str:
        """Return the name of the exported policy's input that holds `carried[key]`."""
        return f"{self.spec.type}.{key.lstrip('@')}"

    def __call__(self, columns: Columns) -> None:
        observation, carried = self.advance(columns, self.carried)
        if columns.final is not None:
            # The final observation continues the episode that ended, and does not advance the state.
            first = columns.first
            columns.observation, columns.first = columns.final, np.zeros_like(first)
            columns.final, _ = self.advance(columns, self.carried)
            columns.first = first
        if not columns.acting.all():
            carried = {
                name: select_rows_where(columns.acting, new, self.carried[name])
                for name, new in carried.items()
            }
        columns.observation, self.carried = observation, carried


class ActionConnector(Connector):
    """A module-to-environment connector. `self.spaces.action` is the action space of the module."""

    def __call__(self, action: Array) -> Array:
        """Return `action`, a NumPy array or a tensor, converted to the action space that the constructor received.

        Both are [slots, values], and hold zero-based indices, or floats for which a Box's bounds are -1 and 1.
        """
        raise NotImplementedError


class LearnerConnector(Connector):
    """A connector of the learner pipeline, which is applied once per iteration."""

    def __call__(self, experience: Experience) -> None:
        """Replace fields of `experience`, whose arrays are [time, slots, ...]. Only `valid` rows may be used."""
        raise NotImplementedError


class RewardConnector(LearnerConnector):
    """A learner connector that transforms each reward independently, so that replay can apply it to samples."""

    gamma: Any = 1.0  # the learner's discount factor, set by `build_module`

    def transform(self, reward: np.ndarray) -> np.ndarray:
        """Return the transformed `reward`, with the same shape, which may be any."""
        raise NotImplementedError

    def transform_steps(self, reward: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        """Return the transformed `reward`, given the boolean array `terminated` of the same shape.

        Override this instead of `transform` if the result depends on terminations.
        """
        return self.transform(reward)

    def raw_value(self, value: np.ndarray) -> np.ndarray:
        """Convert `value`, a discounted sum of transformed rewards, to the units of the input rewards.

        The default, for a transformation that cannot be inverted, returns `value` unchanged.
        """
        return value

    def observe(self, experience: Experience) -> None:
        """Update the statistics of a `running` connector from an iteration's `experience`."""

    def __call__(self, experience: Experience) -> None:
        self.observe(experience)
        experience.reward = self.transform_steps(experience.reward, experience.terminated)


class ModuleKey(NamedTuple):
    """The key of a module's entry in a batch. Such entries pass unchanged through the mapping in both directions."""

    id: str


Key = str | ModuleKey


class RunConnector:
    """A connector before the agent-to-module mapping, which receives every agent's data in both directions.

    `spaces` holds the input spaces by agent id. A subclass's constructor replaces `self.spaces` if its output has
    other keys or spaces.
    """

    active = True

    def __init__(self, spec: Any, spaces: dict[Key, Spaces]) -> None:
        self.spec, self.spaces = spec, spaces

    def __call__(self, batch: dict[Key, Columns]) -> dict[Key, Columns]:
        """Return the transformed `batch`: one step's columns of [slots, ...], by agent id or `ModuleKey`."""
        return batch

    def actions(self, actions: dict[Key, np.ndarray]) -> dict[Key, np.ndarray]:
        """Convert `actions`, arrays of [slots, values], from this connector's output keys to its input keys."""
        return actions


class PerAgent(RunConnector):
    """Applies a separate connector to each agent. It belongs to only one of the two directions."""

    def __init__(self, spec: Any, connectors: dict[Key, Connector]) -> None:
        super().__init__(spec, {key: connector.spaces for key, connector in connectors.items()})
        self.connectors: dict[Key, Any] = {
            key: connector for key, connector in connectors.items() if connector.active
        }
        self.active = bool(self.connectors)

    def __call__(self, batch: dict[Key, Columns]) -> dict[Key, Columns]:
        for key, connector in self.connectors.items():
            connector(batch[key])
        return batch

    def actions(self, actions: dict[Key, np.ndarray]) -> dict[Key, np.ndarray]:
        for key, connector in self.connectors.items():
            actions[key] = connector(actions[key])
        return actions
