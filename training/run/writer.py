"""The only writer of a run's reports, checkpoints and summary."""

import logging
import threading
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import wraps
from typing import Any, Concatenate

from training.acting.evaluation import Evaluation
from training.acting.rollout import EpisodeResult
from training.core.errors import RunError
from training.core.versions import get_versions
from training.run.checkpointer import Checkpointer
from training.run.listener import Summary
from training.run.reports import Reporter
from training.run.setup import Setup
from training.run.snapshot import get_learner_states, take_snapshot
from training.spec.metrics import as_metrics

log = logging.getLogger(__name__)


def _serialize_calls[**P](
    method: Callable[Concatenate["RunWriter", P], None],
) -> Callable[Concatenate["RunWriter", P], None]:
    """Make `method` exclusive with `RunWriter.abort`, and a no-op once the run has its summary."""

    @wraps(method)
    def call_serialized(writer: "RunWriter", /, *args: P.args, **kwargs: P.kwargs) -> None:
        with writer._mutex:
            if writer.summary is None:
                method(writer, *args, **kwargs)

    return call_serialized


class RunWriter:
    """Holds the snapshot of the last completed iteration, and writes everything from it.

    The training thread calls every method but `abort`, which another thread calls while that one is blocked.
    No method runs an environment or an update, so a blocked run can always be saved from a valid snapshot.
    """

    def __init__(self, setup: Setup, reporter: Reporter, checkpointer: Checkpointer) -> None:
        self._setup, self._model, self._spec = setup, setup.model, setup.model.spec
        self._reporter, self.checkpointer = reporter, checkpointer
        self._mutex = threading.Lock()
        self.snapshot = take_snapshot(setup.model, setup.progress)
        self.summary: Summary | None = None
        self._is_aborted = False

    @_serialize_calls
    def update_progress(self, **changes: Any) -> None:
        self._update_progress(**changes)

    @_serialize_calls
    def begin_update(self, *, copy_learners: bool) -> None:
        """Detach the snapshot from the live learners, or else invalidate it until `commit_iteration`."""
        if copy_learners:
            learners = get_learner_states(self._model, self._setup.pools, clone=True)
            self.snapshot = self.snapshot._replace(learners=learners)
        else:
            self.snapshot = self.snapshot._replace(is_valid=False)

    @_serialize_calls
    def commit_iteration(
        self, step: int, episode_count: int, results: list[EpisodeResult], *, needs_evaluation: bool
    ) -> None:
        """Replace the snapshot after an update. `results` are the episodes that ended in the iteration."""
        progress = self.snapshot.progress
        self._reporter.add_episodes(results)
        unevaluated = self._reporter.gather_metrics(progress.errors) if needs_evaluation else None
        progress = replace(progress, step=step, episodes=episode_count, unevaluated=unevaluated)
        self.snapshot = take_snapshot(self._model, progress)

    @_serialize_calls
    def write_due_outputs(self, previous_step: int) -> None:
        """Write the report and checkpoint that are due, unless they must wait for a pending evaluation."""
        progress, checkpointer = self.snapshot.progress, self.checkpointer
        if progress.unevaluated is None:
            should_save = checkpointer.is_due(previous_step, progress.step)
            should_report = should_save or self._reporter.is_due(progress.step)
        else:  # an evaluation can take longer than `checkpoint.minutes`
            should_save = should_report = checkpointer.is_overdue
        if should_report:
            self._write_report()
        if should_save:
            checkpointer.save(self.snapshot)
        else:
            checkpointer.save_recovery_if_cheap(self.snapshot)

    @_serialize_calls
    def write_evaluation(self, evaluation: Evaluation, previous_step: int) -> None:
        """Report the pending evaluation, and save a checkpoint if it is due or has the best score."""
        progress, spec, checkpointer = self.snapshot.progress, self._spec, self.checkpointer
        metrics = as_metrics(evaluation)
        # An evaluation with aborted episodes neither selects the best checkpoint nor meets `stop_at`.
        score = None if "errors" in evaluation else metrics.get(spec.score_name)
        is_best = score is not None and (
            progress.best is None or spec.evaluation.has_reached(score, progress.best)
        )
        best = score if is_best else progress.best
        self._update_progress(score=score, best=best, failed_evaluations=0, unevaluated=None)
        self._reporter.send_report(progress.step, (progress.unevaluated or {}) | metrics)
        if (
            is_best
            or self.snapshot.progress.is_complete(spec)
            or checkpointer.is_due(previous_step, progress.step)
            or checkpointer.saved_step == progress.step  # that checkpoint has the evaluation as pending
        ):
            checkpointer.save(self.snapshot, score, is_best=is_best)

    @_serialize_calls
    def save(self, *, has_evaluation_failed: bool = False) -> None:
        """Report and save the last completed iteration, unless it is saved already or its snapshot is invalid."""
        self._save_snapshot(has_evaluation_failed)

    @_serialize_calls
    def write_summary(self, evaluation: Evaluation | None, failure: str | None) -> None:
        self._write_summary(evaluation, failure)

    def abort(self, evaluation: Evaluation | None) -> bool:
        """Save and end the run from another thread, and return whether it has been aborted.

        The result is False while the training thread writes, or is in an update that cannot be rolled back.
        That thread then ends the run itself, or else the watchdog kills the process.
        """
        if not self._mutex.acquire(blocking=False):
            return False
        try:
            if self.summary is None and self.snapshot.is_valid:
                log.warning("The run has not stopped in time, so its last completed iteration is saved.")
                failure = None
                try:
                    self._save_snapshot(has_evaluation_failed=False)
                except Exception as error:
                    failure = log_failure(error, self.snapshot.progress.step)
                self._write_summary(evaluation, failure)
                self._is_aborted = True
            return self._is_aborted
        finally:
            self._mutex.release()

    def _update_progress(self, **changes: Any) -> None:
        self.snapshot = self.snapshot._replace(progress=replace(self.snapshot.progress, **changes))

    def _write_report(self) -> None:
        progress = self.snapshot.progress
        if progress.step > self._reporter.step:
            self._reporter.send_report(
                progress.step, progress.unevaluated or self._reporter.gather_metrics(progress.errors)
            )

    def _save_snapshot(self, has_evaluation_failed: bool) -> None:
        progress = self.snapshot.progress
        self._update_progress(failed_evaluations=progress.failed_evaluations + has_evaluation_failed)
        if self.snapshot.is_valid and (has_evaluation_failed or progress.step > self.checkpointer.saved_step):
            self._write_report()
            self.checkpointer.save(self.snapshot)

    def _write_summary(self, evaluation: Evaluation | None, failure: str | None) -> None:
        progress, runner = self.snapshot.progress, self._model.runner
        is_finished = progress.is_complete(self._spec) and evaluation
        runtime = replace(self._setup.runtime, compile=runner.compiled, cuda_graphs=runner.graphed)
        self.summary = {
            "status": "failed" if failure else "finished" if is_finished else "stopped",
            "evaluation": evaluation,
            "error": failure,
            "steps": self.checkpointer.written_step,
            "seconds": self._reporter.clock.seconds,
            "best": progress.best,
            "env_errors": progress.errors,
            "runtime": asdict(runtime),
            "versions": get_versions(),
        }
        self._reporter.listener.on_end(self.summary)


def log_failure(error: Exception, step: int) -> str:
    """Log `error` with its traceback, and return the text for the summary's `error`."""
    is_expected = isinstance(error, RunError)
    text = f"at step {step}: {error}" if is_expected else f"at step {step}: {type(error).__name__}: {error}"
    log.error("Failed %s", text, exc_info=error.__cause__ if is_expected else error)
    return text
