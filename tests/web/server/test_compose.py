"""The Compose file is valid, and its commands work as local processes. No container is started."""

import json
import os
import subprocess
import sys

import pytest

from tests.conftest import require_program
from tests.web.harness import ROOT, Server, wait_for
from tests.web.server.support import PLUGIN, assert_run_intact, make_run_spec
from tests.web.services import S3, Postgres, Redis

PASSWORDS = {"POSTGRES_PASSWORD": "one", "REDIS_PASSWORD": "two"}


def run_compose_config(**variables):
    """Run `docker-compose config`. `docker-compose` is the program behind `docker compose`."""
    command = [require_program("docker-compose"), "--env-file", os.devnull, "--profile", "gpu", "config"]
    env = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run([*command, "--format", "json"], cwd=ROOT, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    result = run_compose_config(**PASSWORDS)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


def test_only_the_web_port_is_published_and_everything_has_a_health_check(services):
    assert [(name, port["host_ip"]) for name, s in services.items() for port in s.get("ports", [])] == [
        ("web", "127.0.0.1")
    ]
    assert all("healthcheck" in service for service in services.values())
    assert services["gpu-worker"]["profiles"] == ["gpu"]
    assert int(services["gpu-worker"]["shm_size"]) == 2**31


@pytest.mark.parametrize("missing", PASSWORDS)
def test_there_is_no_default_password(missing):
    result = run_compose_config(**PASSWORDS | {missing: ""})
    assert (result.returncode != 0, missing in result.stderr) == (True, True)


def test_the_documented_proxy_settings_pass_djangos_deployment_checks(tmp_path):
    env = Server(tmp_path, GYMDECK_URL="https://gymdeck.example.org").env
    for arguments in (
        ["check", "--deploy", "--fail-level", "WARNING"],
        ["makemigrations", "--check", "--dry-run"],
    ):
        subprocess.run([sys.executable, "manage.py", *arguments], cwd=ROOT, env=env, check=True)


@pytest.mark.extended
def test_the_services_train_a_run_that_survives_backup_and_restore(services, tmp_path):
    web, worker = services["web"], services["worker"]
    assert web["command"][:2] == ["gymdeck", "serve"]
    options = [word for word in web["command"][2:] if word not in ("--host", "0.0.0.0", "--port", "8000")]

    def is_healthy(site, service):
        arguments = [
            word.replace("127.0.0.1:8000", f"127.0.0.1:{site.port}")
            for word in service["healthcheck"]["test"][2:]
        ]
        return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=site.env).returncode == 0

    with Postgres() as postgres, Redis() as redis, S3() as s3:
        variables = postgres.variables | redis.variables | s3.variables | {"GYMDECK_PLUGINS": PLUGIN}
        with Server(tmp_path / "web", *options, **variables) as site:
            assert (is_healthy(site, web), is_healthy(site, worker)) == (True, False)
            site.spawn(*worker["command"][1:], GYMDECK_HOME=str(tmp_path / "worker"))
            run = site.wait(site.submit(make_run_spec(400)))
            assert is_healthy(site, worker)
            assert not list(tmp_path.rglob("*.sqlite3"))
            video = wait_for(lambda: site.get(f"runs/{run['id']}/videos")[-1]["url"])
            partial = site.api.get(video, headers={"Range": "bytes=100-199"})
            assert (partial.status_code, partial.content) == (206, site.api.get(video).content[100:200])

        dump, restored = tmp_path / "gymdeck.dump", postgres.get_url("restored")
        for program, *arguments in (
            ("pg_dump", "--format=custom", f"--file={dump}", postgres.get_url()),
            ("createdb", f"--maintenance-db={postgres.get_url()}", "restored"),
            ("pg_restore", "--no-owner", f"--dbname={restored}", dump),
        ):
            subprocess.run([postgres.find_program(program), *arguments], check=True)
        home = tmp_path / "restored"
        for name in s3.list_keys("runs/"):
            (home / "storage" / name).parent.mkdir(parents=True, exist_ok=True)
            s3.create_client().download_file(s3.bucket, name, home / "storage" / name)

        with Server(home, "--no-worker", GYMDECK_DATABASE_URL=restored) as copy:
            copy.api.headers["Authorization"] = f"Bearer {site.token}"
            assert copy.get(f"runs/{run['id']}") == run
            assert_run_intact(copy, run["id"])
