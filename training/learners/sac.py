"""Soft actor-critic with a tuned temperature (Haarnoja et al. 2018).

With quantiles it is TQC (Kuznetsov et al. 2020). Over discrete actions it takes expectations (Christodoulou 2019).
"""

from typing import Any

import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from training.core.errors import refusal
from training.core.registry import implements
from training.data.batches import ReplayBatch
from training.envs.spaces import MASK, Spaces, format_space, get_choice_counts
from training.learners.common.context import Context
from training.learners.common.off_policy import ReplayResult
from training.learners.common.soft import SoftLearner, compute_policy_loss
from training.learners.common.twin_critics import compute_min_value
from training.ops.arrays import Parts
from training.ops.quantiles import truncate_atoms
from training.ops.returns import n_step_return
from training.spec import learners as specs

DISCRETE_ENTROPY = 0.3  # the default target, as a fraction of the uniform distribution's entropy


@torch.no_grad()
def compute_soft_target(
    policy: Any, target_critics: Any, batch: ReplayBatch, noise: Tensor, temperature: Tensor, gamma: Tensor
) -> Tensor:
    """Return y = r + gamma * (min Q'(s', a') - temperature * log pi(a' | s')) [rows], with a' ~ pi(s')."""
    action, log_prob = policy.distribution(batch.next_observation).sample_with_log_prob(noise)
    next_value = compute_min_value(target_critics, batch.next_observation, action) - temperature * log_prob
    reward, discount = n_step_return(batch.rewards, batch.steps, batch.terminated, gamma)
    return reward + discount * next_value


@torch.no_grad()
def compute_quantile_target(
    policy: Any,
    target_critics: Any,
    batch: ReplayBatch,
    noise: Tensor,
    temperature: Tensor,
    gamma: Tensor,
    dropped: int,
) -> Tensor:
    """Return the soft target [rows, atoms] of each atom that remains after truncation, which replaces the minimum."""
    action, log_prob = policy.distribution(batch.next_observation).sample_with_log_prob(noise)
    atoms = truncate_atoms([critic(batch.next_observation, action)[0] for critic in target_critics], dropped)
    reward, discount = n_step_return(batch.rewards, batch.steps, batch.terminated, gamma)
    return reward[:, None] + discount[:, None] * (atoms - temperature * log_prob[:, None])


def compute_discrete_value(
    policy: Any, critics: Any, observation: Parts, temperature: Tensor
) -> tuple[Tensor, Tensor]:
    """Return V(s) = sum_a pi(a | s) * min Q(s, a) + temperature * entropy, and the entropy. Each is [rows]."""
    distribution = policy.distribution(observation)
    with torch.no_grad():
        values = torch.stack([critic.compute_all_values(observation)[0] for critic in critics]).amin(0)
    entropy = distribution.entropy()
    return (distribution.logits[:, 0].softmax(1) * values).sum(1) + temperature * entropy, entropy


@implements(specs.SAC)
class SAC(SoftLearner):
    spec: specs.SAC
    wraps_update = True

    def __init__(self, spec: specs.SAC, context: Context) -> None:
        discrete = isinstance(context.pipelines.spaces.action, Discrete)
        if discrete and spec.quantiles:
            raise refusal(
                "needs continuous actions; for a Discrete action space, use dqn with quantiles",
                "learner",
                "quantiles",
            )
        super().__init__(spec, context)
        self.target_critics = self.add_target("critic", self.critic_optimizer)
        self.tau = self.schedules.tensor(spec.tau)

    @staticmethod
    def get_unsupported_reason(spaces: Spaces) -> str | None:
        if isinstance(spaces.action, Discrete):
            return None
        if get_choice_counts(spaces.action):
            return f"needs continuous actions or a Discrete space, not {format_space(spaces.action)}"
        return SoftLearner.get_unsupported_reason(spaces)

    def step(self, batch: ReplayBatch) -> ReplayResult:
        assert batch.noise is not None
        noise, next_noise = batch.noise.chunk(2, dim=1)
        temperature = self.temperature

        arguments = self.policy, self.target_critics.network, batch, next_noise, temperature, self.gamma
        target = (
            compute_quantile_target(*arguments, self.spec.drop_quantiles)
            if self.spec.quantiles
            else compute_soft_target(*arguments)
        )
        metrics, td_errors = self.fit_critics(batch, target)

        with self.training_policy:
            loss, entropy = compute_policy_loss(
                self.policy, self.value, batch.observation, noise, temperature
            )
        metrics |= self.fit_policy(loss, entropy, self.target_entropy)
        self.target_critics.follow(self.tau)
        return ReplayResult(metrics | {"temperature": temperature}, td_errors)

    def discrete_step(self, batch: ReplayBatch) -> ReplayResult:
        temperature = self.temperature

        with torch.no_grad():
            value, _ = compute_discrete_value(
                self.policy, self.target_critics.network, batch.next_observation, temperature
            )
        reward, discount = n_step_return(batch.rewards, batch.steps, batch.terminated, self.gamma)
        metrics, td_errors = self.fit_critics(batch, reward + discount * value)

        with self.training_policy:
            value, entropy = compute_discrete_value(self.policy, self.critics, batch.observation, temperature)
        metrics |= self.fit_policy(
            -value.mean(), entropy.detach().mean(), self._compute_target_entropy(batch)
        )
        self.target_critics.follow(self.tau)
        return ReplayResult(metrics | {"temperature": temperature}, td_errors)

    def _compute_target_entropy(self, batch: ReplayBatch) -> Tensor:
        """Return the target entropy, at most that of the uniform distribution over the legal actions.

        With action masks a fixed target could be unreachable, and the temperature would diverge.
        """
        legal_action_count = batch.weight.new_full(batch.weight.shape, self.policy.noise_shape[-1])
        if (legal := batch.observation.get(MASK)) is not None:
            legal_action_count = legal.sum(1).clamp(min=1)
        uniform_entropy = legal_action_count.log().mean()
        return (
            DISCRETE_ENTROPY * uniform_entropy
            if self.spec.target_entropy is None
            else self.target_entropy.minimum(uniform_entropy)
        )

    def update(self, batch: ReplayBatch) -> ReplayResult:
        return self.discrete_step(batch) if self.policy.sizes else self.step(batch)
