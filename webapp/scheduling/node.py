"""A worker process: it announces itself, and executes what it can claim whenever Celery wakes it."""

import logging
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from celery.signals import setup_logging, worker_ready, worker_shutting_down
from django import db
from django.conf import settings
from django.db.models.functions import Now
from filelock import FileLock, Timeout
from kombu.exceptions import OperationalError

from training.core.errors import InputError
from training.core.signals import get_stop_signals
from training.core.sources import has_changed_since
from webapp import inspector
from webapp.celery import app
from webapp.scheduling.capacity import JOB_SLOTS
from webapp.scheduling.child import warm_processes, worker_closing
from webapp.scheduling.dispatch import WAKE_TASK_NAME, claim_task, dispatch_work, remove_worker
from webapp.scheduling.models import Worker
from webapp.scheduling.reaper import Reaper, start_periodic_thread
from webapp.scheduling.signals import round_done
from webapp.scheduling.task import execute_task

logger = logging.getLogger(__name__)

SWEEP_THREADS = 1  # advances sweeps, whatever the slots are doing


class WorkerCapabilities:
    """This machine's GPUs and environments. The latter follow edited plugins and newly installed packages."""

    def __init__(self) -> None:
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # so that indices are nvidia-smi's
        self.gpus = inspector.probe_gpus()
        self._load_catalog()
        if self.catalog.problems:
            raise InputError(self.catalog.problems[0].message)

    def _load_catalog(self) -> None:
        self._catalog_time = time.time()
        self.catalog = inspector.get_catalog()
        inspector.stop_process()

    @property
    def fields(self) -> dict[str, Any]:
        return {"environments": list(self.catalog.environments), "plugin_errors": self.catalog.plugin_errors}

    def refresh_worker(self, worker: Worker) -> None:
        if self.catalog.problems or has_changed_since(self._catalog_time, self.catalog.watched_paths):
            self._load_catalog()
        if not self.catalog.problems and any(
            getattr(worker, key) != value for key, value in self.fields.items()
        ):
            Worker.objects.filter(pk=worker.pk).update(**self.fields)
            vars(worker).update(self.fields)
            dispatch_work()


def build_worker(
    capabilities: WorkerCapabilities,
    name: str,
    slots: int | None,
    cores: int | None,
    memory_gb: float | None,
    gpus: Sequence[str],
) -> Worker:
    """Return an unsaved `Worker` for this machine. Arguments that are None or empty are detected."""
    rejected_gpus = {
        gpu: reason for gpu, reason in capabilities.gpus.rejected.items() if gpu in gpus or not gpus
    }
    gpus = [gpu for gpu in dict.fromkeys(gpus or capabilities.gpus.working) if gpu not in rejected_gpus]
    cores = cores or (len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)
    return Worker(
        name=name,
        slots=min(cores, slots or max(2, cores // 4, len(gpus))),
        cores=cores,
        memory=int(memory_gb * 2**30) if memory_gb else psutil.virtual_memory().total,
        gpus=gpus,
        refused_gpus=rejected_gpus,
        **capabilities.fields,
    )


def run_worker(worker: Worker, capabilities: WorkerCapabilities) -> None:
    """Serve until SIGTERM, SIGHUP or Ctrl-C, on which the runs are saved and requeued."""
    with _create_scratch_directory() as scratch:

        @app.task(name=WAKE_TASK_NAME, shared=False)
        def execute_tasks() -> None:
            while not worker_closing.is_set() and (task := claim_task(worker)):
                execute_task(task, scratch)

        hangup_stops = signal.SIGHUP in get_stop_signals()

        @worker_ready.connect
        def restore_sighup_handler(**kwargs: Any) -> None:
            """Replace Celery's handler, which restarts the worker even under nohup, or kills it in a terminal."""
            signal.signal(signal.SIGHUP, signal.getsignal(signal.SIGTERM) if hangup_stops else signal.SIG_IGN)

        for gpu in ["", *worker.gpus]:
            warm_processes.start_idle_child(gpu)
        heartbeat = start_periodic_thread(lambda: _announce_worker(worker), until=worker_closing)
        start_periodic_thread(Reaper().sweep, until=worker_closing)
        start_periodic_thread(lambda: capabilities.refresh_worker(worker), until=worker_closing)
        start_periodic_thread(lambda: round_done.send(Worker, worker=worker), until=worker_closing)
        logger.info(
            "Worker %s: %s slots, %s cores, %s GPUs", worker, worker.slots, worker.cores, len(worker.gpus)
        )
        try:
            # Threads, since each task only supervises a child process.
            app.Worker(
                hostname=worker.queue,
                queues=[worker.queue, app.conf.task_default_queue],
                pool="threads",
                concurrency=worker.slots + JOB_SLOTS + SWEEP_THREADS,
                without_gossip=True,
                without_mingle=True,
                without_heartbeat=True,
                quiet=True,
            ).start()
        finally:
            worker_closing.set()
            warm_processes.close()
            heartbeat.join(timeout=1)
            with suppress(db.Error, OperationalError):
                db.close_old_connections()
                remove_worker(worker)


@worker_shutting_down.connect
def _start_shutdown(**kwargs: Any) -> None:
    worker_closing.set()


@setup_logging.connect
def _skip_celery_logging(**kwargs: Any) -> None:
    """Celery sets up no logging of its own once this signal has a receiver."""


def _announce_worker(worker: Worker) -> None:
    if not Worker.objects.filter(pk=worker.pk).update(heartbeat=Now()):
        worker.heartbeat = Now()
        worker.save(force_insert=True)
        dispatch_work()


@contextmanager
def _create_scratch_directory() -> Iterator[Path]:
    """Yield a locked directory for this process's tasks, after deleting those of killed workers."""
    root = settings.HOME / "scratch"
    root.mkdir(exist_ok=True)
    with FileLock(root.with_suffix(".lock")):
        for other in root.iterdir():
            with suppress(Timeout), FileLock(other / "lock", blocking=False):
                shutil.rmtree(other, ignore_errors=True)
        directory = Path(tempfile.mkdtemp(dir=root))
        lock = FileLock(directory / "lock")
        lock.acquire()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        lock.release()
