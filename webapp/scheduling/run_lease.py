"""All of a worker's database and storage writes for a run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from django.conf import settings

from training.checkpoints.record import Record
from training.checkpoints.redaction import redact_history
from training.core.redaction.masker import Masker
from training.service.messages import CheckpointEvent, ImageEvent, NoticeEvent, RecordEvent, ReportEvent
from webapp.runs import recording, signals, storage, transitions
from webapp.runs.models import Checkpoint, LogLine, Run, Status
from webapp.runs.sanitize import sanitize_value
from webapp.scheduling.lease import Lease

Recordable = ReportEvent | ImageEvent | NoticeEvent | RecordEvent


class RunLease(Lease):
    def __init__(self, run: Run) -> None:
        super().__init__(run, Run.objects.all())
        self.run = run
        self._masker = Masker(run.secrets)
        self._masker.add_environment_variables()

    def rewind(self) -> Checkpoint | None:
        """Rewind to the last checkpoint and return it, or to step 0. Reports that training will repeat are
        dropped.
        """
        with self._lock_row():
            last_checkpoint = self.run.checkpoints.last()
            transitions.drop_reports(self.run, after_step=last_checkpoint.step if last_checkpoint else -1)
            step = last_checkpoint.step if last_checkpoint else 0
            report = self.run.reports.last()
            resumes = {resumed_step for resumed_step in self.run.resumed_at if resumed_step < step} | {step}
            self.row.update(
                step=step,
                seconds=report.seconds if report else 0,
                resumed_at=sorted(resumes - {0, self.run.fork_step}),
            )
            return last_checkpoint

    def record(self, events: Sequence[Recordable], phase: str, log: Sequence[str] = ()) -> bool:
        """Store `events`, `phase` and `log`, and return whether the run has a stop request."""
        with self._lock_row():
            for event in events:
                if isinstance(event, RecordEvent):
                    history = self.run.history.with_record(Record.model_validate(event.record), event.texts)
                    recording.set_history(self.run, redact_history(history, self._masker))
            recording.add_reports(self.run, [event for event in events if isinstance(event, ReportEvent)])
            recording.add_images(self.run, [event for event in events if isinstance(event, ImageEvent)])
            notices = [event.model_dump() for event in events if isinstance(event, NoticeEvent)]
            recording.add_notices(
                self.run, [NoticeEvent(**self._masker.mask_strings(notice)) for notice in notices]
            )
            self._add_log(log)
            self.row.exclude(phase=phase).update(phase=phase)
            return self.row.filter(stop_requested=True).exists()

    def _add_log(self, lines: Sequence[str]) -> None:
        if lines:
            max_lines = settings.LOG_LINES
            texts = (self._masker.mask_text(sanitize_value(line)) for line in lines[-max_lines:])
            LogLine.objects.bulk_create(LogLine(run=self.run, text=text) for text in texts)
            for newest_dropped in self.run.log.order_by("-id")[max_lines : max_lines + 1]:
                self.run.log.filter(id__lte=newest_dropped.pk).delete()

    def upload(self, event: CheckpointEvent, on_progress: Callable[[], None] = lambda: None) -> Checkpoint:
        """Upload a checkpoint's files. They have no effect until `add_checkpoints` commits the returned row."""
        return Checkpoint(
            run=self.run,
            step=event.step,
            file=self._upload_file(event.path, on_progress),
            size=event.path.stat().st_size,
            replay=self._upload_file(event.replay, on_progress) if event.replay else "",
            replay_size=event.replay.stat().st_size if event.replay else 0,
            best=event.best,
            score=event.score,
        )

    def _upload_file(self, path: Path, on_progress: Callable[[], None]) -> str:
        return storage.upload_file(
            path, storage.make_checkpoint_name(self.run.pk, self.run.lease, path.suffix), on_progress
        )

    def add_checkpoints(self, uploaded: Sequence[Checkpoint]) -> None:
        """Commit the uploaded checkpoints, and prune the older ones."""
        with self._lock_row():
            # Writing the same step again is no progress.
            if not self.run.checkpoints.filter(step__gte=uploaded[-1].step).exists():
                self.row.update(crashes=0)
            recording.add_checkpoints(self.run, uploaded)

    def delete_leftovers(self) -> None:
        """Delete the unreferenced files of this and earlier leases: pruned, partial or uploaded too late."""
        names = {name for row in self.run.checkpoints.values_list("file", "replay") for name in row}
        storage.delete_checkpoints(self.run.pk, self.run.lease, keep=names)

    def end(self, status: Status, error: str = "", summary: dict[str, Any] | None = None) -> None:
        with self._lock_row():
            self._finalize_work(status, error, summary=self._masker.mask_strings(sanitize_value(summary)))
            signals.summary_added.send(Run, run_id=self.run.pk)

    def _log_crash(self, crash: str) -> None:
        self._add_log([crash])

    def _format_crash_limit_error(self, crashes: int, crash: str) -> str:
        return f"Gave up after {crashes} tries that made no progress. {crash}"

    def _finalize_work(self, status: Status, error: str = "", **fields: Any) -> None:
        transitions.finalize_runs(
            Run.objects.filter(pk=self.run.pk), status, self._masker.mask_text(error), **fields
        )

    def _requeue_work(self, crashes: int) -> None:
        transitions.requeue_run(self.run, crashes)
