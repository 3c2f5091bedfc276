"""A slow, flaky simulator in a process of its own, on a real server."""

import io
import signal
from contextlib import suppress

import psutil
import pytest
from playwright.sync_api import expect

from tests.web.harness import Server, is_alive, wait_for
from tests.web.server.support import (
    ENDLESS,
    assert_run_intact,
    get_checkpoint_steps,
    get_log,
    make_run_spec,
    stop_run,
    wait_for_step,
)
from training.checkpoints.archive import read_manifest


@pytest.fixture(scope="module")
def marker_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("marks")


@pytest.fixture(scope="module")
def server(tmp_path_factory, marker_directory):
    variables = {"GYMDECK_PLUGINS": "tests.engine.simulators", "SIMULATOR_MARKS": str(marker_directory)}
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as nohup starts it
    try:
        with Server(tmp_path_factory.mktemp("home"), GYMDECK_SHUTDOWN_SECONDS="1", **variables) as server:
            signal.signal(signal.SIGHUP, previous_handler)
            yield server
    finally:
        signal.signal(signal.SIGHUP, previous_handler)


@pytest.fixture(scope="module")
def owner_cookies(server, browser):
    with browser.new_context() as context:
        server.create_owner(context.new_page())
        return context.storage_state()


def make_remote_spec(steps=ENDLESS, **kwargs):
    return make_run_spec(steps, every=ENDLESS) | {
        "env": {"id": "tiny/Remote-v0", "copies": 1, "kwargs": kwargs}
    }


def submit_and_wait_for_fault(server, marker_directory, document):
    (marker_directory / "trouble").unlink(missing_ok=True)
    run = server.submit(document)
    wait_for((marker_directory / "trouble").exists)
    return run


def list_live_simulators(marker_directory):
    alive = []
    for pid in (marker_directory / "simulators").read_text().split():
        with suppress(psutil.NoSuchProcess):
            alive += filter(is_alive, [psutil.Process(int(pid))])
    return alive


def test_it_is_stopped_resumed_and_downloaded_from_the_browser_with_nothing_lost(
    server, marker_directory, page
):
    run = server.submit(make_remote_spec(delay=0.005, fails_every=130))
    page.goto(f"/runs/{run}/")
    expect(page.get_by_text("ValueError: I/O operation on closed file (simulators.py, line")).to_be_visible()
    page.get_by_text("Traceback", exact=True).click()
    expect(page.locator("#step")).not_to_have_text(page.locator("#step").inner_text())
    expect(page.get_by_text("self.simulator.stdout.readline()")).to_be_visible()
    expect(page.get_by_role("heading", name="Environment errors")).to_be_visible()

    for _ in range(2):
        reported_step = server.get(f"runs/{run}")["step"]
        page.get_by_role("button", name="Stop").click()
        stopped = server.wait(run, "stopped")["step"]
        assert get_checkpoint_steps(server, run)[-1] == stopped >= reported_step
        assert list_live_simulators(marker_directory) == []
        page.get_by_role("button", name="Resume").click()
        wait_for_step(server, run, stopped + 50)

    last = stop_run(server, run)["step"]
    assert_run_intact(server, run)
    download = page.request.get(f"/api/v1/runs/{run}/checkpoints/{last}.zip").body()
    assert read_manifest(io.BytesIO(download)).step == last


def test_excessive_output_does_not_delay_a_stop(server):
    run = server.submit(make_remote_spec(trouble="chatter", at=10))
    wait_for_step(server, run, 500)
    assert stop_run(server, run)["summary"]["status"] == "stopped"
    assert_run_intact(server, run)


def test_blocked_interpreter_is_killed_and_reports_end_at_the_last_checkpoint(server, marker_directory):
    run = submit_and_wait_for_fault(
        server, marker_directory, make_remote_spec(trouble="hang_holding_the_interpreter", at=170)
    )
    step = stop_run(server, run)["step"]
    assert get_checkpoint_steps(server, run) == [step] == [server.get_reports(run)[-1]["step"]]
    assert "did not respond" in get_log(server, run)
    assert list_live_simulators(marker_directory) == []


def test_crashing_simulator_resumes_from_the_last_completed_iteration(server):
    run = server.submit(make_remote_spec(150, trouble="crash", at=90))
    assert server.wait(run)["resumed_at"] == [50, 100]
    assert_run_intact(server, run)


@pytest.mark.extended
def test_a_server_under_nohup_survives_a_hangup_and_evaluates_after_a_shutdown(server, marker_directory):
    run = submit_and_wait_for_fault(server, marker_directory, make_remote_spec(50, trouble="slow", at=51))
    for process in (server.process, *server.process.children()):
        if "web" not in process.cmdline():
            process.send_signal(signal.SIGHUP)
    with pytest.raises(psutil.TimeoutExpired):
        server.process.wait(1.5)
    assert server.get(f"runs/{run}")["status"] == "running"

    server.process.terminate()
    assert server.process.wait(60) == 0
    assert list_live_simulators(marker_directory) == []
    finished = server.start().wait(run)
    assert finished["summary"]["evaluation"]["length"] == 8
    assert [report["metrics"]["evaluation/length"] for report in server.get_reports(run)] == [8]
    assert server.get(f"runs/{run}/checkpoints")[-1]["best"]


def test_a_run_that_met_its_goal_trains_further(server):
    document = make_remote_spec(500) | {"evaluation": {"every": 50, "episodes": 1, "stop_at": 0}}
    run = server.wait(server.submit(document))
    server.api.post(f"runs/{run['id']}/resume?steps=200").raise_for_status()
    assert (run["step"], server.wait(run["id"])["step"]) == (50, 200)


def test_no_simulator_survives_a_killed_worker(server, marker_directory):
    run = submit_and_wait_for_fault(
        server,
        marker_directory,
        make_remote_spec(trouble="hang_holding_the_interpreter", at=60, detached=True),
    )
    (worker,) = [process for process in server.process.children() if "worker" in process.cmdline()]
    descendants = worker.children(recursive=True)
    assert list_live_simulators(marker_directory)
    worker.kill()
    wait_for(
        lambda: not list_live_simulators(marker_directory) and not any(map(is_alive, descendants)), timeout=30
    )
    server.api.delete(f"runs/{run}")
