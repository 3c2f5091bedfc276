"""The new-experiment page, and the endpoints that its script calls."""

from dataclasses import asdict

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST
from pydantic import BaseModel

from training.core.errors import InputError, refusal
from training.spec import SpecError
from webapp import inspector
from webapp.accounts.services import get_signed_in_user
from webapp.builder import networks
from webapp.builder.drafts import Document, Draft
from webapp.builder.handlers import CheckResult, EnvironmentBody, check_draft, make_json_view
from webapp.builder.models import SavedNetwork
from webapp.builder.page import get_networks_context, get_spec_source, render_builder
from webapp.runs import services


class StartBody(Draft):
    seeds: int = 1


class ZooEntry(BaseModel):
    text: str
    env_id: str
    learner: str


@require_GET
def show_builder(request: HttpRequest) -> HttpResponse:
    return render_builder(request, get_spec_source(request))


def _check_new_spec(document: Document | None, text: str | None) -> CheckResult:
    spec, description = services.check_spec(document, text)
    services.find_sources(spec)
    return spec, description


@make_json_view(Draft)
def check_spec(request: HttpRequest, draft: Draft) -> Document:
    return check_draft(draft, _check_new_spec)


@make_json_view(EnvironmentBody)
def describe_environment(request: HttpRequest, body: EnvironmentBody) -> Document:
    return inspector.describe_environment(body.env).raise_for_problems().description


@make_json_view(EnvironmentBody)
def list_info_keys(request: HttpRequest, body: EnvironmentBody) -> Document:
    """Return the `info` keys that the environment provides in random play, as choices for `evaluation.metric`."""
    description = (
        inspector.describe_environment(body.env, list_info_keys=True).raise_for_problems().description
    )
    return {"info_keys": description["info_keys"]}


@make_json_view(Draft)
def write_yaml(request: HttpRequest, draft: Draft) -> Document:
    text, detached_comments = draft.apply_edits()
    return {"text": text, "detached_comments": [*map(asdict, detached_comments)]}


@make_json_view(ZooEntry)
def convert_zoo_entry(request: HttpRequest, entry: ZooEntry) -> Document:
    if not entry.learner:
        raise refusal("Choose the algorithm. The name of the Zoo's file gives it, as in sac.yml.")
    response = inspector.convert_zoo_entry(entry.text, entry.env_id, entry.learner).raise_for_problems()
    return {"text": response.text, "notes": response.notes}


@make_json_view(StartBody)
def start_experiment(request: HttpRequest, body: StartBody) -> Document:
    first_run, *other_runs = services.launch_experiment(
        get_signed_in_user(request), text=body.to_yaml(), seeds=body.seeds
    )
    if other_runs:
        return {"url": reverse("dashboard:experiment", args=[first_run.experiment_id])}
    return {"url": reverse("dashboard:run", args=[first_run.pk])}


@require_POST
def save_network(request: HttpRequest) -> HttpResponse:
    name, spec, module, replace = (request.POST.get(key, "") for key in ("name", "spec", "module", "replace"))
    context: dict[str, object]
    try:
        networks.save_network(get_signed_in_user(request), name, spec, module, replace)
        context = {"saved": name}
    except networks.NameConflictError as conflict:
        context = {"name": name, "existing": conflict.existing}
    except SpecError as error:
        context = {"name": name, "error": f"Fix the experiment first. {error}"}
    except InputError as error:
        context = {"name": name, "error": str(error)}
    return render(
        request,
        "builder/networks.html",
        context | get_networks_context(request, inspector.get_catalog().spec_schema),
    )


@require_POST
def delete_network(request: HttpRequest, network_id: int) -> HttpResponse:
    networks.delete_network(get_signed_in_user(request), get_object_or_404(SavedNetwork, pk=network_id))
    return render(
        request, "builder/networks.html", get_networks_context(request, inspector.get_catalog().spec_schema)
    )
