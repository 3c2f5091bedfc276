import shutil
import tempfile
from datetime import datetime
from typing import IO, Any

from django.db.models import QuerySet
from django.http import FileResponse, HttpRequest
from django.shortcuts import get_object_or_404
from django.urls import reverse
from ninja import Router, Schema

from training.checkpoints.archive import extract_module
from training.checkpoints.redaction import redact_checkpoint
from training.core.redaction.documents import find_masked_paths
from webapp.runs import storage
from webapp.runs.lookups import find_checkpoint
from webapp.runs.models import Checkpoint, Run

router = Router(tags=["checkpoints"])


class CheckpointOut(Schema):
    step: int
    url: str
    size: int
    best: bool
    superseded_best: bool
    score: float | None
    created: datetime

    @staticmethod
    def resolve_url(checkpoint: Checkpoint, context: dict[str, Any]) -> str:
        path = reverse("api:checkpoint", args=[checkpoint.run_id, checkpoint.step])
        return context["request"].build_absolute_uri(path)


@router.get("runs/{int:run_id}/checkpoints", response=list[CheckpointOut])
def list_checkpoints(request: HttpRequest, run_id: int) -> QuerySet[Checkpoint]:
    """List a run's checkpoints, oldest first."""
    return get_object_or_404(Run, pk=run_id).checkpoints.all()


@router.get("runs/{int:run_id}/checkpoints/{int:step}.zip", url_name="checkpoint")
def download_checkpoint(
    request: HttpRequest,
    run_id: int,
    step: int,
    module: str | None = None,
) -> FileResponse:
    """Download a checkpoint, or only one `module` of it. Secrets in its spec are masked."""
    checkpoint = find_checkpoint(run_id, step)
    name = checkpoint.make_download_name(module, ".zip")
    # A fork's first checkpoint has the spec of its parent.
    may_hold_secrets = step == checkpoint.run.fork_step or find_masked_paths(checkpoint.run.spec)
    if not (module or may_hold_secrets):
        response = FileResponse(
            storage.backend.open_stream(str(checkpoint.file)), as_attachment=True, filename=name
        )
        response["Content-Length"] = checkpoint.size
        response.block_size = 2**18
        return response
    file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 - the response closes it
    with checkpoint.file.open() as stored_file:
        if module:
            extract_module(stored_file, module, file)
        else:
            shutil.copyfileobj(stored_file, file)
    if (redacted := redact_checkpoint(file)) is not file:
        file.close()
    return FileResponse(redacted, as_attachment=True, filename=name)
