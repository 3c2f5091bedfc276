"""Renders the builder page, for every view that opens a spec in it."""

import json
from functools import cache
from typing import Any

from django.conf import settings
from django.db.models import Exists, OuterRef
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from training.spec import presets, to_yaml, validate
from training.zoo.entries import LEARNERS
from webapp import inspector
from webapp.builder.defaults import remove_network_defaults, remove_spec_defaults
from webapp.builder.models import SavedNetwork
from webapp.runs.models import Checkpoint, Run
from webapp.runs.project_selection import get_selected_project

DEFAULT_SPEC = {"env": {"id": "CartPole-v1"}, "modules": {"default": {"learner": {"type": "ppo"}}}}
MAX_SUGGESTED_RUNS = 200
ENDPOINTS = {
    "check": "builder:check",
    "environment": "builder:environment",
    "info_keys": "builder:info-keys",
    "yaml": "builder:yaml",
    "zoo": "builder:zoo",
    "start": "builder:start",
    "check_environment": "workbench:check-environment",
}


def render_builder(
    request: HttpRequest, source: dict[str, Any], urls: dict[str, str] | None = None
) -> HttpResponse:
    """Render the builder with the spec `source["text"]`. `urls` overrides endpoints in `ENDPOINTS`.

    `source` may also have the `preset`, the `copied` run or the `forked` checkpoint that the spec comes from.
    """
    catalog = inspector.get_catalog()
    if catalog.problems:
        return render(request, "builder/unavailable.html", {"problems": catalog.problems}, status=503)
    text = source["text"]
    if "copied" in source:
        text = to_yaml(remove_spec_defaults(source["copied"].spec, catalog.spec_schema))
    data = {
        "schema": catalog.spec_schema,
        "environments": [{"id": name, "suite": suite} for name, suite in catalog.environments.items()],
        "sourceRuns": _list_source_runs(),
        "text": text,
        "isFork": "forked" in source,
        "urls": {action: reverse(name) for action, name in ENDPOINTS.items()} | (urls or {}),
    }
    context = {
        "data": data,
        "presets": _list_presets(),
        "zoo_learners": LEARNERS,
        "max_seeds": settings.MAX_SEEDS,
    }
    return render(
        request, "builder/new.html", context | source | get_networks_context(request, catalog.spec_schema)
    )


def get_spec_source(request: HttpRequest) -> dict[str, Any]:
    """Return the initial spec `text` for the request's query, with its `preset` or `copied` run if any."""
    project_yaml = to_yaml({"project": project}) if (project := get_selected_project(request)) else ""
    if name := request.GET.get("preset"):
        if name not in presets.list_preset_names():
            raise Http404
        return {"text": presets.load_preset(name).text + project_yaml, "preset": presets.load_preset(name)}
    if run_id := request.GET.get("copy"):
        if not run_id.isdecimal() or len(run_id) > 18:
            raise Http404
        run = get_object_or_404(Run, pk=int(run_id))
        return {"text": to_yaml(run.spec), "copied": run}
    return {"text": to_yaml(DEFAULT_SPEC) + project_yaml}


@cache
def _list_presets() -> list[tuple[presets.Preset, str]]:
    """Return each preset with its search keywords: the environment id and the learner types."""
    entries = []
    for preset in map(presets.load_preset, presets.list_preset_names()):
        spec = validate(preset.document)
        learners = sorted({module.learner.type for module in spec.modules.values()})
        entries.append((preset, " ".join([spec.env.id, *learners])))
    return entries


def _list_source_runs() -> list[tuple[str, str]]:
    """Return (reference, name) for the newest runs that have a checkpoint, as suggestions for `start_from`."""
    runs = Run.objects.filter(Exists(Checkpoint.objects.filter(run=OuterRef("pk")))).order_by("-pk")
    return [(f"run:{pk}", name) for pk, name in runs.values_list("pk", "name")[:MAX_SUGGESTED_RUNS]]


def get_networks_context(request: HttpRequest, schema: dict[str, Any]) -> dict[str, Any]:
    networks = [
        (
            saved,
            json.dumps(remove_network_defaults(saved.network, schema)),
            saved.is_editable_by(request.user),
        )
        for saved in SavedNetwork.objects.all()
    ]
    return {"networks": networks}
