import base64

import pytest
from django.core.files.base import ContentFile

from tests.web.factories import claim_work, make_worker
from training.service.messages import ImageEvent, ReportEvent
from webapp.runs import signals, storage
from webapp.runs.models import Run, Status
from webapp.scheduling.lease import LeaseLost
from webapp.scheduling.run_lease import RunLease


def make_report(step, **metrics):
    return ReportEvent(step=step, seconds=step / 10, metrics=metrics)


def get_steps(rows):
    return [row.step for row in rows.all()]


def list_stored_files(run):
    return {name for name in storage.walk_directory(storage.get_run_directory(run.pk)) if "." in name}


def reassign_run(lease):
    lease.release()
    return RunLease(claim_work(make_worker()))


def test_a_batch_that_is_written_twice_is_stored_once(lease):
    for _ in range(2):
        lease.record([make_report(10), make_report(20)], "training")
    run = Run.objects.get()
    assert (get_steps(run.reports), run.step, run.seconds, run.phase) == ([10, 20], 20, 2.0, "training")


def test_a_second_report_of_a_step_replaces_the_first_within_a_batch(lease):
    lease.record([make_report(10), make_report(20), make_report(20, evaluated=1)], "training")
    assert list(lease.run.reports.values_list("step", "metrics")) == [(10, {}), (20, {"evaluated": 1})]


def test_a_resume_drops_the_reports_past_the_checkpoint(lease, save_checkpoint):
    dropped = []

    def record_step(step, **kwargs):
        dropped.append(step)

    signals.reports_dropped.connect(record_step)
    lease.record([make_report(10), make_report(20), make_report(30)], "training")
    save_checkpoint(lease, 20)
    assert reassign_run(lease).rewind().step == 20
    run = Run.objects.get()
    assert (get_steps(run.reports), run.step, run.seconds, dropped) == ([10, 20], 20, 2.0, [20])


def test_without_a_checkpoint_a_run_starts_over(lease):
    lease.record([make_report(10)], "training")
    assert reassign_run(lease).rewind() is None
    assert (get_steps(lease.run.reports), Run.objects.get().step) == ([], 0)


def test_an_old_lease_changes_nothing(lease, save_checkpoint):
    new = reassign_run(lease)
    save_checkpoint(new, 10)
    before = Run.objects.values().get(), list_stored_files(lease.run)
    writes = [
        lambda: lease.record([make_report(99)], "training"),
        lambda: save_checkpoint(lease, 10, content=b"stale"),
        lambda: lease.end(Status.FINISHED),
        lease.release,
        lease.rewind,
    ]
    for write in writes:
        with pytest.raises(LeaseLost):
            write()
    lease.delete_leftovers()
    assert (Run.objects.values().get(), list_stored_files(lease.run)) == before
    assert lease.run.checkpoints.get().file.read() == b"weights"


def test_an_old_lease_leaves_a_newer_ones_upload_alone(lease):
    uploading = storage.make_checkpoint_name(lease.run.pk, reassign_run(lease).run.lease)
    storage.backend.save(uploading, ContentFile(b"half"))
    lease.delete_leftovers()
    assert list_stored_files(lease.run) == {uploading}


def test_a_dead_workers_half_written_file_is_cleared(lease, save_checkpoint):
    half = storage.backend.save(
        storage.make_checkpoint_name(lease.run.pk, lease.run.lease), ContentFile(b"half")
    )
    save_checkpoint(reassign_run(lease), 10)
    assert half not in list_stored_files(lease.run)


def test_only_the_newest_the_best_and_one_replay_are_kept(lease, save_checkpoint):
    lease.run.spec["checkpoint"]["keep"] = 2
    for step in (10, 20, 30, 40, 50):
        save_checkpoint(lease, step, best=step <= 20)
    rows = list(lease.run.checkpoints.all())
    assert [(row.step, row.best, bool(row.replay)) for row in rows] == [
        (20, True, False),
        (40, False, False),
        (50, False, True),
    ]
    assert list_stored_files(lease.run) == {row.file.name for row in rows} | {rows[-1].replay.name}


def test_only_crashes_without_progress_add_up(lease, save_checkpoint):
    for step in (10, None, 20, None, None):
        if step:
            save_checkpoint(lease, step)
        assert Run.objects.get().status == Status.RUNNING
        lease.release(crash="It fell over.")
        if again := claim_work(make_worker()):
            lease = RunLease(again)
    run = Run.objects.get()
    assert (run.status, run.error) == ("failed", "Gave up after 3 tries that made no progress. It fell over.")


def test_writing_the_same_checkpoint_again_is_no_progress(lease, save_checkpoint):
    for _ in range(2):
        save_checkpoint(lease, 10)
        lease.release(crash="It fell over.")
        lease = RunLease(claim_work(make_worker()))
    save_checkpoint(lease, 10)
    lease.release(crash="It fell over.")
    assert Run.objects.get().status == Status.FAILED


def test_a_run_that_crashes_while_stopping_is_stopped(lease):
    Run.objects.update(stop_requested=True)
    assert lease.record([], "training")
    lease.release(crash="It fell over.")
    assert Run.objects.values_list("status", "stop_requested").get() == ("stopped", False)


def test_the_log_keeps_its_latest_lines_as_storable_text(lease, settings):
    settings.LOG_LINES = 3
    for lines in (["a", "b"], ["c", "d\0\ud800"]):
        lease.record([], "training", log=lines)
    assert [line.text for line in lease.run.log.all()] == ["b", "c", "d?"]


def test_the_latest_image_of_a_module_is_served(lease, api):
    for step, png in ((10, b"old"), (20, b"new")):
        event = ImageEvent(module="default", step=step, png=base64.b64encode(png).decode())
        lease.record([event], "training")
    url = f"/api/v1/runs/{lease.run.pk}/reconstructions"
    assert api.get(f"{url}/default.png").content == b"new"
    assert api.get(f"{url}/other.png").status_code == 404
