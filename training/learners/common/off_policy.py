"""The base class of off-policy learners."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from training.data.batches import ReplayBatch
from training.data.columns import Experience
from training.learners.common.base import Learner
from training.learners.common.context import Context
from training.learners.common.metrics import StepMetrics
from training.learners.common.reconstruction import make_reconstruction_images
from training.learners.common.replay_source import ReplaySource
from training.networks.policies import Policy, RandomPolicy
from training.ops.distributions import Distribution
from training.ops.trees import unbind


class ReplayResult(NamedTuple):
    """The result of a gradient step on a `ReplayBatch`: scalar metrics by name, and the TD errors."""

    metrics: StepMetrics
    td_errors: Tensor  # [rows], absolute; they become the priorities of prioritized replay


class OffPolicyLearner(Learner):
    """Acts randomly during the warm-up, and then takes gradient steps on batches from a replay buffer.

    A subclass sets `policy` and implements `update`. `spec` must be an `OffPolicySpec`.
    """

    steps_per_row = 1.0
    noise_width = 0  # the width of `ReplayBatch.noise`
    wraps_update = False  # set if `update` meets the conditions of `Runner.wrap`

    def __init__(self, spec: Any, context: Context) -> None:
        super().__init__(spec, replace(context, style=replace(context.style, on_policy=False)))
        self.source, self.rows_per_step = context.source, spec.minibatch
        if spec.updates:
            self.steps_per_row = spec.updates / max(context.rollout_length * self.spaces.slots, 1)
        self._random = RandomPolicy(self.spaces).to(self.device)
        self._run_updates = context.runner.scan(self.run_update)

    def update(self, batch: ReplayBatch) -> ReplayResult:
        """Take one gradient step on `batch`, and return its scalar metrics and its absolute TD errors [rows]."""
        raise NotImplementedError

    def run_update(self, _: None, batch: ReplayBatch) -> tuple[None, ReplayResult]:
        """Call `update` as the step of a loop that has no carry."""
        return None, self.update(batch)

    def compute_decoder_features(self, batch: ReplayBatch) -> Tensor:
        """Return the decoder's input for `batch`, [rows, features]. Only a learner with a decoder needs it."""
        raise NotImplementedError

    @property
    def exploration_policy(self) -> Policy:
        if self.source and self.schedules.step < self.source.random_until:
            return self._random
        return self.policy

    def learn(self, experience: Experience, measure: bool) -> None:
        source = self.source
        assert source
        transition_count = self.store_experience(experience, measure)
        if source.is_warm(self.schedules.step):
            with self.seeded():
                self._run_due_updates(
                    source, source.count_due_updates(transition_count, self.steps_per_row), measure
                )
        self.finish_iteration()

    def store_experience(self, experience: Experience, measure: bool) -> int:
        """Append `experience` to replay, and return the number of new transitions."""
        assert self.source
        transition_count = self.source.append(experience)
        if measure:
            self.metrics.note(replay_fill=self.source.replay.fill_fraction)
        return transition_count

    def finish_iteration(self) -> None:
        """Do the work that follows an iteration's gradient steps, such as a periodic update of a target network."""

    def _run_due_updates(self, source: ReplaySource, count: int, measure: bool) -> None:
        finish_measurement = None
        for indices, batches in source.iter_minibatches(count, self.schedules.step, self.noise_width):
            if measure and not finish_measurement:
                finish_measurement = self.start_measurement(next(unbind(batches)))
            if self.wraps_update:
                _, result = self._run_updates(None, batches)
                source.update_priorities(indices.ravel(), result.td_errors.view(-1))
                self.record_steps(result.metrics, step_count=len(indices))
                continue
            for index, batch in zip(indices, unbind(batches), strict=True):
                result = self.update(batch)
                source.update_priorities(index, result.td_errors)
                self.record(result.metrics)
        if finish_measurement:
            finish_measurement()

    @torch.no_grad()
    def start_measurement(self, batch: ReplayBatch) -> Callable[[], None]:
        """Return a function that logs how far the policy has moved on `batch` since this call."""
        return partial(self._log_policy_change, batch, self.policy.distribution(batch.observation))

    @torch.no_grad()
    def _log_policy_change(self, batch: ReplayBatch, old: Distribution) -> None:
        kl = old.kl(self.policy.distribution(batch.observation)).mean().clamp(min=0).item()
        self.metrics.note(kl=kl if kl < 1e4 else math.nan)  # with no exploration the policies do not overlap
        if self.decoder is not None:
            self.metrics.reconstruction_images = make_reconstruction_images(
                self.decoder, batch.observation, self.compute_decoder_features(batch)
            )

    def state(self) -> dict[str, Any]:
        state = super().state()
        if self.source:
            state["counters"] |= self.source.state()
        return state

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        if self.source:
            self.source.load_state(state["counters"])

    def start_from(self, networks: dict[str, Any]) -> None:
        """Load another run's weights, and act with them from the first step instead of randomly."""
        super().start_from(networks)
        if self.source:
            self.source.random_until = 0
