"""Proximal policy optimization (Schulman et al. 2017). `ops.returns` computes the advantages."""

from typing import NamedTuple

import torch
from torch import Tensor

from training.core.registry import implements
from training.data.batches import OnPolicyBatch
from training.data.samples import Samples
from training.learners.common.context import Context
from training.learners.common.metrics import StepMetrics
from training.learners.common.on_policy import OnPolicyLearner
from training.learners.common.optimizers import Optimizer, minimise
from training.learners.common.reconstruction import add_reconstruction_loss
from training.networks.policies import StochasticPolicy
from training.networks.towers import Critic, Reconstruction
from training.ops import collectives
from training.ops.distributions import Distribution
from training.ops.losses import compute_squared_error
from training.spec import learners as specs
from training.spec.scalars import get_schedule_max


class Hyperparameters(NamedTuple):
    """The loss's hyperparameters as scalar tensors. A term whose weight is None is omitted."""

    clip: Tensor
    entropy_weight: Tensor | None
    kl_weight: Tensor | None
    value_weight: Tensor  # read only if the critic shares the policy's encoder
    value_clip: Tensor | None = None


def compute_clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: Tensor) -> Tensor:
    """Return min(r A, clip(r, 1 - c, 1 + c) A), equation 7. `ratio`, `advantage` and the result are [rows]."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def compute_mean_kl(new: Distribution, batch: OnPolicyBatch) -> Tensor:
    """Return the mean KL(old || new)."""
    assert batch.old_policy is not None
    return batch.old_policy.kl(new).dot(batch.weight)


def compute_critic_loss(value: Tensor, batch: OnPolicyBatch, clip: Tensor | None) -> Tensor:
    """Return the mean squared error. A value that has moved further than `clip` gets no gradient."""
    if clip is not None and batch.old_value is not None:
        value = batch.old_value + (value - batch.old_value).clamp(-clip, clip)
    return compute_squared_error(value, batch.value_target, batch.weight)


def compute_ppo_loss(
    policy: StochasticPolicy,
    critic: Critic,
    decoder: Reconstruction | None,
    batch: OnPolicyBatch,
    hyper: Hyperparameters,
) -> tuple[Tensor, StepMetrics]:
    """Return the negative of equation 9 with the KL penalty of equation 8, and its metrics.

    `.dot(batch.weight)` is the mean over the rows.
    """
    features, _ = policy.trunk(batch.observation)
    new = policy.from_features(features, batch.observation)
    ratio = (new.log_prob(batch.action) - batch.log_prob).exp()
    loss = policy_loss = -compute_clipped_surrogate(ratio, batch.advantage, hyper.clip).dot(batch.weight)
    if hyper.entropy_weight is not None:
        loss = loss - hyper.entropy_weight * new.entropy().dot(batch.weight)
    if hyper.kl_weight is not None:
        loss = loss + hyper.kl_weight * compute_mean_kl(new, batch)
    loss, metrics = add_reconstruction_loss(loss, decoder, batch.observation, features, batch.weight)

    if critic.trunk is None:
        value_loss = compute_critic_loss(critic(features), batch, hyper.value_clip)
        loss = loss + hyper.value_weight * value_loss
    else:
        critic_features, _ = critic.trunk(batch.observation)
        value_loss = compute_critic_loss(critic(critic_features), batch, hyper.value_clip)
        loss = loss + value_loss
    return loss, metrics | {"policy_loss": policy_loss.detach(), "value_loss": value_loss.detach()}


def adapt_kl_weight(weight: float, kl: float, target: float) -> float:
    """Return the KL penalty's next weight by the rule of section 4, clamped to [1e-6, 1e6]."""
    if kl > 1.5 * target:
        weight *= 2
    elif kl < target / 1.5:
        weight /= 2
    return min(max(weight, 1e-6), 1e6)


@implements(specs.PPO)
class PPO(OnPolicyLearner):
    spec: specs.PPO
    wraps_rollout_passes = True

    def __init__(self, spec: specs.PPO, context: Context) -> None:
        super().__init__(spec, context)
        policy = [*self.policy.parameters(), *self.add_decoder(self.policy.trunk, context.style)]
        critic = [*self.critic.parameters()]
        if self.network.shared:
            optimizers = {"shared": Optimizer.for_policy(policy + critic, spec)}
        else:
            optimizers = {
                "policy": Optimizer.for_policy(policy, spec),
                "critic": Optimizer.for_critic(critic, spec),
            }
        self.step_optimizers = [self.add_optimizer(name, optimizer) for name, optimizer in optimizers.items()]
        self.hyper = Hyperparameters(
            clip=self.schedules.tensor(spec.clip),
            entropy_weight=self.entropy_weight if get_schedule_max(spec.entropy) else None,
            kl_weight=self.schedules.tensor(spec.kl_penalty.coefficient) if spec.kl_penalty else None,
            value_weight=self.schedules.tensor(spec.value_weight),
            value_clip=None if spec.value_clip is None else self.schedules.tensor(spec.value_clip),
        )
        if spec.kl_penalty:
            self.counters["kl_coefficient"] = spec.kl_penalty.coefficient
        self.kl_limit = spec.target_kl or (spec.kl_penalty and spec.kl_penalty.target)
        self.run_epochs = self.create_update_loop(self.step)
        self.run_step = context.runner.wrap(self.step)
        self.run_kl = context.runner.wrap(self.compute_kl)
        if type(self) is PPO and not self.kl_limit:
            self.minibatch_step = self.step

    def step(self, batch: OnPolicyBatch) -> StepMetrics:
        with self.training_critic:
            loss, metrics = compute_ppo_loss(self.policy, self.critic, self.decoder, batch, self.hyper)
        return minimise(loss, *self.step_optimizers) | metrics

    @torch.no_grad()
    def compute_kl(self, batch: OnPolicyBatch) -> Tensor:
        return compute_mean_kl(self.policy.distribution(batch.observation), batch)

    def extend_batch(self, batch: OnPolicyBatch, value: Tensor, old: Distribution) -> OnPolicyBatch:
        return batch._replace(
            old_policy=old if self.kl_limit else None,
            old_value=None if self.hyper.value_clip is None else value,
        )

    def compare_policies(self, batch: OnPolicyBatch, old: Distribution) -> tuple[StepMetrics, Tensor]:
        metrics, ratio = super().compare_policies(batch, old)
        is_clipped = (ratio - 1).abs() > self.hyper.clip
        return metrics | {"clip_fraction": is_clipped.float().dot(batch.weight)}, ratio

    def improve(self, samples: Samples, old: Distribution, measure: bool) -> None:
        target_kl, penalty = self.spec.target_kl, self.spec.kl_penalty
        if self.kl_limit:
            self.metrics.note(kl_limit=self.kl_limit)
        if self.hyper.kl_weight is not None:
            self.hyper.kl_weight.fill_(self.counters["kl_coefficient"])

        if target_kl:
            for batch in self.minibatches(samples):
                if collectives.all_reduce_mean(self.run_kl(batch)) > target_kl:
                    break
                self.record(self.run_step(batch))
        else:
            self.run_epochs(samples)

        if measure or penalty:
            kl, _ = self.measure(samples, old, decoded=self.policy.trunk)
        if penalty:
            self.counters["kl_coefficient"] = adapt_kl_weight(
                self.counters["kl_coefficient"], kl, penalty.target
            )
