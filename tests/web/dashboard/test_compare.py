import csv

import pytest

from tests.web.dashboard.support import add_reports, add_returns
from tests.web.factories import SPEC, make_run
from webapp.runs import services
from webapp.runs.models import Experiment, Run


def create_experiment(owner, name, scores, goal="maximize", **learner):
    group = Experiment.objects.create(name=name)
    for seed, score in enumerate(scores):
        spec = SPEC | {
            "name": name,
            "seed": seed,
            "evaluation": {"goal": goal},
            "modules": {"default": {"learner": {"type": "ppo", **learner}}},
        }
        run = make_run(owner, experiment=group, name=name, seed=seed, spec=spec, status="finished")
        add_reports(run, [{"evaluation/return": 0}, {"evaluation/return": score}])
    return group.pk


@pytest.fixture
def experiment_ids(member):
    return [
        create_experiment(member, "slow", [1, 2, 6]),
        create_experiment(member, "fast", [5, 7, 9], lr_vf=0.01),
    ]


def test_tables_report_differences_scores_and_probability_of_improvement(client, experiment_ids):
    result = client.get("/api/v1/compare", {"experiment": experiment_ids}).json()
    assert result["metric"] == "evaluation/return"
    assert result["differences"] == {"modules.default.learner.lr_vf": [None, 0.01]}
    assert [(score["group"]["label"], score["scores"]) for score in result["scores"]] == [
        ("fast", [5, 7, 9]),
        ("slow", [1, 2, 6]),
    ]
    assert result["scores"][0]["estimate"] == pytest.approx({"value": 7, "low": 5, "high": 9}, abs=0.7)
    (contest,) = result["contests"]
    assert contest["first"]["label"] == "fast"
    assert contest["probability"]["value"] == pytest.approx(8 / 9)
    assert "<strong>89%</strong>" in client.get("/compare/", {"experiment": experiment_ids}).text


@pytest.mark.parametrize(("goal", "query"), [("minimize", {}), ("maximize", {"goal": "minimize"})])
def test_the_lower_score_is_better_where_the_goal_says_so(client, member, goal, query):
    experiment_ids = [
        create_experiment(member, "high", [5, 7, 9], goal),
        create_experiment(member, "low", [1, 2, 6], goal),
    ]
    result = client.get("/api/v1/compare", {"experiment": experiment_ids} | query).json()
    assert [score["scores"] for score in result["scores"]] == [[1, 2, 6], [5, 7, 9]]
    (contest,) = result["contests"]
    assert (contest["first"]["label"], contest["probability"]["value"]) == ("low", pytest.approx(8 / 9))
    assert "lower is better" in client.get("/compare/", {"experiment": experiment_ids} | query).text


@pytest.mark.parametrize(("metric", "goal"), [("episode/return", "minimize"), ("episode/length", "maximize")])
def test_goal_applies_only_to_the_score_metric(client, member, metric, goal):
    query = {"experiment": create_experiment(member, "cost", [1], "minimize"), "metric": metric}
    assert client.get("/compare/", query).context["comparison"].goal == goal


@pytest.mark.parametrize("seed", [0, 2])
def test_a_seed_that_was_trained_further_shows_among_the_settings_that_differ(client, experiment_ids, seed):
    run = Run.objects.get(experiment=experiment_ids[0], seed=seed)
    Run.objects.filter(pk=run.pk).update(spec=run.spec | {"steps": 250_000})
    slow, fast = client.get("/api/v1/compare", {"experiment": experiment_ids}).json()["differences"]["steps"]
    assert {item["value"]: item["seeds"] for item in slow["varies"]} == {
        250_000: [seed],
        100_000: sorted({0, 1, 2} - {seed}),
    }
    assert fast == 100_000
    assert f'250000 <span class="muted">seed {seed}<' in client.get(f"/experiments/{experiment_ids[0]}/").text


def test_groups_with_the_same_default_colour_get_distinct_colours(client, member):
    runs = [make_run(member, pk=pk).pk for pk in (1, 11, 20, 30)]
    groups = client.get("/compare/", {"run": runs}).context["comparison"].groups
    assert [group.colour for group in groups] == [1, 2, 0, 3]


def test_an_experiment_is_one_curve_that_counts_its_runs(client, member):
    first = add_returns(make_run(member), [0, 10, 20, 30], every=100)
    add_returns(make_run(member, experiment=first.experiment), [100], every=250)
    make_run(member, experiment=first.experiment)
    query = {"experiment": first.experiment_id, "run": first.pk, "axis": "seconds"}
    seeds, alone = client.get("/api/v1/compare/curves", query).json()["curves"]
    assert seeds["x"] == [1, 2, 2.5, 3, 4]
    assert seeds["value"] == [0, 10, 57.5, 20, 30]
    assert seeds["runs"] == [1, 1, 2, 1, 1]
    assert (alone["value"], alone["runs"]) == ([0, 10, 20, 30], None)
    assert seeds["label"] != alone["label"]
    assert "2 unfinished" in client.get(f"/experiments/{first.experiment_id}/").text


def test_the_interquartile_mean_ignores_an_outlier(client, member):
    query = {"experiment": create_experiment(member, "wild", [1, 2, 4, 1000]), "statistic": "iqm"}
    assert client.get("/api/v1/compare/curves", query).json()["curves"][0]["value"] == [0, 3]
    assert client.get("/api/v1/compare", query).json()["scores"][0]["estimate"]["value"] == 3


def test_url_with_a_deleted_run_stays_valid(client, experiment_ids):
    assert "Nothing to compare yet" in client.get("/compare/", {"run": 999}).text
    assert (
        len(client.get("/api/v1/compare", {"run": 999, "experiment": experiment_ids}).json()["groups"]) == 2
    )


def test_the_csv_holds_every_value_and_no_formula(client, member):
    name = '=HYPERLINK("x", "a,b")'
    run = add_reports(make_run(member, name=name), [{"episode/return": -1.5, "info/a": 1}] * 1000)

    def read_csv_rows(**query):
        response = client.get("/api/v1/compare.csv", {"run": run.pk, **query})
        return list(csv.reader(response.getvalue().decode().splitlines()))

    assert len(read_csv_rows()) == 2001
    header, first, *rest = read_csv_rows(metric="episode/return")
    assert header == ["group", "run", "seed", "metric", "step", "seconds", "value"]
    assert first == [f"'{name}", str(run.pk), "0", "episode/return", "10", "0.1", "-1.5"]
    assert len(rest) == 999


def test_picker_excludes_selected_experiments(client, experiment_ids):
    context = client.get("/compare/candidates/", {"experiment": experiment_ids[0]}).context
    assert [(item.name, item.seeds) for item in context["experiments"]] == [("fast", 3)]
    assert {run.name for run in client.get("/compare/candidates/", {"q": "slo"}).context["runs"]} == {"slow"}


def test_compare_excludes_deleted_seeds(client, member, experiment_ids):
    for run in Run.objects.exclude(experiment=experiment_ids[1], seed__gt=0):
        services.delete_run(member, run)
    assert client.get(f"/experiments/{experiment_ids[0]}/").status_code == 404
    (result,) = client.get("/api/v1/compare", {"experiment": experiment_ids}).json()["scores"]
    assert result["scores"] == [7, 9]
    assert [item.seeds for item in client.get("/compare/candidates/").context["experiments"]] == [2]
