"""Describes the spaces, pipelines and layers of a built model, for `gymdeck check` and the builder."""

import re
from collections.abc import Iterator
from typing import Any

from torch import nn

from training.connectors.actions import RescaleActions
from training.connectors.base import Key, ModuleKey, RunConnector
from training.connectors.feedback import LastAction, RecurrentState
from training.connectors.observations import EncodeObservations
from training.connectors.storage import RecordStep, StoreInReplay
from training.connectors.time_axis import TimeAxis
from training.core.registry import get_implementation
from training.envs import native_vector
from training.envs.catalog import needs_single_instance
from training.envs.dry_run import dry_run
from training.envs.layout import Layout
from training.envs.metric_check import check_metric, sample_info_keys_cached
from training.envs.spaces import MASK, Spaces, format_observation_spaces, format_space, is_image
from training.learners.common.base import Learner
from training.model.model import Model
from training.model.runtime import get_max_run_batch_size, should_use_gpu
from training.model.unused import find_unused_settings
from training.networks.towers import iter_layer_rows
from training.spec import Spec
from training.spec.learners import LearnerSpec
from training.spec.networks import EncoderSpec


def describe_environment(layout: Layout) -> dict[str, Any]:
    """Return the agents' spaces, and the reason why each unsupported learner or encoder rejects them."""
    agents = []
    for name, raw_spaces in layout.get_spaces(1, False).items():
        spaces = EncodeObservations(None, raw_spaces).spaces
        reasons = {
            "learners": _get_unsupported_reasons(LearnerSpec, spaces),
            "encoders": _get_unsupported_reasons(EncoderSpec, spaces.inputs),
        }
        parts = [
            {"name": key, "shape": list(space.shape), "image": is_image(space)}
            for key, space in spaces.inputs.items()
        ]
        agents.append({"id": name, **_describe_spaces(raw_spaces), "parts": parts, "unfit": reasons})
    return {
        "id": layout.id,
        "turn_based": layout.kind == "turns",
        "fits_hindsight": not layout.hindsight_unsupported_reason,
        "has_state": layout.state is not None,
        "agents": agents,
    }


def _get_unsupported_reasons(base_class: type[LearnerSpec | EncoderSpec], spaces: Any) -> dict[str, str]:
    checks = {
        name: getattr(get_implementation(spec_class), "get_unsupported_reason", None)
        for name, spec_class in base_class.registered_types.items()
    }
    return {name: reason for name, check in checks.items() if check and (reason := check(spaces))}


def _describe_spaces(spaces: Spaces) -> dict[str, str]:
    action = format_space(spaces.action)
    if MASK in spaces.parts:
        action += ", masked"
    return {"observation": format_observation_spaces(spaces.inputs), "action": action}


def describe_model(spec: Spec, layout: Layout | None = None) -> dict[str, Any]:
    """Return a JSON description of the spec's model. Pass `layout` to skip the environment's dry run."""
    layout = layout or dry_run(spec.env)
    model = Model(spec, layout, "meta")
    native_vector.select_vector_source(spec)  # raises if EnvPool is requested and unavailable
    notices = [*find_unused_settings(model), *check_metric(spec, sample_info_keys_cached)]
    mapping = model.pipelines.mapping
    agents = [
        {"id": name, **_describe_spaces(spaces), "modules": mapping.candidate_modules.get(name, [])}
        for name, spaces in layout.get_spaces(1, False).items()
    ]
    modules = {}
    for name in spec.modules:
        learner = model.learners[name]
        source = learner.context.source
        modules[name] = {
            "agents": mapping.module_agents.get(name, []),
            "learner": learner.spec.type,
            **_describe_spaces(learner.spaces),
            "parameters": model.count_parameters(name),
            "replay_bytes": source.replay.bytes if source else 0,
            "pipelines": _describe_pipelines(model, name),
            "layers": list(_iter_layers(learner, spec.modules[name].learns)),
        }
    return {
        "env": {"id": layout.id, "turn_based": layout.kind == "turns", "agents": agents},
        "modules": modules,
        "prefers_gpu": should_use_gpu(model),
        "members": get_max_run_batch_size(model),
        "single_instance": needs_single_instance(spec),
        "notices": [problem.as_json() for problem in notices],
    }


def _iter_layers(learner: Learner, learns: bool) -> Iterator[dict[str, Any]]:
    owners = {
        id(tensor): name for name, optimizer in learner.optimizers.items() for tensor in optimizer.parameters
    }
    for name, network in learner.networks.items():
        is_ensemble = isinstance(network, nn.ModuleList)
        title = "Q" if name == "policy" and "Q" in learner.optimizers else name
        for index, subnetwork in enumerate(network if isinstance(network, nn.ModuleList) else [network], 1):
            owner = next((owners.get(id(parameter)) for parameter in subnetwork.parameters()), None)
            for row in iter_layer_rows(subnetwork):
                layer = {
                    **row._asdict(),
                    "shape": list(row.shape),
                    "optimizer": owner if learns else None,
                }
                yield {"network": f"{title} {index}" if is_ensemble else title, **layer}


def _describe_pipelines(model: Model, name: str) -> dict[str, list[dict[str, Any]]]:
    """Describe the connectors of each pipeline of module `name`, in order."""
    mapping, key = model.pipelines.mapping, ModuleKey(name)
    agents: list[Key] = [*mapping.module_agents.get(name, [])]
    if key in mapping.passthrough_keys:
        # A user's connector feeds this module from the agents that are not mapped to any module.
        agents = [key, *(agent for agent in model.layout.agents if agent not in mapping.candidate_modules)]
    route = model.pipelines.get_route(name, agents)

    def describe_connector(connector: Any, output: str) -> dict[str, Any]:
        default = connector is mapping or connector.spec is None
        return {
            "name": _get_display_name(connector) if default else connector.spec.type,
            "default": default,
            "output": output,
        }

    return {
        "env_to_module": [
            describe_connector(connector, _format_step_output(connector, [key, *agents], model.spec))
            for connector in route.env_to_module
        ],
        "module_to_env": [
            describe_connector(connector, _format_action_output(connector))
            for connector in route.module_to_env
        ],
        "learner": [
            describe_connector(connector, _format_learner_output(connector)) for connector in route.learner
        ],
    }


def _get_display_name(connector: object) -> str:
    """Return a default connector's display name: `RecurrentState` becomes "recurrent state"."""
    return re.sub(r"(?<=.)([A-Z])", r" \1", type(connector).__name__).lower()


def _format_step_output(connector: Any, keys: list[Key], spec: Spec) -> str:
    if isinstance(connector, RecurrentState):
        return f"{sum(connector.sizes.values())} values"
    if isinstance(connector, RecordStep):
        return f"{spec.rollout_length} x {connector.spaces.slots} rows"
    if isinstance(connector, LastAction):
        return ""
    if not isinstance(connector, RunConnector):
        return format_observation_spaces(connector.spaces.parts)
    spaces = next((connector.spaces[key] for key in keys if key in connector.spaces), None)
    return f"{spaces.slots} slots of {format_observation_spaces(spaces.parts)}" if spaces else ""


def _format_action_output(connector: Any) -> str:
    return format_space(connector.spaces.action) if isinstance(connector, RescaleActions) else ""


def _format_learner_output(connector: Any) -> str:
    if isinstance(connector, TimeAxis) and connector.length > 1:
        return f"padded sequences of {connector.length} steps"
    if isinstance(connector, StoreInReplay):
        return format_observation_spaces(connector.spaces.parts)
    return ""


def format_description(description: dict[str, Any]) -> str:
    lines = [description["env"]["id"]]
    for agent in description["env"]["agents"]:
        lines.append(f"  {agent['id']}: sees {agent['observation']}, does {agent['action']}")
    for name, module in description["modules"].items():
        lines += ["", f"{name}: {module['learner']} for {', '.join(module['agents']) or 'no agent'}"]
        for pipeline, connectors in module["pipelines"].items():
            names = " > ".join(connector["name"] for connector in connectors)
            lines.append(f"  {pipeline.replace('_', ' ')}: {names or 'none'}")
        lines += ["", *_format_table(module["layers"])]
        total = f"  {module['parameters']:,} parameters"
        if module["replay_bytes"]:
            total += f"; replay takes up to {module['replay_bytes'] / 2**20:,.0f} MB"
        lines.append(total)
    if notices := description["notices"]:
        lines += ["", *(f"Note: {notice['key']} {notice['message']}" for notice in notices)]
    return "\n".join(lines)


def _format_table(layers: list[dict[str, Any]]) -> list[str]:
    table = [("network", "part", "layer", "output", "parameters", "optimizer")]
    for layer in layers:
        shape, count = "x".join(map(str, layer["shape"])), f"{layer['parameters']:,}"
        table.append((layer["network"], layer["part"], layer["name"], shape, count, layer["optimizer"] or ""))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
