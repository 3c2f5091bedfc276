"""Sweeps, the run list and a database restart on PostgreSQL, with two workers."""

import time

import pytest

from tests.web.harness import Server, wait_for
from tests.web.server.support import ENDLESS, PLUGIN, make_run_spec, stop_run, wait_for_step
from tests.web.services import Postgres, Redis
from webapp.sweeps.plan import Plan

LR = "modules.default.learner.lr"
RATES = [1e-3, 9e-5, 1e-2]  # in neither numeric nor text order
WORKER_NAMES = ["first", "second"]
SHARED_PROCESS = {"members": 4}


def launch_sweep(server, document, **plan):
    """Return the API path of a new sweep over `document`."""
    response = server.api.post("sweeps", json={"spec": document, **plan})
    return f"sweeps/{response.raise_for_status().json()['id']}"


def wait_until_sweep_ends(server, path):
    wait_for(lambda: server.get(path)["status"] != "running")
    return server.get(path)


def make_spec(name, steps, **options):
    document = make_run_spec(steps, every=ENDLESS, **options)
    return document | {"name": name, "project": name, "evaluation": document["evaluation"] | {"copies": 1}}


def search_runs(server, **query):
    response = server.api.get("runs/search", params={"project": "grid", **query})
    return response.raise_for_status().json()["items"]


def get_trial_numbers(runs):
    return [int(run["name"].rpartition(" ")[2]) for run in runs]


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(scope="module")
def server(postgres, tmp_path_factory):
    """A server with the default 30 s lease, and two workers of one slot each."""
    with Redis() as redis:
        variables = postgres.variables | redis.variables | {"GYMDECK_PLUGINS": PLUGIN}
        with Server(tmp_path_factory.mktemp("home"), "--no-worker", **variables) as server:
            for name in WORKER_NAMES:
                server.spawn("worker", "--name", name, "--slots", "1", "--cores", "1")
            wait_for(lambda: len(server.get("workers")) == len(WORKER_NAMES))
            yield server


@pytest.fixture(scope="module")
def grid_sweep(server):
    document = make_spec("grid", 100, runtime=SHARED_PROCESS, fault="none", at=0)
    path = launch_sweep(server, document, parameters=[{"key": LR, "values": RATES}], seeds=2, at_once=3)
    return wait_until_sweep_ends(server, path)


def test_two_workers_run_each_trial_and_seed_of_a_sweep_once(server, grid_sweep):
    trials = grid_sweep["trials"]
    assert grid_sweep["status"] == "finished"
    assert [(trial["settings"][LR], trial["status"]) for trial in trials] == [
        (lr, "finished") for lr in RATES
    ]
    for trial in trials:
        runs = search_runs(server, experiment=trial["experiment_id"])
        assert [[report["step"] for report in server.get_reports(run["id"])] for run in runs] == [
            [50, 100]
        ] * 2
        assert trial["score"] == pytest.approx(sum(run["score"] for run in runs) / 2)
    assert grid_sweep["best"]["score"] == max(trial["score"] for trial in trials)
    assert [server.output.count(f"Run {run['id']} starts") for run in search_runs(server)] == [1] * 6
    announcements = wait_for(lambda: server.get("news")["news"])
    assert [announcement["title"] for announcement in announcements] == ["Sweep grid has finished"]


@pytest.mark.usefixtures("grid_sweep")
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"q": "lr < 1e-3"}, [2, 2]),
        ({"q": "lr >= 0.001 seed = 1"}, [3, 1]),
        ({"q": "lr != 1e-2 learner = PPO seed = 0"}, [2, 1]),
        ({"q": "TRIAL faulty step = 100 seed = 0", "status": "finished"}, [3, 2, 1]),
        ({"q": "evaluation/return > 0 kl < 1e9 updates = 2 seed = 0"}, [3, 2, 1]),
        ({"q": "score > 20"}, []),
        ({"q": "%"}, []),
        ({"sort": "lr"}, [2, 2, 1, 1, 3, 3]),
        ({"sort": "-lr"}, [3, 3, 1, 1, 2, 2]),
        ({"sort": "name"}, [1, 1, 2, 2, 3, 3]),
    ],
)
def test_the_run_list_filters_and_sorts(server, query, expected):
    assert get_trial_numbers(search_runs(server, **query)) == expected


@pytest.mark.usefixtures("grid_sweep")
@pytest.mark.parametrize("column", ["score", "return", "seconds", "kl", "evaluation/return"])
def test_the_run_list_sorts_by_a_metric(server, column):
    values = [run["columns"][column] for run in search_runs(server, sort=f"-{column}", column=column)]
    assert len(values) == 6
    assert values == sorted(map(float, values), reverse=True)


def test_a_stored_spec_keeps_the_order_of_its_maps(server, grid_sweep):
    """`jsonb` would sort the keys by length, and pass them to the environment in that order."""
    run_id = search_runs(server)[0]["id"]
    assert list(server.get(f"runs/{run_id}")["spec"]["env"]["kwargs"]) == ["fault", "at"]
    assert list(grid_sweep["plan"]) == list(Plan.model_fields)


def test_the_run_list_sorts_folded_seeds(server, grid_sweep):
    sort_keys = [
        "lr",
        "name",
        "created",
        "status",
        "env",
        "step",
        "seconds",
        "return",
        "score",
        "kl",
        "learner",
    ]
    code = (
        "from webapp.dashboard.listing import RunSearch, Search\n"
        f"for key in {sort_keys}: print(*RunSearch(Search(sort=key, project='grid')).get_sorted_experiment_ids())"
    )
    by_lr, by_name, *others = [line.split() for line in server.run_shell(code).splitlines()]
    first, second, third = (str(trial["experiment_id"]) for trial in grid_sweep["trials"])
    assert (by_lr, by_name) == ([second, first, third], [first, second, third])
    assert [set(order) for order in others] == [{first, second, third}] * 9


def test_a_sweep_on_both_workers_stops_and_resumes_and_frees_its_slots_after_a_restart(server, postgres):
    def get_runs():
        return search_runs(server, project="endless", sort="created")

    def wait_until_both_workers_train():
        wait_for(lambda: [len(load["runs"]) for load in server.get("workers")] == [2, 2])
        for run in get_runs():
            wait_for_step(server, run["id"], run["step"] + 50)

    parameters = [{"key": LR, "low": 1e-4, "high": 1e-2, "log": True}]
    document = make_spec("endless", ENDLESS, runtime=SHARED_PROCESS, delay=0.004)
    path = launch_sweep(server, document, parameters=parameters, method="tpe", trials=3, seeds=2, at_once=2)
    wait_until_both_workers_train()
    with postgres.simulate_outage():
        pass
    wait_for(lambda: server.api.post(f"{path}/stop").is_success)
    stopped_steps = [stop_run(server, run["id"])["step"] for run in get_runs()]

    resume_time = time.monotonic()
    server.api.post(f"{path}/resume").raise_for_status()
    wait_for(lambda: [run["status"] for run in get_runs()] == ["running"] * 4)
    assert time.monotonic() - resume_time < 15  # a task that is not closed holds its slot for the 30 s lease
    assert [trial["number"] for trial in server.get(path)["trials"]] == [1, 2]
    assert all(run["step"] >= step > 0 for run, step in zip(get_runs(), stopped_steps, strict=True))
    server.api.delete(path).raise_for_status()
    for run in get_runs():
        server.wait(run["id"], "stopped")
    assert [item for item in server.get("news")["news"] if "endless" in item["title"]] == []
    assert "deadlock" not in server.output
