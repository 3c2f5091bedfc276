"""Pushing copies of a run directory, rewound directories, and directories that are still training."""

import shutil

import pytest
from tensorboardX import SummaryWriter

import gymdeck
from tests.engine.helpers import read_reports
from tests.engine.tiny import Counter
from tests.web.harness import wait_for
from tests.web.local.support import SPEC, push_directory
from training.checkpoints import archive, listing
from training.remote.sources import DirectorySource
from training.remote.uploader import RunUploader


def train_until(directory, steps, **options):
    settings = {"steps": steps, "checkpoint": {"every": 16, "keep": 10}}
    gymdeck.train(SPEC, env=Counter, out=directory, set=settings, resume=True, **options)
    return directory


def delete_checkpoints(directory, after_step):
    for path in (directory / "checkpoints").glob("*.zip"):
        if archive.read_manifest(path).step > after_step:
            path.unlink()


def assert_run_matches_directory(server, run_id, directory):
    run, checkpoints = server.get(f"runs/{run_id}"), server.get(f"runs/{run_id}/checkpoints")
    last_step = read_reports(directory)[-1]["step"]
    assert server.get_reports(run_id) == read_reports(directory)
    assert (run["status"], run["step"], run["steps"]) == ("finished", last_step, last_step)
    assert [checkpoint["step"] for checkpoint in checkpoints] == list(range(16, last_step + 1, 16))
    best_step = archive.read_manifest(directory / "checkpoints" / listing.BEST).step
    assert [checkpoint["step"] for checkpoint in checkpoints if checkpoint["best"]] == [best_step]


@pytest.mark.parametrize("copy_name", ["a-backup", "z-backup"])
def test_an_older_copy_never_overwrites_the_newer_run(api, server, tmp_path, caplog, copy_name):
    shutil.copytree(train_until(tmp_path / "original", 32), tmp_path / copy_name)
    train_until(tmp_path / "original", 96)
    for _ in range(2):
        (run_id,) = set(push_directory(api, tmp_path))
        assert_run_matches_directory(server, run_id, tmp_path / "original")
    assert f"{copy_name} is an older copy of run {run_id}, so nothing was sent" in caplog.text


def test_a_copy_without_the_summary_does_not_mark_a_finished_run_stopped(api, server, tmp_path):
    shutil.copytree(
        train_until(tmp_path / "a", 32), tmp_path / "b", ignore=shutil.ignore_patterns("summary.json")
    )
    (run_id,) = set(push_directory(api, tmp_path))
    assert_run_matches_directory(server, run_id, tmp_path / "a")


def test_diverged_copies_are_separate_runs_that_each_update(api, server, tmp_path):
    original = train_until(tmp_path / "a", 32)
    copy = shutil.copytree(original, tmp_path / "b")
    train_until(original, 64), train_until(copy, 48)
    original_id, copy_id = push_directory(api, tmp_path)
    train_until(copy, 96)
    assert push_directory(api, tmp_path) == [original_id, copy_id]
    assert_run_matches_directory(server, original_id, original)
    assert_run_matches_directory(server, copy_id, copy)


def test_a_rewound_copy_does_not_rewind_the_original_run(api, server, tmp_path):
    (original_id,) = push_directory(api, train_until(tmp_path / "a", 64))
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    delete_checkpoints(copy, after_step=16)
    (copy_id,) = push_directory(api, train_until(copy, 32))
    assert_run_matches_directory(server, original_id, tmp_path / "a")
    assert_run_matches_directory(server, copy_id, copy)


def test_a_live_resume_of_an_older_copy_is_a_separate_run(api, server, tmp_path):
    copy = shutil.copytree(train_until(tmp_path / "a", 32), tmp_path / "b")
    (original_id,) = push_directory(api, train_until(tmp_path / "a", 96))
    train_until(copy, 48, report_to=server.url)
    assert_run_matches_directory(server, original_id, tmp_path / "a")
    assert_run_matches_directory(server, original_id + 1, copy)


def test_a_sender_that_loses_a_race_does_not_overwrite_the_winner(api, server, tmp_path):
    (original_id,) = push_directory(api, train_until(tmp_path / "a", 32))
    copy = train_until(shutil.copytree(tmp_path / "a", tmp_path / "b"), 48)
    sender = RunUploader(api, DirectorySource(copy))
    assert sender.open_run() == original_id
    push_directory(api, train_until(tmp_path / "a", 64))
    assert_run_matches_directory(server, sender.send_all(), copy)
    assert_run_matches_directory(server, original_id, tmp_path / "a")


@pytest.mark.parametrize("live", [False, True])
def test_a_rewind_deletes_the_abandoned_checkpoints(api, server, tmp_path, live):
    (run_id,) = push_directory(api, train_until(tmp_path, 96))
    delete_checkpoints(tmp_path, after_step=32)
    train_until(tmp_path, 64, report_to=server.url if live else None)
    assert live or push_directory(api, tmp_path) == [run_id]
    assert_run_matches_directory(server, run_id, tmp_path)
    assert len(list((server.home / f"storage/runs/{run_id}/checkpoints").iterdir())) == 4


def test_a_directory_that_is_training_is_pushed_as_running(api, server, tmp_path):
    runs = []
    train_until(
        tmp_path, 32, on_report=lambda _: runs.append(server.get(f"runs/{push_directory(api, tmp_path)[0]}"))
    )
    assert [(run["status"], run["phase"], run["step"]) for run in runs] == [
        ("running", "pushed", 16),
        ("running", "pushed", 32),
    ]
    assert_run_matches_directory(server, *push_directory(api, tmp_path), tmp_path)


def test_a_live_resume_ignores_the_stop_for_its_dead_predecessor(api, server, tmp_path):
    dead_sender = RunUploader(api, DirectorySource(train_until(tmp_path, 32)), live=True)
    run_id = dead_sender.open_run()
    dead_sender.send_reports()
    dead_sender.send_state(training=True)
    assert server.api.post(f"runs/{run_id}/stop").json()["stop_requested"]

    def wait_until_received(report):
        wait_for(lambda: server.get(f"runs/{run_id}")["step"] == report["step"])

    train_until(tmp_path, 64, report_to=server.url, on_report=wait_until_received)
    assert_run_matches_directory(server, run_id, tmp_path)


def test_an_older_copy_of_an_event_directory_never_overwrites_the_newer_run(api, server, tmp_path):
    def write_events(steps):
        with SummaryWriter(str(tmp_path / "a"), filename_suffix=str(steps[0])) as writer:
            for step in steps:
                writer.add_scalar("rollout/ep_rew_mean", 1, step)

    write_events([10, 20])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (run_id,) = push_directory(api, tmp_path / "a")
    write_events([30, 40])
    assert push_directory(api, tmp_path) == [run_id, run_id]
    assert [report["step"] for report in server.get_reports(run_id)] == [10, 20, 30, 40]
