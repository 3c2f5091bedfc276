"""Supervises a job, which a child process executes on the CPU."""

import time
import uuid
from pathlib import Path

from training.service.messages import (
    CheckEnvironmentRequest,
    EndEvent,
    EvaluateRequest,
    ExportRequest,
    JobRequest,
    ProgressEvent,
    VideoRequest,
)
from webapp.runs import storage
from webapp.runs.models import Status
from webapp.scheduling.child import Child, worker_closing
from webapp.scheduling.job_lease import JobLease
from webapp.scheduling.models import SUFFIXES, Job, Kind, Task
from webapp.scheduling.recorder import Recorder
from webapp.scheduling.shared_child import RunChannel
from webapp.scheduling.supervisor import STOPPED_EVENT, Supervisor, make_failure_event

JOB_TIMEOUT_SECONDS = 1800  # without progress, after which a job fails


class JobRecorder(Recorder):
    def __init__(self, lease: JobLease) -> None:
        super().__init__(f"Job {lease.job.pk}")
        self.lease = lease
        self.progress: ProgressEvent | None = None

    def _flush_pending(self) -> None:
        self.stop_requested = self.lease.record(self.progress)


class JobSupervisor(Supervisor):
    lease: JobLease
    recorder: JobRecorder
    retry_advice = "ask again"

    def __init__(self, task: Task, job: Job) -> None:
        super().__init__(task)
        self.job = job
        self.lease = JobLease(job)
        self.recorder = JobRecorder(self.lease)
        self._output_path: Path | None = None  # the file that the job writes, if any

    def _prepare_request(self, directory: Path) -> JobRequest:
        job = self.job
        if not job.checkpoint:
            return CheckEnvironmentRequest(env=job.arguments["env"])
        checkpoint = storage.download_file(str(job.checkpoint.file), directory / "checkpoint.zip")
        if job.kind == Kind.EVALUATE:
            return EvaluateRequest(checkpoint=checkpoint, **job.arguments)
        self._output_path = directory / f"{uuid.uuid4().hex}{SUFFIXES[job.kind]}"
        if job.kind == Kind.EXPORT:
            return ExportRequest(checkpoint=checkpoint, out=self._output_path, module=job.arguments["module"])
        return VideoRequest(checkpoint=checkpoint, out=self._output_path)

    def _handle_events(self, child: Child | RunChannel) -> EndEvent:
        """A job has nothing to save, so stopping it kills the child."""
        last_progress = time.monotonic()
        for event in child.iter_events():
            if isinstance(event, EndEvent):
                return event
            if isinstance(event, ProgressEvent):
                self.recorder.progress = event
                last_progress = time.monotonic()
            self.recorder.raise_error()
            if self._should_stop():
                return STOPPED_EVENT
            if time.monotonic() - last_progress > JOB_TIMEOUT_SECONDS:
                return make_failure_event(f"It made no progress in {JOB_TIMEOUT_SECONDS // 60} minutes.")
        return make_failure_event(child.describe_exit())

    def _store_outputs(self, end: EndEvent, directory: Path) -> EndEvent:
        if end.error:
            # The scratch directory means nothing to the user.
            return make_failure_event(end.error.replace(f"{directory}/", ""))
        if end.status == "finished" and (output_path := self._output_path):
            self.recorder.retry_action(
                lambda: self.lease.upload(output_path, self.recorder.reset_shutdown_timeout),
                unless=self._should_stop,
            )
        return end

    def _record_end(self, end: EndEvent) -> None:
        # The signal that shuts a worker down may have reached its child too.
        interrupted = self.recorder.stop_requested or worker_closing.is_set()
        if end.status != "finished" and interrupted:
            self.recorder.retry_action(self.lease.release)
        else:
            self.recorder.retry_action(
                lambda: self.lease.end(Status(end.status), end.error or "", end.result)
            )
