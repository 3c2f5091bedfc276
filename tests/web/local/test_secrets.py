"""No secret of a local run leaves its machine, and none of a server's run reaches a user."""

import io
import sys
from importlib import import_module

import httpx
import pytest
from django.apps import apps

import gymdeck
from tests.web.factories import claim_work, make_run, make_worker
from tests.web.harness import Server, wait_for
from tests.web.local.support import SPEC, push_directory
from training.checkpoints import archive
from webapp.dashboard import indexing
from webapp.news.models import Announcement
from webapp.runs.models import Run, SourceHistory, Status
from webapp.scheduling.run_lease import RunLease

SECRETS = ["spec-hunter2", "module-hunter2", "source-hunter2"]
SIMULATOR = """
from gymnasium import register
from gymnasium.envs.classic_control import CartPoleEnv
import plant_settings

class Plant(CartPoleEnv):
    def __init__(self, password, max_calls=10**6, token="source-hunter2"):
        super().__init__()
        assert password == open(plant_settings.__file__ + ".txt").read(), "wrong password"
        self.message, self.max_calls = f"denied {password} {token} {plant_settings.API_KEY}", max_calls

    def step(self, action):
        self.max_calls -= 1
        if self.max_calls < 0:
            type(self).reset = type(self).step = self.fail
            self.fail()
        return super().step(action)

    def fail(self, *arguments, **options):
        print(self.message)
        raise SystemError(self.message)

register("Plant-v0", Plant, max_episode_steps=5)
"""


@pytest.fixture
def source_directory(tmp_path):
    (tmp_path / "plant_sim.py").write_text(SIMULATOR)
    (tmp_path / "plant_settings.py").write_text('API_KEY = "module-hunter2"\nHOST = "internal-host"\n')
    (tmp_path / "plant_settings.py.txt").write_text("spec-hunter2")
    yield tmp_path
    for name in ("plant_sim", "plant_settings"):
        sys.modules.pop(name, None)


def make_spec(env_id, **kwargs):
    return SPEC | {"env": {"id": env_id, "copies": 1, "kwargs": {"password": "spec-hunter2", **kwargs}}}


def find_secrets(content):
    return [secret for secret in (*SECRETS, "internal-host") if secret.encode() in content]


def test_no_request_of_a_local_run_holds_a_secret(api, server, page, source_directory, monkeypatch):
    bodies, send = [], httpx.Client.send

    def record_body(client, request, **options):
        bodies.append(request.read())
        return send(client, request, **options)

    monkeypatch.setattr(httpx.Client, "send", record_body)
    monkeypatch.chdir(source_directory)
    monkeypatch.syspath_prepend(source_directory)
    with pytest.raises(RuntimeError, match="denied spec-hunter2"):
        gymdeck.train(make_spec("plant_sim.py:Plant", max_calls=20), out="run", report_to=server.url)
    (run_id,) = push_directory(api, source_directory / "run")
    assert find_secrets(b"".join(bodies)) == []

    run = gymdeck.Client(server.url).run(run_id)
    assert "denied <secret> <secret> <secret>" in run.info["error"]
    assert run.info["spec"]["env"]["kwargs"] == {"password": "<secret>", "max_calls": 20}
    assert run.policy().probabilities([[0.0] * 4]).shape == (1, 2)
    page.goto(f"/runs/{run_id}/?tab=spec")
    record_text = page.locator("#record").text_content()
    assert 'token="<secret>"' in record_text and "plant_settings.py" in record_text


@pytest.mark.extended
def test_a_server_run_uses_its_secrets_and_shows_none(source_directory):
    plugins = {"GYMDECK_PLUGINS": str(source_directory / "plant_sim.py")}
    with Server(source_directory / "home", **plugins) as server:
        run_id = server.wait(server.submit(make_spec("Plant-v0")))["id"]
        server.api.post(f"runs/{run_id}/resume?steps=80").raise_for_status()
        spec = server.wait(run_id)["spec"]
        assert (
            "env.kwargs.password: <secret> replaces a hidden value" in server.api.post("runs", json=spec).text
        )
        fork = server.api.post("forks", json={"run": run_id, "settings": {"steps": 96}}).raise_for_status()
        server.wait(fork.json()["id"])
        failed_id = server.wait(server.submit(make_spec("Plant-v0", max_calls=20)), "failed")["id"]
        settings = {"episodes": 50, "set": ["env.kwargs.max_calls=12", "env.kwargs.password=spec-hunter2"]}
        job = server.api.post(f"runs/{run_id}/checkpoints/80/evaluate", params=settings).raise_for_status()
        job_path = f"jobs/{job.json()['id']}"
        assert "denied <secret>" in wait_for(lambda: server.get(job_path)["error"])
        wait_for(lambda: "denied <secret>" in server.api.get("news").text)

        paths = ["runs", "runs/search", "news", job_path, f"compare.html?run={run_id}&run={failed_id}"]
        paths += [f"runs/{failed_id}/log", f"runs/{failed_id}/record", f"runs/{run_id}/checkpoints/80.zip"]
        paths += [f"runs/{run_id}/checkpoints/80.zip?module=default"]
        responses = {path: server.api.get(path).raise_for_status().content for path in paths}
        assert {path: find_secrets(content) for path, content in responses.items()} == {
            path: [] for path in paths
        }
        archive.check_weights(io.BytesIO(responses[f"runs/{run_id}/checkpoints/80.zip"]))


def test_only_a_claim_restores_the_secrets_of_a_run(member):
    run = make_run(member, spec=make_spec("CartPole-v1"))
    assert Run.objects.get().spec["env"]["kwargs"] == {"password": "<secret>"}
    claimed_run = claim_work(make_worker())
    assert claimed_run.spec["env"]["kwargs"] == {"password": "spec-hunter2"}
    lease = RunLease(claimed_run)
    lease.record([], "training", log=["denied spec-hunter2"])
    lease.end(Status.FAILED, "denied spec-hunter2")
    run.refresh_from_db()
    assert (run.error, run.log.get().text) == ("denied <secret>", "denied <secret>")


@pytest.mark.parametrize("origin", ["server", "local"])
def test_the_upgrade_masks_stored_secrets(member, client, origin):
    run = make_run(
        member, spec=make_spec("Plant-v0"), origin=origin, error="denied spec-hunter2 module-hunter2"
    )
    run.spec = spec = run.unmasked_spec
    Run.objects.update(spec=spec, secrets=[])
    indexing.index_settings(run)
    texts = {"a" * 64: SIMULATOR, "b" * 64: 'API_KEY = "module-hunter2"\nTIMEOUT = 5\n'}
    record = {"code": {f"{sha256[0]}.py": {"sha256": sha256, "logic": sha256} for sha256 in texts}}
    SourceHistory.objects.create(
        run=run, document={"records": [record], "texts": texts}, latest=record, lapses=[]
    )
    run.log.create(text="denied spec-hunter2")
    run.notices.create(kind="error", text="denied", detail="source-hunter2")
    Announcement.objects.create(owner=member, body="denied spec-hunter2")

    import_module("webapp.dashboard.migrations.0006_mask_secrets").mask_secrets(apps, None)

    client.force_login(member)
    paths = [f"/runs/{run.pk}/?tab=spec", f"/runs/{run.pk}/?tab=log", "/api/v1/runs", "/api/v1/news"]
    assert find_secrets(b"".join(client.get(path).content for path in paths)) == []
    assert client.get("/api/v1/runs/search", {"q": "password = spec-hunter2"}).json()["items"] == []
    run.refresh_from_db()
    assert run.unmasked_spec == (spec if origin == "server" else run.spec)
    assert "class Plant" in run.history.files[0][2]
    assert run.history.files[1][2] == 'API_KEY = "<secret>"\nTIMEOUT = 5\n'
