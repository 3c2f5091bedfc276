"""Trust region policy optimization (Schulman et al. 2015). `ops.trust_region` implements its appendix C."""

from typing import Any

from torch import Tensor

from training.accel.backends import allow_double_backward
from training.accel.flat_parameters import FlatParameters
from training.core.registry import implements
from training.data.batches import OnPolicyBatch
from training.data.samples import Samples
from training.learners.common.context import Context
from training.learners.common.metrics import StepMetrics
from training.learners.common.on_policy import OnPolicyLearner
from training.learners.common.optimizers import Optimizer, minimise
from training.learners.common.reconstruction import add_reconstruction_loss
from training.networks.towers import Reconstruction
from training.ops.distributions import Distribution
from training.ops.losses import compute_squared_error
from training.ops.trust_region import TrustRegionResult, apply_trust_region_step
from training.spec import learners as specs


def compute_surrogate(new: Distribution, batch: OnPolicyBatch, entropy_weight: Tensor) -> Tensor:
    """Return the mean of pi(a | s) / pi_old(a | s) * A, equation 14, with an entropy bonus."""
    ratio = (new.log_prob(batch.action) - batch.log_prob).exp()
    return (ratio * batch.advantage + entropy_weight * new.entropy()).dot(batch.weight)


def compute_critic_loss(
    critic: Any, decoder: Reconstruction | None, batch: OnPolicyBatch
) -> tuple[Tensor, StepMetrics]:
    features, _ = critic.trunk(batch.observation)
    value_loss = compute_squared_error(critic(features), batch.value_target, batch.weight)
    loss, metrics = add_reconstruction_loss(value_loss, decoder, batch.observation, features, batch.weight)
    return loss, {"value_loss": value_loss.detach()} | metrics


@implements(specs.TRPO)
class TRPO(OnPolicyLearner):
    """Takes one trust-region step of the policy per rollout, and then trains the critic on minibatches.

    The reconstruction decoder, if any, is attached to the critic's encoder, because only the trust-region step may
    change the policy.
    """

    spec: specs.TRPO

    def __init__(self, spec: specs.TRPO, context: Context) -> None:
        super().__init__(spec, context)
        # Not an `Optimizer`, but listed in `optimizers` so that the model description shows what updates the policy.
        self._policy_parameters = self.optimizers["trust region"] = FlatParameters(self.policy.parameters())
        critic_parameters = [*self.critic.parameters(), *self.add_decoder(self.critic_trunk, context.style)]
        self.critic_optimizer = self.add_optimizer("critic", Optimizer.for_critic(critic_parameters, spec))
        self.counters |= {"refused_steps": 0, "skipped_steps": 0}
        self.fit_critic = self.create_update_loop(self.update_critic)

    def update_policy(self, batch: OnPolicyBatch, old: Distribution) -> TrustRegionResult:
        """Maximize the surrogate objective, subject to a mean KL(old || new) of at most `max_kl`."""
        with allow_double_backward(recurrent=bool(self.network.memory)):
            return apply_trust_region_step(
                self._policy_parameters.parameters,
                self._policy_parameters.vector,
                forward=lambda: self.policy.distribution(batch.observation).per_row(),
                objective=lambda new: compute_surrogate(new, batch, self.entropy_weight),
                kl=lambda new: old.kl(new).dot(batch.weight),
                limits=self.spec,
                heartbeat=self.context.runner.heartbeat,
            )

    def update_critic(self, batch: OnPolicyBatch) -> StepMetrics:
        with self.training_critic:
            loss, metrics = compute_critic_loss(self.critic, self.decoder, batch)
        return minimise(loss, self.critic_optimizer) | metrics

    def improve(self, samples: Samples, old: Distribution, measure: bool) -> None:
        self._log_policy_step(self.update_policy(samples.batch, old))
        self.fit_critic(samples)
        if measure:
            self.measure(samples, old, decoded=self.critic_trunk)

    def _log_policy_step(self, outcome: TrustRegionResult) -> None:
        if outcome.result != "taken":
            self.counters[f"{outcome.result}_steps"] += 1
        self.metrics.note(
            policy_loss=-outcome.objective,
            grad_norm=outcome.grad_norm,
            backtracks=outcome.backtracks,
            cg_iterations=outcome.cg_iterations,
            cg_residual=outcome.cg_residual,
            kl_limit=self.spec.max_kl * self.spec.kl_slack,
        )
