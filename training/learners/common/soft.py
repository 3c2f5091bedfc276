"""The base class of SAC and CrossQ: a maximum-entropy policy with a tuned temperature."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from training.envs.spaces import get_choice_counts
from training.learners.common.context import Context
from training.learners.common.metrics import StepMetrics
from training.learners.common.optimizers import Optimizer, minimise
from training.learners.common.twin_critics import TwinCriticLearner
from training.networks.policies import SquashedPolicy, StateDependentPolicy, StochasticPolicy
from training.ops.arrays import Parts
from training.spec import learners as specs


def compute_policy_loss(
    policy: Any,
    value: Callable[[Parts, Tensor], Tensor],
    observation: Parts,
    noise: Tensor,
    temperature: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the mean of temperature * log pi(a | s) - Q(s, a), with a ~ pi(s) reparameterized, and the entropy."""
    action, log_prob = policy.distribution(observation).sample_with_log_prob(noise)
    return (temperature * log_prob - value(observation, action)).mean(), -log_prob.detach().mean()


class Temperature(nn.Module):
    def __init__(self, start: float) -> None:
        super().__init__()
        self.log_temperature = nn.Parameter(torch.full((1,), math.log(start)))


class SoftLearner(TwinCriticLearner):
    def __init__(self, spec: Any, context: Context) -> None:
        if spec.gsde:
            policy: Any = partial(StateDependentPolicy, gsde=spec.gsde, squashed=True)
        else:
            policy = (
                StochasticPolicy if get_choice_counts(context.pipelines.spaces.action) else SquashedPolicy
            )
        super().__init__(spec, context, policy)
        # Half of the noise samples the current action, and half the next action.
        self.noise_width = 0 if self.policy.sizes else 2 * self.policy.width
        self.gamma = self.schedules.tensor(spec.gamma)
        self.target_entropy = self.schedules.tensor(
            -self.policy.width if spec.target_entropy is None else spec.target_entropy
        )
        self.log_temperature = self.add_network("temperature", Temperature(spec.temperature)).log_temperature
        lr = spec.lr if spec.tune_temperature else 0.0
        self.temperature_optimizer = self.add_optimizer(
            "temperature", Optimizer([self.log_temperature], specs.Adam(), lr, clip=0, suffix="_temperature")
        )

    @property
    def temperature(self) -> Tensor:
        return self.log_temperature.detach().exp().squeeze()

    def fit_policy(self, loss: Tensor, entropy: Tensor, target_entropy: Tensor) -> StepMetrics:
        metrics = minimise(loss, self.policy_optimizer)
        # The temperature's loss is log(temperature) * (entropy - target), and this is its gradient.
        self.temperature_optimizer.step([entropy - target_entropy])
        return metrics | {"policy_loss": loss.detach(), "entropy": entropy}
