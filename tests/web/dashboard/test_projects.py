from datetime import timedelta

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.utils import timezone

from tests.web.dashboard.test_run_list import search_names
from tests.web.factories import SPEC, make_run
from webapp.runs.models import Checkpoint, Run


def post_json(client, path, **body):
    return client.post(f"/api/v1/{path}", body, content_type="application/json")


@pytest.fixture
def runs(member):
    spec = SPEC | {"project": "<b>arm", "tags": "paper, v2"}
    first = make_run(member, name="one", spec=spec)
    return [first, make_run(member, name="two", spec=spec, experiment=first.experiment), make_run(member)]


def test_a_spec_names_the_project_and_tags(client, runs):
    assert search_names(client, project="<b>arm", tag="v2") == ["two", "one"]
    assert search_names(client, project="default") == ["cartpole"]
    assert "<b>arm" not in client.get("/projects/").text


def test_lists_and_compare_use_the_selected_project(client, runs):
    client.get("/", {"project": "default"})
    assert client.get("/sweeps/").url == "/sweeps/?project=default"
    assert list(client.get("/compare/candidates/").context["runs"]) == runs[2:]
    client.get("/", {"project": "*"})
    assert len(client.get("/").context["page"]) == 3


def test_project_change_moves_the_experiment_but_name_and_tags_change_one_run(client, runs):
    change = {"project": "leg", "name": "best", "add_tags": ["new"], "remove_tags": ["v2"]}
    assert post_json(client, "runs/bulk", action="label", run=[runs[0].pk], **change).json() == [
        runs[0].pk,
        runs[1].pk,
    ]
    assert search_names(client, project="leg") == ["two", "best"]
    assert search_names(client, project="leg", tag="new") == ["best"]
    assert search_names(client, project="leg", tag="v2") == ["two"]
    assert Run.objects.get(pk=runs[1].pk).spec["project"] == "leg"


def test_run_has_at_most_twenty_tags(client, runs):
    payload = {"action": "label", "run": [runs[0].pk], "add_tags": [f"tag {number}" for number in range(19)]}
    assert "more than 20 tags" in post_json(client, "runs/bulk", **payload).text
    assert runs[0].tags.count() == 2


def test_nothing_changes_if_one_run_belongs_to_another_user(client, runs, other_user):
    other_run = make_run(other_user)
    assert (
        post_json(
            client, "runs/bulk", action="label", run=[runs[2].pk, other_run.pk], project="x"
        ).status_code
        == 403
    )
    assert post_json(client, "projects/rename", project="default", to="x").json() == [runs[2].pk]
    assert Run.objects.get(pk=other_run.pk).project == "default"


def test_owner_sees_disk_usage_and_pruning_keeps_best_last_recent_and_active_checkpoints(
    client, member, django_capture_on_commit_callbacks
):
    ended, live = make_run(member, status="finished"), make_run(member, status="running")
    other_project_run = make_run(member, status="finished", spec=SPEC | {"project": "other"})
    for run in (ended, live, other_project_run):
        for step in range(5):
            run.checkpoints.create(step=step, size=10, best=step == 1, file=ContentFile(b"x", name="c.zip"))
    Checkpoint.objects.exclude(step=3).update(created=timezone.now() - timedelta(days=31))
    pruned_file = ended.checkpoints.get(step=0).file.name

    assert post_json(client, "projects/thin", project="default", days=30).status_code == 403
    assert client.get("/api/v1/projects").json()[0]["disk"] is None
    member.is_superuser = True
    member.save()
    assert client.get("/api/v1/projects").json()[0] == {
        "name": "default",
        "runs": 2,
        "disk": 100,
        "thinnable": 30,
    }
    with django_capture_on_commit_callbacks(execute=True):
        assert post_json(client, "projects/thin", project="default", days=30).json() == {
            "checkpoints": 2,
            "bytes": 20,
        }
    assert sorted(ended.checkpoints.values_list("step", flat=True)) == [1, 3, 4]
    assert live.checkpoints.count() == other_project_run.checkpoints.count() == 5
    assert not default_storage.exists(pruned_file)
    assert all(default_storage.exists(checkpoint.file.name) for checkpoint in Checkpoint.objects.all())
