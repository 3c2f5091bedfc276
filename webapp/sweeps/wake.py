from typing import Any

from django.conf import settings

from webapp.celery import app
from webapp.scheduling.models import Worker
from webapp.sweeps.models import Sweep

ADVANCE_TASK_NAME = "gymdeck.sweeps"


def wake_workers(worker: Worker | None = None, **kwargs: Any) -> None:
    """Tell `worker`, or all workers, to advance their sweeps. The next round resends a lost message."""
    for recipient in [worker] if worker else Worker.objects.alive():
        if Sweep.objects.filter_for_worker(recipient).exists():
            app.send_task(
                ADVANCE_TASK_NAME,
                args=[str(recipient.pk)],
                queue=recipient.queue,
                expires=settings.LEASE_SECONDS,
            )
