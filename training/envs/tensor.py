"""Environments written as pure functions of tensors, which the runner can trace together with the policy."""

from typing import Any, NamedTuple, Self

import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from training.ops.arrays import select_rows_where
from training.ops.trees import get_leaves, with_leaves


class Carry(NamedTuple):
    state: Any
    length: Tensor  # [num_envs], the steps of each current episode


class Transition(NamedTuple):
    observation: Any  # after the reset, where an episode ended
    final: Any  # the observation before any reset
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    info: dict[str, Tensor]


class TensorEnv(VectorEnv[Any, Any, Any]):
    """A vector environment written as pure tensor functions, so that it can be compiled with the policy.

    A subclass sets `single_observation_space` and `single_action_space`, and implements `initial` and `dynamics`.
    The base class applies the time limit and resets finished episodes in the same step.

    A state is a tensor, or a dict or tuple of tensors, each of shape [num_envs, ...]. `noise` has shape
    [num_envs, noise_size], is uniform in [0, 1), and must be the only source of randomness. No method may modify
    `self` or branch on a tensor's value; use `torch.where`.

    Args:
        num_envs: The number of sub-environments.
        render_mode: Gymnasium's render mode, for a subclass that implements `render`.

    Attributes:
        max_episode_steps: The step count at which an episode is truncated, or None for no limit.
        noise_size: The number of columns of `noise`.
    """

    metadata: dict[str, Any] = {"autoreset_mode": AutoresetMode.SAME_STEP}
    max_episode_steps: int | None = None
    noise_size = 1

    def __init__(self, num_envs: int = 1, render_mode: str | None = None) -> None:
        self.num_envs, self.render_mode = num_envs, render_mode
        self.device = torch.device("cpu")

    def initial(self, noise: Tensor) -> Any:
        """Return the initial state of every sub-environment, given `noise` of shape [num_envs, noise_size]."""
        raise NotImplementedError

    def dynamics(self, state: Any, action: Tensor, noise: Tensor) -> tuple[Any, Tensor, Tensor]:
        """Compute one step of every sub-environment.

        Args:
            state: The current state.
            action: The actions, of shape [num_envs, *single_action_space.shape].
            noise: Uniform noise of shape [num_envs, noise_size].

        Returns:
            The next state, with the structure and shapes that `initial` returns; the reward; and the termination
                flag. The last two have shape [num_envs] or [num_envs, 1].
        """
        raise NotImplementedError

    def observe(self, state: Any) -> Any:
        """Return the observation of `state`, with a row per sub-environment. The default is the state itself."""
        return state

    def info(self, state: Any) -> dict[str, Tensor]:
        """Return the metrics of the state after a step, each of shape [num_envs], to log as `info/<key>`."""
        return {}

    @property
    def observation_space(self) -> Any:  # type: ignore[override]
        return batch_space(self.single_observation_space, self.num_envs)

    @property
    def action_space(self) -> Any:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    def to(self, device: torch.device) -> Self:
        """Move every tensor attribute, such as a lookup table, to `device`, and return `self`."""
        vars(self).update(
            {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        )
        self.device = device
        return self

    def draw(self, steps: int) -> Tensor:
        """Return noise of shape [steps, num_envs, 2 * noise_size]: that of `dynamics`, then that of `initial`."""
        noise = self.np_random.random((steps, self.num_envs, 2 * self.noise_size), "float32")
        return torch.from_numpy(noise).to(self.device)

    def transition(self, carry: Carry, action: Tensor, noise: Tensor) -> tuple[Carry, Transition]:
        """Return the next carry and the transition of one step, including the time limit and autoreset.

        `noise` is one step of `draw`. Raises `ValueError` if `dynamics` changes the shape of the state.
        """
        dynamics_noise, reset_noise = noise.chunk(2, dim=1)
        state, reward, terminated = self.dynamics(carry.state, action, dynamics_noise)
        length = carry.length + 1
        terminated = terminated.reshape(length.shape).bool()
        truncated = (length >= (self.max_episode_steps or torch.inf)) & ~terminated
        ended = terminated | truncated
        initial_state = self.initial(reset_noise)
        pairs = zip(get_leaves(initial_state), _get_matching_leaves(initial_state, state), strict=True)
        next_state = with_leaves(
            initial_state, (select_rows_where(ended, new, old.to(new.dtype)) for new, old in pairs)
        )
        transition = Transition(
            observation=self.observe(next_state),
            final=self.observe(state),
            reward=reward.reshape(length.shape).float(),
            terminated=terminated,
            truncated=truncated,
            info=self.info(state),
        )
        return Carry(next_state, length * ~ended), transition

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Reset every sub-environment, and return the observation and an empty `info`. Ignores `options`."""
        super().reset(seed=seed)
        state = self.initial(self.draw(1)[0, :, : self.noise_size])
        self.carry = Carry(state, torch.zeros(self.num_envs, dtype=torch.int64, device=self.device))
        return self.observe(state), {}

    @torch.no_grad()
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Return (observation, reward, terminated, truncated, info) for a batch of `actions`.

        The reward and flags have shape [num_envs]. `info["final_obs"]` holds the observation before any reset.
        """
        action = torch.as_tensor(actions, device=self.device)
        self.carry, step = self.transition(self.carry, action, self.draw(1)[0])
        info = step.info | {"final_obs": step.final, "final_info": step.info}
        return step.observation, step.reward, step.terminated, step.truncated, info


def _get_matching_leaves(template: Any, tree: Any) -> list[Tensor]:
    """Return the leaves of `tree` in the order of `template`, since dicts may order their keys differently."""
    if isinstance(template, Tensor):
        if template.shape != tree.shape:
            raise ValueError(
                f"dynamics() returned a state of shape {tuple(tree.shape)}, "
                f"but initial() returned {tuple(template.shape)}"
            )
        return [tree]
    keys = template if isinstance(template, dict) else range(len(template))
    return [leaf for key in keys for leaf in _get_matching_leaves(template[key], tree[key])]
