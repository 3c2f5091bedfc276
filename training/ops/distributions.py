"""Action distributions over a batch of rows. Noise is an argument, so that sampling is a pure function."""

import math
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

MASKED_LOGIT = -1e9  # a logit of probability zero; unlike -inf it keeps 0 * log(0) and its gradient finite
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Distribution(Protocol):
    """An action distribution for each of a batch's rows.

    An implementation must be a named tuple of tensors, so that it can be part of a batch.
    """

    def per_row(self) -> Self:
        """Return the same distribution with each tensor expanded to [rows, ...]."""

    def sample(self, noise: Tensor) -> Tensor:
        """Return actions of [rows, width] as a pure function of `noise`, which is [rows, *policy.noise_shape]."""

    def mode(self) -> Tensor:
        """Return the deterministic actions, as [rows, width]."""

    def log_prob(self, action: Tensor) -> Tensor:
        """Return the log-probability of `action`, which is [rows, width], as [rows]."""

    def entropy(self) -> Tensor:
        """Return the entropy in nats, as [rows]."""

    def kl(self, other: Self) -> Tensor:
        """Return KL(self || other), as [rows]."""


def apply_mask(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Return `scores` with `MASKED_LOGIT` where the boolean `mask` is false, or unchanged if `mask` is None."""
    return scores if mask is None else torch.where(mask, scores, MASKED_LOGIT)


class Categorical(NamedTuple):
    """Independent categorical distributions. Logits are [rows, factors, choices], and actions [rows, factors]."""

    logits: Tensor

    def per_row(self) -> Self:
        return self

    def sample(self, noise: Tensor) -> Tensor:
        """`noise` is standard Gumbel."""
        return (self.logits + noise).argmax(-1)

    def mode(self) -> Tensor:
        return self.logits.argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.logits.log_softmax(-1).gather(-1, action.unsqueeze(-1)).sum((1, 2))

    def entropy(self) -> Tensor:
        log_p = self.logits.log_softmax(-1)
        return -(log_p.exp() * log_p).sum((1, 2))

    def kl(self, other: Self) -> Tensor:
        log_p = self.logits.log_softmax(-1)
        return (log_p.exp() * (log_p - other.logits.log_softmax(-1))).sum((1, 2))


class Gaussian(NamedTuple):
    """A diagonal Gaussian. `mean` is [rows, size], and `log_std` broadcasts against it."""

    mean: Tensor
    log_std: Tensor

    def per_row(self) -> Self:
        return self._replace(log_std=self.log_std.expand_as(self.mean))

    def sample(self, noise: Tensor) -> Tensor:
        """`noise` is standard normal."""
        return torch.addcmul(self.mean, self.log_std.exp(), noise)

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, action: Tensor) -> Tensor:
        return self._compute_log_density((action - self.mean) / self.log_std.exp())

    def _compute_log_density(self, noise: Tensor) -> Tensor:
        return torch.addcmul(-_LOG_SQRT_2PI - self.log_std, noise, noise, value=-0.5).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + _LOG_SQRT_2PI).expand_as(self.mean).sum(-1)

    def kl(self, other: Self) -> Tensor:
        log_ratio, scaled_difference = (
            self.log_std - other.log_std,
            (self.mean - other.mean) / other.log_std.exp(),
        )
        return (0.5 * ((2 * log_ratio).expm1() + scaled_difference.square()) - log_ratio).sum(-1)


class SquashedGaussian(Gaussian):
    """tanh of a Gaussian (Haarnoja et al. 2018). tanh is one-to-one, so the KL is the Gaussians'.

    The inherited `log_prob` and `entropy` are those before the squashing.
    """

    def sample(self, noise: Tensor) -> Tensor:
        return super().sample(noise).tanh()

    def mode(self) -> Tensor:
        return self.mean.tanh()

    def sample_with_log_prob(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return a sample of [rows, size] and its log-probability of [rows].

        log(1 - tanh(u)^2) is computed as 2 (log 2 - u - softplus(-2u)), which does not saturate.
        """
        unsquashed = super().sample(noise)
        log_derivative = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))
        return unsquashed.tanh(), self._compute_log_density(noise) - log_derivative.sum(-1)
