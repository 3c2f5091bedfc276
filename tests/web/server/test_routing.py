from datetime import timedelta

import pytest
from django.utils import timezone

from tests.web.factories import claim_work, make_run, make_worker
from webapp.runs import services
from webapp.runs.models import Run
from webapp.scheduling.dispatch import claim_task, dispatch_work
from webapp.scheduling.models import Task, Worker
from webapp.scheduling.reaper import Reaper
from webapp.scheduling.task import close_tasks


def get_wait_reason(run):
    dispatch_work()
    return Run.objects.get(pk=run.pk).waiting


def test_runs_are_claimed_once_oldest_first_with_a_share_of_the_cores(member):
    runs, worker = [make_run(member) for _ in range(3)], make_worker(slots=2, cores=8)
    first, second = claim_work(worker), claim_work(worker)
    assert [(run.pk, run.task.cores, run.lease) for run in (first, second)] == [
        (runs[0].pk, 4, 1),
        (runs[1].pk, 4, 1),
    ]
    assert claim_task(worker) is None
    assert get_wait_reason(runs[2]) == "Waiting for a slot to become free."


def test_a_run_that_asks_for_more_cores_leaves_the_rest(member):
    runs = [make_run(member, min_cores=cores) for cores in (7, 2, 1)]
    worker = make_worker(slots=3, cores=8)
    assert [claim_task(worker).cores, claim_task(worker).cores] == [7, 1]
    assert get_wait_reason(runs[1]) == "Waiting for 2 cores to become free."


def test_each_gpu_run_has_its_own_device(member):
    runs = [make_run(member, device=device) for device in ("cuda", "cpu", "auto", "cuda", "auto")]
    worker = make_worker(slots=8, gpus=["0", "1"])
    assert [claim_task(worker).gpu for _ in range(4)] == ["0", "", "1", ""]
    assert get_wait_reason(runs[3]) == "Waiting for a GPU to become free."


@pytest.mark.parametrize(
    ("needs", "missing_resource"),
    [
        ({"device": "cuda"}, "a GPU"),
        ({"env_id": "Hopper-v5"}, "the environment Hopper-v5"),
        ({"min_cores": 9}, "9 cores"),
        ({"memory": 2**35}, "32.0\xa0GB of memory"),
    ],
)
def test_a_run_that_fits_nowhere_says_why_and_blocks_nothing(
    member, count_wake_messages, needs, missing_resource
):
    worker, run = make_worker(), make_run(member, **needs)
    assert get_wait_reason(run) == f"No worker can take this run: bench lacks {missing_resource}."
    assert (count_wake_messages(worker), claim_task(worker)) == (0, None)
    behind = make_run(member)
    assert claim_work(worker) == behind


def test_only_live_workers_that_fit_are_woken(member, count_wake_messages):
    dead = make_worker(gpus=["0"], heartbeat=timezone.now() - timedelta(hours=1))
    run = make_run(member, device="cuda")
    assert get_wait_reason(run).startswith("No worker is running")
    cpu_worker, fitting = make_worker(), make_worker(gpus=["0"])
    assert get_wait_reason(run) == ""
    assert [count_wake_messages(worker) for worker in (dead, cpu_worker, fitting)] == [0, 0, 1]


def test_the_workers_page_shows_load_and_queue_as_text(client, member):
    make_run(member, name="<i>running</i>")
    claim_task(make_worker(name="<b>bench</b>", refused_gpus={"1": "the driver is too old"}))
    get_wait_reason(make_run(member, device="cuda"))
    client.force_login(member)
    page = client.get("/workers/").text
    for text in ("&lt;i&gt;running", "1 of 2", "4 of 8", "&lt;b&gt;bench&lt;/b&gt; lacks a GPU"):
        assert text in page
    assert "cannot use GPU 1 of &lt;b&gt;bench&lt;/b&gt;.</strong> the driver is too old" in page


def run_reaper_at(*times):
    reaper = Reaper(clock=iter(times).__next__)
    for _ in times:
        reaper.sweep()
    return Run.objects.get().status


@pytest.fixture
def silence(lease):
    for model in (Task, Worker):
        model.objects.update(heartbeat=timezone.now() - timedelta(seconds=31))


def test_the_reaper_requeues_an_expired_run_and_deletes_its_worker(silence):
    assert run_reaper_at(0, 10, 20, 30) == "queued"
    assert (Run.objects.get().crashes, Worker.objects.count()) == (1, 0)


def test_the_reaper_waits_a_lease_after_its_own_start_or_outage(silence):
    assert run_reaper_at(0, 10, 20, 80, 90, 100) == "running"


def test_the_reaper_leaves_a_run_with_heartbeats_alone(lease):
    assert run_reaper_at(0, 10, 20, 30, 40) == "running"


def test_a_lost_task_requeues_every_run_that_it_owns(member, silence):
    make_run(member, status="running", task=Task.objects.get())
    close_tasks(Task.objects.expired(), crash="Its worker stopped responding.")
    assert list(Run.objects.values_list("status", "crashes", "task")) == [("queued", 1, None)] * 2


def test_a_deleted_runs_slot_is_taken_until_its_trainer_has_gone(member):
    first, second, worker = make_run(member), make_run(member), make_worker(slots=1)
    claim_task(worker)
    services.delete_run(member, first)
    assert claim_task(worker) is None
    close_tasks(Task.objects.all())
    assert claim_work(worker) == second


def test_a_run_of_several_ranks_takes_a_gpu_for_each(member):
    runs = [make_run(member, device="cuda", ranks=ranks) for ranks in (2, 2, 1)]
    worker = make_worker(slots=3, gpus=["0", "1", "2"])
    assert [claim_task(worker).gpu, claim_task(worker).gpu] == ["0,1", "2"]
    assert get_wait_reason(runs[1]) == "Waiting for 2 GPUs to become free."
