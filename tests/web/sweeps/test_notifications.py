"""A sweep's notifications match its status."""

import pytest

from tests.web.metrics.support import add_evaluations, end_run, finish_run
from tests.web.sweeps.support import finish_sweep, make_lr_grid
from webapp.news.collector import collect_announcements
from webapp.news.models import Announcement
from webapp.runs import services as runs
from webapp.runs.models import Run
from webapp.sweeps import progress, services

FINISHED_TITLE = "Sweep CartPole-v1 has finished"


def collect_titles():
    collect_announcements()
    return list(Announcement.objects.order_by("pk").values_list("title", flat=True))


@pytest.fixture
def active_sweep(start_sweep):
    """A sweep with two finished trials, a running trial and a queued trial."""
    sweep = start_sweep(parameters=make_lr_grid(4), seeds=1, at_once=4)
    first, second, third, _ = Run.objects.queued()
    finish_run(first, [1])
    finish_run(second, [2])
    add_evaluations(third, [3])
    progress.advance_sweep(sweep.pk)
    assert collect_titles() == []
    return sweep


def stop_sweep_and_runs(sweep):
    services.stop_sweep(sweep.owner, sweep)
    collect_announcements()
    for run in Run.objects.running():
        end_run(run, 3, "stopped")
    collect_announcements()
    progress.advance_sweep(sweep.pk)


def test_a_stopped_sweep_is_announced_only_after_it_has_resumed_and_finished(active_sweep, member):
    for _ in range(2):
        stop_sweep_and_runs(active_sweep)
        assert collect_titles() == []
        services.resume_sweep(member, active_sweep)
        finish_run(Run.objects.queued().first(), [4])
        progress.advance_sweep(active_sweep.pk)
        if Run.objects.queued():
            assert collect_titles() == []
    assert collect_titles() == collect_titles() == [FINISHED_TITLE]
    assert (
        Announcement.objects.get().body
        == "Of 4 trials: 4 finished.\nBest evaluation/return: 4, with trial 3."
    )


def test_deleting_a_sweep_announces_none_of_its_trials(active_sweep, member):
    services.delete_sweep(member, active_sweep)
    end_run(Run.objects.running().get(), 3, "stopped")
    assert collect_titles() == []


def test_a_sweep_stopped_by_the_server_is_announced_with_the_reason_and_no_best_trial(active_sweep, member):
    member.is_active = False
    member.save()
    progress.advance_sweep(active_sweep.pk)
    stop_sweep_and_runs(active_sweep)
    assert collect_titles() == ["Sweep CartPole-v1 has stopped"]
    assert Announcement.objects.get().body == (
        "Its owner, grace, is no longer a member.\nOf 4 trials: 2 finished, 2 stopped."
    )


def test_a_sweep_whose_runs_finish_without_a_score_is_announced_as_failed(start_sweep):
    sweep = start_sweep(parameters=make_lr_grid(2), seeds=1)
    for run in Run.objects.all():
        end_run(run)
    progress.advance_sweep(sweep.pk)
    assert collect_titles() == ["Sweep CartPole-v1 has failed"]
    assert "Trial 1 failed: A run reported no evaluation/return." in Announcement.objects.get().body


def test_a_failed_sweep_is_announced_although_none_of_its_runs_started(start_sweep, member):
    sweep = start_sweep(parameters=make_lr_grid(1), seeds=1)
    runs.stop_run(member, Run.objects.get())
    progress.advance_sweep(sweep.pk)
    assert collect_titles() == ["Sweep CartPole-v1 has failed"]


def test_a_finished_sweep_names_its_failed_trial(start_sweep):
    sweep = start_sweep(parameters=make_lr_grid(2), seeds=1)
    end_run(Run.objects.queued().first(), None, "failed", "the reward is NaN")
    finish_sweep(sweep, lambda run: 1)
    assert collect_titles() == ["Sweep CartPole-v1 has ended with failures"]
    assert "Trial 1 failed: Seed 0 failed: the reward is NaN" in Announcement.objects.get().body


def test_an_extended_run_is_announced_without_repeating_its_sweep(start_sweep):
    sweep = start_sweep(parameters=make_lr_grid(1), seeds=1)
    finish_sweep(sweep, lambda run: 1)
    collect_announcements()
    run = finish_run(Run.objects.get(), [5])
    progress.advance_sweep(sweep.pk)
    assert collect_titles() == [FINISHED_TITLE, f"Run CartPole-v1 trial 1 #{run.pk} has finished"]
