"""The warm process that checks specs for the web server. It answers each request line with a response line."""

import traceback

import torch

from training.checkpoints.start import check_starts
from training.core.errors import InputError, Problem, SpecError, prefix_error_path
from training.core.registry import format_plugin_errors, get_watched_paths, load_plugins
from training.core.shutdown import ProcessShutdownHandler
from training.envs.catalog import list_environments
from training.envs.dry_run import dry_run
from training.envs.held_out import get_evaluation_layout
from training.envs.layout import probe_layout
from training.envs.metric_check import sample_info_keys_cached
from training.model.describe import describe_environment, describe_model
from training.model.gpus import list_gpus
from training.service.channel import Channel
from training.service.messages import (
    AliveEvent,
    CatalogRequest,
    CatalogResponse,
    CheckRequest,
    CheckResponse,
    EnvironmentRequest,
    EnvironmentResponse,
    GpusRequest,
    GpusResponse,
    InspectorRequest,
    InspectorResponse,
    StartsRequest,
    ZooRequest,
    ZooResponse,
    parse_inspector_request,
)
from training.service.plugin_secrets import mask_plugin_secrets
from training.spec import Spec, read_document, untrusted, validate
from training.spec.documents import validate_section
from training.spec.environment import EnvSpec
from training.zoo.entries import infer_learner
from training.zoo.importing import import_entry


def _build_catalog() -> CatalogResponse:
    suites = dict(sorted(list_environments().items()))
    return CatalogResponse(
        spec_schema=Spec.model_json_schema(),
        environments=suites,
        plugin_errors=format_plugin_errors(),
    )


def _list_gpus() -> GpusResponse:
    gpus = list_gpus()
    return GpusResponse(
        working=[gpu.id for gpu in gpus if not gpu.fault],
        rejected={gpu.id: gpu.fault for gpu in gpus if gpu.fault},
    )


def _check_environment(request: EnvironmentRequest) -> EnvironmentResponse:
    with prefix_error_path("env"):
        env = validate_section(EnvSpec, request.env)
    untrusted.check_environment(env)
    description = describe_environment(dry_run(env))
    if request.list_info_keys:
        description["info_keys"] = sorted(sample_info_keys_cached(env.model_copy(update={"copies": 1}), ""))
    return EnvironmentResponse(description=description)


def _check_start_checkpoints(request: StartsRequest) -> InspectorResponse:
    spec = validate(request.spec)
    untrusted.check_spec(spec)
    check_starts(spec, request.outlines)
    return InspectorResponse()


def _check_spec(request: CheckRequest) -> CheckResponse:
    """Validate and build a spec. The response includes a valid spec even if it cannot be built."""
    spec = validate(request.spec if request.text is None else read_document(request.text))
    untrusted.check_spec(spec)
    document = spec.document()
    try:
        description = describe_model(spec)
        get_evaluation_layout(spec, dry_run(spec.env), dry_run)
    except Exception as error:
        return CheckResponse(spec=document, problems=_build_problems(error))
    document["env"]["id"] = description["env"]["id"]
    return CheckResponse(spec=document, description=description)


def _build_problems(error: Exception) -> list[Problem]:
    return [Problem(path, mask_plugin_secrets(message)) for path, message in _convert_error(error)]


def _convert_error(error: Exception) -> list[Problem]:
    if isinstance(error, SpecError):
        return error.problems
    if isinstance(error, InputError):
        return [Problem((), str(error))]
    traceback.print_exception(error)
    return [Problem((), f"building this spec raised {type(error).__name__}: {error}")]


def handle_request(request: InspectorRequest) -> InspectorResponse:
    try:
        load_plugins()
        match request:
            case CatalogRequest():
                return _build_catalog()
            case ZooRequest():
                text, notes = import_entry(request.text, request.env_id, infer_learner(request.learner))
                return ZooResponse(text=text, notes=notes)
            case GpusRequest():
                return _list_gpus()
            case EnvironmentRequest():
                return _check_environment(request)
            case StartsRequest():
                return _check_start_checkpoints(request)
            case CheckRequest():
                return _check_spec(request)
    except Exception as error:  # an error in a plugin must not crash the inspector
        return InspectorResponse(problems=_build_problems(error))


def main() -> None:
    channel = Channel()
    torch.set_num_threads(1)
    # The first model imports more of torch. Plugins load afterwards, so one that hangs hits a request's timeout.
    warmup_spec = validate({"env": {"id": "CartPole-v1"}, "modules": {"warm": {"learner": "ppo"}}})
    describe_model(warmup_spec, probe_layout(warmup_spec.env))
    channel.send(AliveEvent())
    load_plugins()
    with ProcessShutdownHandler():  # a dry run may start a simulator
        for line in channel.read_lines():
            response = handle_request(parse_inspector_request(line))
            channel.send(response.model_copy(update={"watched_paths": get_watched_paths()}))


if __name__ == "__main__":
    main()
