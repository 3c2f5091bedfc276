"""All of a worker's database and storage writes for a job."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from training.core.redaction.masker import Masker
from training.service.messages import ProgressEvent
from webapp.runs import storage
from webapp.runs.models import Status
from webapp.runs.sanitize import sanitize_value
from webapp.scheduling.lease import Lease
from webapp.scheduling.models import Job


class JobLease(Lease):
    def __init__(self, job: Job) -> None:
        super().__init__(job, Job.with_deleted.all())
        self.job = job
        self._uploaded = ""

    def record(self, progress: ProgressEvent | None) -> bool:
        """Store `progress`, and return whether the job must stop, because it is canceled or its run is deleted."""
        with self._lock_row():
            if progress:
                self.row.update(done=progress.done, total=progress.total)
            return not Job.objects.filter(pk=self.job.pk, stop_requested=False).exists()

    def upload(self, path: Path, on_progress: Callable[[], None] = lambda: None) -> None:
        """Upload the job's output file. It has no effect until `end` commits its name."""
        assert self.job.checkpoint
        name = f"{storage.get_run_directory(self.job.checkpoint.run_id)}/jobs/{path.name}"
        self._uploaded = storage.upload_file(path, name, on_progress)

    def delete_leftovers(self) -> None:
        if not Job.with_deleted.filter(pk=self.job.pk, file=self._uploaded).exists():
            storage.delete_files([self._uploaded])

    def end(self, status: Status, error: str = "", result: dict[str, Any] | None = None) -> None:
        with self._lock_row():
            self._finalize_work(status, error, result=sanitize_value(result), file=self._uploaded)

    def _format_crash_limit_error(self, crashes: int, crash: str) -> str:
        return f"Its worker was lost {crashes} times."

    def _finalize_work(self, status: Status, error: str = "", **fields: Any) -> None:
        checkpoint = self.job.checkpoint
        masker = Masker([*self.job.secrets, *(checkpoint.run.secrets if checkpoint else ())])
        masker.add_environment_variables()
        fields = masker.mask_strings({"error": sanitize_value(error)} | fields)
        self.row.update(status=status, task=None, **fields)

    def _requeue_work(self, crashes: int) -> None:
        self.row.update(status=Status.QUEUED, task=None, crashes=crashes, done=None, total=None)
