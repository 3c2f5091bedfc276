"""Schedules and runs the evaluations of a run."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from training.acting.evaluation import Evaluation, evaluate
from training.envs.group import EnvCallbacks, EnvHandle
from training.envs.held_out import get_evaluation_layout
from training.envs.info import InfoKeys
from training.model.model import Model
from training.run.reports import Clock
from training.run.snapshot import Progress

MAX_SUMMARY_EPISODES = 1000  # rows of the final evaluation, in a run's summary


class Evaluator:
    """`final_evaluation` holds the result of the last one, whose seeds no periodic evaluation uses."""

    def __init__(
        self, model: Model, clock: Clock, env_callbacks: EnvCallbacks, heartbeat: Callable[[], None]
    ) -> None:
        self.model, self.spec, self.clock = model, model.spec, clock
        self._env_callbacks, self._heartbeat = env_callbacks, heartbeat
        self.final_evaluation: Evaluation | None = None
        # Probed before any training instance is open, and so that an incompatible environment rejects the spec.
        self._layout = get_evaluation_layout(self.spec, model.layout)
        self._info_keys = InfoKeys(self.spec.named_info_keys)
        self._interval, _, _ = self.spec.intervals
        self._is_pending = self._has_episode_ended = False

    def count_episodes(self, count: int) -> None:
        """Record that `count` training episodes have ended."""
        self._has_episode_ended |= count > 0

    def is_due(self, previous_step: int, step: int, reuses_training_instance: bool) -> bool:
        """Return whether an evaluation is due after the iteration from `previous_step` to `step`.

        Reusing the only training instance aborts its episode. So that long episodes can complete, an evaluation
        then waits until one has ended since the previous evaluation.
        """
        self._is_pending |= step // self._interval > previous_step // self._interval
        return step >= self.spec.steps or (
            self._is_pending and (self._has_episode_ended or not reuses_training_instance)
        )

    def evaluate(self, purpose: str, progress: Progress, training_instance: EnvHandle | None) -> Evaluation:
        self._is_pending = self._has_episode_ended = False
        # After a failure the seeds change, or a resume would hit the same rare error again.
        retries = [progress.failed_evaluations] if progress.failed_evaluations else []
        # The final seeds do not depend on the step, so runs of different lengths play the same episodes.
        step = [] if purpose == "last" else [progress.step]
        with self.clock.time_phase("evaluate"), self._close_training_instance(training_instance):
            evaluation = evaluate(
                self.model,
                self.spec.evaluation.episodes,
                (purpose, *step, *retries),
                lambda done, total: self._heartbeat(),
                info_keys=self._info_keys,
                layout=self._layout,
                callbacks=self._env_callbacks,
                shared_handle=training_instance,
            )
        if purpose == "last":
            self.final_evaluation = evaluation | {"episodes": evaluation["episodes"][:MAX_SUMMARY_EPISODES]}
        return evaluation

    @contextmanager
    def _close_training_instance(self, training_instance: EnvHandle | None) -> Iterator[None]:
        """If only one instance may exist, close the training instance while `evaluation.env` is open.

        It is recreated when training continues.
        """
        if training_instance and self.spec.evaluation.env:
            training_instance.close()
            with closing(training_instance):
                yield
        else:
            yield
