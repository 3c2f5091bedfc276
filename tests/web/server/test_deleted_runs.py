from datetime import timedelta

import pytest
from django.utils import timezone

from tests.web.factories import make_run, make_worker
from webapp.dashboard.models import Tag
from webapp.runs import services, storage
from webapp.runs.models import Checkpoint, Experiment, Run
from webapp.scheduling.dispatch import claim_task
from webapp.scheduling.lease import LeaseLost


@pytest.fixture
def browser(api, member):
    api.force_login(member)
    return api


@pytest.fixture
def deleted(lease, save_checkpoint, api):
    """A run that was deleted while it trained."""
    save_checkpoint(lease, 10)
    Tag.objects.create(run=lease.run, name="only-here")
    assert api.delete(f"/api/v1/runs/{lease.run.pk}").status_code == 204
    return lease.run


def list_files(run):
    return [name for name in storage.walk_directory(storage.get_run_directory(run.pk)) if "." in name]


def list_run_ids(api, **query):
    return [run["id"] for run in api.get("/api/v1/runs", query).json()["items"]]


def test_its_worker_loses_the_lease_and_leaves_its_files(deleted, lease):
    with pytest.raises(LeaseLost):
        lease.record([], "training")
    lease.delete_leftovers()
    assert len(list_files(deleted)) == 2


def test_it_is_listed_only_among_the_deleted(deleted, browser, member):
    undeleted = make_run(member)
    assert (list_run_ids(browser), list_run_ids(browser, deleted=True)) == ([undeleted.pk], [deleted.pk])
    assert f'"run-{deleted.pk}"' in browser.get("/runs/deleted/").text
    page = browser.get("/").text
    assert f'"run-{deleted.pk}"' not in page and "only-here" not in page


@pytest.mark.parametrize(
    "url",
    [
        "/runs/{run.pk}/",
        "/api/v1/runs/{run.pk}",
        "/api/v1/runs/{run.pk}/checkpoints/10.zip",
        "/api/v1/experiments/{run.experiment_id}",
        "/new/?copy={run.pk}",
    ],
)
def test_its_urls_return_404(deleted, browser, url):
    assert browser.get(url.format(run=deleted)).status_code == 404


def test_compare_excludes_it(deleted, api):
    query = {"run": deleted.pk, "experiment": deleted.experiment_id}
    assert api.get("/api/v1/compare", query).json()["groups"] == []


def test_no_module_starts_from_it(deleted):
    spec = {"modules": {"default": {"start_from": {"checkpoint": f"run:{deleted.pk}"}}}}
    with pytest.raises(services.SpecError, match="no checkpoint"):
        services.find_sources(spec)


def test_it_is_restored_as_stopped_with_its_checkpoints_and_tags(deleted, api):
    restored = api.post(f"/api/v1/runs/{deleted.pk}/restore").json()
    assert (restored["status"], restored["restorable_until"]) == ("stopped", None)
    assert api.get(f"/api/v1/runs/{deleted.pk}/checkpoints/10.zip").getvalue() == b"weights"
    assert api.get(f"/api/v1/runs/{deleted.pk}/labels").json()["tags"] == ["only-here"]


def test_a_queued_run_does_not_start_when_it_is_restored(member):
    run = make_run(member)
    services.delete_run(member, run)
    services.restore_run(member, run)
    assert claim_task(make_worker()) is None


def test_purging_removes_rows_and_files(deleted, api, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True):
        assert api.delete(f"/api/v1/runs/{deleted.pk}?purge=true").status_code == 204
    assert (list_files(deleted), Checkpoint.with_deleted.count(), Experiment.objects.count()) == ([], 0, 0)


def test_purging_one_seed_keeps_a_deleted_sibling(deleted, member):
    services.purge_run(member, make_run(member, experiment=deleted.experiment))
    assert Run.with_deleted.get() == deleted


def test_a_stale_page_cannot_purge_a_run_that_was_restored(deleted, browser):
    browser.post("/runs/bulk/", {"action": "restore", "run": deleted.pk})
    response = browser.post("/runs/bulk/", {"action": "purge", "run": deleted.pk}, follow=True)
    assert "None of these runs was left to purge." in response.text
    assert list_run_ids(browser) == [deleted.pk]


@pytest.mark.parametrize("action", ["restore", "purge"])
def test_other_user_cannot_restore_or_purge_it(deleted, api, other_user, action):
    api.force_login(other_user)
    assert api.post("/runs/bulk/", {"action": action, "run": deleted.pk}).status_code == 403
    assert Run.with_deleted.deleted().get() == deleted


def test_runs_are_purged_after_a_week(member):
    _, recent, undeleted = (
        make_run(member, deleted=days and timezone.now() - timedelta(days=days))
        for days in (7.01, 6.99, None)
    )
    services.purge_expired()
    assert set(Run.with_deleted.all()) == {recent, undeleted}
