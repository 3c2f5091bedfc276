"""Deep Q-learning (Mnih et al. 2015), with double targets (van Hasselt et al. 2016) and a dueling head.

With quantiles it is QR-DQN (Dabney et al. 2018).
"""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn
from torch.nn.functional import huber_loss, mse_loss

from training.core.registry import implements
from training.data.batches import ReplayBatch
from training.envs.spaces import MASK, Spaces, format_space
from training.learners.common.context import Context
from training.learners.common.off_policy import OffPolicyLearner, ReplayResult
from training.learners.common.optimizers import Optimizer, minimise
from training.learners.common.reconstruction import add_reconstruction_loss
from training.learners.common.twin_critics import compute_regression_loss
from training.networks.modes import TrainingMode
from training.networks.policies import QPolicy
from training.networks.towers import Reconstruction
from training.ops.arrays import Parts
from training.ops.distributions import apply_mask
from training.ops.returns import n_step_return
from training.spec import learners as specs


def select_next_action(online: QPolicy, values: Tensor, batch: ReplayBatch, *, double: bool) -> Tensor:
    """Return the best legal next action [rows, 1] by the target's `values`, or by `online` if `double`."""
    ranking = online(batch.next_observation)[0] if double else values
    if (legal := batch.next_observation.get(MASK)) is not None:
        # An agent that is waiting for its move at truncation has an empty mask; allow every action then.
        ranking = apply_mask(ranking, legal | ~legal.any(1, keepdim=True))
    return ranking.argmax(1, keepdim=True)


@torch.no_grad()
def compute_td_target(
    online: QPolicy, target: nn.Module, batch: ReplayBatch, gamma: Tensor, *, double: bool
) -> Tensor:
    """Return y = r + gamma * Q'(s', a') [rows], where a' is the greedy next action."""
    values, _ = target(batch.next_observation)
    best = select_next_action(online, values, batch, double=double)
    reward, discount = n_step_return(batch.rewards, batch.steps, batch.terminated, gamma)
    return reward + discount * values.gather(1, best).squeeze(1)


@torch.no_grad()
def compute_quantile_target(
    online: QPolicy, target: Any, batch: ReplayBatch, gamma: Tensor, *, double: bool
) -> Tensor:
    """Return the TD target of each atom, [rows, atoms]."""
    atoms, _ = target.atoms(batch.next_observation)
    best = select_next_action(online, atoms.mean(1), batch, double=double)
    reward, discount = n_step_return(batch.rewards, batch.steps, batch.terminated, gamma)
    return reward[:, None] + discount[:, None] * select_atoms(best, atoms)


def select_atoms(action: Tensor, atoms: Tensor) -> Tensor:
    """Return the atoms [rows, atoms] of `action` [rows, 1], out of `atoms` [rows, atoms, actions]."""
    return atoms.gather(2, action.unsqueeze(1).expand(-1, atoms.shape[1], -1)).squeeze(2)


def compute_q_loss(
    online: QPolicy,
    decoder: Reconstruction | None,
    batch: ReplayBatch,
    target: Tensor,
    distance: Callable[..., Tensor],
) -> tuple[Tensor, ReplayResult]:
    """Return the mean `distance` of Q(s, a) from `target` [rows], with the metrics and TD errors."""
    values, features = online(batch.observation)
    q = values.gather(1, batch.action).squeeze(1)
    value_loss = distance(q, target, reduction="none").dot(batch.weight)
    loss, metrics = add_reconstruction_loss(value_loss, decoder, batch.observation, features, batch.weight)

    errors = (q.detach() - target).abs()
    metrics |= {"value_loss": value_loss.detach(), "q_value": q.detach().mean(), "td_error": errors.mean()}
    return loss, ReplayResult(metrics, errors)


@implements(specs.DQN)
class DQN(OffPolicyLearner):
    spec: specs.DQN
    policy: QPolicy
    steps_per_row = 0.25
    wraps_update = True

    def __init__(self, spec: specs.DQN, context: Context) -> None:
        super().__init__(spec, context)
        style = self.context.style
        self.policy = self.add_network(
            "policy", QPolicy(self.network, self.spaces, style, spec.dueling, spec.quantiles or 1)
        )
        parameters = [*self.policy.parameters(), *self.add_decoder(self.policy.trunk, style)]
        self.optimizer = self.add_optimizer("Q", Optimizer.for_policy(parameters, spec))
        self.target = self.add_target("policy", self.optimizer)
        self.synced_at = 0  # the environment step of the last target update
        self.counters["target_syncs"] = 0
        self.training_mode = TrainingMode(self.policy)
        self.distance = huber_loss if spec.loss == "huber" else mse_loss
        self.gamma = self.schedules.tensor(spec.gamma)
        epsilon = spec.epsilon if context.module.learns else 0.0
        self.schedules.bind_tensor(self.policy.epsilon, epsilon, report_as="epsilon")
        self.tau = self.schedules.tensor(spec.tau)

    @staticmethod
    def get_unsupported_reason(spaces: Spaces) -> str | None:
        if isinstance(spaces.action, Discrete):
            return None
        return f"DQN needs a Discrete action space, but the action space is {format_space(spaces.action)}"

    def step(self, batch: ReplayBatch) -> ReplayResult:
        target = compute_td_target(
            self.policy, self.target.network, batch, self.gamma, double=self.spec.double
        )
        with self.training_mode:
            loss, result = compute_q_loss(self.policy, self.decoder, batch, target, self.distance)
        result.metrics.update(minimise(loss, self.optimizer))
        return result

    def quantile_step(self, batch: ReplayBatch) -> ReplayResult:
        target = compute_quantile_target(
            self.policy, self.target.network, batch, self.gamma, double=self.spec.double
        )
        with self.training_mode:
            atoms, features = self.policy.atoms(batch.observation)
            loss, result = compute_regression_loss(
                [select_atoms(batch.action, atoms)], features, self.decoder, batch, target
            )
        result.metrics.update(minimise(loss, self.optimizer))
        return result

    def update(self, batch: ReplayBatch) -> ReplayResult:
        return self.quantile_step(batch) if self.spec.quantiles else self.step(batch)

    def estimate_return(self, parts: Parts) -> Tensor:
        values, _ = self.policy(parts)
        return values

    def compute_decoder_features(self, batch: ReplayBatch) -> Tensor:
        _, features = self.policy(batch.observation)
        return features

    def finish_iteration(self) -> None:
        step, every = self.schedules.step, self.spec.target_every
        if step // every > self.synced_at // every:  # compares multiples, so the interval never drifts
            if self.spec.tau == 1:
                self.target.sync()
            else:
                self.target.follow(self.tau)
            self.synced_at = step
            self.counters["target_syncs"] += 1

    def state(self) -> dict[str, Any]:
        state = super().state()
        state["counters"]["_synced_at"] = self.synced_at
        return state

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.synced_at = state["counters"]["_synced_at"]
