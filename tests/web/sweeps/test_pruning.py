"""A trial is compared with the finished trials seed by seed, at the same step."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.web.factories import make_worker
from tests.web.metrics.support import add_evaluations, end_run, finish_run
from tests.web.sweeps.support import get_trial_statuses, make_lr_grid
from webapp.runs.models import Run
from webapp.sweeps import progress, tasks
from webapp.sweeps.models import Sweep
from webapp.sweeps.pruning import RunProgress, is_below_median


def make_progress(*curves, every=10):
    return {
        seed: RunProgress({every * count: value for count, value in enumerate(curve, 1)}, curve[-1])
        for seed, curve in enumerate(curves)
    }


PEERS = [make_progress([1, 2, 3], [10, 20, 30], [100, 200, 300])] * 3


@pytest.mark.parametrize(
    ("trial", "expected"),
    [
        pytest.param(make_progress([0, 1], [9, 19]), True, id="most seeds below the median"),
        pytest.param(make_progress([1, 3], [10, 21]), False, id="ahead on weak seeds, though below the mean"),
        pytest.param(make_progress([0, 0, 0]), False, id="one seed of three"),
        pytest.param(make_progress([0], [0], [0]), False, id="first evaluations"),
        pytest.param(make_progress([0, 1], [9, 19], [100, 500]), False, id="one seed leads"),
        pytest.param(make_progress([1, 2.5], [10, 21], every=20), True, id="evaluated less often"),
        pytest.param(make_progress([0, 1], [0, 10], every=5), False, id="evaluated more often"),
    ],
)
def test_each_seed_is_compared_with_the_same_seed_at_the_same_step(trial, expected):
    assert is_below_median(trial, PEERS, seed_count=3) == expected


@settings(derandomize=True, deadline=None)
@given(st.data(), st.lists(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=6), min_size=1, max_size=4))
def test_identical_trials_are_never_pruned(data, curves):
    finished_trial = {
        seed: run_progress._replace(score=data.draw(st.floats(-1e6, 1e6)))
        for seed, run_progress in make_progress(*curves).items()
    }
    running_trial = make_progress(*(curve[: data.draw(st.integers(1, len(curve)))] for curve in curves))
    assert not is_below_median(running_trial, [finished_trial] * 3, len(curves))


@pytest.fixture
def start_ranked_sweep(start_sweep):
    """Start a sweep with three finished trials, one running trial below them and one above."""

    def start_ranked_sweep(**plan):
        sweep = start_sweep(parameters=make_lr_grid(5), seeds=1, at_once=5, **plan)
        *finished, low, high = Run.objects.order_by("pk")
        for run in finished:
            finish_run(run, [5, 10, 20])
        add_evaluations(low, [1, 2])
        add_evaluations(high, [12, 11])
        progress.advance_sweep(sweep.pk)
        return sweep

    return start_ranked_sweep


@pytest.mark.parametrize(
    ("plan", "outcomes"),
    [
        ({"prune": True}, ["pruned", "running"]),
        ({"prune": True, "goal": "minimize"}, ["running", "pruned"]),
        ({}, ["running", "running"]),
    ],
)
def test_a_trial_below_the_median_is_pruned_and_its_runs_stop(start_ranked_sweep, plan, outcomes):
    assert get_trial_statuses(start_ranked_sweep(**plan)) == ["finished"] * 3 + outcomes
    stop_requested = [run.stop_requested for run in Run.objects.order_by("pk")[3:]]
    assert stop_requested == [outcome == "pruned" for outcome in outcomes]


@pytest.mark.parametrize(("status", "outcome"), [("finished", "finished"), ("stopped", "pruned")])
def test_a_pruned_trial_is_scored_once_its_runs_have_ended(start_ranked_sweep, status, outcome):
    sweep = start_ranked_sweep(prune=True)
    pruned, other = Run.objects.order_by("pk")[3:]
    end_run(other, 30)
    progress.advance_sweep(sweep.pk)
    assert Sweep.objects.get().status == "running"
    end_run(pruned, 500, status)
    progress.advance_sweep(sweep.pk)
    trial = sweep.trials.get(number=4)
    assert (trial.status, trial.score, Sweep.objects.get().status) == (outcome, 500, "finished")


def test_a_manually_resumed_pruned_trial_can_become_the_best(
    start_ranked_sweep, django_capture_on_commit_callbacks
):
    sweep = start_ranked_sweep(prune=True)
    pruned, other = Run.objects.order_by("pk")[3:]
    end_run(other, 30)
    end_run(pruned, 2, "stopped")
    progress.advance_sweep(sweep.pk)
    with django_capture_on_commit_callbacks(execute=True):
        finish_run(pruned, [500])
    tasks.advance_sweeps(str(make_worker().pk))
    assert (sweep.best.number, sweep.best.score) == (4, 500)
