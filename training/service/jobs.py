"""Executes a worker's jobs. A spec in an uploaded checkpoint is as untrusted as any other from the web."""

from collections.abc import Callable
from typing import Any

import torch

from training.checkpoints import checkpoint
from training.core.errors import InputError, RunError, prefix_error_path
from training.core.startup import import_exporter
from training.deploy.scoring import evaluate_with_spec
from training.envs.dry_run import check_environment
from training.service.messages import CheckEnvironmentRequest, ExportRequest, JobRequest, VideoRequest
from training.service.plugin_secrets import mask_plugin_secrets
from training.spec import untrusted, validate
from training.spec.documents import validate_section
from training.spec.environment import EnvSpec
from training.spec.scoring import build_evaluation_spec


def run_job(request: JobRequest, on_progress: Callable[[int, int], None]) -> dict[str, Any]:
    try:
        return _execute_job(request, on_progress)
    except (InputError, RunError) as error:
        error.args = (mask_plugin_secrets(str(error)),)
        raise


def _execute_job(request: JobRequest, on_progress: Callable[[int, int], None]) -> dict[str, Any]:
    torch.set_num_threads(1)
    if isinstance(request, CheckEnvironmentRequest):
        with prefix_error_path("env"):
            env = validate_section(EnvSpec, request.env)
        untrusted.check_environment(env)
        return check_environment(env)
    if isinstance(request, ExportRequest):  # an export creates no environment
        import_exporter()
        from training.deploy.export import export_onnx

        return export_onnx(request.checkpoint, request.out, request.module)

    _, model = checkpoint.load_model(request.checkpoint)
    model.spec = validate(untrusted.with_registry_ids(model.spec.document()))
    untrusted.check_environments(model.spec)
    if isinstance(request, VideoRequest):
        from training.deploy.video import record_video

        return record_video(model, request.out)
    spec = validate(build_evaluation_spec(model.spec.document(), request.settings.items()))
    untrusted.check_environments(spec)
    return evaluate_with_spec(spec, model, request.episodes, on_progress)
