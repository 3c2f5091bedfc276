"""CrossQ (Bhatt et al. 2024): SAC with batch renormalization instead of target networks."""

from dataclasses import replace

import torch
from torch import Tensor

from training.core.registry import implements
from training.data.batches import ReplayBatch
from training.learners.common.context import Context
from training.learners.common.metrics import StepMetrics
from training.learners.common.off_policy import ReplayResult
from training.learners.common.optimizers import minimise
from training.learners.common.soft import SoftLearner, compute_policy_loss
from training.learners.common.twin_critics import compute_regression_loss
from training.ops.arrays import Parts
from training.ops.returns import n_step_return
from training.ops.trees import concatenate
from training.spec import learners as specs


@implements(specs.CrossQ)
class CrossQ(SoftLearner):
    spec: specs.CrossQ

    def __init__(self, spec: specs.CrossQ, context: Context) -> None:
        super().__init__(spec, replace(context, style=replace(context.style, batch_norm=True)))
        self.run_critic_step = context.runner.wrap(self.update_critics)
        self.run_policy_step = context.runner.wrap(self.update_policy)

    def update_critics(self, batch: ReplayBatch) -> ReplayResult:
        """Update the critics on one joint batch of (s, a) and (s', a'), so that batch statistics cover both."""
        assert batch.noise is not None
        _, next_noise = batch.noise.chunk(2, dim=1)  # the first half is for `update_policy`
        with torch.no_grad():
            next_distribution = self.policy.distribution(batch.next_observation)
            next_action, next_log_prob = next_distribution.sample_with_log_prob(next_noise)
        joint_inputs = concatenate([(batch.observation, batch.action), (batch.next_observation, next_action)])
        with self.training_critics:
            outputs = [critic(*joint_inputs) for critic in self.critics]  # (value, features) pairs
        values, next_values = zip(*(value.chunk(2) for value, _ in outputs), strict=True)

        reward, discount = n_step_return(batch.rewards, batch.steps, batch.terminated, self.gamma)
        next_value = torch.stack(next_values).detach().amin(0) - self.temperature * next_log_prob
        features, _ = outputs[0][1].chunk(2)  # the first critic's features of (s, a), for the decoder
        loss, result = compute_regression_loss(
            values, features, self.decoder, batch, reward + discount * next_value
        )
        result.metrics.update(minimise(loss, self.critic_optimizer))
        return result

    def update_policy(self, observation: Parts, noise: Tensor) -> StepMetrics:
        temperature = self.temperature
        with self.training_policy:
            loss, entropy = compute_policy_loss(self.policy, self.value, observation, noise, temperature)
        return self.fit_policy(loss, entropy, self.target_entropy) | {"temperature": temperature}

    def update(self, batch: ReplayBatch) -> ReplayResult:
        assert batch.noise is not None
        result = self.run_critic_step(batch)
        if (self.counters["updates"] + 1) % self.spec.policy_delay == 0:
            result.metrics.update(
                self.run_policy_step(batch.observation, batch.noise[:, : self.policy.width])
            )
        return result
