"""The API, commands and pages of a real server."""

import io
import json
import socket
import stat
import zipfile

import psutil
import pytest
from playwright.sync_api import expect
from safetensors.numpy import load

from tests.web.harness import PASSWORD, USERNAME, is_alive, wait_for
from tests.web.server.support import (
    ENDLESS,
    assert_run_intact,
    get_checkpoint_steps,
    get_log,
    make_run_spec,
    stop_run,
    wait_for_step,
    wait_for_trainer,
)
from training.checkpoints.archive import read_manifest
from training.spec import to_yaml


@pytest.fixture(scope="module")
def finished(server):
    return server.wait(server.submit(make_run_spec(400)))


def test_a_run_trains_and_its_checkpoint_evaluates(server, finished, tmp_path):
    assert (finished["step"], finished["error"], finished["summary"]["status"]) == (400, None, "finished")
    assert_run_intact(server, finished["id"])
    path = tmp_path / "download.zip"
    path.write_bytes(server.api.get(server.get(f"runs/{finished['id']}/checkpoints")[-1]["url"]).content)
    assert json.loads(server.run_command("evaluate", path, "--json", "--episodes", "1").stdout)["return"] > 0


def test_single_module_can_be_downloaded(server, finished):
    url = f"runs/{finished['id']}/checkpoints/400.zip"
    response = server.api.get(url, params={"module": "default"})
    assert read_manifest(io.BytesIO(response.content)).modules == ["default"]
    rejected = server.api.get(url, params={"module": "defualt"})
    assert (rejected.status_code, "did you mean 'default'" in rejected.text) == (422, True)


def test_finished_run_resumes_with_more_steps(server):
    run = server.wait(server.submit(make_run_spec(100)))["id"]
    assert server.api.post(f"runs/{run}/resume?steps=100").status_code == 409
    server.api.post(f"runs/{run}/resume?steps=200").raise_for_status()
    assert server.wait(run)["step"] == 200
    assert_run_intact(server, run)


def test_a_module_starts_from_another_runs_checkpoint(server, finished):
    document = make_run_spec(50)
    document["seed"] = 7
    document["modules"]["default"] |= {
        "start_from": {"checkpoint": f"run:{finished['id']}@400"},
        "frozen": True,
    }
    run = server.wait(server.submit(document))

    def download_weights(run):
        content = server.api.get(f"runs/{run['id']}/checkpoints/{run['step']}.zip").content
        return load(zipfile.ZipFile(io.BytesIO(content)).read("modules/default.safetensors"))

    source = download_weights(finished)
    matrices = {name: values for name, values in download_weights(run).items() if values.ndim == 2}
    assert matrices
    assert all((source[name] == values).all() for name, values in matrices.items())


def test_a_stopped_off_policy_run_resumes_with_its_replay(server):
    learner = {"type": "dqn", "warmup": 100, "updates": 1, "minibatch": 8, "buffer": 5000}
    run = server.submit(make_run_spec(ENDLESS, learner=learner, delay=0.002))
    wait_for_step(server, run, 200)
    stopped = stop_run(server, run)
    assert get_checkpoint_steps(server, run)[-1] == stopped["step"]
    server.api.post(f"runs/{run}/resume")
    wait_for_step(server, run, stopped["step"] + 100)
    stop_run(server, run)
    updates = [report["metrics"]["module/default/updates"] for report in server.get_reports(run)[3:]]
    assert updates == list(range(updates[0], updates[0] + len(updates)))  # no second warm-up


def test_repeated_env_errors_fail_the_run_and_save_its_last_iteration(server):
    run = server.submit(make_run_spec(fault="error", at=20))
    failed = server.wait(run, "failed")
    assert "the pole <b>broke</b>" in failed["error"]
    assert get_checkpoint_steps(server, run) == [failed["step"]] == [150]
    assert "RuntimeError: the pole" in get_log(server, run).splitlines()[-1]


def test_a_deleted_run_is_purged_after_its_week(server):
    run = server.wait(server.submit(make_run_spec(50)))["id"]
    server.run_shell(f"Run.objects.filter(pk={run}).update(deleted='2020-01-01T00:00Z')")
    wait_for(lambda: not list((server.home / f"storage/runs/{run}").rglob("*.*")))


def test_purging_a_running_run_ends_its_trainer_and_leaves_no_file(server):
    run = server.submit(make_run_spec(ENDLESS, delay=0.002))
    process = wait_for_trainer(server, run)
    wait_for(lambda: get_checkpoint_steps(server, run))
    assert server.api.delete(f"runs/{run}?purge=true").status_code == 204
    wait_for(lambda: not is_alive(process))
    wait_for(lambda: not list((server.home / f"storage/runs/{run}").rglob("*.*")))
    assert server.api.get(f"runs/{run}").status_code == 404


@pytest.mark.parametrize(
    ("change", "keys"),
    [
        ({"stpes": 1, "seed": -1}, {"stpes", "seed"}),
        ({"env": {"id": "os:Env-v0"}}, {"env.id"}),
        ({"runtime": {"device": "cuda:1"}}, {"runtime.device"}),
        ({"name": "a\0b"}, {"name"}),
        ({"env": {"id": "Faulty-v0", "kwargs": {"fault": "a\0b"}}}, {"env.kwargs.fault"}),
    ],
)
def test_invalid_spec_is_rejected_by_key_and_queues_nothing(server, change, keys):
    count = server.get("runs")["count"]
    response = server.api.post("runs", content=to_yaml(make_run_spec() | change))
    assert response.status_code == 422
    assert {problem["key"] for problem in response.json()["problems"]} == keys
    assert server.get("runs")["count"] == count


def test_submit_follows_runs_and_exits_by_their_outcome(server, tmp_path):
    path = tmp_path / "spec.json"
    path.write_text(json.dumps(make_run_spec(100)))

    def run_submit(*options, token=server.token):
        return server.run_command("submit", path, "--url", server.url, *options, GYMDECK_TOKEN=token)

    succeeded = run_submit("--seeds", "2")
    assert (succeeded.returncode, succeeded.stdout.count("finished at step 100, with a return of")) == (0, 2)
    failed = run_submit("--set", "env.kwargs.fault=error", "--set", "steps=500")
    assert (failed.returncode, "broke" in failed.stdout) == (1, True)
    for rejected, word in ((run_submit("--set", "stpes=1"), "stpes"), (run_submit(token="wrong"), "--token")):
        assert (rejected.returncode, word in rejected.stderr, "Traceback" in rejected.stderr) == (
            2,
            True,
            False,
        )


def test_the_defaults_are_safe(server):
    listening = {
        connection.laddr.ip
        for process in [server.process, *server.process.children(recursive=True)]
        if is_alive(process)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {"127.0.0.1"}
    assert stat.S_IMODE((server.home / "secret_key").stat().st_mode) == 0o600
    with server.create_client() as client:
        assert client.get("/healthz", headers={"Host": "elsewhere.test"}).status_code == 400
        assert client.post("/api/v1/runs", json=make_run_spec()).status_code == 401
        assert "DEBUG" not in client.get("/nowhere/").text


def test_the_web_process_loads_neither_torch_nor_an_environment(server):
    code = "import sys, webapp.urls; print(sorted({'torch', 'gymnasium', 'pettingzoo'} & set(sys.modules)))"
    assert server.run_shell(code) == "[]\n"


def test_port_in_use_is_a_usage_error(server):
    result = server.run_command("serve", "--port", str(server.port))
    assert (result.returncode, "already in use" in result.stderr) == (2, True)


def test_api_docs_page_requests_no_other_host(server, page):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto("/api/v1/docs")
    expect(page.get_by_text("/api/v1/runs/{run_id}/stop", exact=True)).to_be_visible()
    assert [url for url in requested if not url.startswith((server.url, "data:"))] == []


def test_signing_in_returns_to_the_page_and_signing_out_ends_it(page):
    page.context.clear_cookies()
    page.goto("/workers/")
    page.get_by_label("Username").fill(USERNAME)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("rowheader", name=socket.gethostname())).to_be_visible()
    page.get_by_role("link", name="Account").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
