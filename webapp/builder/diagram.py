"""Renders the inspector's description of a spec as the builder's diagram."""

from itertools import groupby
from operator import itemgetter
from typing import Any

from django.template.loader import render_to_string

PIPELINE_TITLES = {
    "env_to_module": "Environment to module",
    "module_to_env": "Module to environment",
    "learner": "To the learner",
}
SERIES_COLOR_COUNT = 10


def render_diagram(description: dict[str, Any]) -> str:
    module_ids = sorted(description["modules"])
    modules = [
        _build_module_context(module_id, module, module_ids.index(module_id))
        for module_id, module in description["modules"].items()
    ]
    parameter_count = sum(module["parameters"] for module in modules)
    return render_to_string("builder/diagram.html", {"modules": modules, "parameters": parameter_count})


def _build_module_context(module_id: str, module: dict[str, Any], module_index: int) -> dict[str, Any]:
    layers_by_network: dict[str, list[dict[str, Any]]] = {}
    for layer in module["layers"]:
        shape = "\N{MULTIPLICATION SIGN}".join(map(str, layer["shape"]))
        layers_by_network.setdefault(layer["network"], []).append(layer | {"shape": shape})
    return module | {
        "id": module_id,
        "color_index": module_index % SERIES_COLOR_COUNT,
        "pipelines": {
            key: {"title": title, "connectors": module["pipelines"][key]}
            for key, title in PIPELINE_TITLES.items()
        },
        "networks": [_build_network_context(name, layers) for name, layers in layers_by_network.items()],
    }


def _build_network_context(name: str, layers: list[dict[str, Any]]) -> dict[str, Any]:
    components = [
        {"name": component, "optimizer": optimizer, "layers": list(group)}
        for (component, optimizer), group in groupby(layers, itemgetter("part", "optimizer"))
    ]
    return {
        "name": name,
        "components": components,
        "parameters": sum(layer["parameters"] for layer in layers),
    }
