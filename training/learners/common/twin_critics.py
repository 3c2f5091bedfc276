"""The base class of SAC, CrossQ and TD3: action-value critics, usually two, that regress on one target."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from training.data.batches import ReplayBatch
from training.envs.spaces import Spaces, format_space, get_bounded_mask
from training.learners.common.context import Context
from training.learners.common.off_policy import OffPolicyLearner, ReplayResult
from training.learners.common.optimizers import Optimizer, minimise
from training.learners.common.reconstruction import add_reconstruction_loss
from training.networks.modes import TrainingMode
from training.networks.policies import NetworkPolicy
from training.networks.towers import ActionCritic, DiscreteActionCritic, Reconstruction
from training.ops.arrays import Parts
from training.ops.losses import compute_squared_error
from training.ops.quantiles import (
    compute_percentile_metrics,
    compute_quantile_loss,
    compute_quantile_midpoints,
)


def compute_min_value(critics: Any, observation: Parts, action: Tensor) -> Tensor:
    """Return the minimum of the critics' values, [rows]."""
    return reduce(torch.minimum, (critic(observation, action)[0] for critic in critics))


def compute_regression_loss(
    values: Sequence[Tensor],
    features: Tensor,
    decoder: Reconstruction | None,
    batch: ReplayBatch,
    target: Tensor,
) -> tuple[Tensor, ReplayResult]:
    """Return the critics' mean squared error against `target` [rows], with the metrics and TD errors.

    If `target` is [rows, atoms], `values` are quantiles and get the quantile loss. `features` are for the decoder.
    """
    metrics = {}
    if target.dim() == 1:
        losses = [compute_squared_error(value, target, batch.weight) for value in values]
    else:
        fractions = compute_quantile_midpoints(values[0].shape[1], target.device)
        losses = [compute_quantile_loss(atoms, fractions, target).dot(batch.weight) for atoms in values]
        metrics = compute_percentile_metrics(values[0])
        values, target = [atoms.mean(1) for atoms in values], target.mean(1)
    value_loss = reduce(torch.add, losses) / len(losses)
    loss, decoder_metrics = add_reconstruction_loss(
        value_loss, decoder, batch.observation, features, batch.weight
    )

    errors = reduce(torch.add, ((value.detach() - target).abs() for value in values)) / len(values)
    metrics |= {
        "value_loss": value_loss.detach(),
        "q_value": values[0].detach().mean(),
        "td_error": errors.mean(),
    }
    return loss, ReplayResult(metrics | decoder_metrics, errors)


def compute_critic_loss(
    critics: Any, decoder: Reconstruction | None, batch: ReplayBatch, target: Tensor
) -> tuple[Tensor, ReplayResult]:
    values, features = zip(*(critic(batch.observation, batch.action) for critic in critics), strict=True)
    return compute_regression_loss(values, features[0], decoder, batch, target)


class TwinCriticLearner(OffPolicyLearner):
    """Continuous actions are in [-1, 1] throughout. The decoder, if any, reads the first critic's encoder."""

    policy: NetworkPolicy

    def __init__(self, spec: Any, context: Context, policy: Any) -> None:
        super().__init__(spec, context)
        style = self.context.style
        self.policy = self.add_network("policy", policy(self.network, self.spaces, style))
        self.atoms = getattr(spec, "quantiles", None) or 1
        critics = [
            DiscreteActionCritic(self.network, self.spaces, style)
            if self.policy.sizes
            else ActionCritic(self.network, self.spaces, self.policy.width, style, self.atoms)
            for _ in range(spec.critics)
        ]
        self.critics = self.add_network("critic", nn.ModuleList(critics))
        parameters = [*self.critics.parameters(), *self.add_decoder(self.critics[0].trunk, style)]
        self.policy_optimizer = self.add_optimizer(
            "policy", Optimizer.for_policy(self.policy.parameters(), spec)
        )
        self.critic_optimizer = self.add_optimizer("critic", Optimizer.for_critic(parameters, spec))
        self.training_policy, self.training_critics = TrainingMode(self.policy), TrainingMode(self.critics)

    @staticmethod
    def get_unsupported_reason(spaces: Spaces) -> str | None:
        if not isinstance(spaces.action, Box):
            return f"needs continuous actions, but the action space is {format_space(spaces.action)}"
        if not get_bounded_mask(spaces.action).all():
            return "needs finite action bounds, but this Box is unbounded; PPO and TRPO support unbounded actions"
        return None

    def fit_critics(self, batch: ReplayBatch, target: Tensor) -> ReplayResult:
        """Take one gradient step of the critics toward `target`."""
        with self.training_critics:
            loss, result = compute_critic_loss(self.critics, self.decoder, batch, target)
        result.metrics.update(minimise(loss, self.critic_optimizer))
        return result

    def value(self, observation: Parts, action: Tensor) -> Tensor:
        """Return the value that the policy maximizes, [rows]: the critics' minimum, or the mean of all quantiles."""
        if self.atoms == 1:
            return compute_min_value(self.critics, observation, action)
        return torch.cat([critic(observation, action)[0] for critic in self.critics], dim=1).mean(1)

    def estimate_return(self, parts: Parts) -> Tensor:
        return self.value(parts, self.policy.act(parts, None).action)

    def compute_decoder_features(self, batch: ReplayBatch) -> Tensor:
        _, features = self.critics[0](batch.observation, batch.action)
        return features
