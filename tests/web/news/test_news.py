import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from django.db.models.functions import Now
from playwright.sync_api import expect

from tests.web.factories import SPEC, acquire_lease, make_run
from tests.web.harness import Server, wait_for
from tests.web.metrics.support import add_evaluations, end_run, finish_run
from training.core.errors import InputError
from webapp.news import delivery
from webapp.news.collector import collect_announcements
from webapp.news.models import Delivery
from webapp.runs.models import Run

POLL_INTERVAL_MS = 10_000  # of notifications.js
SHORT_SPEC = SPEC | {"steps": 64, "rollout": 32, "env": {"id": "CartPole-v1", "copies": 1}}


class RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.messages.append((message["title"], message["message"]))
        self.send_response(self.server.status)
        self.end_headers()


@pytest.fixture
def receiver(settings):
    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.messages, server.status = [], 200
        settings.NOTIFY = [f"json://127.0.0.1:{server.server_port}"]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def deliver_messages(receiver):
    """Run one round of collection and delivery, and return the messages that `receiver` got."""
    receiver.messages.clear()
    collect_announcements()
    delivery.send_due_deliveries(*delivery.get_receivers(), "https://deck.example")
    return receiver.messages


def test_a_finished_run_is_announced_once_with_its_score_and_link(receiver, member):
    run = finish_run(make_run(member), [475])
    ((title, body),) = deliver_messages(receiver)
    assert title == f"Run cartpole #{run.pk} has finished"
    assert body.endswith(f"Its evaluation/return is 475.\nhttps://deck.example/runs/{run.pk}/")
    assert deliver_messages(receiver) == []


def test_an_experiment_is_one_message_when_its_last_run_ends(receiver, member):
    first = finish_run(make_run(member), [10])
    second, third = (make_run(member, experiment=first.experiment) for _ in range(2))
    finish_run(second, [30])
    assert deliver_messages(receiver) == []
    end_run(third, status="failed", error="The reward is NaN, @everyone")
    ((title, body),) = deliver_messages(receiver)
    assert title == "Experiment cartpole has ended with failures"
    assert all(text in body for text in ("1 failed, 2 finished", "20, from 10 to 30", "The reward is NaN"))
    assert "@everyone" not in body


def test_an_experiment_with_stopped_runs_is_not_announced_as_finished(receiver, member):
    first = finish_run(make_run(member), [10])
    finish_run(make_run(member, experiment=first.experiment), [30])
    end_run(add_evaluations(make_run(member, experiment=first.experiment), [500]), 500, "stopped")
    ((title, body),) = deliver_messages(receiver)
    assert title == "Experiment cartpole has ended with stopped runs"
    assert "2 finished, 1 stopped.\nMean evaluation/return: 20, from 10 to 30." in body


def test_a_stall_is_announced_once_and_a_stop_never(receiver, member):
    run = make_run(member)
    acquire_lease(run)
    Run.objects.update(phase="stalled")
    assert [title for title, _ in deliver_messages(receiver)] == [f"Run cartpole #{run.pk} has stalled"]
    assert deliver_messages(receiver) == []
    end_run(run, status="stopped")
    assert deliver_messages(receiver) == []


def test_a_failed_delivery_is_retried_when_due(receiver, member):
    finish_run(make_run(member), [1])
    receiver.status = 503
    deliver_messages(receiver)
    receiver.status = 200
    assert deliver_messages(receiver) == []
    Delivery.objects.update(due=Now())
    assert len(deliver_messages(receiver)) == 1


def test_an_invalid_url_is_rejected_without_revealing_it(settings):
    settings.NOTIFY = ["slakc://secret"]
    with pytest.raises(InputError, match=r"^GYMDECK_NOTIFY: URL 1 is not a valid Apprise URL$"):
        delivery.get_receivers()


def test_a_sweep_is_one_message_and_an_unresponsive_receiver_blocks_nothing(
    receiver, settings, tmp_path, browser
):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive, browser.new_context() as context:
        urls = f"json://127.0.0.1:{unresponsive.getsockname()[1]}?rto=600 {settings.NOTIFY[0]}"
        # With one slot, both trials train in one process, so only one process imports torch.
        with Server(tmp_path, "--slots", "1", GYMDECK_NOTIFY=urls) as server:
            context.add_init_script(
                "window.Notification = class extends EventTarget {"
                " static permission = 'granted'; static requestPermission = async () => 'granted';"
                " constructor(title) { super(); document.title = title } }"
            )
            context.clock.install()
            page = context.new_page()
            server.create_owner(page)
            page.goto(f"{server.url}/accounts/tokens/")
            page.locator("#notify").check()
            parameter = {"key": "modules.default.learner.lr", "values": [1e-3, 1e-4]}
            server.api.post(
                "sweeps", json={"spec": SHORT_SPEC, "seeds": 1, "parameters": [parameter]}
            ).raise_for_status()
            wait_for(lambda: receiver.messages)
            ((title, body),) = receiver.messages
            assert title == "Sweep CartPole-v1 has finished"
            assert body.endswith(f"{server.url}/sweeps/1/")
            context.clock.fast_forward(POLL_INTERVAL_MS)
            expect(page).to_have_title(title)
