"""Twin delayed deterministic policy gradient (Fujimoto et al. 2018)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from training.core.registry import implements
from training.data.batches import ReplayBatch
from training.learners.common.context import Context
from training.learners.common.metrics import StepMetrics
from training.learners.common.off_policy import ReplayResult
from training.learners.common.optimizers import minimise
from training.learners.common.twin_critics import TwinCriticLearner, compute_min_value
from training.networks.policies import DeterministicPolicy
from training.networks.towers import ActionCritic
from training.ops.arrays import Parts
from training.ops.returns import n_step_return
from training.spec import learners as specs


class Hyperparameters(NamedTuple):
    gamma: Tensor
    tau: Tensor
    target_noise: Tensor
    target_noise_clip: Tensor


def compute_smoothed_action(target_policy: Any, batch: ReplayBatch, hyper: Hyperparameters) -> Tensor:
    """Return the target policy's next action plus independent clipped noise, [rows, action width]."""
    assert batch.noise is not None
    noise = (hyper.target_noise * batch.noise).clamp(-hyper.target_noise_clip, hyper.target_noise_clip)
    return (target_policy.distribution(batch.next_observation).mode() + noise).clamp(-1, 1)


@torch.no_grad()
def compute_td_target(
    target_policy: Any, target_critics: Any, batch: ReplayBatch, hyper: Hyperparameters
) -> Tensor:
    """Return y = r + gamma * min Q'(s', a') [rows], where a' is the smoothed action."""
    action = compute_smoothed_action(target_policy, batch, hyper)
    reward, discount = n_step_return(batch.rewards, batch.steps, batch.terminated, hyper.gamma)
    return reward + discount * compute_min_value(target_critics, batch.next_observation, action)


def compute_policy_loss(policy: DeterministicPolicy, critic: ActionCritic, observation: Parts) -> Tensor:
    """Return the mean of -Q(s, pi(s))."""
    value, _ = critic(observation, policy.distribution(observation).mode())
    return -value.mean()


@implements(specs.TD3)
class TD3(TwinCriticLearner):
    spec: specs.TD3
    policy: DeterministicPolicy

    def __init__(self, spec: specs.TD3, context: Context) -> None:
        super().__init__(spec, context, DeterministicPolicy)
        self.noise_width = self.policy.width
        self.policy.noise_memory = spec.noise_memory
        self.target_critics = self.add_target("critic", self.critic_optimizer)
        self.target_policy = self.add_target("policy", self.policy_optimizer)
        self.hyper = Hyperparameters(
            gamma=self.schedules.tensor(spec.gamma),
            tau=self.schedules.tensor(spec.tau),
            target_noise=self.schedules.tensor(spec.target_noise),
            target_noise_clip=self.schedules.tensor(spec.target_noise_clip),
        )
        self.schedules.bind_tensor(self.policy.noise_std, spec.noise if context.module.learns else 0.0)
        self.run_critic_step = context.runner.wrap(self.update_critics)
        self.run_policy_step = context.runner.wrap(self.update_policy)

    def update_critics(self, batch: ReplayBatch) -> ReplayResult:
        target = compute_td_target(self.target_policy.network, self.target_critics.network, batch, self.hyper)
        return self.fit_critics(batch, target)

    def update_policy(self, observation: Parts) -> StepMetrics:
        with self.training_policy:
            loss = compute_policy_loss(self.policy, self.critics[0], observation)
        metrics = minimise(loss, self.policy_optimizer)
        self.target_critics.follow(self.hyper.tau)
        self.target_policy.follow(self.hyper.tau)
        return metrics | {"policy_loss": loss.detach()}

    def update(self, batch: ReplayBatch) -> ReplayResult:
        result = self.run_critic_step(batch)
        if (self.counters["updates"] + 1) % self.spec.policy_delay == 0:
            result.metrics.update(self.run_policy_step(batch.observation))
        return result
