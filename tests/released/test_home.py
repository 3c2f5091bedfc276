"""The server home of every release is migrated, shown and trained further."""

import sqlite3
from contextlib import closing

import pytest

from tests.released.stored import RELEASES, unpack_release
from tests.web.harness import PASSWORD, USERNAME, Server


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def upgraded(release, tmp_path_factory):
    home = unpack_release(release, "home", tmp_path_factory.mktemp("home"))
    if release != "a2e3adf":  # a2e3adf has no deleted runs. The server purges those older than a week.
        with closing(sqlite3.connect(home / "gymdeck.sqlite3", autocommit=True)) as database:
            database.execute("UPDATE runs_run SET deleted = datetime() WHERE deleted IS NOT NULL")
    with Server(home) as server:
        yield server


def get_page_statuses(server, pages):
    with server.create_client() as client:
        form = client.get("/", follow_redirects=True)
        account = {"username": USERNAME, "password": PASSWORD}
        client.post(form.url, data=account | {"csrfmiddlewaretoken": client.cookies["gymdeck_csrf"]})
        return {page: client.get(page).status_code for page in pages}


def test_runs_labels_sweeps_and_jobs_are_preserved(upgraded):
    assert [upgraded.get(f"runs/{run}")["status"] for run in range(1, 6)] == ["finished"] * 5
    assert [report["step"] for report in upgraded.get_reports(3)] == [32, 64, 96, 128, 160, 192]
    labels = upgraded.get("runs/1/labels")
    assert (labels["tags"], labels["note"]) == (["baseline"], "Keep this.")
    assert len(upgraded.get("sweeps/1")["trials"]) == 2
    assert upgraded.get("jobs/1")["result"]["return"] > 0


def test_the_owner_signs_in_and_every_page_opens(upgraded):
    pages = [
        "/",
        "/runs/1/",
        "/runs/3/?tab=checkpoints",
        "/compare/?run=1&run=4",
        "/sweeps/1/",
        "/new/",
    ]
    assert get_page_statuses(upgraded, pages) == dict.fromkeys(pages, 200)


def test_a_run_trains_further_with_its_replay(upgraded):
    upgraded.api.post("runs/2/resume?steps=160").raise_for_status()
    upgraded.wait(2)
    assert [report["metrics"]["module/default/updates"] for report in upgraded.get_reports(2)] == [
        2,
        4,
        6,
        8,
        10,
    ]


def test_a_checkpoint_forks(upgraded):
    fork = upgraded.api.post("forks", json={"run": 1, "settings": {"steps": 160}}).raise_for_status()
    assert upgraded.wait(fork.json()["id"])["step"] == 160


@pytest.mark.parametrize("release", ["f69d771"], indirect=True)
class TestProjectsAndLocalRuns:
    def test_runs_keep_their_projects_origins_and_records(self, upgraded):
        runs = [upgraded.get(f"runs/{run_id}") for run_id in (10, 12, 13)]
        assert [(run["project"], run["origin"], run["step"], run["resumed_at"]) for run in runs] == [
            ("pendulum", "server", 128, [96]),
            ("default", "local", 128, []),
            ("default", "tensorboard", 300, []),
        ]
        assert [report["metrics"]["episode/return"] for report in upgraded.get_reports(13)] == [10, 20, 30]
        assert list(upgraded.get("runs/12/record")["records"][0]["code"]) == [
            "tests/released/environments.py"
        ]
        assert len(upgraded.get("news")["news"]) >= 5

    def test_their_pages_open(self, upgraded):
        pages = [f"/runs/{run_id}/{tab}" for run_id in (10, 12, 13) for tab in ("", "?tab=spec")]
        pages += ["/compare/?run=10&run=12&run=13", "/projects/", "/?project=pendulum"]
        assert get_page_statuses(upgraded, pages) == dict.fromkeys(pages, 200)

    def test_a_deleted_run_is_restored_and_forked(self, upgraded):
        assert [run["id"] for run in upgraded.get("runs?deleted=true")["items"]] == [11]
        upgraded.api.post("runs/11/restore").raise_for_status()
        fork = upgraded.api.post("forks", json={"run": 11, "settings": {"steps": 160}}).raise_for_status()
        assert upgraded.wait(fork.json()["id"])["step"] == 160

    def test_pushing_a_stored_directory_again_adds_no_run(self, upgraded, tmp_path):
        before = upgraded.get("runs")["count"], upgraded.get_reports(12), upgraded.get("runs/12/checkpoints")
        directory = unpack_release("f69d771", "folders", tmp_path) / "hindsight"
        upgraded.run_command(
            "push", directory, "--url", upgraded.url, GYMDECK_TOKEN=upgraded.token
        ).check_returncode()
        assert (
            upgraded.get("runs")["count"],
            upgraded.get_reports(12),
            upgraded.get("runs/12/checkpoints"),
        ) == before
