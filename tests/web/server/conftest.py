import pytest
from django.core.files.storage import default_storage

from tests.web.factories import claim_work, make_run, make_worker
from training.service.messages import CheckpointEvent
from webapp.accounts.services import issue_token
from webapp.celery import app
from webapp.runs import storage
from webapp.scheduling.run_lease import RunLease


@pytest.fixture(autouse=True)
def _empty_storage():
    """Empty the storage after each test, since run ids repeat between in-process tests."""
    yield
    for directory in ("runs", "sources"):
        for name in storage.walk_directory(directory):
            default_storage.delete(name)


@pytest.fixture
def other_user(django_user_model):
    return django_user_model.objects.create_user("edsger")


@pytest.fixture
def api(client, member):
    """The test client, with the member's token."""
    client.defaults["HTTP_AUTHORIZATION"] = f"Bearer {issue_token(member, 'tests')}"
    return client


@pytest.fixture
def lease(member):
    """The lease on a run of `member` that a worker has just claimed."""
    make_run(member)
    return RunLease(claim_work(make_worker()))


@pytest.fixture
def save_checkpoint(tmp_path):
    """A function that stores a checkpoint as a worker does."""

    def save_checkpoint(lease, step, best=False, content=b"weights"):
        path, replay = tmp_path / "checkpoint.zip", tmp_path / "checkpoint.replay"
        path.write_bytes(content)
        replay.write_bytes(b"replay")
        event = CheckpointEvent(step=step, path=path, replay=replay, best=best, score=step if best else None)
        lease.add_checkpoints([lease.upload(event)])
        lease.delete_leftovers()

    return save_checkpoint


@pytest.fixture
def count_wake_messages():
    """A function that removes a worker's messages from the embedded broker and returns their count."""

    def count_wake_messages(worker):
        with app.connection_for_read() as connection:
            return connection.default_channel.queue_purge(worker.queue)

    return count_wake_messages
