"""Tests of how a sweep advances. The tests write the runs' results instead of a worker."""

import math
import re
from statistics import fmean

import pytest

from tests.web.factories import SPEC, make_worker
from tests.web.harness import ROOT
from tests.web.metrics.support import add_evaluations, end_run
from tests.web.sweeps.support import LR, finish_sweep, get_trial_statuses, make_lr_grid
from training.spec import SpecError
from webapp.runs.models import Run
from webapp.sweeps import progress, search
from webapp.sweeps.forms import ParameterRow
from webapp.sweeps.models import Sweep, Trial
from webapp.sweeps.plan import Plan

HIDDEN = "modules.default.network.encoder.hidden"
EPOCHS = "modules.default.learner.epochs"


@pytest.mark.parametrize(("goal", "lr", "hidden"), [("maximize", 0.2, [8, 8]), ("minimize", 0.1, [])])
def test_a_grid_tries_each_combination_once_and_scores_the_mean_of_its_seeds(start_sweep, goal, lr, hidden):
    def compute_score(run):
        module = run.spec["modules"]["default"]
        return module["learner"]["lr"] + len(module["network"]["encoder"]["hidden"]) + 10 * run.seed

    parameters = [{"key": LR, "values": [0.1, 0.2]}, {"key": HIDDEN, "values": [[], [8], [8, 8]]}]
    sweep = start_sweep(parameters=parameters, seeds=3, at_once=2, goal=goal)
    progress.advance_sweep(sweep.pk)  # a repeated message starts nothing more
    assert finish_sweep(sweep, compute_score) == 2
    assert sweep.status == "finished" and Run.objects.count() == 18
    scores = [trial.score for trial in sweep.trials.all()]
    assert scores == pytest.approx([10.1, 11.1, 12.1, 10.2, 11.2, 12.2])
    assert sweep.best.settings == {LR: lr, HIDDEN: hidden}


def test_only_a_worker_that_has_the_environment_advances_a_sweep(start_sweep):
    sweep = start_sweep(parameters=[{"key": LR, "values": [1]}])
    assert list(Sweep.objects.filter_for_worker(make_worker())) == [sweep]
    assert not Sweep.objects.filter_for_worker(make_worker(environments=["Pendulum-v1"]))


def test_the_plan_in_the_manual_starts(client, member):
    (plan,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/workbench.md").read_text(), re.DOTALL)
    client.force_login(member)
    response = client.post("/api/v1/sweeps", plan, content_type="application/yaml")
    assert response.status_code == 201, response.text
    progress.advance_sweep(response.json()["id"])
    assert Run.objects.queued().count() == 6  # two trials at once, of three seeds


def measure_search_distances(method, seed):
    """Return the distances, in decades, of the last 15 of 40 points from the optimum at 1e-3."""
    plan = Plan(method=method, parameters=[{"key": LR, "low": 1e-6, "high": 1, "log": True}])
    trials = []
    for _ in range(40):
        point = search.sample_next_point(plan, trials, seed)
        assert 1e-6 <= point[0] <= 1
        trials.append(Trial(point=point, status="finished", score=-abs(math.log10(point[0]) + 3)))
    return [-trial.score for trial in trials[25:]]


def test_tpe_converges_to_the_optimum_and_random_search_does_not():
    tpe, random = (
        fmean(distance for seed in range(3) for distance in measure_search_distances(method, seed))
        for method in ("tpe", "random")
    )
    assert tpe < 0.9 and random > 1.2  # the mean distance of a uniform sample is 1.5 decades


def test_an_integer_range_samples_integers(start_sweep):
    epochs = {"key": EPOCHS, "low": 1, "high": 50, "integer": True}
    start_sweep(parameters=[epochs], method="random", trials=6, seeds=1, at_once=6)
    sampled_epochs = {run.spec["modules"]["default"]["learner"]["epochs"] for run in Run.objects.all()}
    assert len(sampled_epochs) > 2 and sampled_epochs <= set(range(1, 51))


def test_a_trial_is_scored_by_its_final_evaluation_and_not_its_best(start_sweep):
    sweep = start_sweep(parameters=make_lr_grid(2), seeds=1)
    first_run, second_run = Run.objects.queued()
    end_run(add_evaluations(first_run, [1.09]), -0.14)
    end_run(add_evaluations(second_run, [0.9]), 0.5)
    progress.advance_sweep(sweep.pk)
    assert [(trial.number, trial.score) for trial in sweep.rank_trials()] == [(2, 0.5), (1, -0.14)]


@pytest.mark.parametrize(
    ("in_spec", "in_plan", "goal"),
    [
        ("minimize", {}, "minimize"),
        ("maximize", {"goal": "minimize"}, "minimize"),
        ("minimize", {"goal": "maximize"}, "maximize"),
    ],
)
def test_the_goal_is_the_plans_or_else_the_specs_and_reaches_the_trials(start_sweep, in_spec, in_plan, goal):
    sweep = start_sweep(
        SPEC | {"evaluation": {"goal": in_spec}}, parameters=make_lr_grid(2), seeds=1, **in_plan
    )
    finish_sweep(sweep, lambda run: run.spec["modules"]["default"]["learner"]["lr"])
    assert {run.spec["evaluation"]["goal"] for run in Run.objects.all()} == {goal}
    assert sweep.best.number == {"minimize": 1, "maximize": 2}[goal]


def test_compare_follows_a_stored_plans_goal_that_its_trials_specs_lack(start_sweep, client, member):
    sweep = start_sweep(parameters=make_lr_grid(2), seeds=1)
    Sweep.objects.update(plan_document=sweep.plan_document | {"goal": "minimize"})
    finish_sweep(sweep, lambda run: run.pk)
    client.force_login(member)
    comparison = client.get(client.get(f"/sweeps/{sweep.pk}/").context["compare"]).context["comparison"]
    assert comparison.scores[0].group.label.endswith("trial 1")


def test_a_float_range_is_accepted_for_an_integer_key_if_its_samples_round_to_integers(start_sweep):
    start_sweep(parameters=[{"key": "steps", "low": 1e4, "high": 1e5}], method="random", seeds=1)
    assert Run.objects.count() == 2


def test_failed_invalid_and_deleted_trials_do_not_block_the_sweep(start_sweep):
    shared = {"key": "modules.default.network.shared", "values": [False, True]}
    sweep = start_sweep(parameters=[shared, {"key": f"{LR}_vf", "values": [None, 0.1]}], seeds=2, at_once=1)
    end_run(Run.objects.first(), None, "failed", "the pole broke")
    progress.advance_sweep(sweep.pk)
    Run.objects.queued().first().delete()
    progress.advance_sweep(sweep.pk)
    finish_sweep(sweep, lambda run: 1)
    assert get_trial_statuses(sweep) == ["failed", "stopped", "finished", "failed"]
    errors = [trial.error for trial in sweep.trials.all()]
    assert "the pole broke" in errors[0] and "a shared encoder has one optimizer" in errors[3]
    assert sweep.status == "finished" and sweep.best.number == 3


def test_only_its_owner_stops_a_sweep_and_deleting_it_keeps_its_runs(
    start_sweep, client, member, django_user_model
):
    sweep = start_sweep(parameters=[{"key": LR, "values": [1, 2, 3]}], seeds=2, at_once=1)
    client.force_login(django_user_model.objects.create_user("other"))
    assert client.post(f"/api/v1/sweeps/{sweep.pk}/stop").status_code == 403
    assert client.post(f"/sweeps/{sweep.pk}/delete/").status_code == 403
    client.force_login(member)
    for _ in range(2):
        assert client.post(f"/api/v1/sweeps/{sweep.pk}/stop").json()["status"] == "stopped"
    progress.advance_sweep(sweep.pk)
    assert get_trial_statuses(sweep) == ["stopped"]
    assert client.delete(f"/api/v1/sweeps/{sweep.pk}").status_code == 204
    assert [run.status for run in Run.objects.all()] == ["stopped"] * 2


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"parameters": [{"key": f"{LR}_fv", "values": [1]}]}, "parameters.0: .*did you mean 'lr_vf'"),
        ({"parameters": [{"key": LR, "values": [1, -1]}]}, "parameters.0: .*for the value -1"),
        ({"parameters": [{"key": LR, "low": 1, "high": 2}]}, "a grid needs a list"),
        ({"parameters": [{"key": LR, "low": 0, "high": 1, "log": True}]}, "above 0"),
        ({"parameters": [{"key": "seed", "values": [1]}]}, "sets this key itself"),
        ({"parameters": [{"key": "evaluation.goal", "values": ["minimize"]}]}, "sets this key itself"),
        ({"parameters": [{"key": EPOCHS, "low": 2, "high": 20}], "method": "tpe"}, "2.5; for integers"),
        ({"parameters": [{"key": "env.copies", "low": 8, "high": 9}], "method": "random"}, "for integers"),
        ({"parameters": [{"key": LR, "values": [1]}] * 2}, "swept twice"),
        ({"parameters": [{"key": "env.id", "values": ["os:system"]}]}, "import code"),
        (
            {"parameters": [{"key": LR, "values": [*range(50)]}], "seeds": 21},
            "1,050 runs.* limit per sweep is 1,000",
        ),
    ],
)
def test_an_invalid_plan_is_rejected_before_a_sweep_is_created(start_sweep, plan, message):
    with pytest.raises(SpecError, match=message):
        start_sweep(**plan)
    assert not Sweep.objects.exists()


@pytest.mark.parametrize("text", ["0,01, 0,001", "0,5", "1, 2,05"])
def test_decimal_commas_are_not_parsed_as_a_list(text):
    with pytest.raises(SpecError, match="ambiguous"):
        ParameterRow("entropy", "values", text).to_document()
    unambiguous_row = ParameterRow("entropy", "values", "0, 0.01,0.1,1,2")
    assert unambiguous_row.to_document()["values"] == [0, 0.01, 0.1, 1, 2]
