"""Tests of the statuses of sweeps and trials, and of stopping and resuming."""

import pytest

from tests.web.factories import make_worker
from tests.web.metrics.support import add_evaluations, end_run, finish_run
from tests.web.sweeps.support import finish_sweep, get_trial_statuses, make_lr_grid
from webapp.runs import services as runs
from webapp.runs.models import Run
from webapp.scheduling.dispatch import dispatch_work
from webapp.sweeps import progress, services


@pytest.fixture
def client(client, member):
    client.force_login(member)
    return client


def get_sweep_json(client, sweep):
    return client.get(f"/api/v1/sweeps/{sweep.pk}").json()


def test_a_sweep_whose_trials_all_fail_has_failed(start_sweep, client):
    sweep = start_sweep(parameters=make_lr_grid(2), seeds=1)
    for run in Run.objects.all():
        end_run(run, None, "failed", "the pole broke")
    progress.advance_sweep(sweep.pk)
    assert get_sweep_json(client, sweep)["status"] == "failed"
    assert "None of its trials finished." in client.get(f"/sweeps/{sweep.pk}/").text


def test_a_trial_is_queued_until_one_of_its_runs_starts(start_sweep, client):
    sweep = start_sweep(parameters=make_lr_grid(2), seeds=2)
    add_evaluations(Run.objects.queued().first(), [1])
    assert [trial["status"] for trial in get_sweep_json(client, sweep)["trials"]] == ["running", "queued"]
    assert get_sweep_json(client, sweep)["waiting"] == ""


@pytest.mark.parametrize(
    ("worker", "reason"),
    [({"memory": 1}, "No worker can take this run"), ({"environments": []}, "No running worker has")],
)
def test_a_sweep_that_no_worker_can_train_reports_the_reason(start_sweep, client, worker, reason):
    make_worker(**worker)
    sweep = start_sweep(parameters=make_lr_grid(2), seeds=1)
    dispatch_work()
    assert reason in get_sweep_json(client, sweep)["waiting"]
    for url in ("/sweeps/", f"/sweeps/{sweep.pk}/"):
        page = client.get(url).text
        assert reason in page and "badge running" not in page


@pytest.fixture
def orphaned_sweep(start_sweep, member):
    """A sweep whose owner was deactivated after the first trial."""
    sweep = start_sweep(parameters=make_lr_grid(2), seeds=1, at_once=1)
    finish_run(Run.objects.get(), [1])
    member.is_active = False
    member.save()
    progress.advance_sweep(sweep.pk)
    sweep.refresh_from_db()
    return sweep


def test_a_deactivated_users_sweep_starts_no_more_runs(orphaned_sweep):
    assert (orphaned_sweep.status, Run.objects.count()) == ("stopped", 1)
    assert "grace, is no longer a member" in orphaned_sweep.reason
    assert get_trial_statuses(orphaned_sweep) == ["finished"]


def test_an_admin_takes_over_a_deactivated_users_sweep_by_resuming_it(orphaned_sweep, admin_user):
    services.resume_sweep(admin_user, orphaned_sweep)
    progress.advance_sweep(orphaned_sweep.pk)
    assert Run.objects.queued().get().owner == admin_user


@pytest.mark.parametrize(
    ("url", "status_code"), [("/api/v1/sweeps/{}/resume", 200), ("/sweeps/{}/resume/", 302)]
)
def test_a_stopped_sweep_resumes_its_runs_and_then_the_rest(start_sweep, client, member, url, status_code):
    sweep = start_sweep(parameters=make_lr_grid(2), seeds=3, at_once=1)
    finished_run, running_run, _ = Run.objects.queued()
    finish_run(finished_run, [1])
    add_evaluations(running_run, [1])
    services.stop_sweep(member, sweep)
    end_run(running_run, 1, "stopped")
    progress.advance_sweep(sweep.pk)
    for _ in range(2):
        assert client.post(url.format(sweep.pk)).status_code == status_code
    assert [run.status for run in Run.objects.order_by("pk")] == ["finished", "queued", "queued"]
    finish_sweep(sweep, lambda run: 4)
    assert sweep.status == "finished"
    assert [trial.score for trial in sweep.trials.all()] == [3, 4]


def test_resuming_skips_a_manually_stopped_trial(start_sweep, member):
    sweep = start_sweep(parameters=make_lr_grid(2), seeds=1)
    runs.stop_run(member, Run.objects.queued().first())
    progress.advance_sweep(sweep.pk)
    services.stop_sweep(member, sweep)
    services.resume_sweep(member, sweep)
    assert get_trial_statuses(sweep) == ["stopped", "running"]


def test_a_sweep_resumes_only_once_its_runs_have_stopped(start_sweep, client, member):
    sweep = start_sweep(parameters=make_lr_grid(1), seeds=2)
    add_evaluations(Run.objects.queued().last(), [1])
    services.stop_sweep(member, sweep)
    response = client.post(f"/api/v1/sweeps/{sweep.pk}/resume")
    assert response.status_code == 409 and "still stopping" in response.text
    assert not Run.objects.queued()


def test_a_finished_sweep_does_not_resume(start_sweep, client):
    sweep = start_sweep(parameters=make_lr_grid(1), seeds=1)
    finish_sweep(sweep, lambda run: 1)
    assert client.post(f"/api/v1/sweeps/{sweep.pk}/resume").status_code == 409


def test_only_its_owner_resumes_a_sweep(start_sweep, client, member, django_user_model):
    sweep = start_sweep(parameters=make_lr_grid(1), seeds=1)
    services.stop_sweep(member, sweep)
    client.force_login(django_user_model.objects.create_user("other"))
    assert client.post(f"/api/v1/sweeps/{sweep.pk}/resume").status_code == 403


def test_a_trial_whose_runs_are_deleted_ends_and_is_no_longer_linked(start_sweep, client, member):
    sweep = start_sweep(parameters=make_lr_grid(2), seeds=1)
    deleted = Run.objects.queued().first()
    runs.delete_run(member, deleted)
    finish_sweep(sweep, lambda run: 1)
    assert get_trial_statuses(sweep) == ["stopped", "finished"]
    assert f"/experiments/{deleted.experiment_id}/" not in client.get(f"/sweeps/{sweep.pk}/").text


def test_a_sweep_moves_to_a_project_with_its_existing_and_future_trials(start_sweep, client):
    sweep = start_sweep(parameters=make_lr_grid(4), seeds=1)
    bulk_request = {"action": "label", "run": [Run.objects.first().pk], "project": "arm"}
    client.post("/api/v1/runs/bulk", bulk_request, content_type="application/json")
    finish_sweep(sweep, lambda run: 1)
    assert list(Run.objects.values_list("project", flat=True)) == ["arm"] * 4
    assert list(client.get("/sweeps/", {"project": "arm"}).context["page"]) == [sweep]
