"""Runs that train in this process, on a real server that has none of their code."""

import json
import shutil
import socket
import threading
import time

import pytest
from playwright.sync_api import expect
from tensorboardX import SummaryWriter

import gymdeck
from tests.engine.helpers import read_reports
from tests.engine.tiny import Counter
from tests.web.harness import find_free_port, wait_for
from tests.web.local.support import SPEC, push_directory
from training.remote import live
from training.remote.api import Api, ServerUnavailable

pytestmark = pytest.mark.usefixtures("api")


@pytest.fixture
def client(server, api):
    return gymdeck.Client(server.url)


def test_a_pushed_run_has_its_curves_spec_score_and_checkpoints(api, server, client, tmp_path):
    run = gymdeck.train(SPEC, env=Counter, out=tmp_path)
    (run_id,) = push_directory(api, tmp_path)
    remote_run = client.run(run_id)
    assert remote_run.metrics().sort_index(axis=1).equals(run.metrics().sort_index(axis=1))
    assert (remote_run.status, remote_run.summary, remote_run.info["origin"]) == (
        "finished",
        run.summary,
        "local",
    )
    listed = server.get(f"runs/{run_id}/checkpoints")
    assert [(row["step"], row["score"], row["best"]) for row in listed][-1] == (64, 3, True)
    assert remote_run.policy().probabilities([[1.0]]).tolist() == run.policy().probabilities([[1.0]]).tolist()


def test_pushing_again_updates_the_same_run_from_a_moved_and_rewound_directory(api, server, tmp_path):
    gymdeck.train(SPEC, env=Counter, out=tmp_path / "a", set={"checkpoint.every": 16})
    (run_id,) = push_directory(api, tmp_path / "a")
    directory = shutil.move(tmp_path / "a", tmp_path / "b")
    for later in ("best.zip", "step-0000000000064.zip", "step-0000000000048.zip"):
        (directory / "checkpoints" / later).unlink()
    gymdeck.train(SPEC, env=Counter, out=directory, set={"checkpoint.every": 16, "steps": 96}, resume=True)
    assert push_directory(api, directory) == [run_id]
    assert server.get_reports(run_id) == read_reports(directory)
    assert [server.get(f"runs/{run_id}")[key] for key in ("step", "steps", "resumed_at")] == [96, 96, [32]]


def test_seeds_of_one_spec_become_one_experiment(api, client, tmp_path):
    for seed in (0, 1):
        gymdeck.train(SPEC, env=Counter, out=tmp_path / f"seed-{seed}", set={"seed": seed, "name": "twins"})
    push_directory(api, tmp_path)
    assert len({run.info["experiment_id"] for run in client.runs("twins")}) == 1


def test_the_server_runs_nothing_of_a_local_run(api, server, tmp_path):
    gymdeck.train(SPEC, env=Counter, out=tmp_path)
    (run_id,) = push_directory(api, tmp_path)
    for job in ("video", "export", "evaluate"):
        assert "runs none of its code" in server.api.post(f"runs/{run_id}/checkpoints/64/{job}").text
    assert "runs none of its code" in server.api.post("forks", json={"run": run_id}).text
    assert server.api.post(f"runs/{run_id}/resume?steps=999").status_code == 409
    assert server.get(f"runs/{run_id}/videos") == []


def test_run_is_shown_live_and_stopped_from_its_page(server, client, page, tmp_path):
    settings = {
        "name": "watched from afar",
        "steps": 10**7,
        "runtime": {"compile": "off", "env_processes": 1},
    }
    options = {"env": Counter, "out": tmp_path, "set": settings, "on_report": lambda report: time.sleep(0.1)}
    training = threading.Thread(target=gymdeck.train, args=[SPEC], kwargs=options | {"report_to": server.url})
    training.start()
    (run,) = wait_for(lambda: client.runs("afar", status="running"))
    try:
        page.goto(run.url)
        expect(page.locator("#title")).to_contain_text(f"from {socket.gethostname()}")
        expect(page.locator(".js-plotly-plot").first).to_be_visible()
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("#status")).to_have_text("stopped")
    finally:
        run.stop()
        training.join()
    assert server.get_reports(run.id) == read_reports(tmp_path)
    assert server.get(f"runs/{run.id}/checkpoints")[-1]["step"] == gymdeck.open(tmp_path).summary["steps"]


def test_training_continues_while_the_server_is_unreachable_and_then_syncs(
    server, client, tmp_path, monkeypatch
):
    request, local_reports = Api.request, []

    def fail_first_requests(self, *arguments, **options):
        if len(local_reports) < 4:
            raise ServerUnavailable("the network is down")
        return request(self, *arguments, **options)

    monkeypatch.setattr(Api, "request", fail_first_requests)
    gymdeck.train(
        SPEC,
        env=Counter,
        out=tmp_path,
        set={"name": "latecomer"},
        on_report=local_reports.append,
        report_to=server.url,
    )
    (run,) = client.runs("latecomer", status="finished")
    assert server.get_reports(run.id) == local_reports


def test_training_finishes_if_the_server_is_never_reachable(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(live, "_FINAL_RETRY_SECONDS", 0)
    run = gymdeck.train(SPEC, env=Counter, out=tmp_path, report_to=f"http://127.0.0.1:{find_free_port()}")
    assert run.summary["status"] == "finished"
    assert f"gymdeck push {tmp_path}" in caplog.text


def test_invalid_token_is_rejected_before_training(server, tmp_path, monkeypatch):
    monkeypatch.setenv("GYMDECK_TOKEN", "wrong")
    with pytest.raises(ValueError, match="does not know this token"):
        gymdeck.train(SPEC, env=Counter, out=tmp_path / "run", report_to=server.url)
    assert not (tmp_path / "run").exists()


def test_imported_events_are_compared_with_a_run(api, server, page, tmp_path):
    with SummaryWriter(str(tmp_path / "logs/PPO_1")) as writer:
        for step, value in ((10, 1.5), (20, 2.5)):
            for tag in ("rollout/ep_rew_mean", "eval/mean_reward", "train/value_loss"):
                writer.add_scalar(tag, value, step)
    (file,) = (tmp_path / "logs/PPO_1").iterdir()
    file.write_bytes(file.read_bytes() + b"\x20" + bytes(15))  # a record that is still being written
    gymdeck.train(SPEC, env=Counter, out=tmp_path / "gymdeck")
    run_id, baseline_id = push_directory(api, tmp_path)
    assert push_directory(api, tmp_path / "logs") == [baseline_id]
    names = ["episode/return", "evaluation/return", "module/default/value_loss"]
    assert server.get_reports(baseline_id)[-1]["metrics"] == dict.fromkeys(names, 2.5)
    for tab in ("charts", "checkpoints", "spec"):
        assert page.goto(f"/runs/{baseline_id}/?tab={tab}").ok
    page.goto(f"/compare/?run={run_id}&run={baseline_id}")
    expect(page.locator("#tables")).to_contain_text("logs/PPO_1")


def test_compare_shows_a_change_of_code_as_a_diff(api, page, tmp_path):
    class OriginalEnv(Counter):
        def get_label(self):
            return "<b>more</b>"

    class RevisedEnv(Counter):
        def get_label(self):
            return "less"

    for env_class in (OriginalEnv, RevisedEnv):
        env_class.__module__ = env_class.get_label.__module__ = "__main__"  # as in a notebook
        gymdeck.train(SPEC, env=env_class, out=tmp_path / env_class.__name__)
    page.goto("/compare/?run={}&run={}".format(*push_directory(api, tmp_path)))
    expect(page.locator(".diff del").last).to_contain_text('return "<b>more</b>"')
    expect(page.locator(".diff ins").last).to_contain_text('return "less"')


def test_invalid_report_is_rejected_with_its_cause(api, tmp_path):
    gymdeck.train(SPEC, env=Counter, out=tmp_path)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write(json.dumps({"step": -1, "seconds": 0, "metrics": {}}) + "\n")
    with pytest.raises(ValueError, match="step: must be at least 0"):
        push_directory(api, tmp_path)


def test_a_client_submits_seeds_waits_and_finds_them_by_tag(server, client):
    runs = client.submit(SPEC, seeds=2, set={"env.id": "CartPole-v1"})
    assert [run.wait().metrics()["step"].iloc[-1] for run in runs] == [64, 64]
    server.api.put(f"runs/{runs[1].id}/labels", json={"tags": ["from python"], "note": ""}).raise_for_status()
    assert [run.id for run in client.runs(tag="from python")] == [runs[1].id]
    assert "gymnasium" in server.get(f"runs/{runs[0].id}/record")["records"][0]["packages"]
