from django.http import HttpRequest
from ninja import Field, Router, Schema

from webapp.scheduling.capacity import Load, get_worker_loads

router = Router(tags=["workers"])


class WorkerOut(Schema):
    name: str
    slots: int
    cores: int
    memory: int
    gpus: list[str]
    refused_gpus: dict[str, str]
    environments: list[str]
    plugin_errors: dict[str, str]


class PlacementOut(Schema):
    id: int
    cores: int = Field(validation_alias="task.cores")
    gpu: str = Field(validation_alias="task.gpu")


class LoadOut(Schema):
    worker: WorkerOut
    runs: list[PlacementOut]


@router.get("workers", response=list[LoadOut])
def list_workers(request: HttpRequest) -> list[Load]:
    """List the live workers, each with the runs that it is training."""
    return get_worker_loads()
