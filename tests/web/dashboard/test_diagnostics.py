"""Diagnostic notices, on metrics from real training runs."""

import json

import pytest

from tests.web.dashboard.support import add_reports, store_reports
from tests.web.factories import SPEC, make_run
from training.run import local_run
from training.spec import presets, validate, with_settings

SHORT_SPEC = {
    "steps": 8192,
    "rollout": 32,
    "env": {"id": "CartPole-v1", "copies": 8},
    "evaluation": {"episodes": 1},
}
FAILING_CASES = [
    ("kl", "lr", {"type": "ppo", "lr": 0.02, "epochs": 4, "target_kl": 0.001}),
    ("kl", "lr", {"type": "ppo", "lr": 0.03, "clip": 10}),
    ("entropy", "entropy", {"type": "ppo", "lr": 0.3, "clip": 100}),
    ("explained_variance", "lr_vf", {"type": "ppo", "lr_vf": 1e-8, "epochs": 1}),
    ("refused_steps", "max_kl", {"type": "trpo", "max_kl": 5, "kl_slack": 0.01, "line_search_steps": 1}),
    (
        "q_value",
        "lr",
        {
            "type": "dqn",
            "lr": 0.3,
            "gamma": 1,
            "double": False,
            "n_step": 1,
            "target_every": 1,
            "updates": 1,
            "warmup": 256,
        },
    ),
]


@pytest.fixture
def train(member, tmp_path):
    def train_spec(document):
        spec = validate(with_settings(document, [("runtime", {"threads": 1, "compile": "off"})]))
        local_run.train(spec, tmp_path / "run")
        lines = (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()
        return make_run(member, spec=spec.document()), list(map(json.loads, lines))

    return train_spec


def get_notices(client, run):
    return {notice["kind"]: notice for notice in client.get(f"/api/v1/runs/{run.pk}/notices").json()}


@pytest.mark.parametrize(("kind", "key", "learner"), FAILING_CASES)
def test_failing_run_gets_a_notice_with_a_setting(client, train, kind, key, learner):
    overrides = {"rollout": 2, "steps": 4096} if learner["type"] == "dqn" else {}
    run = store_reports(
        *train(SHORT_SPEC | overrides | {"modules": {"default": {"learner": learner, "connectors": []}}})
    )
    assert get_notices(client, run)[kind]["setting"] == f"modules.default.learner.{key}"
    page = client.get(f"/runs/{run.pk}/").text
    assert f'href="#module/default/{kind}"' in page
    assert f'id="module/default/{kind}"' in page


@pytest.mark.parametrize("name", ["cartpole-ppo", pytest.param("cartpole-trpo", marks=pytest.mark.extended)])
def test_healthy_preset_never_gets_a_notice(client, train, name):
    run, reports = train(presets.load_preset(name).document)
    for start in range(0, len(reports), 4):
        assert get_notices(client, store_reports(run, reports[start : start + 4])) == {}


@pytest.mark.parametrize(
    ("last", "score", "collapsed"),
    [(0.001, 100, True), (0.001, 500, False), (-0.9, 100, False), (-4, 100, True)],
)
def test_low_entropy_is_accepted_in_a_solved_task_or_a_moderate_gaussian(
    client, member, last, score, collapsed
):
    run = make_run(member, spec=SPEC | {"evaluation": {"stop_at": 475}})
    add_reports(
        run, [{"module/default/entropy": value, "evaluation/return": score} for value in [1.4, *[last] * 9]]
    )
    assert ("entropy" in get_notices(client, run)) == collapsed


@pytest.mark.parametrize(("cost", "collapsed"), [(1, False), (9, True)])
def test_minimized_task_is_solved_below_stop_at(client, member, cost, collapsed):
    run = make_run(member, spec=SPEC | {"evaluation": {"stop_at": 5, "goal": "minimize"}})
    add_reports(run, [{"module/default/entropy": 0.001, "evaluation/return": cost}] * 10)
    assert ("entropy" in get_notices(client, run)) == collapsed
