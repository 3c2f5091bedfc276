import threading

from webapp import inspector
from webapp.celery import app
from webapp.runs.signals import run_ended
from webapp.scheduling.models import Worker
from webapp.scheduling.signals import round_done
from webapp.sweeps.models import Sweep
from webapp.sweeps.progress import advance_sweep, mark_trial_for_rescoring
from webapp.sweeps.wake import ADVANCE_TASK_NAME, wake_workers

run_ended.connect(mark_trial_for_rescoring)
run_ended.connect(wake_workers)
round_done.connect(wake_workers)

_advance_lock = threading.Lock()


@app.task(name=ADVANCE_TASK_NAME)
def advance_sweeps(worker_id: str) -> None:
    """Advance the worker's sweeps. A concurrent call is dropped: waiting would block a thread that runs need."""
    if not _advance_lock.acquire(blocking=False):
        return
    try:
        for worker in Worker.objects.filter(pk=worker_id):
            sweeps = Sweep.objects.filter_for_worker(worker)
            for sweep_id in list(sweeps.values_list("pk", flat=True)):
                advance_sweep(sweep_id)
            if not sweeps.exists():
                inspector.stop_process()
    finally:
        _advance_lock.release()
