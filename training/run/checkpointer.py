"""Writes snapshots as checkpoint files, and decides when one is due."""

import time
from dataclasses import asdict
from pathlib import Path

from training.checkpoints import checkpoint, listing
from training.checkpoints.archive import Manifest
from training.checkpoints.record import Record
from training.core.shutdown import ShutdownHandler
from training.core.versions import get_versions
from training.run.listener import Listener, SavedCheckpoint
from training.run.reports import Clock
from training.run.setup import Setup
from training.run.snapshot import Progress, Snapshot, get_learner_states

_RECOVERY_TIME_FRACTION = 0.005  # of a process's time that recovery checkpoints may take


class Checkpointer:
    """Writes regular checkpoints, and one recovery checkpoint between them.

    A process that crashes, or whose interpreter is blocked, can write nothing. So the recovery checkpoint is
    rewritten as often as `_RECOVERY_TIME_FRACTION` allows: after every iteration, if iterations are slow.
    """

    def __init__(
        self,
        setup: Setup,
        directory: Path,
        clock: Clock,
        listener: Listener,
        shutdown_handler: ShutdownHandler,
        run_count: int,
    ) -> None:
        self._setup, self._spec, self._directory = setup, setup.model.spec, directory
        self._clock, self._listener, self._shutdown_handler = clock, listener, shutdown_handler
        self.saved_step = setup.progress.step  # of the last regular checkpoint
        self.written_step = setup.progress.step  # of the last checkpoint of either kind
        self.record: Record | None = None
        _, self._interval, _ = self._spec.intervals
        self._recovery_time_fraction = _RECOVERY_TIME_FRACTION / run_count
        self._write_seconds = 0.0
        self._saved_at = self._written_at = time.monotonic()
        self._versions = get_versions()

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self._saved_at > 60 * self._spec.checkpoint.minutes

    def is_due(self, previous_step: int, step: int) -> bool:
        has_crossed_interval = step // self._interval > previous_step // self._interval
        return step >= self._spec.steps or has_crossed_interval or self.is_overdue

    def save(self, snapshot: Snapshot, score: float | None = None, *, is_best: bool = False) -> None:
        self._write_checkpoint(snapshot, score, is_best=is_best, is_recovery=False)
        self.saved_step, self._saved_at = snapshot.progress.step, time.monotonic()

    def save_recovery_if_cheap(self, snapshot: Snapshot) -> None:
        budget_seconds = self._recovery_time_fraction * (time.monotonic() - self._written_at)
        if self._write_seconds <= budget_seconds and snapshot.progress.step > self.written_step:
            self._write_checkpoint(snapshot, None, is_best=False, is_recovery=True)

    def _write_checkpoint(
        self, snapshot: Snapshot, score: float | None, *, is_best: bool, is_recovery: bool
    ) -> None:
        model, step, start_time = self._setup.model, snapshot.progress.step, time.monotonic()
        path = self._directory / listing.format_file_name(step)
        with self._clock.time_phase("checkpoint"), self._shutdown_handler.suspend_watchdog():
            learners = snapshot.learners or get_learner_states(model, self._setup.pools, clone=False)
            states = {
                name: state | {"connectors": snapshot.connectors[name]} for name, state in learners.items()
            }
            self._directory.mkdir(parents=True, exist_ok=True)
            # Replay is written first, so that a complete checkpoint always has its replay.
            replay_path = checkpoint.write_replay(path, model)
            checkpoint.write_checkpoint(path, self._build_manifest(snapshot.progress), states)
            self._listener.on_checkpoint(
                SavedCheckpoint(step, path, replay_path, score, is_best, is_recovery)
            )
        self.written_step, self._written_at = step, time.monotonic()
        self._write_seconds = self._written_at - start_time

    def _build_manifest(self, progress: Progress) -> Manifest:
        model = self._setup.model
        trainer_state = asdict(progress) | {"runtime": asdict(self._setup.runtime)}
        return Manifest(
            step=trainer_state.pop("step"),
            seconds=self._clock.seconds,
            spec=self._spec.document(),
            modules=list(model.learners),
            environment=model.layout.to_json(),
            trainer=trainer_state,
            versions=self._versions,
            record=self.record,
        )
