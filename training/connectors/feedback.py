"""Default connectors that feed a policy's previous outputs back to it."""

from typing import Any

import numpy as np
from gymnasium.spaces import Space

from training.connectors.base import HistoryConnector
from training.data.columns import Columns
from training.envs.spaces import Spaces, floats, get_action_format
from training.ops.arrays import Array, Parts


class FeedbackConnector(HistoryConnector):
    """Its state comes from the policy, so it is updated after acting. The arrays are [slots, values]."""

    def select_state(self, action: Array, memory: Parts) -> Parts:
        """Return the next state, given the policy's outputs. This is a pure function of arrays or of tensors."""
        raise NotImplementedError

    def update_state(self, action: np.ndarray, memory: Parts, acting: np.ndarray) -> None:
        carried = self.select_state(action, memory)
        for name, old in self.carried.items():
            carried[name] = np.where(acting[:, None], carried[name], old)
        self.carried = carried


class LastAction(FeedbackConnector):
    """Sets `columns.action` for the connectors after it."""

    def __init__(self, spaces: Spaces, action_space: Space[Any]) -> None:
        super().__init__(None, spaces)
        width, dtype = get_action_format(action_space)
        self.carried = {"action": np.zeros((spaces.slots, width), dtype)}

    def get_export_name(self, key: str) -> str:
        return "previous_action"

    def select_state(self, action: Array, memory: Parts) -> Parts:
        return {"action": action}

    def advance(self, columns: Columns, carried: Parts) -> tuple[Parts, Parts]:
        columns.action = carried["action"]
        return columns.observation, carried

    def __call__(self, columns: Columns) -> None:
        self.advance(columns, self.carried)


class RecurrentState(FeedbackConnector):
    """Adds each recurrent state as an observation key. It is zero at the start of an episode."""

    def __init__(self, sizes: dict[str, int], spaces: Spaces) -> None:
        super().__init__(None, spaces.with_parts({name: floats((size,)) for name, size in sizes.items()}))
        self.sizes = sizes
        self.carried = {name: np.zeros((spaces.slots, size), np.float32) for name, size in sizes.items()}

    def get_export_name(self, key: str) -> str:
        return "memory"

    def select_state(self, action: Array, memory: Parts) -> Parts:
        return {name: memory[name] for name in self.sizes}

    def advance(self, columns: Columns, carried: Parts) -> tuple[Parts, Parts]:
        """An exported policy may have no `first`. Its caller then passes zeros at an episode's start."""
        if columns.first is not None:
            carried = {name: state * ~columns.first[:, None] for name, state in carried.items()}
        return columns.observation | carried, carried

    def __call__(self, columns: Columns) -> None:
        if columns.final is not None:
            columns.final = columns.final | self.carried
        if columns.first.any():
            columns.observation, self.carried = self.advance(columns, self.carried)
        else:
            columns.observation = columns.observation | self.carried
