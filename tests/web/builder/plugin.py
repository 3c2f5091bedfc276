"""Tiny test environments, and an activation type that the form must find in the schema."""

from typing import Literal

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from training.core.registry import implements
from training.spec.base import setting
from training.spec.layers import ActivationSpec


class BrightSide(gymnasium.Env):
    """One half of the image is white, and selecting it gives reward 1. An episode has four images."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}
    observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._sample_image(), {}

    def step(self, action):
        reward = float(action == self.side)
        self.steps += 1
        return self._sample_image(), reward, self.steps == 4, False, {}

    def _sample_image(self):
        self.side = int(self.np_random.integers(2))
        self.image = np.zeros((8, 8, 3), np.uint8)
        self.image[:, 4 * self.side : 4 * self.side + 4] = 255
        return self.image

    def render(self):
        return self.image.repeat(8, axis=0).repeat(8, axis=1)


class Signpost(gymnasium.Env):
    """Selecting the largest of four values gives reward 1, so mean returns are 2 to 8. It cannot render."""

    observation_space = spaces.Box(0, 1, (4,), np.float32)
    action_space = spaces.Discrete(4)

    def __init__(self, overshoot=0.0):
        self.overshoot = overshoot

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._sample_sign(), {}

    def step(self, action):
        reward = float(action == self.sign.argmax())
        self.steps += 1
        return self._sample_sign(), reward, self.steps == 8, False, {}

    def _sample_sign(self):
        self.sign = np.eye(4, dtype=np.float32)[self.np_random.integers(4)] * (1 + self.overshoot)
        return self.sign


class GradedSignpost(Signpost):
    """A `Signpost` whose `info` has `reward` at every step, and `is_success` only at an episode's end."""

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        info = {"reward": reward} | ({"is_success": reward > 0} if terminated else {})
        return observation, reward, terminated, truncated, info


class Softplus(ActivationSpec):
    """A smooth ReLU."""

    type: Literal["softplus"] = "softplus"
    sharpness: float = setting(1.0, "How closely it follows ReLU.")


@implements(Softplus)
def build_softplus(spec):
    return torch.nn.Softplus(beta=spec.sharpness)


gymnasium.register("BrightSide-v0", BrightSide)
gymnasium.register("Signpost-v0", Signpost)
gymnasium.register("GradedSignpost-v0", GradedSignpost)
