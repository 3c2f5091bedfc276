"""An example learner: advantage actor-critic (Mnih et al. 2016), with the same networks and advantages as PPO."""

from typing import Literal

from torch import Tensor

from training.plugins import (
    Context,
    Distribution,
    OnPolicyBatch,
    OnPolicyLearner,
    OnPolicySpec,
    Optimizer,
    Samples,
    TwoOptimizers,
    implements,
    minimise,
    setting,
)


class A2CSpec(OnPolicySpec, TwoOptimizers):
    """Advantage actor-critic."""

    rollout = 8

    type: Literal["a2c"] = "a2c"
    epochs: int = setting(1, "Passes over the rollout buffer per iteration.", ge=1, le=100)


@implements(A2CSpec)
class A2C(OnPolicyLearner):
    def __init__(self, spec: A2CSpec, context: Context) -> None:
        super().__init__(spec, context)
        self.add_optimizer("policy", Optimizer.for_policy(self.policy.parameters(), spec))
        self.add_optimizer("critic", Optimizer.for_critic(self.critic.parameters(), spec))
        self.run_step = context.runner.wrap(self.step)

    def step(self, batch: OnPolicyBatch) -> dict[str, Tensor]:
        """Take one gradient step. `.dot(batch.weight)` is the mean over the rows that are not padding."""
        policy = self.policy.distribution(batch.observation)
        objective = policy.log_prob(batch.action) * batch.advantage + self.entropy_weight * policy.entropy()
        policy_loss = -objective.dot(batch.weight)
        with self.training_critic:
            value_loss = (self.value(batch.observation) - batch.value_target).square().dot(batch.weight)
        norms = minimise(policy_loss + value_loss, *self.optimizers.values())
        return norms | {"policy_loss": policy_loss.detach(), "value_loss": value_loss.detach()}

    def improve(self, samples: Samples, old: Distribution, measure: bool) -> None:
        for batch in self.minibatches(samples):
            self.record(self.run_step(batch))
        if measure:
            self.measure(samples, old)
