"""In-process tests of the API. Those that need a real server are in `test_serve.py`."""

import json

import pytest

from tests.web.builder.checkpoints import build_untrained_checkpoint
from tests.web.factories import make_run
from training.core.errors import SpecError
from training.service.messages import ReportEvent
from training.spec import to_yaml
from webapp.runs import services, storage
from webapp.runs.models import Experiment, Notice, Run, Status
from webapp.sweeps import progress
from webapp.sweeps import services as sweeps


def post_action(api, run, action):
    response = api.post(f"/api/v1/runs/{run.pk}/{action}")
    return response.status_code, response.json().get("status")


def test_stop_and_resume_of_a_queued_run_are_idempotent(api, member):
    run = make_run(member)
    assert [post_action(api, run, action) for action in ("stop", "stop", "resume", "resume")] == [
        (200, "stopped"),
        (200, "stopped"),
        (200, "queued"),
        (200, "queued"),
    ]


def test_a_run_that_is_stopping_or_finished_does_not_resume(api, lease):
    assert post_action(api, lease.run, "stop") == (200, "running")
    assert post_action(api, lease.run, "resume") == (409, None)
    lease.end(Status.FINISHED)
    assert post_action(api, lease.run, "stop") == (200, "finished")
    assert post_action(api, lease.run, "resume") == (409, None)


def test_a_resume_clears_the_failure(api, member):
    run = make_run(member, status=Status.FAILED, error="NaN", crashes=2)
    assert api.post(f"/api/v1/runs/{run.pk}/resume").json()["error"] is None
    assert Run.objects.get().crashes == 0


def test_reports_stream_in_order_across_batches(api, lease, monkeypatch):
    monkeypatch.setattr("webapp.metrics.reports.REPORTS_PER_QUERY", 2)
    reports = [{"step": step, "seconds": 0.5, "metrics": {"a": None}} for step in range(5)]
    lease.record([ReportEvent(**report) for report in reports], "training")
    for query, expected in (("", reports), ("?after=2", reports[3:])):
        lines = api.get(f"/api/v1/runs/{lease.run.pk}/metrics.jsonl{query}").getvalue().splitlines()
        assert list(map(json.loads, lines)) == expected


def test_download_streams_with_a_sanitized_filename(api, lease, save_checkpoint):
    Run.objects.update(name='../a "b"\r\nSet-Cookie: c')
    save_checkpoint(lease, 10)
    response = api.get(api.get(f"/api/v1/runs/{lease.run.pk}/checkpoints").json()[0]["url"])
    assert (
        response["Content-Disposition"]
        == f'attachment; filename="a-b-set-cookie-c-{lease.run.pk}-step-10.zip"'
    )
    assert (response.streaming, response["Content-Length"], response.getvalue()) == (True, "7", b"weights")


@pytest.mark.parametrize(("path", "limit_mib"), [("runs", 1), ("sweeps", 1), ("local-runs", 16)])
def test_oversized_or_binary_body_is_rejected(api, path, limit_mib):
    oversized = api.post(f"/api/v1/{path}", b" " * (limit_mib * 2**20 + 1), "application/json")
    assert oversized.status_code == 413
    assert oversized.json()["detail"] == f"The request is larger than {limit_mib} MiB."
    binary = api.post(f"/api/v1/{path}", b"{}\xff", "application/json")
    assert binary.status_code == 422
    assert binary.json()["detail"] == "the body is not UTF-8 text: invalid start byte at byte 2"


def test_too_many_seeds_are_rejected(api):
    assert api.post("/api/v1/experiments?seeds=101").json()["problems"][0]["key"] == "seeds"


def make_start_from_spec(run, reference):
    module = run.spec["modules"]["default"] | {"start_from": {"checkpoint": reference}}
    return run.spec | {"modules": {"default": module}}


@pytest.mark.parametrize("reference", ["run:{id}@11", "run:0", "/tmp/checkpoint.zip", "run:" + "9" * 30])
def test_unknown_source_is_rejected_at_its_key(lease, save_checkpoint, reference):
    save_checkpoint(lease, 10)
    with pytest.raises(SpecError, match=r"modules\.default\.start_from\.checkpoint: no checkpoint"):
        services.find_sources(make_start_from_spec(lease.run, reference.format(id=lease.run.pk)))


def test_sweep_trials_start_from_one_checkpoint_after_its_run_is_purged(lease, save_checkpoint, member):
    save_checkpoint(lease, 10, content=build_untrained_checkpoint(lease.run.spec))
    text = to_yaml(make_start_from_spec(lease.run, f"run:{lease.run.pk}"))
    plan = {"parameters": [{"key": "rollout", "values": [8, 16]}], "seeds": 1, "at_once": 1}
    sweep = sweeps.create_sweep(member, text, plan)
    progress.advance_sweep(sweep.pk)
    services.purge_run(lease.run.owner, lease.run)
    Run.objects.update(status="finished")
    progress.advance_sweep(sweep.pk)
    first, second = (trial.experiment.sources.get().file.read() for trial in sweep.trials.all())
    assert first == second


def test_seeds_share_a_source_copy_until_the_last_is_purged(
    lease, save_checkpoint, member, django_capture_on_commit_callbacks
):
    save_checkpoint(lease, 10)
    latest = build_untrained_checkpoint(lease.run.spec)
    save_checkpoint(lease, 20, content=latest)
    spec = make_start_from_spec(lease.run, f"run:{lease.run.pk}")
    description = {"env": {"id": "CartPole-v1"}, "modules": {}, "prefers_gpu": False}
    runs = services.create_experiment(member, spec, description, seeds=2, sources=services.find_sources(spec))
    assert [(run.seed, run.spec["seed"]) for run in runs] == [(0, 0), (1, 1)]
    name = runs[0].experiment.sources.get().file.name

    for run in (lease.run, *runs):
        assert storage.backend.open(name).read() == latest
        with django_capture_on_commit_callbacks(execute=True):
            services.purge_run(member, run)
    assert (list(storage.walk_directory("runs")), list(storage.walk_directory("sources"))) == (
        ["runs"],
        ["sources"],
    )
    assert not Experiment.objects.exists()


def test_listing_runs_with_notices_uses_a_constant_number_of_queries(
    api, member, django_assert_max_num_queries
):
    notice = {"kind": "evaluation", "text": "It failed.", "detail": "Traceback"}
    for _ in range(5):
        Notice.objects.create(run=make_run(member), **notice)
    with django_assert_max_num_queries(4):
        assert [run["notices"] for run in api.get("/api/v1/runs").json()["items"]] == [[notice]] * 5
