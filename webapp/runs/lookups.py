"""Look-ups of the objects that a URL identifies. They raise `Http404` if there is none."""

from django.shortcuts import get_object_or_404

from webapp.runs.models import Checkpoint, Run


def find_checkpoint(run_id: int, step: int) -> Checkpoint:
    return get_object_or_404(get_object_or_404(Run, pk=run_id).checkpoints, step=step)
