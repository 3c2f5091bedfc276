"""Videos, evaluation, forks, uploads and the environment check, on the real server and worker."""

import re

import pytest
from playwright.sync_api import expect

from tests.web.builder.driver import Builder
from tests.web.harness import wait_for

SPEC = {
    "name": "<i>bright</i>",
    "steps": 1024,
    "rollout": 16,
    "env": {"id": "BrightSide-v0"},
    "modules": {
        "default": {"network": {"encoder": "mlp"}, "learner": {"type": "ppo", "lr": 0.003, "gamma": 0}}
    },
    "checkpoint": {"every": 256},
    "evaluation": {"every": 512},
}


@pytest.fixture(scope="module")
def trained_run_id(server):
    return server.wait(server.submit(SPEC))["id"]


def wait_for_job(server, response):
    job_url = f"jobs/{response.raise_for_status().json()['id']}"
    job = wait_for(lambda: (job := server.get(job_url))["status"] not in ("queued", "running") and job)
    assert job["status"] == "finished", job["error"]
    return job


def test_the_last_checkpoint_is_recorded_automatically_and_another_on_request(page, server, trained_run_id):
    page.goto(f"/runs/{trained_run_id}/?tab=checkpoints")
    page.wait_for_function("() => document.querySelector('video')?.videoWidth === 192")
    assert server.get(f"runs/{trained_run_id}/videos")[-1]["step"] == 1024

    page.goto(f"/runs/{trained_run_id}/checkpoints/256/")
    assert server.get(f"runs/{trained_run_id}/checkpoints/256/jobs") == []
    page.get_by_role("button", name="Record a video").click()
    expect(page.locator("video")).to_be_visible()
    (job,) = server.get(f"runs/{trained_run_id}/checkpoints/256/jobs")
    assert server.api.post(f"runs/{trained_run_id}/checkpoints/256/video").json()["id"] == job["id"]
    assert server.api.get(job["url"]).headers["content-type"] == "video/webm"


def test_a_video_is_seekable(page, trained_run_id):
    page.goto(f"/runs/{trained_run_id}/checkpoints/1024/")
    page.wait_for_function("() => document.querySelector('video')?.readyState > 0")
    seek = """async (video) => {
        video.pause();
        video.currentTime = 0.75;
        await new Promise((resolve) => (video.onseeked = resolve));
        return [video.currentTime, video.seekable.end(0)];
    }"""
    assert page.locator("video").evaluate(seek) == [0.75, 1.25]


def test_a_long_evaluation_shows_its_progress_and_is_cancelled(page, server):
    slow_env = {"id": "Faulty-v0", "kwargs": {"delay": 0.005}, "copies": 1}
    run = server.wait(
        server.submit({"steps": 16, "rollout": 16, "env": slow_env, "modules": SPEC["modules"]})
    )["id"]
    server.api.post(f"runs/{run}/checkpoints/16/evaluate?episodes=10000").raise_for_status()
    page.goto(f"/runs/{run}/checkpoints/16/")
    evaluation, video = page.locator("#evaluate"), page.locator("#video")
    expect(evaluation).to_contain_text(re.compile(r"[1-9]\d* of 10,000 episodes"))
    expect(video).to_contain_text(f"Waiting for the evaluation of Faulty-v0 #{run} at step 16.")

    evaluation.get_by_role("button", name="Cancel").click()
    expect(evaluation.locator(".notice")).to_contain_text("was cancelled")
    expect(video.locator("video")).to_be_visible()


def test_an_uploaded_checkpoint_is_evaluated_and_forked(page, server, trained_run_id, tmp_path):
    file = tmp_path / "policy.zip"
    file.write_bytes(server.api.get(f"runs/{trained_run_id}/checkpoints/1024.zip").content)
    page.goto("/upload/")
    page.get_by_label("Checkpoint").set_input_files(file)
    page.get_by_role("button", name="Upload").click()
    expect(page.locator("pre")).to_contain_text('policy = load_policy("FILE.zip")')
    page.get_by_label("Episodes").fill("7")
    page.get_by_role("button", name="Evaluate").click()
    expect(page.locator("#evaluate .notice")).to_have_text("Mean return 4 and length 4 over 7 episodes.")

    page.get_by_role("link", name="Fork").click()
    builder = Builder(page, None)
    builder.fill_fields(steps="1024")
    expect(builder.get_problem("steps")).to_contain_text("above the checkpoint's 1,024")
    builder.fill_fields(steps="1280", **{"modules.default.learner.lr": "1e-5"})
    fork = server.wait(builder.start_experiment())
    assert (fork["name"], fork["fork_step"], fork["step"]) == ("<i>bright</i> fork", 1024, 1280)
    assert fork["summary"]["evaluation"]["return"] == 4  # the fork has the checkpoint's weights


def test_a_fork_continues_its_parents_charts_and_outlives_it(server):
    parent = server.wait(server.submit(SPEC))["id"]
    inherited = [report for report in server.get_reports(parent) if report["step"] <= 512]
    body = {"run": parent, "step": 512, "settings": {"modules.default.network.encoder.hidden": [8]}}
    (problem,) = server.api.post("forks", json=body).json()["problems"]
    assert problem == {
        "key": "modules.default.network.encoder.hidden",
        "message": "a fork cannot change this",
    }

    body["settings"] = {"modules.default.learner.lr": 0.5e-3}
    fork = server.api.post("forks", json=body).raise_for_status().json()["id"]
    server.api.delete(f"runs/{parent}?purge=true").raise_for_status()
    assert server.wait(fork)["parent_id"] is None
    reports = server.get_reports(fork)
    assert inherited and reports[: len(inherited)] == inherited
    assert reports[len(inherited)]["seconds"] > inherited[-1]["seconds"] and reports[-1]["step"] == 1024
    rates = [report["metrics"]["module/default/lr"] for report in (inherited[-1], reports[-1])]
    assert rates == pytest.approx([3e-3, 0.5e-3])
    job = wait_for_job(server, server.api.post(f"runs/{fork}/checkpoints/512/evaluate?episodes=2"))
    assert job["result"]["length"] == 4


def test_a_warm_started_off_policy_run_resumes_after_upload_and_forks(server):
    learner = {"type": "dqn", "warmup": 128, "updates": 2, "minibatch": 16}
    module = {"network": {"encoder": {"type": "mlp", "hidden": [8]}}, "learner": learner}
    first = server.wait(server.submit(SPEC | {"modules": {"default": module}}))["id"]
    warm_started_module = module | {"start_from": {"checkpoint": f"run:{first}"}}
    second = server.wait(server.submit(SPEC | {"modules": {"default": warm_started_module}}))["id"]
    file = server.api.get(f"runs/{second}/checkpoints/1024.zip").content
    uploaded = server.api.post("uploads", files={"file": file}).raise_for_status().json()["id"]
    server.api.post(f"runs/{uploaded}/resume?steps=1280").raise_for_status()
    fork = server.api.post("forks", json={"run": second, "settings": {"steps": 1280}}).json()["id"]

    def get_final_metrics(run):
        server.wait(run)
        return {
            name.rpartition("/")[2]: value for name, value in server.get_reports(run)[-1]["metrics"].items()
        }

    # A download has no replay, and the fork of a last checkpoint has all of it.
    assert (
        get_final_metrics(fork)["replay_fill"]
        > get_final_metrics(second)["replay_fill"]
        > get_final_metrics(uploaded)["replay_fill"]
    )
    assert get_final_metrics(uploaded)["updates"] > get_final_metrics(second)["updates"]


def test_the_environment_check_reports_out_of_bounds_values(page, server):
    builder = Builder(page)
    builder.paste_yaml("env: {id: Signpost-v0, kwargs: {overshoot: 1}}\nmodules: {m: {learner: ppo}}")
    builder.show_form()
    builder.click_button("Check environment")
    expect(page.locator("#environment-check .notice.error").first).to_contain_text("bound")

    valid_env_job = wait_for_job(
        server, server.api.post("environments/check", json={"env": {"id": "Signpost-v0"}})
    )
    assert valid_env_job["result"]["problems"] == [] and valid_env_job["result"]["steps"] > 0
    assert server.api.post("environments/check", json={"env": {"id": "os:system"}}).status_code == 422
