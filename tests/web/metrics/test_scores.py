"""A run has one score, and every page reads it."""

import pytest

from tests.web.dashboard.support import drop_reports
from tests.web.factories import SPEC, acquire_lease, make_run
from tests.web.metrics.support import add_evaluations, end_run, finish_run
from training.ops.statistics import summarize_values
from webapp.metrics.models import Score

MINIMIZE = SPEC | {"evaluation": {"goal": "minimize"}}


@pytest.fixture
def client(client, member):
    client.force_login(member)
    return client


@pytest.fixture
def early_stopped_run(member):
    """A run whose periodic evaluation met `stop_at` by chance, and whose final evaluation did not."""
    run = make_run(member, spec=SPEC | {"evaluation": {"stop_at": 0.8}})
    return end_run(add_evaluations(run, [0.2, 1.09]), -0.14)


def get_score(run):
    score = Score.objects.get(run=run)
    return score.value, score.step


def test_active_run_is_scored_by_its_latest_evaluation(member):
    assert get_score(add_evaluations(make_run(member), [9, 4])) == (4, 20)


def test_ended_run_is_scored_by_its_final_evaluation(early_stopped_run):
    assert get_score(early_stopped_run) == (-0.14, 20)


def test_a_final_evaluation_with_aborted_episodes_leaves_no_score(client, member):
    run = add_evaluations(make_run(member), [1, 1])
    evaluation = {"return": None, "length": None, "modules": {}, "metric": "return", "errors": 3}
    evaluation["spread"] = {"return": summarize_values([1, 1])}
    acquire_lease(run).end("finished", summary={"status": "finished", "evaluation": evaluation, "steps": 20})
    assert not Score.objects.filter(run=run).exists()
    assert "there is no mean return" in client.get(f"/runs/{run.pk}/?tab=checkpoints").text


def test_a_run_that_ends_without_an_evaluation_keeps_its_latest(member):
    assert get_score(end_run(add_evaluations(make_run(member), [9, 4]), None, "failed")) == (4, 20)


def test_training_further_replaces_the_score(early_stopped_run):
    assert get_score(add_evaluations(early_stopped_run, [3])) == (3, 30)


def test_dropping_reports_restores_the_earlier_score(member):
    run = add_evaluations(make_run(member), [9, 4])
    drop_reports(run, 10)
    assert get_score(run) == (9, 10)
    drop_reports(run, -1)
    assert not Score.objects.exists()


def test_the_score_is_the_metric_that_the_spec_names(member):
    run = make_run(member, spec=SPEC | {"evaluation": {"metric": "length"}})
    assert get_score(end_run(add_evaluations(run, [1]), 7)) == (14, 10)


@pytest.mark.parametrize(("metric", "value"), [("", -0.14), ("evaluation/length", -0.28)])
def test_compare_reads_the_final_evaluation(client, early_stopped_run, metric, value):
    (result,) = client.get("/api/v1/compare", {"run": early_stopped_run.pk, "metric": metric}).json()[
        "scores"
    ]
    assert result["scores"] == [value]


@pytest.mark.parametrize("path", ["/", "/runs/{}/", "/api/v1/runs/search"])
def test_run_list_and_run_page_show_the_final_evaluation(client, early_stopped_run, path):
    page = client.get(path.format(early_stopped_run.pk)).text
    assert "-0.14" in page and "1.09" not in page


@pytest.mark.parametrize(("spec", "order"), [(SPEC, [3, 2, 1, None]), (MINIMIZE, [1, 2, 3, None])])
def test_the_run_list_sorts_the_best_first(client, member, spec, order):
    make_run(member, spec=spec)
    for value in (2, 3, 1):
        finish_run(make_run(member, spec=spec), [value])
    result = client.get("/api/v1/runs/search", {"sort": "-score"}).json()["items"]
    assert [run["score"] for run in result] == order
