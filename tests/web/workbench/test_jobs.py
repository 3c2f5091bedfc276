"""Tests of job permissions and dispatch, and of jobs whose worker or checkpoint is lost."""

import pytest
from django.core.files.base import ContentFile

from tests.web.factories import claim_work, expire_leases, make_run, make_worker
from tests.web.workbench.files import store_checkpoint
from webapp.runs import services, storage
from webapp.runs.models import Checkpoint, Run
from webapp.scheduling.capacity import get_worker_loads
from webapp.scheduling.dispatch import claim_task, dispatch_work
from webapp.scheduling.job_lease import JobLease
from webapp.scheduling.models import Job, Task
from webapp.scheduling.task import close_tasks, execute_task
from webapp.workbench import jobs


@pytest.fixture
def checkpoint(member):
    """A checkpoint of a stopped run, which no worker claims."""
    return store_checkpoint(make_run(member, status="stopped"))


def expire_worker_tasks():
    expire_leases()
    close_tasks(Task.objects.expired(), crash="Its worker stopped responding.")


def finish_jobs():
    for job in Job.objects.running():
        JobLease(job).end("finished")
    close_tasks(Task.objects.filter(trains=False))


def get_waiting_reason(work):
    dispatch_work()
    work.refresh_from_db()
    return work.waiting


def test_a_job_goes_to_one_worker_that_has_its_environment(member, checkpoint):
    job = jobs.request_video(member, checkpoint)
    assert claim_work(make_worker(environments=["Pendulum-v1"])) is None
    assert get_waiting_reason(job) == "No running worker has CartPole-v1."
    capable_worker = make_worker()
    assert (get_waiting_reason(job), claim_work(capable_worker), claim_work(capable_worker)) == (
        "",
        job,
        None,
    )


def test_a_job_whose_worker_is_lost_is_retried_up_to_a_limit(member, checkpoint):
    job, worker = jobs.request_video(member, checkpoint), make_worker()
    for crashes in (0, 1, 2):
        assert claim_work(worker).crashes == crashes
        expire_worker_tasks()
    assert claim_work(worker) is None
    job.refresh_from_db()
    assert (job.status, job.error) == ("failed", "Its worker was lost 3 times.")

    assert jobs.ensure_featured_video(checkpoint) == job
    new_job = jobs.request_video(member, checkpoint)
    assert list(Job.objects.all()) == [new_job] and new_job.status == "queued"


@pytest.mark.django_db(transaction=True)
def test_a_worker_that_has_lost_its_lease_writes_nothing(member, checkpoint, tmp_path):
    storage.delete_files([checkpoint.file.name])
    job, worker = jobs.request_export(member, checkpoint, None), make_worker()
    stale = claim_task(worker)
    expire_worker_tasks()
    current = claim_task(worker)
    execute_task(stale, tmp_path)
    job.refresh_from_db()
    assert job.status == "running"
    execute_task(current, tmp_path)
    job.refresh_from_db()
    assert job.status == "failed" and "FileNotFoundError" in job.error


def test_pruning_a_checkpoint_deletes_its_job_files(
    member, checkpoint, client, django_capture_on_commit_callbacks
):
    job = jobs.request_video(member, checkpoint)
    job.file.save("video.webm", ContentFile(b"frames"))
    with django_capture_on_commit_callbacks(execute=True):
        Checkpoint.objects.all().delete()
    assert not storage.backend.exists(job.file.name)
    client.force_login(member)
    assert "replaced or deleted" in client.get(f"/jobs/{job.pk}/").text


@pytest.mark.parametrize("action", ["video", "export", "evaluate"])
def test_only_the_runs_owner_requests_a_job_and_a_repeated_request_reuses_it(
    client, member, checkpoint, django_user_model, action
):
    url = f"/api/v1/runs/{checkpoint.run_id}/checkpoints/8/{action}"
    client.force_login(django_user_model.objects.create_user("other"))
    assert client.post(url).status_code == 403
    client.force_login(member)
    assert client.get(url).status_code == 405
    assert [client.post(url).status_code for _ in range(2)] == [202, 202]
    assert Job.objects.get().kind == action


@pytest.mark.parametrize(
    ("query", "message"),
    [("evaluate?episodes=0", "between 1 and"), ("export?module=defalt", "mean 'default'")],
)
def test_an_invalid_argument_is_explained(client, member, checkpoint, query, message):
    client.force_login(member)
    assert message in client.post(f"/api/v1/runs/{checkpoint.run_id}/checkpoints/8/{query}").json()["detail"]


def test_a_waiting_job_names_the_job_that_occupies_the_worker(member, checkpoint):
    jobs.request_evaluation(member, checkpoint, 5000)
    video = jobs.request_video(member, checkpoint)
    claim_work(make_worker())
    assert (
        get_waiting_reason(video) == f"Waiting for the evaluation of cartpole #{checkpoint.run_id} at step 8."
    )
    make_worker(name="second")
    assert get_waiting_reason(video) == ""


def test_the_workers_page_shows_jobs_and_no_idle_worker(client, member, checkpoint):
    jobs.request_evaluation(member, checkpoint, 5000)
    jobs.request_video(member, checkpoint)
    claim_work(make_worker())
    Job.objects.running().update(done=1200, total=5000)
    dispatch_work()
    client.force_login(member)
    page = client.get("/workers/").text
    assert "1,200 of 5,000 episodes" in page and "Waiting for the evaluation" in page
    assert page.count(">Cancel</button>") == 2 and "idle" not in page
    listed = [(job["kind"], job["done"]) for job in client.get("/api/v1/jobs").json()]
    assert listed == [("evaluate", 1200), ("video", None)]


@pytest.mark.parametrize(("extra_result", "expected"), [({}, False), ({"errors": 2}, True)])
def test_an_evaluation_reports_environment_errors(client, member, checkpoint, extra_result, expected):
    job = jobs.request_evaluation(member, checkpoint, 10)
    JobLease(claim_work(make_worker())).end(
        "finished", result={"return": 1, "length": 1, "modules": {}} | extra_result
    )
    client.force_login(member)
    assert ("The environment raised 2 errors." in client.get(f"/jobs/{job.pk}/").text) == expected


def test_a_cancelled_job_does_not_run_until_it_is_requested_again(client, member, checkpoint):
    job, worker = jobs.ensure_featured_video(checkpoint), make_worker()
    client.force_login(member)
    assert [client.post(f"/api/v1/jobs/{job.pk}/cancel").json()["status"] for _ in range(2)] == [
        "stopped"
    ] * 2
    assert jobs.ensure_featured_video(checkpoint) == job and claim_work(worker) is None
    assert "Try again" in client.get(f"/jobs/{job.pk}/").text
    assert jobs.request_video(member, checkpoint) == claim_work(worker) == Job.objects.get()


@pytest.mark.parametrize("url", ["/api/v1/jobs/{}/cancel", "/jobs/{}/cancel/"])
def test_only_the_jobs_owner_cancels_it(client, member, checkpoint, django_user_model, url):
    job = jobs.request_video(member, checkpoint)
    client.force_login(django_user_model.objects.create_user("other"))
    assert "Cancel" not in client.get(f"/jobs/{job.pk}/").text
    assert client.post(url.format(job.pk)).status_code == 403
    assert Job.objects.get().status == "queued"


def test_cancelling_a_finished_job_keeps_it(member, checkpoint):
    job = jobs.request_video(member, checkpoint)
    Job.objects.update(status="finished")
    jobs.cancel_job(member, job)
    assert job.status == "finished"


def test_a_cancelled_job_whose_worker_is_lost_is_not_retried(member, checkpoint):
    job, worker = jobs.request_video(member, checkpoint), make_worker()
    claim_work(worker)
    jobs.cancel_job(member, job)
    expire_worker_tasks()
    assert claim_work(worker) is None and Job.objects.get().status == "stopped"


def test_a_deleted_runs_job_is_hidden_and_unclaimed_until_the_run_is_restored(client, member, checkpoint):
    job, worker = jobs.request_video(member, checkpoint), make_worker()
    client.force_login(member)
    services.delete_run(member, checkpoint.run)
    assert client.get(f"/api/v1/jobs/{job.pk}").status_code == 404 and claim_work(worker) is None
    services.restore_run(member, checkpoint.run)
    assert claim_work(worker) == job


def test_a_job_starts_although_runs_use_all_slots_cores_and_memory(member, checkpoint):
    Run.objects.update(status="queued", memory=2**34)
    worker = make_worker(slots=1, memory=2**34)
    assert claim_work(worker) == checkpoint.run
    assert jobs.request_video(member, checkpoint) == claim_work(worker)


def test_a_job_takes_no_slot_or_core_from_runs(member, checkpoint):
    jobs.request_video(member, checkpoint)
    worker = make_worker(slots=1, cores=8)
    claim_task(worker)
    assert make_run(member) == (run := claim_work(worker)) and run.task.cores == 8


def test_a_run_waits_for_the_memory_that_a_job_holds(member, checkpoint):
    jobs.request_video(member, checkpoint)
    worker = make_worker(memory=2**30)
    claim_task(worker)
    run = make_run(member, memory=2**30)
    assert get_waiting_reason(run) == "Waiting for 1.0\xa0GB of memory to become free."
    assert [load.memory for load in get_worker_loads()] == [400 * 2**20]
    finish_jobs()
    assert claim_work(worker) == run


def test_a_job_goes_to_no_worker_that_is_too_small_for_it(member, checkpoint):
    job = jobs.request_video(member, checkpoint)
    assert claim_work(make_worker(memory=2**20)) is None
    assert get_waiting_reason(job) == "No running worker has 400.0\xa0MB of memory."


def test_a_running_job_of_a_deleted_run_stops_and_is_requeued_after_a_restore(member, checkpoint):
    job, worker = jobs.request_video(member, checkpoint), make_worker()
    lease = JobLease(claim_work(worker))
    services.delete_run(member, checkpoint.run)
    assert lease.record(None)
    close_tasks(Task.objects.all())
    services.restore_run(member, checkpoint.run)
    assert claim_work(worker) == job


def test_a_file_uploaded_under_an_expired_lease_is_deleted(member, checkpoint, tmp_path):
    jobs.request_video(member, checkpoint)
    lease = JobLease(claim_work(make_worker()))
    expire_worker_tasks()
    (tmp_path / "late.webm").write_bytes(b"frames")
    lease.upload(tmp_path / "late.webm")
    lease.delete_leftovers()
    assert not storage.backend.exists(f"runs/{checkpoint.run_id}/jobs/late.webm")


@pytest.fixture
def exclusive_checkpoint(member):
    """A checkpoint of a stopped run whose environment allows only one instance."""
    run = make_run(member, status="stopped")
    run.experiment.description = {"single_instance": True}
    run.experiment.save()
    return store_checkpoint(run)


@pytest.mark.parametrize("status", ["queued", "running"])
def test_a_job_waits_for_the_run_that_needs_the_only_instance(member, exclusive_checkpoint, status):
    Run.objects.update(status=status, device="cuda")
    video = jobs.request_video(member, exclusive_checkpoint)
    export = jobs.request_export(member, exclusive_checkpoint, None)
    worker = make_worker()
    assert claim_work(worker) == export
    finish_jobs()
    assert claim_work(worker) is None
    assert get_waiting_reason(video).endswith("Waiting for the run to finish or be stopped.")
    Run.objects.update(status="finished")
    assert claim_work(worker) == video


def test_jobs_use_the_only_instance_sequentially_even_while_one_is_being_cancelled(
    member, exclusive_checkpoint
):
    evaluation = jobs.request_evaluation(member, exclusive_checkpoint, 10)
    video = jobs.request_video(member, exclusive_checkpoint)
    first, second = make_worker(), make_worker(name="second")
    assert claim_work(first) == evaluation
    jobs.cancel_job(member, evaluation)
    assert claim_work(second) is None
    reason = get_waiting_reason(video)
    assert reason.startswith("Only one instance") and "the evaluation of" in reason
    finish_jobs()
    assert claim_work(second) == video


def test_a_resumed_run_waits_for_the_running_job_and_precedes_the_queued_one(member, exclusive_checkpoint):
    jobs.request_evaluation(member, exclusive_checkpoint, 10)
    jobs.request_video(member, exclusive_checkpoint)
    worker = make_worker()
    claim_work(worker)
    Run.objects.update(status="queued")
    dispatch_work()
    assert claim_work(worker) is None and Run.objects.get().waiting.startswith("Only one instance")
    finish_jobs()
    assert (claim_work(worker), claim_work(worker)) == (exclusive_checkpoint.run, None)


def test_a_run_does_not_wait_for_a_job_whose_worker_is_lost(member, exclusive_checkpoint):
    jobs.request_video(member, exclusive_checkpoint)
    worker = make_worker()
    claim_work(worker)
    expire_worker_tasks()
    Run.objects.update(status="queued")
    assert (claim_work(worker), claim_work(worker)) == (exclusive_checkpoint.run, None)
