"""One run's iterations of collecting and learning, and its evaluations."""

import ctypes
import logging
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import torch

from training.accel.runner import Runner
from training.acting.blocks import Block
from training.acting.evaluation import Evaluation
from training.acting.fused import FusedIterations
from training.checkpoints.changes import compare_records, format_changes_notice
from training.core.errors import Interrupted, RunError
from training.core.shutdown import ShutdownHandler
from training.envs import catalog
from training.envs.errors import EnvErrorInfo
from training.envs.group import EnvCallbacks
from training.model import runtime
from training.model.unused import find_unused_settings
from training.ops.collectives import RankLost
from training.run.checkpointer import Checkpointer
from training.run.collector import Collector
from training.run.driver import ManagedRun, train_runs
from training.run.evaluator import Evaluator
from training.run.listener import Listener, Summary
from training.run.provenance import build_record
from training.run.reports import Clock, Reporter
from training.run.setup import Origin, broadcast_state, build_setup
from training.run.snapshot import Progress, restore_snapshot
from training.run.writer import RunWriter, log_failure
from training.spec import Spec
from training.spec.learners import OnPolicySpec

log = logging.getLogger(__name__)

_STOP_GRACE_SECONDS = 3.0  # after a stop request, in which an update or the final evaluation may still finish
_LONG_ITERATION_SECONDS = 0.02  # from which copying the learners' state is a small share of an iteration


class Trainer:
    """The constructor raises `InputError` for an invalid spec. Any later failure is reported in the summary.

    To step it manually, call `run_iteration` until `done`, and then `end` with the exception that was raised, if any.
    `run_count` is the number of runs that share this process.
    """

    def __init__(
        self,
        spec: Spec,
        listener: Listener,
        checkpoint_directory: Path,
        origin: Origin | None = None,
        *,
        cores: int | None = None,
        shutdown_handler: ShutdownHandler | None = None,
        run_count: int = 1,
    ) -> None:
        self.spec, self.listener, self.shutdown_handler = (
            spec,
            listener,
            shutdown_handler or ShutdownHandler(),
        )
        self.get_max_threads: Callable[[], int | None] = lambda: None  # polled at each heartbeat
        self._stop_time: float | None = None
        self._heartbeat_time = self._iteration_seconds = 0.0

        runner = Runner(compiling=self._track_compilation, heartbeat=self._send_heartbeat)
        self.setup = setup = build_setup(spec, origin or Origin(), runner, cores, run_count)
        self.model, self.clock = setup.model, Clock(setup.seconds)
        self.reporter = Reporter(self.model, setup.progress.step, self.clock, listener)
        runner.on_fallback = self._report_fallback
        checkpointer = Checkpointer(
            setup, checkpoint_directory, self.clock, listener, self.shutdown_handler, run_count
        )
        self.writer = RunWriter(setup, self.reporter, checkpointer)
        self._env_callbacks = EnvCallbacks(
            self._count_env_error, self.reporter.report_space_mismatch, ctypes.c_bool()
        )
        self.evaluator = Evaluator(self.model, self.clock, self._env_callbacks, self._send_heartbeat)
        self.collector: Collector | None = None
        self._fused_iterations: FusedIterations | None = None
        self._record, self._source_texts = build_record(spec, setup.progress.step, self._send_heartbeat)
        checkpointer.record = self._record
        self._is_single_instance = catalog.needs_single_instance(spec)
        self._is_on_policy = any(isinstance(module.learner, OnPolicySpec) for module in spec.modules.values())

    @property
    def progress(self) -> Progress:
        return self.writer.snapshot.progress

    @property
    def done(self) -> bool:
        return self.progress.is_complete(self.spec)

    def run(self) -> Summary:
        """Train this run alone until it ends, and return the summary."""
        train_runs([ManagedRun(lambda run: nullcontext(self))], self.shutdown_handler)
        assert self.writer.summary
        return self.writer.summary

    def stop(self) -> None:
        """Request a checkpoint and the end of the run. A signal handler or another thread may call this."""
        if self._stop_time is None:
            self._stop_time = time.monotonic()
            self._env_callbacks.halt.value = True

    def abort(self) -> bool:
        """Save and end the run from another thread, without closing its environments. See `RunWriter.abort`."""
        return self.writer.abort(self.evaluator.final_evaluation)

    # Iterations

    def run_iteration(self, block: Block | None = None) -> None:
        """Collect, learn, and write what is due. After a resume, a pending evaluation replaces the first two.

        Where iterations are fused, this runs a block of them: `block`, or else the next one.
        """
        block = block or self.create_block()
        collector = self.collector or self._start_collector()
        previous_step = self.progress.step
        if block:
            self._run_block(collector, block)
        elif self.progress.unevaluated is None:
            self._collect_and_learn(collector)
        self.writer.write_due_outputs(previous_step)
        if self.progress.unevaluated is not None:
            evaluation = self._run_evaluation("last" if self.progress.step >= self.spec.steps else "periodic")
            self.writer.write_evaluation(evaluation, previous_step)

    def create_block(self) -> Block | None:
        """Return the fused iterations up to the next report, evaluation or checkpoint, or None if there are none.

        Raises `Interrupted` if the run must stop.
        """
        if self._stop_time:
            raise Interrupted
        if not (iterations := self._fused_iterations):
            return None
        step = self.progress.step
        end_step = min(self.spec.steps, *((step // every + 1) * every for every in self.spec.intervals))
        remaining_count = -((step - end_step) // iterations.row_count)
        if not (count := min(remaining_count, iterations.get_max_iterations())):
            return None
        self.writer.begin_update(copy_learners=True)
        return Block(
            iterations, count, measure=count == remaining_count, should_stop=lambda: bool(self._stop_time)
        )

    @property
    def batch_key(self) -> Hashable:
        """Runs with equal keys may share a program. It is None for a compiled CPU run, which is faster alone."""
        chosen = self.setup.runtime
        if chosen.members == 1 or (chosen.compile and chosen.device == "cpu"):
            return None
        return chosen.device, self.progress.step, self.spec.steps, self.spec.intervals

    def _start_collector(self) -> Collector:
        runtime.apply_runtime(self.setup.runtime, self.model)
        log.info("Training from step %s with %s", f"{self.progress.step:,}", self.setup.runtime)
        if unused := find_unused_settings(self.model):
            self.reporter.send_notice("unused", "\n".join(map(str, unused)))
        self._report_provenance()
        broadcast_state(self.setup)
        self.collector = Collector(self.setup, self._env_callbacks)
        self.listener.on_phase("training")
        return self.collector

    def _report_provenance(self) -> None:
        """Report what runs from now on. A change of the environment's code or data invalidates earlier scores."""
        step = self.progress.step
        differences = (
            compare_records(self.setup.previous_record, self._record, {})
            if self.setup.previous_record
            else []
        )
        scores_invalidated = step > 0 and any(change.affects_scores for change in differences)
        if scores_invalidated:
            self.writer.update_progress(best=None, score=None)
        record = self._record.model_copy(update={"lapsed": scores_invalidated})
        self.listener.on_record(record, self._source_texts)
        if differences:
            self.reporter.send_notice(
                "changed", format_changes_notice(differences, step, scores_invalidated=scores_invalidated)
            )

    def _collect_and_learn(self, collector: Collector) -> None:
        start_time, previous_step = time.monotonic(), self.progress.step
        will_be_batched = bool(
            self._fused_iterations and self.batch_key
        )  # it then needs no program of its own
        self.model.runner.postponed = self.reporter.is_before_first_report or will_be_batched
        with self.clock.time_phase("collect"):
            results = collector.collect(self._send_heartbeat)
        step = collector.step
        self.evaluator.count_episodes(len(results))
        needs_evaluation = self.evaluator.is_due(previous_step, step, self._is_single_instance)
        # A stop waits for an update that has no copy to roll back to. That includes a run's first update,
        # since rolling it back would leave nothing to save.
        is_long = self._is_on_policy or self._iteration_seconds > _LONG_ITERATION_SECONDS
        with self.clock.time_phase("learn"):
            self.writer.begin_update(copy_learners=previous_step > 0 and is_long)
            with torch.enable_grad():  # an environment may have disabled it
                collector.learn(measure=needs_evaluation or self.reporter.is_due(step))
            collector.add_snapshots(previous_step)
            episode_count = collector.started_episode_count
            self.writer.commit_iteration(step, episode_count, results, needs_evaluation=needs_evaluation)
        if (
            not self._iteration_seconds
        ):  # the first iteration is never fused, so that its report comes at once
            self._fused_iterations = collector.create_fused_iterations(self.clock.switch_phase)
        self._iteration_seconds = time.monotonic() - start_time

    def _run_block(self, collector: Collector, block: Block) -> None:
        previous_step = self.progress.step
        self.model.runner.postponed = False
        with self.clock.time_phase("learn"), torch.enable_grad():
            results = collector.run_block(block)
            needs_evaluation = self.evaluator.is_due(previous_step, collector.step, False)
            self.writer.commit_iteration(
                collector.step, collector.started_episode_count, results, needs_evaluation=needs_evaluation
            )

    def _run_evaluation(self, purpose: str) -> Evaluation:
        collector = self.collector if self._is_single_instance else None
        training_instance = collector.environments.share_instance() if collector else None
        return self.evaluator.evaluate(purpose, self.progress, training_instance)

    # Ending

    def end(self, error: Exception | RankLost | None = None) -> Summary:
        """Save the last completed iteration, close the environments, and return the summary.

        A rank that has failed fails the run. If one has died, its `RankLost` is raised again in place of
        writing a summary, since the run can be resumed as after any crash.
        """
        error_step = self.collector.current_step if self.collector else self.progress.step
        if self._stop_time:
            error = None  # a stop signal also reaches simulators, which then fail
        elif isinstance(error, RankLost) and error.failure:
            error = RunError(error.failure)
        evaluation = None
        try:
            restore_snapshot(self.model, self.writer.snapshot)
            self.writer.save(
                has_evaluation_failed=error is not None and self.progress.unevaluated is not None
            )
            if error is None:
                evaluation = self._run_final_evaluation()
        except Exception as later_error:
            error = error or later_error
        if self.collector:
            self.collector.close()
        if isinstance(error, RankLost):
            raise error
        self.writer.write_summary(evaluation, log_failure(error, error_step) if error else None)
        assert self.writer.summary
        return self.writer.summary

    def _run_final_evaluation(self) -> Evaluation | None:
        """After a stop request, it gets the rest of the grace period, and never restarts a user's simulator."""
        if self.evaluator.final_evaluation is None and not self._stop_time:
            with suppress(Interrupted):
                self._run_evaluation("last")
        elif self.evaluator.final_evaluation is None and self.collector and catalog.is_builtin(self.spec.env):
            self._env_callbacks.halt.value = False
            if self.writer.snapshot.is_valid and not self._is_grace_over:
                with suppress(Interrupted, RunError):
                    self._run_evaluation("last")
        return self.evaluator.final_evaluation

    # Callbacks

    @property
    def _is_grace_over(self) -> bool:
        return self._stop_time is not None and time.monotonic() - self._stop_time > _STOP_GRACE_SECONDS

    def _count_env_error(self, error_info: EnvErrorInfo) -> None:
        if not self._stop_time:
            self.writer.update_progress(errors=self.progress.errors + 1)
            self.reporter.report_env_error(error_info, self.progress.errors)

    def _report_fallback(self, text: str, detail: str) -> None:
        if not self._stop_time:  # a stop signal also kills the compiler, which is not a failure
            self.reporter.send_notice("fallback", text, detail)

    @contextmanager
    def _track_compilation(self) -> Iterator[None]:
        self.listener.on_phase("compiling")
        with self.clock.time_phase("compile"), self.shutdown_handler.suspend_watchdog():
            yield
        self.listener.on_phase("training")

    def _send_heartbeat(self) -> None:
        """Signal progress once a second. Raise `Interrupted` after the grace period, if the snapshot is valid."""
        if (now := time.monotonic()) - self._heartbeat_time > 1:
            self._heartbeat_time = now
            self.shutdown_handler.send_heartbeat()
            self.listener.on_heartbeat()
            self._apply_thread_limit()
        if self._is_grace_over and self.writer.snapshot.is_valid:
            raise Interrupted

    def _apply_thread_limit(self) -> None:
        """Reductions are then split differently, so the run's results change by rounding."""
        limit = self.get_max_threads()
        if limit and self.spec.runtime.threads == "auto" and torch.get_num_threads() > limit:
            log.info("Other runs need the burst cores, so this run continues with threads=%s", limit)
            torch.set_num_threads(limit)
