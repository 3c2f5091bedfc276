"""Iterations on a `TensorEnv` in which collecting and learning are one program.

The host draws the random inputs for a block of iterations, and reads all results after the block's last iteration.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from training.accel.iteration import Executor, IterationProgram
from training.acting.rollout import EpisodeResult
from training.acting.traced import MAX_CHUNK_ROWS, RolloutCarry, TracedRollout, Transitions, split_outcome
from training.connectors.time_axis import TimeAxis
from training.core.errors import RunError
from training.data.batches import OnPolicyBatch
from training.data.columns import Experience
from training.data.rollout_buffer import DenseRolloutBuffer
from training.data.samples import MinibatchSampler, Samples
from training.learners.common.metrics import StepMetrics
from training.learners.common.off_policy import OffPolicyLearner
from training.learners.common.on_policy import OnPolicyLearner, RolloutTensors
from training.ops.arrays import Parts, to_numpy
from training.ops.distributions import Distribution
from training.ops.trees import map_leaves, unflatten_rows

# Limits a rollout and an iteration's updates, since binding a step takes about a millisecond.
_MAX_LOOP_STEPS = 1024
_MAX_GATHERED_ROWS = 2**22  # over all epochs of an on-policy iteration
_MAX_BLOCK_ITERATIONS = 256
_MAX_UNSAMPLED_FRACTION = 1 / 32  # of the transitions in replay


class FusedIterations:
    """A subclass defines one iteration for a kind of learner. `on_phase` receives `collect` and `learn`."""

    schedule_key: Hashable = None  # the settings on which `get_max_iterations` depends, other than shapes
    # These are set in `blocks.py`.
    has_started = False
    program: IterationProgram | None = None
    batch: tuple["FusedIterations", ...] = ()  # the runs that share `program`, in the order of its rows

    def __init__(self, rollout: TracedRollout, on_phase: Callable[[str], None]) -> None:
        self.rollout, self.learner = rollout, rollout.actor.learner
        self.length = self.learner.context.rollout_length
        self.row_count = self.length * rollout.actor.slots  # of one iteration
        self._enter_collect, self._enter_learn = partial(on_phase, "collect"), partial(on_phase, "learn")
        self._max_iterations = min(_MAX_BLOCK_ITERATIONS, max(1, MAX_CHUNK_ROWS // self.row_count))

    def get_max_iterations(self) -> int:
        """Return the length of the longest block that can start now. Once positive, it stays positive."""
        return self._max_iterations

    def draw_inputs(self, iteration_count: int) -> Any:
        """Return the inputs of a block, with the iteration as their first axis."""
        return unflatten_rows(self.rollout.draw_noise(iteration_count * self.length), iteration_count)

    def run_iteration(self, executor: Executor, carry: RolloutCarry, inputs: Any) -> tuple[RolloutCarry, Any]:
        raise NotImplementedError

    def start_iteration(self) -> None:
        """Advance the schedules to the end of the iteration. Exploration too has that value, from its start."""
        self.learner.advance_to(self.learner.schedules.step + self.row_count)

    def prepare_measurement(self, inputs: Any) -> None:
        """Prepare the diagnostics, before the last iteration of a block that precedes a report."""

    def finish_iteration(self) -> None:
        """Do the host's work after each iteration, without reading from the device."""

    def read_outputs(self, outputs: Any) -> list[EpisodeResult]:
        """Log the outputs of a block, whose first axis is the iteration. Returns the episodes that ended."""
        raise NotImplementedError

    def _collect_rollout(
        self, executor: Executor, carry: RolloutCarry, noise: Any
    ) -> tuple[RolloutCarry, Transitions]:
        executor.notify(self._enter_collect)
        result = executor.run_loop(self.rollout.run_policy_step, carry, noise)
        executor.notify(self._enter_learn)
        return result

    def _record_updates(self, metrics: StepMetrics) -> None:
        """Log `metrics`, each of shape [iterations, updates]. Raise `RunError` if one is not finite."""
        self.learner.record_steps(map_leaves(Tensor.flatten, metrics), next(iter(metrics.values())).numel())
        try:
            self.learner.metrics.flush_steps()
        except RunError as error:
            raise RunError(f"module {self.rollout.module}: {error}") from None


def create_fused_iterations(
    rollout: TracedRollout, on_phase: Callable[[str], None]
) -> FusedIterations | None:
    """Return None if the learner or a connector needs the host within an iteration."""
    learner = rollout.actor.learner
    if (
        learner.has_plugin_layers
        or learner.decoder is not None
        or learner.context.rollout_length > _MAX_LOOP_STEPS
    ):
        return None
    for type_ in (_OnPolicyIterations, _ReplayIterations):
        if type_.supports_learner(learner):
            return type_(rollout, on_phase)
    return None


class _PreparedRollout(NamedTuple):
    minibatches: OnPolicyBatch  # of all epochs, stacked
    batch: OnPolicyBatch
    old_policy: Distribution
    explained_variance: Tensor
    # The maximum over time of each raw observation feature. It is not finite if any value is not.
    max_magnitude: Parts


class _OnPolicyIterations(FusedIterations):
    """The normalizers' statistics are tensors, which each iteration updates."""

    learner: OnPolicyLearner

    @staticmethod
    def supports_learner(learner: Any) -> bool:
        if not (isinstance(learner, OnPolicyLearner) and learner.minibatch_step):
            return False
        *connectors, last = learner.context.pipelines.learner or [None]
        row_count = learner.context.rollout_length * learner.spaces.slots * learner.spec.epochs
        return (
            isinstance(last, TimeAxis)
            and all(connector.is_traceable for connector in connectors)
            and row_count <= min(_MAX_GATHERED_ROWS, _MAX_LOOP_STEPS * learner.rows_per_step)
        )

    def __init__(self, rollout: TracedRollout, on_phase: Callable[[str], None]) -> None:
        super().__init__(rollout, on_phase)
        learner = self.learner
        self._sampler = MinibatchSampler(self.row_count, learner.rows_per_step, learner.device)
        self._compute_targets = learner.compute_dense_targets
        for connector in learner.context.pipelines.named.values():
            connector.move_statistics(learner.device, self.length)

    def draw_inputs(self, iteration_count: int) -> Any:
        order = self._sampler.draw_epochs(self.learner.rng, iteration_count * self.learner.spec.epochs)
        return super().draw_inputs(iteration_count), unflatten_rows(order, iteration_count)

    def run_iteration(self, executor: Executor, carry: RolloutCarry, inputs: Any) -> tuple[RolloutCarry, Any]:
        noise, order = inputs
        next_carry, transitions = self._collect_rollout(executor, carry, noise)
        prepared = executor.run_step(self._prepare_minibatches, carry.policy_input, transitions, *order)
        _, update_metrics = executor.run_loop(self._run_update, None, prepared.minibatches)
        metrics = executor.run_step(self._compare_policies, prepared.batch, prepared.old_policy)
        metrics |= {"explained_variance": prepared.explained_variance}
        return next_carry, (
            prepared.max_magnitude,
            transitions.outcome,
            transitions.info,
            update_metrics,
            metrics,
        )

    @torch.no_grad()
    def _prepare_minibatches(
        self, first_observation: Parts, transitions: Transitions, index: Tensor, mask: Tensor
    ) -> _PreparedRollout:
        reward, terminated, truncated = split_outcome(transitions.outcome)
        observation = {
            name: torch.cat([first[None], transitions.stored[name]])
            for name, first in first_observation.items()
        }
        valid = torch.ones_like(terminated)
        columns: Any = observation, transitions.action, None, reward.float(), terminated, truncated, valid
        experience = Experience(*columns, final={})  # type: ignore[misc]
        for connector in self.learner.context.pipelines.learner[:-1]:
            connector(experience)
        self.rollout.update_statistics(transitions.raw, None)

        final_value = self.learner.compute_values(_merge_first_axes(transitions.final)).view(valid.shape)
        rollout = RolloutTensors(*columns, final_value)._replace(reward=experience.reward)  # type: ignore[arg-type, call-arg]
        targets = self._compute_targets(rollout)
        return _PreparedRollout(
            Samples(targets.batch, length=1).gather_minibatches(index, mask),
            targets.batch,
            targets.old_policy,
            targets.explained_variance,
            {
                name: values.abs().amax(0)
                for name, values in transitions.raw.items()
                if values.is_floating_point()
            },
        )

    def _run_update(self, _: None, batch: OnPolicyBatch) -> tuple[None, StepMetrics]:
        assert self.learner.minibatch_step
        return None, self.learner.minibatch_step(batch)

    @torch.no_grad()
    def _compare_policies(self, batch: OnPolicyBatch, old_policy: Distribution) -> StepMetrics:
        return self.learner.compare_policies(batch, old_policy)[0]

    def read_outputs(self, outputs: Any) -> list[EpisodeResult]:
        max_magnitude, outcome, info, update_metrics, metrics = outputs
        outcome, info = _merge_first_axes((outcome, info))
        results = self.rollout.read_episodes(map_leaves(to_numpy, max_magnitude), to_numpy(outcome), info)
        self._record_updates(update_metrics)
        for row in torch.stack([*metrics.values()], dim=1).tolist():
            self.learner.metrics.note(**dict(zip(metrics, row, strict=True)))
        return results


class _ReplayIterations(FusedIterations):
    """The minibatches of a block are sampled before it starts, and its transitions are appended after it ends.

    So a transition is not sampled until the next block. A block is at most 1/32 of the transitions in replay.
    """

    learner: OffPolicyLearner

    @staticmethod
    def supports_learner(learner: Any) -> bool:
        if not (isinstance(learner, OffPolicyLearner) and learner.wraps_update and learner.source):
            return False
        update_count = _count_updates(learner)
        return (
            type(learner).learn is OffPolicyLearner.learn
            and not (learner.spec.prioritized or learner.source.relabeler)
            and learner.spec.buffer * _MAX_UNSAMPLED_FRACTION
            >= learner.context.rollout_length * learner.spaces.slots
            and update_count.is_integer()
            and 1 <= update_count <= min(_MAX_LOOP_STEPS, learner.source.max_gathered_batches)
        )

    def __init__(self, rollout: TracedRollout, on_phase: Callable[[str], None]) -> None:
        super().__init__(rollout, on_phase)
        assert self.learner.source
        self._source, self._update_count = self.learner.source, int(_count_updates(self.learner))
        self._max_iterations = min(
            self._max_iterations, self._source.max_gathered_batches // self._update_count
        )
        self.schedule_key = self._source.warmup_start_step, self._source.spec.buffer
        self._finish_measurement: Callable[[], None] | None = None
        actor = rollout.actor
        buffer = DenseRolloutBuffer(
            actor.pipelines.stored_spaces,
            self._max_iterations * self.length,
            actor.device if actor.on_device else None,
        )
        buffer.continue_from(actor.buffer)
        actor.buffer = buffer

    def get_max_iterations(self) -> int:
        step, source = self.learner.schedules.step, self._source
        if step < source.random_until or not source.is_warm(step):
            return 0
        stored_count = min(step - source.warmup_start_step, source.spec.buffer)
        return min(self._max_iterations, int(_MAX_UNSAMPLED_FRACTION * stored_count / self.row_count))

    def draw_inputs(self, iteration_count: int) -> Any:
        learner, count = self.learner, iteration_count * self._update_count
        _, batches = self._source.sample_minibatches(count, learner.schedules.step, learner.noise_width)
        return super().draw_inputs(iteration_count), unflatten_rows(batches, iteration_count)

    def run_iteration(self, executor: Executor, carry: RolloutCarry, inputs: Any) -> tuple[RolloutCarry, Any]:
        noise, batches = inputs
        carry, transitions = self._collect_rollout(executor, carry, noise)
        _, result = executor.run_loop(self.learner.run_update, None, batches)
        return carry, (transitions, result.metrics)

    def prepare_measurement(self, inputs: Any) -> None:
        _, batches = inputs
        self._finish_measurement = self.learner.start_measurement(
            map_leaves(lambda rows: rows[-1, 0], batches)
        )

    def finish_iteration(self) -> None:
        self.learner.finish_iteration()

    def read_outputs(self, outputs: Any) -> list[EpisodeResult]:
        transitions, metrics = outputs
        actor, finish_measurement = self.rollout.actor, self._finish_measurement
        results = self.rollout.store_transitions(_merge_first_axes(transitions))
        experience = actor.pipelines.prepare(actor.buffer.get_experience())
        self.learner.store_experience(experience, measure=bool(finish_measurement))
        actor.buffer.restart()
        self._record_updates(metrics)
        if finish_measurement:
            finish_measurement()
            self._finish_measurement = None
        return results


def _count_updates(learner: OffPolicyLearner) -> float:
    """Return the gradient steps of one iteration."""
    return float(
        learner.spec.updates or learner.steps_per_row * learner.context.rollout_length * learner.spaces.slots
    )


def _merge_first_axes[Tree](tree: Tree) -> Tree:
    return map_leaves(lambda tensor: tensor.flatten(0, 1), tree)
