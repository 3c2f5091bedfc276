from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from webapp.runs.models import Run
from webapp.scheduling.capacity import get_worker_loads

MAX_QUEUE_ROWS = 100


@require_safe
def list_workers(request: HttpRequest) -> HttpResponse:
    queued = Run.objects.queued()
    context = {
        "loads": get_worker_loads(),
        "queue": queued.select_related("owner").defer("spec")[:MAX_QUEUE_ROWS],
        "queued": queued.count(),
    }
    return render(request, "workers/list.html", context)
