"""Policies, which select actions. They also implement exploration, so the rollout is independent of the algorithm."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from training.core.errors import refusal
from training.core.registry import build_from_spec
from training.envs.spaces import MASK, Spaces, format_space, get_bounded_mask, get_choice_counts
from training.networks.exploration import HeldNoise, IndependentNoise, OrnsteinUhlenbeckNoise
from training.networks.heads import DuelingHead
from training.networks.layers import Style
from training.networks.towers import build_head, build_policy_trunk
from training.ops.arrays import Parts
from training.ops.distributions import (
    MASKED_LOGIT,
    Categorical,
    Distribution,
    Gaussian,
    SquashedGaussian,
    apply_mask,
)
from training.spec.learners import GSDE
from training.spec.networks import NetworkSpec


class PolicyOutput(NamedTuple):
    """The result of `Policy.act`.

    Attributes:
        action: Shape [rows, width]: an index per factor of a discrete space, or a float per element of a Box.
        memory: Each memory's next state, of shape [rows, state_size], by its observation key. May be empty.
        log_prob: The action's log probability, of shape [rows], or None.
    """

    action: Tensor
    memory: Parts
    log_prob: Tensor | None = None


class Policy(nn.Module):
    """Base class of policies. A subclass implements `act`, and optionally `distribution`.

    Args:
        spaces: The module's observation and action spaces.

    Attributes:
        sizes: The number of choices of each factor of a discrete action space, or None for a Box.
        width: The number of elements of one action.
        noise_shape: The shape of one row of `noise`.
    """

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.sizes = get_choice_counts(spaces.action)
        self.width = math.prod(spaces.action.shape)
        self.noise_shape: tuple[int, ...] = (
            (len(self.sizes), max(self.sizes)) if self.sizes else (self.width,)
        )
        # Shorter factors are padded with impossible choices.
        self._is_padded = len(set(self.sizes or ())) > 1
        if self.sizes and self._is_padded:
            choice_indices, sizes = np.arange(max(self.sizes)), np.array(self.sizes)[:, None]
            index = (sizes.cumsum()[:, None] - sizes + np.minimum(choice_indices, sizes - 1)).ravel()
            self.register_buffer("padding_index", torch.from_numpy(index), persistent=False)
            self.register_buffer(
                "is_valid_choice", torch.from_numpy(choice_indices < sizes), persistent=False
            )

    @property
    def state_sizes(self) -> dict[str, int]:
        """The length of each recurrent state, by its observation key."""
        return {
            name: size
            for child in self.children()
            for name, size in getattr(child, "state_sizes", {}).items()
        }

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        """Return exploration noise of shape [rows, *noise_shape]: Gumbel if discrete, or else standard normal."""
        shape = (rows, *self.noise_shape)
        if self.sizes:
            return rng.gumbel(size=shape).astype(np.float32)
        return rng.standard_normal(shape, np.float32)

    def noise_process(self, slots: int) -> IndependentNoise:
        """Return the process that samples `noise` over consecutive steps, for `slots` agent slots."""
        return IndependentNoise(self.noise, slots)

    def act(self, parts: Parts, noise: Tensor | None) -> PolicyOutput:
        """Select an action for each row. This must be a pure tensor function, so it can be compiled and exported.

        Args:
            parts: A tensor of shape [rows, ...] per observation key, including any action mask and recurrent
                state.
            noise: The result of `noise` as a tensor, or None to act greedily.
        """
        raise NotImplementedError

    def distribution(self, parts: Parts) -> Distribution:
        """Return the action distribution during exploration, for each row of the observations `parts`."""
        raise NotImplementedError

    def categorical(self, logits: Tensor, parts: Parts) -> Categorical:
        """Return the distribution for `logits` of shape [rows, sum(sizes)], with the action mask in `parts` applied."""
        logits = apply_mask(logits, parts.get(MASK))
        if not self._is_padded:
            return Categorical(logits.view(-1, *self.noise_shape))
        padded_logits = logits[:, self.padding_index].view(-1, *self.noise_shape)  # type: ignore[index]
        return Categorical(apply_mask(padded_logits, self.is_valid_choice))  # type: ignore[arg-type]


class RandomPolicy(Policy):
    """Samples uniformly from the legal actions or a Box, and normally where it is unbounded. Requires noise."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__(spaces)
        self._bounded = None if self.sizes else get_bounded_mask(spaces.action).ravel()

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        noise = super().noise(rng, rows)
        if self._bounded is None:
            return noise
        return np.where(self._bounded, rng.uniform(-1, 1, noise.shape).astype(np.float32), noise)

    def act(self, parts: Parts, noise: Tensor | None) -> PolicyOutput:
        assert noise is not None
        if not self.sizes:
            return PolicyOutput(noise, {})
        uniform = self.categorical(noise.new_zeros(len(noise), sum(self.sizes)), parts)
        return PolicyOutput(uniform.sample(noise), {})


class NetworkPolicy(Policy):
    """A trunk and a head, whose outputs parameterize the action distribution."""

    def __init__(
        self,
        network: NetworkSpec,
        spaces: Spaces,
        style: Style,
        outputs_per_action: int = 1,
        make: Any = build_from_spec,
    ) -> None:
        super().__init__(spaces)
        self.trunk = build_policy_trunk(network, spaces, style)
        outputs = outputs_per_action * (sum(self.sizes) if self.sizes else self.width)
        self.head = build_head(network, "head", self.trunk.size, outputs, style, gain=0.01, make=make)

    def from_features(self, features: Tensor, parts: Parts) -> Any:
        """Return the action distribution for the trunk's `features`, of shape [rows, trunk.size]."""
        raise NotImplementedError

    def distribution(self, parts: Parts) -> Any:
        features, _ = self.trunk(parts)
        return self.from_features(features, parts)

    def act(self, parts: Parts, noise: Tensor | None, *, with_log_prob: bool = False) -> PolicyOutput:
        features, memory = self.trunk(parts)
        distribution = self.from_features(features, parts)
        action = distribution.mode() if noise is None else distribution.sample(noise)
        return PolicyOutput(action, memory, distribution.log_prob(action) if with_log_prob else None)


class StochasticPolicy(NetworkPolicy):
    """A categorical policy, or for a Box a Gaussian one with a learned, state-independent `log_std`.

    Args:
        network: The spec of the encoder, memory and head.
        spaces: The module's observation and action spaces.
        style: The layer defaults.

    Raises:
        SpecError: `network` does not fit `spaces`, or exceeds a size limit.
    """

    def __init__(self, network: NetworkSpec, spaces: Spaces, style: Style) -> None:
        super().__init__(network, spaces, style)
        if not self.sizes:
            self.log_std = nn.Parameter(torch.full((self.width,), network.log_std))

    def from_features(self, features: Tensor, parts: Parts) -> Distribution:
        outputs = self.head(features)
        return self.categorical(outputs, parts) if self.sizes else Gaussian(outputs, self.log_std)


class SquashedPolicy(NetworkPolicy):
    """A tanh-squashed Gaussian policy with actions in [-1, 1], as in SAC.

    The head outputs a mean and a log standard deviation per action element. The arguments and exceptions are
    those of `StochasticPolicy`.
    """

    def __init__(self, network: NetworkSpec, spaces: Spaces, style: Style) -> None:
        super().__init__(network, spaces, style, outputs_per_action=2)

    def from_features(self, features: Tensor, parts: Parts) -> SquashedGaussian:
        mean, log_std = self.head(features).chunk(2, dim=1)
        return SquashedGaussian(mean, log_std.clamp(-20, 2))


class StateDependentPolicy(NetworkPolicy):
    """A gSDE policy (Raffin et al. 2021), whose noise is the features times a random matrix.

    The matrix is resampled every `gsde.every` steps. Learners use the marginal distribution over that matrix,
    which is Gaussian.
    """

    def __init__(
        self, network: NetworkSpec, spaces: Spaces, style: Style, gsde: GSDE, squashed: bool
    ) -> None:
        if get_choice_counts(spaces.action):
            raise refusal(
                f"needs continuous actions, but the action space is {format_space(spaces.action)}",
                "learner",
                "gsde",
            )
        super().__init__(network, spaces, style)
        self.every, self.squashed, self.noise_shape = gsde.every, squashed, (self.trunk.size, self.width)
        self.noise_log_std = nn.Parameter(torch.full(self.noise_shape, gsde.log_std))

    def noise_process(self, slots: int) -> IndependentNoise:
        return HeldNoise(self.noise, slots, self.every)

    def from_features(self, features: Tensor, parts: Parts) -> Gaussian:
        """Return the marginal distribution.

        As in the paper, the noise backpropagates into the features only if `squashed` (SAC), whose mean is
        clipped so that tanh does not saturate.
        """
        mean = self.head(features)
        scales = features if self.squashed else features.detach()
        log_std = 0.5 * (scales.square() @ (2 * self.noise_log_std).exp() + 1e-6).log()
        return SquashedGaussian(mean.clamp(-2, 2), log_std) if self.squashed else Gaussian(mean, log_std)

    def act(self, parts: Parts, noise: Tensor | None, *, with_log_prob: bool = False) -> PolicyOutput:
        features, memory = self.trunk(parts)
        distribution = self.from_features(features, parts)
        if noise is not None:
            shift = (features.unsqueeze(2) * self.noise_log_std.exp() * noise).sum(1)
            action = distribution._replace(mean=distribution.mean + shift).mode()
        else:
            action = distribution.mode()
        return PolicyOutput(action, memory, distribution.log_prob(action) if with_log_prob else None)


class DeterministicPolicy(NetworkPolicy):
    """A deterministic policy with actions in [-1, 1], which adds Gaussian noise to explore, as in TD3.

    The arguments and exceptions are those of `StochasticPolicy`.

    Attributes:
        noise_std: The noise's standard deviation, a scalar tensor that the learner sets.
        noise_memory: The noise's correlation time in steps, which the learner sets. 0 means independent noise.
    """

    noise_std: Tensor
    noise_memory = 0.0

    def __init__(self, network: NetworkSpec, spaces: Spaces, style: Style) -> None:
        super().__init__(network, spaces, style)
        self.register_buffer("noise_std", torch.zeros(()), persistent=False)

    def noise_process(self, slots: int) -> IndependentNoise:
        if self.noise_memory:
            return OrnsteinUhlenbeckNoise(self.noise, slots, self.noise_memory)
        return super().noise_process(slots)

    def from_features(self, features: Tensor, parts: Parts) -> Gaussian:
        return Gaussian(self.head(features).tanh(), self.noise_std.log())

    def act(self, parts: Parts, noise: Tensor | None, *, with_log_prob: bool = False) -> PolicyOutput:
        return PolicyOutput(super().act(parts, noise).action.clamp(-1, 1), {})


class QPolicy(NetworkPolicy):
    """An epsilon-greedy policy over the Q-values of the legal actions of a Discrete space.

    The first three arguments and the exceptions are those of `StochasticPolicy`.

    Args:
        dueling: Whether to use separate value and advantage heads.
        atoms: The number of quantiles per action, or 1 for a plain Q-value.

    Attributes:
        epsilon: The probability of a random legal action, a scalar tensor that the learner sets.
    """

    epsilon: Tensor

    def __init__(
        self, network: NetworkSpec, spaces: Spaces, style: Style, dueling: bool, atoms: int = 1
    ) -> None:
        super().__init__(
            network,
            spaces,
            style,
            atoms,
            make=partial(DuelingHead, atoms=atoms) if dueling else build_from_spec,
        )
        self.atom_count = atoms
        self.register_buffer("epsilon", torch.zeros(()), persistent=False)

    def forward(self, parts: Parts) -> tuple[Tensor, Tensor]:
        """Return the Q-values, of shape [rows, actions], and the trunk's features."""
        if self.atom_count > 1:
            atoms, features = self.atoms(parts)
            return atoms.mean(1), features
        features, _ = self.trunk(parts)
        return self.head(features), features

    def atoms(self, parts: Parts) -> tuple[Tensor, Tensor]:
        """Return the quantiles, of shape [rows, atoms, actions], and the trunk's features."""
        features, _ = self.trunk(parts)
        return self.head(features).unflatten(1, (self.atom_count, -1)), features

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        """Return uniform noise of shape [rows, 1 + actions]: a value to compare with `epsilon`, then scores."""
        return rng.random((rows, 1 + self.noise_shape[-1]), np.float32)

    def act(self, parts: Parts, noise: Tensor | None, *, with_log_prob: bool = False) -> PolicyOutput:
        scores, _ = self(parts)
        if noise is not None:
            scores = torch.where(noise[:, :1] < self.epsilon, noise[:, 1:], scores)
        return PolicyOutput(apply_mask(scores, parts.get(MASK)).argmax(1, keepdim=True), {})

    def distribution(self, parts: Parts) -> Categorical:
        greedy_action = self.act(parts, None).action
        uniform = apply_mask(
            self.epsilon.new_zeros(len(greedy_action), self.noise_shape[-1]), parts.get(MASK)
        ).softmax(1)
        probabilities = (self.epsilon * uniform).scatter_add(
            1, greedy_action, (1 - self.epsilon).expand_as(greedy_action)
        )
        return Categorical(probabilities.log().clamp(min=MASKED_LOGIT).unsqueeze(1))
