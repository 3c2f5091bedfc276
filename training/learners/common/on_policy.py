"""The base class of on-policy learners."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from training.core.errors import InputError, RunError
from training.data.batches import OnPolicyBatch, to_tensor, to_tensors
from training.data.columns import Experience
from training.data.samples import Samples, Sequences, iter_chunks
from training.learners.common.base import Learner
from training.learners.common.context import Context
from training.learners.common.metrics import StepMetrics
from training.learners.common.reconstruction import make_reconstruction_images
from training.networks.modes import TrainingMode, get_plugin_buffers
from training.networks.policies import PolicyOutput, StateDependentPolicy, StochasticPolicy
from training.networks.towers import Critic, Trunk, count_activations
from training.ops import collectives
from training.ops.arrays import Parts
from training.ops.distributions import Distribution
from training.ops.losses import compute_explained_variance, standardize_values
from training.ops.returns import Trajectories, compute_advantages
from training.ops.trees import concatenate

_MAX_CHUNK_ACTIVATIONS = 2**26  # per chunk of a forward pass without gradients
_MAX_WRAPPED_ACTIVATIONS = 2**21
_COLUMNS = ("action", "reward", "terminated", "truncated", "valid")


class RolloutTensors(NamedTuple):
    """An `Experience` as tensors of fixed shapes, [time, slots, ...]."""

    observation: Parts  # one row longer
    action: Tensor
    log_prob: Tensor | None
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: Tensor
    final_value: Tensor


class Targets(NamedTuple):
    batch: OnPolicyBatch
    value: Tensor
    old_policy: Distribution
    explained_variance: Tensor


class OnPolicyLearner(Learner):
    """Provides a stochastic `policy`, a `critic`, and advantages for each iteration's rollout.

    A subclass adds its optimizers and implements `improve`. `spec` must be an `OnPolicySpec`. The policy stays in eval
    mode during updates, because the probability ratio and the KL compare it with the behavior policy.
    """

    policy: StochasticPolicy
    # Set if `value`, `estimate_advantages` and `distribution` meet the conditions of `Runner.wrap`.
    wraps_rollout_passes = False
    # The gradient step, if `improve` does nothing but run it on every minibatch and measure.
    minibatch_step: Callable[[OnPolicyBatch], StepMetrics] | None = None

    def __init__(self, spec: Any, context: Context) -> None:
        super().__init__(spec, context)
        policy = (
            partial(StateDependentPolicy, gsde=spec.gsde, squashed=False) if spec.gsde else StochasticPolicy
        )
        self.policy = self.add_network("policy", policy(self.network, self.spaces, context.style))
        shared = self.policy.trunk if self.network.shared else None
        self.critic = self.add_network("critic", Critic(self.network, self.spaces, context.style, shared))
        self.critic_trunk = shared or self.critic.trunk
        self.training_critic = TrainingMode(self.critic)
        self.gamma = self.schedules.tensor(spec.gamma)
        self.gae_lambda = self.schedules.tensor(spec.gae_lambda)
        self.entropy_weight = self.schedules.tensor(spec.entropy)
        self._max_chunk_rows = max(1, _MAX_CHUNK_ACTIVATIONS // max(count_activations(self.networks), 1))
        # All minibatches have one size: 65 rows with `minibatch` 64 give two minibatches of 33.
        capacity = max(context.rollout_length * self.spaces.slots, 1)
        self.rows_per_step = math.ceil(
            capacity / math.ceil(capacity * collectives.get_world_size() / spec.minibatch)
        )
        self.steps_per_row = spec.epochs / self.rows_per_step

    def improve(self, samples: Samples, old: Distribution, measure: bool) -> None:
        """Update the networks on one rollout.

        Args:
            samples: The rollout's rows, with advantages and value targets.
            old: The policy's distribution for each row before the update.
            measure: Whether a report follows, so that `self.measure` should be called.
        """
        raise NotImplementedError

    @property
    def state_sizes(self) -> dict[str, int]:
        return self.policy.state_sizes | self.critic_trunk.state_sizes

    def act(self, parts: Parts, noise: Tensor, weights_may_lag: bool) -> PolicyOutput:
        output = self.policy.act(parts, noise, with_log_prob=weights_may_lag)
        if self.network.memory and not self.network.shared:
            _, critic_memory = self.critic_trunk(parts)
            return output._replace(memory=output.memory | critic_memory)
        return output

    def learn(self, experience: Experience, measure: bool) -> None:
        if all(collectives.all_gather_object(experience.valid.any())):
            with self.seeded():
                samples, old = self.prepare(experience)
                self.policy_version += 1
                self.improve(samples, old, measure)
                self._update_statistics(experience)

    def value(self, observation: Parts) -> Tensor:
        """Return the critic's values [rows] for `observation`, which has a tensor [rows, ...] per key."""
        features, _ = self.critic_trunk(observation)
        return self.critic(features)

    def estimate_return(self, parts: Parts) -> Tensor:
        if self.spec.central_critic or (self.network.memory and not self.network.shared):
            raise InputError(
                "the critic needs the global state or its own recurrent state, which a loaded policy lacks"
            )
        return self.value(parts)

    def estimate_advantages(self, trajectories: Trajectories) -> Tensor:
        """Return the generalized advantage estimates, [time, slots]."""
        return compute_advantages(trajectories, self.gamma, self.gae_lambda)

    def minibatches(self, samples: Samples) -> Iterator[OnPolicyBatch]:
        """Yield the shuffled minibatches of all `spec.epochs` epochs. They have one shape; padding has weight 0."""
        for _ in range(self.spec.epochs):
            yield from samples.minibatches(self.rows_per_step, self.rng)

    def create_update_loop(self, step: Callable[[OnPolicyBatch], StepMetrics]) -> Callable[[Samples], None]:
        """Return a function that runs `step` on every minibatch of every epoch, and records its metrics.

        `step` must meet the conditions of `Runner.wrap`.
        """
        run_steps = self.context.runner.scan(lambda _, batch: (None, step(batch)))

        def run_epochs(samples: Samples) -> None:
            for batches in samples.stack_minibatches(self.rows_per_step, self.rng, self.spec.epochs):
                _, metrics = run_steps(None, batches)
                self.record_steps(metrics, step_count=len(batches.weight))

        return run_epochs

    def extend_batch(self, batch: OnPolicyBatch, value: Tensor, old: Distribution) -> OnPolicyBatch:
        """Return `batch` with the optional fields that this learner's loss reads."""
        return batch

    @torch.no_grad()
    def prepare(self, experience: Experience) -> tuple[Samples, Distribution]:
        """Return the samples with their advantages and targets, and the policy's distribution before the update.

        Raises:
            RunError: If `experience` has no `sequences`, or comes from older weights and has no `log_prob`.
        """
        if experience.sequences is None:
            raise RunError("default_connectors.time_axis is off, and no connector has set `sequences`")
        if experience.log_prob is None and experience.policy_version != self.policy_version:
            raise RunError(
                "the policy has changed since it acted, and its log-probabilities were not recorded"
            )
        columns = {name: getattr(experience, name) for name in _COLUMNS}
        rollout = RolloutTensors(
            observation=to_tensors(experience.observation, self.device),
            log_prob=None if experience.log_prob is None else to_tensor(experience.log_prob, self.device),
            final_value=self._compute_final_values(experience),
            **to_tensors(columns, self.device),
        )
        is_dense = self._has_small_rollout and np.array_equal(experience.sequences, self._dense_index)
        if is_dense:
            targets = self._run_dense_targets(rollout)
        else:
            targets = self._compute_targets(Sequences(experience.sequences, self.device), rollout)
        self.metrics.note(explained_variance=targets.explained_variance)
        return Samples(
            targets.batch, experience.sequences.shape[1], targets.value, is_dense
        ), targets.old_policy

    @cached_property
    def _dense_index(self) -> np.ndarray:
        """The `sequences` of a rollout without memory, in which every slot acts on every step."""
        return np.arange(self.context.rollout_length * self.spaces.slots)[:, None]

    @cached_property
    def _has_small_rollout(self) -> bool:
        """Whether call overhead dominates a pass over the full rollout, so that the runner should wrap it."""
        activation_count = len(self._dense_index) * count_activations(self.networks)
        return self.wraps_rollout_passes and activation_count <= _MAX_WRAPPED_ACTIVATIONS

    @cached_property
    def compute_dense_targets(self) -> Callable[[RolloutTensors], Targets]:
        """The function from a rollout in which every slot acts on every step to its advantages and targets."""
        return partial(self._compute_targets, Sequences(self._dense_index, self.device))

    @cached_property
    def _run_dense_targets(self) -> Callable[[RolloutTensors], Targets]:
        return self.context.runner.wrap(self.compute_dense_targets)

    def _compute_final_values(self, experience: Experience) -> Tensor:
        """Return [time, slots] with the value of each truncated episode's final observation, and 0 elsewhere."""
        values = torch.zeros(experience.truncated.shape, device=self.device)
        if len(index := np.flatnonzero(experience.truncated[experience.ended])):
            finals = to_tensors({name: part[index] for name, part in experience.final.items()}, self.device)
            values.view(-1)[to_tensor(np.flatnonzero(experience.truncated), self.device)] = (
                self.compute_values(finals)
            )
        return values

    def _compute_targets(self, sequences: Sequences, rollout: RolloutTensors) -> Targets:
        def select_rows(column: Tensor) -> Tensor:
            return sequences.select_rows(column.flatten(0, 1))

        all_observations = {name: part.flatten(0, 1) for name, part in rollout.observation.items()}
        values = self.compute_values(all_observations).view(-1, self.spaces.slots)
        trajectories = Trajectories(
            reward=rollout.reward,
            value=values[:-1],
            next_value=torch.where(rollout.truncated, rollout.final_value, values[1:]),
            terminated=rollout.terminated,
            truncated=rollout.truncated,
            valid=rollout.valid,
        )
        weight, value = sequences.weight, select_rows(trajectories.value)
        advantage = select_rows(self.estimate_advantages(trajectories))
        target = advantage + value
        if self.spec.normalize_advantages:
            advantage = standardize_values(advantage, weight)

        observation, action = sequences.select_observation(all_observations), select_rows(rollout.action)
        old = self.distribution(observation)
        log_prob = old.log_prob(action)
        if rollout.log_prob is not None:
            # Padding keeps a ratio of 1, which cannot overflow.
            log_prob = torch.where(weight > 0, select_rows(rollout.log_prob), log_prob)
        batch = OnPolicyBatch(observation, action, log_prob, advantage, target, weight)
        return Targets(
            self.extend_batch(batch, value, old),
            value,
            old,
            compute_explained_variance(value, target, weight),
        )

    @torch.no_grad()
    def distribution(self, observation: Parts) -> Distribution:
        """Return the policy's current distribution for every row, computed in chunks and without gradients."""
        return concatenate(
            [self.policy.distribution(chunk).per_row() for chunk in self._iter_chunks(observation)]
        )

    @torch.no_grad()
    def measure(
        self, samples: Samples, old: Distribution, decoded: Trunk | None = None
    ) -> tuple[float, Tensor]:
        """Log the update's diagnostics. Return the mean KL(old || new), and the probability ratios [rows].

        `samples` and `old` are the arguments of `improve`. `decoded` is the trunk that the decoder reads, if any.
        """
        batch = samples.batch
        compare = self._run_comparison if samples.is_dense else self.compare_policies
        metrics, ratio = compare(batch, old)
        means = dict(
            zip(metrics, collectives.all_reduce_mean(torch.stack([*metrics.values()])).tolist(), strict=True)
        )
        self.metrics.note(**means)
        if self.decoder is not None and decoded is not None:
            chunk = next(self._iter_chunks(batch.observation))
            features, _ = decoded(chunk)
            self.metrics.reconstruction_images = make_reconstruction_images(self.decoder, chunk, features)
        return means["kl"], ratio

    def compare_policies(self, batch: OnPolicyBatch, old: Distribution) -> tuple[StepMetrics, Tensor]:
        """Return metrics such as the mean KL(old || new), and each row's probability ratio."""
        new = self.distribution(batch.observation)
        kl, entropy = old.kl(new).dot(batch.weight).clamp(min=0), new.entropy().dot(batch.weight)
        return {"kl": kl, "entropy": entropy}, (new.log_prob(batch.action) - batch.log_prob).exp()

    @cached_property
    def _run_comparison(self) -> Callable[[OnPolicyBatch, Distribution], tuple[StepMetrics, Tensor]]:
        return self.context.runner.wrap(self.compare_policies)

    def compute_values(self, observation: Parts) -> Tensor:
        """Return the critic's values [rows], computed in chunks of bounded size."""
        return torch.cat([self.value(chunk) for chunk in self._iter_chunks(observation)])

    def _iter_chunks(self, observation: Parts) -> Iterator[Parts]:
        for chunk in iter_chunks(observation, self._max_chunk_rows):
            self.context.runner.heartbeat()
            yield chunk

    @cached_property
    def _has_running_statistics(self) -> bool:
        return bool(get_plugin_buffers(self.policy))

    @torch.no_grad()
    def _update_statistics(self, experience: Experience) -> None:
        """Update the policy's BatchNorm statistics, which must not change during an update."""
        if not self._has_running_statistics:
            return
        observation = {name: part[:-1][experience.valid] for name, part in experience.observation.items()}
        with TrainingMode(self.policy):
            for chunk in self._iter_chunks(to_tensors(observation, self.device)):
                if len(next(iter(chunk.values()))) > 1:  # one row has no variance
                    self.policy.distribution(chunk)
