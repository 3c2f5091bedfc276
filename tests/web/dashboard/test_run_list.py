import pytest

from tests.web.dashboard.support import TWO_MODULES, add_returns
from tests.web.factories import make_run
from tests.web.harness import Server
from tests.web.services import Postgres
from webapp.metrics.models import Evaluation, Score
from webapp.runs.models import Run


def put_labels(client, run, **labels):
    return client.put(f"/api/v1/runs/{run.pk}/labels", labels, content_type="application/json")


def search_names(client, **query):
    """Return the run names on the page, and assert that the API returns the same."""
    names = [run.name for run in client.get("/", query).context["page"]]
    assert [run["name"] for run in client.get("/api/v1/runs/search", query).json()["items"]] == names
    return names


@pytest.fixture
def runs(client, member):
    runs = [
        add_returns(make_run(member, name="slow", status="finished"), [1, 5]),
        add_returns(make_run(member, name="fast 100%", status="running", env_id="Acrobot-v1"), [2, 9]),
        make_run(member, name="waiting"),
    ]
    put_labels(client, runs[0], tags=["paper", "baseline"], note="Figure two")
    return runs


def test_search_and_filters(client, runs):
    assert search_names(client) == ["waiting", "fast 100%", "slow"]
    assert search_names(client, q="acro FAST") == ["fast 100%"]
    assert search_names(client, q="%") == ["fast 100%"]
    assert search_names(client, q="figure base") == ["slow"]
    assert search_names(client, q=f"#{runs[2].pk}") == ["waiting"]
    assert search_names(client, q="slow fast") == []
    assert search_names(client, status="queued") == ["waiting"]
    assert search_names(client, env="CartPole-v1", tag="paper") == ["slow"]
    assert search_names(client, experiment=runs[1].experiment_id) == ["fast 100%"]


def test_runs_without_a_value_sort_last_either_way(client, runs):
    assert search_names(client, sort="-return") == ["fast 100%", "slow", "waiting"]
    assert search_names(client, sort="return") == ["slow", "fast 100%", "waiting"]
    assert search_names(client, sort="name") == ["fast 100%", "slow", "waiting"]


@pytest.mark.parametrize("query", [{"status": "odd"}, {"experiment": 10**30}])
def test_invalid_arguments_are_rejected(client, query):
    assert client.get("/", query).status_code == 400
    assert client.get("/api/v1/runs/search", query).status_code == 422


def test_a_row_shows_time_left_and_a_sparkline(client, member):
    add_returns(make_run(member, status="running", phase="compiling", steps=15_000), [0, 5, 10], every=1000)
    page = client.get("/").text
    assert "2m 0s left" in page
    assert ">compiling<" in page
    assert 'points="1.0,22.0 50.0,12.0 99.0,2.0"' in page


def test_list_page_has_a_bounded_query_count(client, member, django_assert_max_num_queries):
    for index in range(53):
        make_run(member, name=str(index))
    with django_assert_max_num_queries(9):
        assert len(client.get("/").context["page"]) == 50
    assert [run.name for run in client.get("/", {"page": 2}).context["page"]] == ["2", "1", "0"]


def test_labels_are_replaced_and_escaped(client, runs):
    response = put_labels(client, runs[0], tags=[" <b>&x ", "a", "a"], note="<script>")
    assert response.json() == {"tags": ["<b>&x", "a"], "note": "<script>"}
    page = client.get("/").text
    assert "?tag=%3Cb%3E%26x" in page
    assert "<b>" not in page
    assert "&lt;script&gt;" in page
    assert put_labels(client, runs[0], tags=["a,b"]).status_code == 422


def test_bulk_stop_and_delete(client, runs):
    ids = [run.pk for run in runs]
    response = client.post("/runs/bulk/?sort=name", {"action": "stop", "run": ids})
    assert response.url == "/?sort=name"
    states = Run.objects.order_by("id").values_list("status", "stop_requested")
    assert list(states) == [("finished", False), ("running", True), ("stopped", False)]

    payload = {"action": "delete", "run": ids[:2]}
    assert client.post("/api/v1/runs/bulk", payload, content_type="application/json").json() == ids[:2]
    assert client.post("/api/v1/runs/bulk", payload, content_type="application/json").json() == []
    assert search_names(client) == ["waiting"]


def test_bulk_action_is_rejected_if_one_run_belongs_to_another_user(client, runs, other_user):
    other_run = make_run(other_user)
    assert (
        client.post("/runs/bulk/", {"action": "delete", "run": [runs[0].pk, other_run.pk]}).status_code == 403
    )
    assert client.get("/runs/bulk/").status_code == 405
    assert put_labels(client, other_run, tags=["mine"]).status_code == 403
    assert Run.objects.count() == 4


def test_selected_seeds_compare_as_their_experiment_beside_other_runs(client, member):
    first, single = make_run(member), make_run(member)
    seeds = [first.pk, make_run(member, experiment=first.experiment).pk]

    def get_compare_url(ids):
        return client.post("/runs/bulk/", {"action": "compare", "run": ids}).url

    assert (
        get_compare_url([*seeds, single.pk]) == f"/compare/?experiment={first.experiment_id}&run={single.pk}"
    )
    assert get_compare_url(seeds) == f"/compare/?run={seeds[0]}&run={seeds[1]}"


def test_the_search_finds_a_learner(client, member):
    make_run(member, name="one")
    make_run(member, name="two", spec=TWO_MODULES)
    assert [search_names(client, q=word) for word in ("ppo", "TRPO")] == [["one"], ["two"]]


# Pairs of a run name and a search term that matches only that run.
SPELLINGS = [
    ("Études", "études"),
    ("два", "ДВА"),
    ("οδός", "ΟΔΌΣ"),
    ("cafe\u0301", "CAFÉ"),
    ("(ü+).*", "(Ü+).*"),
    ("倒立摆", "立摆"),
    ("Straße", "STRAẞE"),
    ("ñ_100%", "Ñ_100%"),
]


def test_the_search_ignores_case_in_any_script(client, member):
    for name, _ in SPELLINGS:
        make_run(member, name=name)
    assert [search_names(client, q=word) for _, word in SPELLINGS] == [[name] for name, _ in SPELLINGS]


def test_the_search_ignores_case_in_tags_and_notes(client, runs):
    put_labels(client, runs[0], tags=["Größe"], note="Один")
    assert search_names(client, q="GRÖ один") == ["slow"]


def test_search_ignores_case_on_postgresql_in_the_c_locale(tmp_path, monkeypatch):
    code = f"""
from django.core.management import call_command
from tests.web.factories import make_run
from webapp.accounts.services import get_or_create_owner
from webapp.dashboard.listing import Search, find_runs
call_command("migrate", verbosity=0)
runs = {{word: make_run(get_or_create_owner(), name=name) for name, word in {SPELLINGS!a}}}
print([list(find_runs(Search(q=word))) == [run] for word, run in runs.items()])
"""
    monkeypatch.setenv("LC_ALL", "C")
    with Postgres() as postgres:
        assert Server(tmp_path, **postgres.variables).run_shell(code).strip() == str([True] * len(SPELLINGS))


def test_invalid_argument_has_a_readable_error(client):
    assert client.get("/api/v1/runs", {"limit": "many"}).json()["detail"] == "limit: must be an integer"


def test_the_list_shows_each_runs_score_and_sorts_the_best_first(client, member):
    for value in (31.5, 12.5, 47.5):
        run = make_run(member, name="run")
        last = Evaluation.objects.create(run=run, step=10, final=True, metrics={})
        Score.objects.create(run=run, evaluation=last, value=value, goal="minimize", merit=-value)
    listed = client.get("/api/v1/runs/search", {"sort": "-score"}).json()["items"]
    assert [run["score"] for run in listed] == [12.5, 31.5, 47.5]
    assert ">47.5<" in client.get("/").text
