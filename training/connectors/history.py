"""Connectors that add a slot's previous steps to its observation."""

import math
from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box

from training.connectors.base import HistoryConnector
from training.connectors.observations import make_one_hot_encoder
from training.core.registry import implements
from training.data.columns import Columns
from training.envs.spaces import Spaces, check_observation_size, floats, get_choice_counts, get_storage_dtype
from training.ops.arrays import Array, Parts, namespace, select_rows_where
from training.spec import connectors as specs

PREVIOUS_KEY = "@previous"


@implements(specs.FrameStack)
class FrameStack(HistoryConnector):
    def __init__(self, spec: specs.FrameStack, spaces: Spaces) -> None:
        for space in spaces.inputs.values():
            check_observation_size((spec.frames, *space.shape), "frames")
        stacked = {
            name: Box(np.tile(space.low, spec.frames), np.tile(space.high, spec.frames), dtype=space.dtype)
            for name, space in spaces.inputs.items()
        }
        frames = dict.fromkeys(stacked, spec.frames)
        super().__init__(spec, replace(spaces.with_parts(stacked), frames=frames))
        self.active = spec.frames > 1
        # Broadcast one row until the first step, so that validating a spec allocates nothing per slot.
        self.carried = {
            name: np.broadcast_to(
                np.zeros(space.shape, get_storage_dtype(space)), (spaces.slots, *space.shape)
            )
            for name, space in stacked.items()
        }

    def advance(self, columns: Columns, carried: Parts) -> tuple[Parts, Parts]:
        stacks = {
            name: self._push_frame(previous_frames, columns.observation[name], columns.first)
            for name, previous_frames in carried.items()
        }
        return columns.observation | stacks, stacks

    def _push_frame(self, previous_frames: Array, frame: Array, first: Array) -> Array:
        xp, width = namespace(frame), frame.shape[-1]
        if width == 1:
            # Copy by channel: NumPy copies a long strided run far faster than many runs of a few bytes.
            channels = [previous_frames[..., index] for index in range(1, previous_frames.shape[-1])]
            pushed = xp.stack([*channels, frame[..., 0]], axis=-1)
        else:
            pushed = xp.concat([previous_frames[..., width:], frame], axis=-1)
        if xp is np and not first.any():
            return pushed
        return select_rows_where(first, xp.concat([frame] * self.spec.frames, axis=-1), pushed)


@implements(specs.PreviousActionReward)
class PreviousActionReward(HistoryConnector):
    per_module = True

    def __init__(self, spec: specs.PreviousActionReward, spaces: Spaces) -> None:
        sizes = get_choice_counts(spaces.action)
        self._encode = make_one_hot_encoder(sizes) if sizes else lambda action: action
        width = 0
        if spec.action:
            width += sum(sizes) if sizes else math.prod(spaces.action.shape)
        if spec.reward:
            width += 1
        super().__init__(spec, spaces.with_parts({PREVIOUS_KEY: floats((width,))}) if width else spaces)
        self.active = width > 0
        self.carried = {}
        self._reward_since_action = np.zeros(spaces.slots, np.float32)

    def advance(self, columns: Columns, carried: Parts) -> tuple[Parts, Parts]:
        values = []
        if self.spec.action:
            values.append(self._encode(columns.action))
        if self.spec.reward:
            values.append(columns.reward[:, None])
        previous = namespace(columns.reward).concat(values, axis=1) * ~columns.first[:, None]
        return columns.observation | {PREVIOUS_KEY: previous}, carried

    def __call__(self, columns: Columns) -> None:
        """Apply the connector to the sum of the rewards since each slot's last action."""
        step_reward = columns.reward
        columns.reward = self._reward_since_action + step_reward
        super().__call__(columns)
        self._reward_since_action = columns.reward * ~columns.acting
        columns.reward = step_reward
