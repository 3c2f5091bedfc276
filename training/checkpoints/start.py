"""Validates and applies a module's `start_from`, which loads a module of another run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from training.checkpoints import checkpoint
from training.checkpoints.schema import CheckpointSchema, ModuleSchema, Shapes, read_schema
from training.core.errors import InputError, SpecError, prefix_error_path, refusal
from training.envs.dry_run import dry_run
from training.envs.spaces import format_space, has_channels_first
from training.model.model import Model
from training.spec import Spec
from training.spec.experiment import StartFrom


def apply_start_from(model: Model, sources: Mapping[str, str]) -> None:
    """Apply each module's `start_from`. `sources` maps references such as `run:ID` to checkpoint files."""
    for name, origin in _get_origins(model.spec).items():
        with _attribute_errors(name):
            path = _locate_origin(origin, sources)
            source = _select_compatible_module(model, name, origin, read_schema(path))
            _, states = checkpoint.read_checkpoint(path)
            with checkpoint.translate_load_errors(path):
                model.learners[name].start_from(states[source]["networks"])
                model.pipelines.modules[name].load_state(states[source]["connectors"])


def check_starts(spec: Spec, schemas: Mapping[str, CheckpointSchema]) -> None:
    """Raise the `SpecError` that `apply_start_from` would. `schemas` covers the references that are not paths."""
    if not (origins := _get_origins(spec)):
        return
    model = Model(spec, dry_run(spec.env), "meta")
    for name, origin in origins.items():
        with _attribute_errors(name):
            schema = schemas.get(origin.checkpoint) or read_schema(_locate_origin(origin, {}))
            _select_compatible_module(model, name, origin, schema)


def _get_origins(spec: Spec) -> dict[str, StartFrom]:
    return {name: module.start_from for name, module in spec.modules.items() if module.start_from}


def _locate_origin(origin: StartFrom, sources: Mapping[str, str]) -> Path:
    return checkpoint.locate_checkpoint(Path(sources.get(origin.checkpoint, origin.checkpoint)).expanduser())


@contextmanager
def _attribute_errors(name: str) -> Iterator[None]:
    """Report any `InputError` in the block as a problem at the `start_from` of the module `name`."""
    with prefix_error_path("modules", name, "start_from"):
        try:
            yield
        except SpecError:
            raise
        except InputError as error:
            raise refusal(str(error)) from None


def _select_compatible_module(model: Model, name: str, origin: StartFrom, schema: CheckpointSchema) -> str:
    """Return the id of the checkpoint module to load into `name`. Raise `SpecError` if it is incompatible."""
    source = origin.module or (name if name in schema or len(schema) > 1 else next(iter(schema)))
    if source not in schema:
        raise refusal(f"the checkpoint has no module {source!r}; it has {', '.join(schema)}", "module")
    _check_channels(model, name, schema[source])
    _check_connectors(model, name, schema[source])
    _check_shapes(model, name, schema[source])
    return source


def _check_channels(model: Model, name: str, saved: ModuleSchema) -> None:
    """Check the channel axis. An MLP's shapes match with either axis, but its inputs would be permuted."""
    for agent in model.pipelines.mapping.module_agents.get(name, []):
        for space in model.layout.agents[agent].parts.values():
            is_channels_first = has_channels_first(space, saved["channels"])
            if is_channels_first != has_channels_first(space, model.layout.channels):
                axis = "first" if is_channels_first else "last"
                raise refusal(
                    f"the checkpoint read {format_space(space)} with its channels {axis}; set env.channels to {axis}"
                )


def _check_connectors(model: Model, name: str, saved: ModuleSchema) -> None:
    pipelines = model.pipelines.modules[name]
    learner_connectors = {
        key for key, connector in pipelines.named.items() if connector.spec.pipeline == "learner"
    }
    learner_connectors |= {"scale_rewards", "normalize_rewards"}
    if changed := (set(saved["connectors"]) ^ set(pipelines.state())) - learner_connectors:
        raise refusal(
            f"only one of the two modules has {', '.join(sorted(changed))}; both need it or neither. "
            "Copy the connectors from the checkpoint's spec"
        )


def _check_shapes(model: Model, name: str, saved: ModuleSchema) -> None:
    """Check that the policies' shapes match, and those of the connector statistics that both modules have."""
    policy = model.learners[name].networks["policy"].state_dict()
    model_shapes = _get_shapes(
        {"networks/policy": policy, "connectors": model.pipelines.modules[name].state()}
    )
    saved_shapes = saved["shapes"]
    for key in model_shapes | saved_shapes:
        must_match = key.startswith("networks/policy/") or (key in model_shapes and key in saved_shapes)
        if must_match and model_shapes.get(key) != saved_shapes.get(key):
            raise refusal(
                f"the checkpoint, of {saved['made_by']}, was made for other networks or spaces: "
                f"{key.removeprefix('networks/')} is {_format_shape(saved_shapes.get(key))} there "
                f"and {_format_shape(model_shapes.get(key))} here. Give this module the same network and connectors"
            )


def _get_shapes(state: Mapping[str, Any], prefix: str = "") -> Shapes:
    shapes: Shapes = {}
    for key, value in state.items():
        if isinstance(value, Mapping):
            shapes |= _get_shapes(value, f"{prefix}{key}/")
        elif hasattr(value, "shape"):
            shapes[prefix + key] = list(value.shape)
    return shapes


def _format_shape(shape: list[int] | None) -> str:
    return "absent" if shape is None else "x".join(map(str, shape)) or "a scalar"
