"""Retention and project pruning preserve the best checkpoint from before a change of code or data."""

import pytest

from tests.web.factories import SPEC, acquire_lease, make_run
from training.checkpoints.record import Record
from training.service.messages import RecordEvent
from webapp.dashboard import projects
from webapp.runs.models import Checkpoint, Run


@pytest.fixture
def lease(member):
    lease = acquire_lease(make_run(member, spec=SPEC | {"checkpoint": {"keep": 2}}))
    add_checkpoint(lease, 10, score=100, best=True)
    add_checkpoint(lease, 20, score=90)
    add_record(lease, 20, scores_invalidated=True)
    return lease


def add_checkpoint(lease, step, **fields):
    lease.add_checkpoints([Checkpoint(run=lease.run, step=step, size=1, **fields)])


def add_record(lease, step, scores_invalidated):
    lease.record(
        [RecordEvent(record=Record(step=step, lapsed=scores_invalidated).model_dump(), texts={})], "training"
    )


def get_checkpoints(lease):
    return list(lease.run.checkpoints.values_list("step", "score", "best", "superseded_best"))


def test_retention_and_pruning_preserve_a_superseded_best(client, member, lease):
    for step in (30, 40, 50):
        add_checkpoint(lease, step, score=1, best=True)
    assert get_checkpoints(lease) == [(10, 100, False, True), (40, 1, False, False), (50, 1, True, False)]
    Run.objects.update(status="finished")
    member.is_superuser = True
    assert projects.prune_checkpoints(member, "default", days=0)["checkpoints"] == 1
    assert [step for step, *_ in get_checkpoints(lease)] == [10, 50]
    client.force_login(member)
    assert ">superseded best<" in client.get(f"/runs/{lease.run.pk}/?tab=checkpoints").text


def test_reverting_the_change_restores_the_best(lease):
    add_record(lease, 20, scores_invalidated=False)
    assert get_checkpoints(lease)[0] == (10, 100, True, True)
