import pytest

from tests.web.dashboard.support import add_reports
from tests.web.dashboard.test_run_list import search_names
from tests.web.factories import SPEC, make_run
from tests.web.metrics.support import finish_run


def with_learner(**learner):
    return SPEC | {"modules": {"default": {"learner": {"type": "ppo"} | learner}}}


@pytest.fixture
def runs(member):
    learners = {
        "tiny": {"lr": 9e-5},
        "falling": {"lr": [[0, 5e-4], [100, 0]]},
        "large": {"lr": 0.01},
        "q": {"type": "dqn", "lr": 1e-3},
    }
    runs = [make_run(member, name=name, spec=with_learner(**learner)) for name, learner in learners.items()]
    for run, kl in zip(runs, [0.5, 10, 2], strict=False):
        add_reports(run, [{"module/default/kl": 99}, {"module/default/kl": kl}])
    return runs


@pytest.mark.parametrize(
    ("query_text", "names"),
    [
        ("lr < 1e-3", ["falling", "tiny"]),
        ("lr<=0.001 lr>1e-4", ["q", "falling"]),
        ("modules.default.learner.lr == 1e-2", ["large"]),
        ("learner = DQN", ["q"]),
        ("learner != dqn lr > 1e-3", ["large"]),
        ("kl > 1", ["large", "falling"]),
        ("kl > 1 LARGE", ["large"]),
    ],
)
def test_a_comparison_filters_by_a_setting_or_a_final_metric(client, runs, query_text, names):
    assert search_names(client, q=query_text) == names


def test_a_column_sorts_as_numbers_with_the_missing_last(client, runs):
    assert search_names(client, sort="lr") == ["tiny", "falling", "q", "large"]
    assert search_names(client, sort="kl") == ["tiny", "large", "falling", "q"]
    assert search_names(client, sort="-kl") == ["falling", "large", "tiny", "q"]


def test_columns_hold_each_runs_values(client, runs):
    result = client.get("/api/v1/runs/search", {"column": ["lr", "kl"], "q": "large"}).json()
    assert [run["columns"] for run in result["items"]] == [{"lr": "0.01", "kl": 2}]


@pytest.mark.parametrize(
    ("query_text", "expected_error"),
    [("gama > 1", "did you mean"), ("lr < small", "is not a number"), ("type = x", "could be")],
)
def test_invalid_filter_is_explained(client, runs, query_text, expected_error):
    assert expected_error in client.get("/", {"q": query_text}).context["search_error"]
    assert expected_error in client.get("/api/v1/runs/search", {"q": query_text}).text


def test_sort_cannot_access_related_tables(client, runs):
    assert "no run has a setting" in client.get("/", {"sort": "owner__password"}).context["search_error"]
    assert client.get("/api/v1/runs/search", {"sort": "owner__password"}).status_code == 422


def test_grouped_seeds_sort_by_their_mean(client, member):
    first = finish_run(make_run(member, name="seeds"), [1])
    finish_run(make_run(member, name="seeds", experiment=first.experiment, spec=SPEC | {"seed": 1}), [9])
    finish_run(make_run(member, name="alone"), [6])
    page = client.get("/", {"fold": 1, "sort": "-score", "column": ["seed", "steps"]}).context["page"]
    assert [(len(row.runs), row.means["score"]) for row in page] == [(1, 6), (2, 5)]
    assert page[1].cells == ["varies", "100000"]
