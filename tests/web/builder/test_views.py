import json

import pytest
from django.core.files.base import ContentFile

from tests.web.builder.checkpoints import build_untrained_checkpoint
from tests.web.factories import SPEC, make_run
from training.spec import SpecError, read_document, to_yaml, validate, with_settings
from webapp.builder.models import SavedNetwork
from webapp.runs import services, storage
from webapp.runs.models import Checkpoint, Run
from webapp.sweeps import services as sweeps


@pytest.fixture
def client(client, member):
    client.force_login(member)
    return client


def post_json(client, endpoint, **body):
    return client.post(f"/new/{endpoint}", body, content_type="application/json")


def save_network(client, name, spec=SPEC, **fields):
    return client.post(
        "/new/networks", {"name": name, "spec": json.dumps(spec), "module": "default", **fields}
    )


def test_a_copy_opens_with_the_runs_spec(client, member):
    run = make_run(member, name="</script><b>", spec=SPEC | {"name": "</script><b>"})
    response = client.get(f"/new/?copy={run.pk}")
    assert validate(read_document(response.context["data"]["text"])).document() == run.spec
    assert "</script><b>" not in response.text


@pytest.mark.parametrize("query", ["preset=../spec", "copy=404", "copy=x", f"copy={10**30}"])
def test_unknown_preset_or_run_returns_404(client, query):
    assert client.get(f"/new/?{query}").status_code == 404


@pytest.mark.parametrize(
    ("setting", "value", "key"),
    [
        ("env.id", "os:system", "env.id"),
        ("env.kwargs.xml_file", "model.xml", "env.kwargs.xml_file"),
        ("modules.default.start_from.checkpoint", "run:404", "modules.default.start_from.checkpoint"),
        ("modules.default.learner", {"type": "dqn", "buffer": 1e12}, "modules.default.learner.buffer"),
        ("modules.default.learner", "td3", "modules.default.learner"),
        ("modules.default.network.encoder.hidden", [16384] * 3, "modules.default.network.encoder.hidden.1"),
    ],
)
def test_check_and_start_report_the_same_problem_and_queue_nothing(client, setting, value, key):
    document = with_settings(SPEC, [(setting, value)])
    for endpoint in ("check", "start"):
        (problem,) = post_json(client, endpoint, document=document).json()["problems"]
        assert problem["key"].startswith(key)
    assert not Run.objects.exists()


@pytest.fixture
def start_from_spec(member):
    """A spec whose `start_from` names a stored run with a compatible checkpoint."""
    run = make_run(member)
    name = storage.backend.save(
        storage.make_checkpoint_name(run.pk), ContentFile(build_untrained_checkpoint(SPEC))
    )
    Checkpoint.objects.create(run=run, step=0, file=name, size=1)
    yield with_settings(SPEC, [("modules.default.start_from.checkpoint", f"run:{run.pk}")])
    storage.delete_files([name])


@pytest.mark.parametrize(
    ("setting", "value", "key"),
    [
        ("env.id", "Acrobot-v1", "modules.default.start_from"),
        ("modules.default.start_from.module", "hero", "modules.default.start_from.module"),
    ],
)
def test_incompatible_start_from_starts_no_run(client, member, start_from_spec, setting, value, key):
    assert post_json(client, "check", document=start_from_spec).json()["problems"] == []
    document = with_settings(start_from_spec, [(setting, value)])
    assert [
        problem["key"] for problem in post_json(client, "check", document=document).json()["problems"]
    ] == [key]
    with pytest.raises(SpecError, match=f"{key}: "):
        services.launch_experiment(member, spec=document)
    with pytest.raises(SpecError, match=f"{key}: "):
        sweeps.create_sweep(
            member, to_yaml(document), {"parameters": [{"key": "rollout", "values": [8, 16]}]}
        )
    assert Run.objects.count() == 1


@pytest.mark.parametrize("seeds", [0, 101])
def test_the_number_of_seeds_is_bounded(client, seeds):
    assert post_json(client, "start", document=SPEC, seeds=seeds).json()["problems"][0]["key"] == "seeds"


def test_endpoint_requires_a_post_with_a_valid_body(client):
    assert client.get("/new/check").status_code == 405
    assert post_json(client, "check", document=[1]).status_code == 400


def test_a_saved_network_is_replaced_or_deleted_by_its_owner_only(client, django_user_model):
    save_network(client, "mine")
    wide = with_settings(SPEC, [("modules.default.network.encoder.hidden", [256])])
    save_network(client, "mine", wide, replace="mine")
    saved = SavedNetwork.objects.get()
    assert saved.summary == "mlp 256"

    client.force_login(django_user_model.objects.create_user("other"))
    assert "Choose another" in save_network(client, "mine", replace="mine").text
    assert client.post(f"/new/networks/{saved.pk}/delete").status_code == 403
    assert SavedNetwork.objects.get().summary == "mlp 256"


def test_a_network_with_a_problem_is_not_saved(client):
    broken = with_settings(SPEC, [("modules.default.network.encoder.hidden", [0])])
    assert "encoder.hidden.0" in save_network(client, "broken", broken).text
    assert not SavedNetwork.objects.exists()
