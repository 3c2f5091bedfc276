"""CartPole and Pendulum as `TensorEnv` examples, which match Gymnasium's versions step for step."""

import math
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from training.envs.tensor import TensorEnv


class _GymnasiumRenderedEnv(TensorEnv):
    original: str

    def render(self) -> Any:
        with gymnasium.make(self.original, render_mode="rgb_array").unwrapped as renderer:
            renderer.reset()
            renderer.state = self.carry.state[0].cpu().numpy()  # type: ignore[attr-defined]
            return (renderer.render(),)


class CartPole(_GymnasiumRenderedEnv):
    """The task of Barto, Sutton and Anderson 1983. The state is (position, velocity, angle, angular velocity)."""

    original = "CartPole-v1"
    metadata = TensorEnv.metadata | {"render_fps": 50}
    max_episode_steps = 500
    noise_size = 4

    MAX_POSITION, MAX_ANGLE = 2.4, math.radians(12)
    GRAVITY, FORCE, TIME_STEP = 9.8, 10.0, 0.02
    POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5

    _bound = np.array([2 * MAX_POSITION, np.inf, 2 * MAX_ANGLE, np.inf], np.float32)
    single_observation_space = Box(-_bound, _bound)
    single_action_space = Discrete(2)

    def initial(self, noise: Tensor) -> Tensor:
        return 0.1 * noise - 0.05

    def dynamics(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        _, velocity, angle, angular_velocity = state.unbind(1)
        sin, cos = angle.sin(), angle.cos()
        pole_factor = self.POLE_MASS * self.HALF_LENGTH / self.TOTAL_MASS
        force_term = (2 * action - 1) * (
            self.FORCE / self.TOTAL_MASS
        ) + pole_factor * angular_velocity**2 * sin
        angular_acceleration = (self.GRAVITY * sin - cos * force_term) / (
            4 / 3 * self.HALF_LENGTH - pole_factor * cos**2
        )
        acceleration = force_term - pole_factor * angular_acceleration * cos
        state = state + self.TIME_STEP * torch.stack(
            [velocity, acceleration, angular_velocity, angular_acceleration], dim=1
        )
        terminated = (state[:, 0].abs() > self.MAX_POSITION) | (state[:, 2].abs() > self.MAX_ANGLE)
        return state, torch.ones_like(velocity), terminated


class Pendulum(_GymnasiumRenderedEnv):
    """Swing up a rod of unit mass and length. The state is (angle from upright, angular velocity)."""

    original = "Pendulum-v1"
    metadata = TensorEnv.metadata | {"render_fps": 30}
    max_episode_steps = 200
    noise_size = 2

    GRAVITY, TIME_STEP, MAX_ANGULAR_VELOCITY, MAX_TORQUE = 10.0, 0.05, 8.0, 2.0

    _bound = np.array([1, 1, MAX_ANGULAR_VELOCITY], np.float32)
    single_observation_space = Box(-_bound, _bound)
    single_action_space = Box(-MAX_TORQUE, MAX_TORQUE, (1,))

    def initial(self, noise: Tensor) -> Tensor:
        angle, angular_velocity = (2 * noise - 1).unbind(1)
        return torch.stack([math.pi * angle, angular_velocity], dim=1)

    def dynamics(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        angle, angular_velocity = state.unbind(1)
        torque = action[:, 0].clamp(-self.MAX_TORQUE, self.MAX_TORQUE)
        wrapped_angle = (angle + math.pi) % math.tau - math.pi
        cost = wrapped_angle**2 + 0.1 * angular_velocity**2 + 0.001 * torque**2
        angular_acceleration = 1.5 * self.GRAVITY * angle.sin() + 3 * torque
        angular_velocity = (angular_velocity + self.TIME_STEP * angular_acceleration).clamp(
            -self.MAX_ANGULAR_VELOCITY, self.MAX_ANGULAR_VELOCITY
        )
        state = torch.stack([angle + self.TIME_STEP * angular_velocity, angular_velocity], dim=1)
        return state, -cost, torch.zeros_like(cost, dtype=torch.bool)

    def observe(self, state: Tensor) -> Tensor:
        angle, angular_velocity = state.unbind(1)
        return torch.stack([angle.cos(), angle.sin(), angular_velocity], dim=1)
