"""The server's handling of sender timeouts, stop requests, stale cursors and other users."""

from datetime import timedelta

import pytest
from django.http import Http404
from django.utils import timezone

from tests.engine.helpers import build_spec
from webapp.runs import local, services
from webapp.runs.local_messages import ChunkPosition, RunIdentity, RunState
from webapp.runs.models import Sender

RUNNING = RunState(status="running")


@pytest.fixture
def run(member):
    identity = RunIdentity(key="a", origin="local", machine="laptop", spec=build_spec().document())
    run = local.find_or_create_run(member, identity)
    local.set_state(member, run.pk, RUNNING)
    return run


def expire_heartbeat():
    Sender.objects.update(heard=timezone.now() - timedelta(hours=1))
    local.fail_timed_out_runs()


def test_page_reports_a_sender_timeout(run, member, client):
    local.fail_timed_out_runs()
    client.force_login(member)
    assert "stopped reporting" not in client.get(f"/runs/{run.pk}/").text
    expire_heartbeat()
    assert "laptop stopped reporting" in client.get(f"/runs/{run.pk}/").text


def test_reconnected_sender_is_running_and_receives_the_stop_request(run, member):
    services.stop_run(member, run)
    expire_heartbeat()
    assert local.set_state(member, run.pk, RUNNING)
    run.refresh_from_db()
    assert (run.status, run.error) == ("running", "")


@pytest.mark.parametrize("has_timed_out", [False, True])
def test_a_stop_for_a_dead_trainer_does_not_stop_its_resume(run, member, has_timed_out):
    services.stop_run(member, run)
    if has_timed_out:
        expire_heartbeat()
    identity = RunIdentity(key="a", origin="local", machine="laptop", spec=run.spec, starts_training=True)
    local.find_or_create_run(member, identity)
    assert not local.set_state(member, run.pk, RUNNING)


def test_a_run_pushed_while_training_neither_times_out_nor_waits_for_a_stop(run, member, client):
    local.set_state(member, run.pk, RunState(status="stopped"))
    local.set_state(member, run.pk, RunState(status="running", live=False))
    expire_heartbeat()
    services.stop_run(member, run)
    assert (run.status, run.phase, run.stop_requested) == ("running", "pushed", False)
    client.force_login(member)
    assert "Still training when it was pushed" in client.get(f"/runs/{run.pk}/").text


def test_a_push_beside_a_live_sender_keeps_its_stop_and_its_timeout(run, member):
    services.stop_run(member, run)
    local.set_state(member, run.pk, RunState(status="running", live=False))
    expire_heartbeat()
    run.refresh_from_db()
    assert (run.status, run.stop_requested) == ("failed", True)


@pytest.mark.parametrize("previous_cursor", ["", None])
def test_reports_are_not_replaced_without_the_current_cursor(run, member, previous_cursor):
    report = {"step": 16, "seconds": 1.0, "metrics": {}}
    for _ in range(2):  # a request is idempotent
        local.add_reports(member, run.pk, [report], ChunkPosition(cursor="a", previous_cursor="", first=True))
    stale = ChunkPosition(cursor="b", previous_cursor=previous_cursor, first=True)
    with pytest.raises(services.Conflict):
        local.add_reports(member, run.pk, [report | {"step": 8}], stale)
    assert [report.step for report in run.reports.all()] == [16]


def test_other_user_cannot_write_to_the_run(run, django_user_model):
    with pytest.raises(Http404):
        local.set_state(django_user_model.objects.create_user("other"), run.pk, RUNNING)
