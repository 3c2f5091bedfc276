"""Evaluations aggregate `info`, use held-out environments, and report confidence intervals."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gymdeck
from tests.engine.helpers import ROOT, build_spec, read_reports, train_run
from tests.engine.tiny import Counter
from training.core.errors import InputError
from training.envs.info import InfoAggregator, InfoKeys
from training.ops.statistics import summarize_values

SHORT_RUN = {"steps": 12, "rollout": 12}


def aggregate_infos(infos, **reductions):
    aggregator = InfoAggregator(reductions)
    for info in infos:
        aggregator.add(info)
    return aggregator.get_result()


@given(st.lists(st.integers(-99, 99), min_size=1, max_size=9))
def test_each_reduction_covers_the_steps_that_reported_the_key(values):
    reductions = {
        "last": values[-1],
        "sum": sum(values),
        "mean": np.mean(values),
        "max": max(values),
        "min": min(values),
    }
    infos = [info for value in values for info in (dict.fromkeys(reductions, value), {})]
    assert aggregate_infos(
        infos, **{reduction: reduction for reduction in reductions}
    ).numbers == pytest.approx(reductions)


def test_a_flag_that_only_some_episodes_set_is_a_rate():
    infos = [aggregate_infos([{"is_success": True}]), aggregate_infos([{}])]
    assert InfoKeys().build_rows(infos) == [{"info/is_success": 1}, {"info/is_success": 0}]


def test_a_key_from_the_middle_of_an_episode_is_reported(tmp_path):
    class Bonus(Counter):
        def step(self, action):
            *result, _ = super().step(action)
            return *result, {"bonus": 5} if self.count[0] < 3 else {}

    document = SHORT_RUN | {"env": {"info": {"bonus": "sum"}}, "modules": {"default": {"learner": "ppo"}}}
    last = gymdeck.train(document, env=Bonus, out=tmp_path).metrics().iloc[-1]
    assert (last["info/bonus"], last["evaluation/info/bonus"]) == (10, 10)


def test_a_success_rate_stops_a_run_and_picks_its_best(tmp_path):
    evaluation = {"metric": "info/success", "stop_at": 1, "every": 12}
    summary = train_run(tmp_path, steps=120, rollout=12, evaluation=evaluation)
    assert (summary["status"], summary["steps"], summary["best"]) == ("finished", 12, 1)


@pytest.mark.parametrize("copies", [1, 2])
def test_evaluation_env_applies_to_evaluations_only(tmp_path, copies):
    evaluation = {"env": {"kwargs": {"reward": 10}}, "every": 12}
    train_run(tmp_path, kwargs={"length": 2}, copies=copies, steps=48, rollout=12, evaluation=evaluation)
    last = read_reports(tmp_path)[-1]["metrics"]
    assert (last["episode/return"], last["evaluation/return"]) == (2, 20)


def test_a_changed_setting_wins_over_the_evaluations_environment(tmp_path):
    train_run(tmp_path, evaluation={"env": {"kwargs": {"reward": 10}}}, **SHORT_RUN)
    run = gymdeck.open(tmp_path)
    assert run.evaluate(1)["return"] == 30
    assert run.evaluate(1, {"env.kwargs.reward": 2})["return"] == 6


def test_an_evaluation_environment_with_other_spaces_is_rejected_before_training(tmp_path):
    with pytest.raises(InputError, match=r"evaluation\.env: the policy was made for actions of Discrete"):
        train_run(tmp_path / "run", evaluation={"env": {"kwargs": {"actions": "box"}}})
    assert not (tmp_path / "run").exists()


def test_a_typo_in_evaluation_env_is_reported():
    with pytest.raises(InputError, match=r"evaluation\.env\.kwarg: unknown key; did you mean 'kwargs'"):
        build_spec(evaluation={"env": {"kwarg": {}}})


def test_the_interval_of_a_mean_is_students():
    statistics = summarize_values([1, 2, 3, 4, 5, 6, 7, 8, 9, 10])
    assert (statistics["std"], statistics["low"], statistics["high"]) == pytest.approx(
        (3.02765, 3.33415, 7.66585), abs=1e-4
    )


def test_the_interval_of_a_rate_is_wilsons():
    statistics = summarize_values([1] * 10)
    assert (statistics["low"], statistics["high"]) == pytest.approx((0.72247, 1), abs=1e-5)


def test_the_bakery_learns_on_one_split_and_succeeds_on_the_other(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    run = gymdeck.train("examples/bakery.yaml", out=tmp_path, set={"runtime.env_processes": 1})
    evaluation = run.summary["evaluation"]
    assert evaluation["info"]["is_success"] > 0.8
    assert len(evaluation["episodes"]) == evaluation["spread"]["info/waste"]["count"] == 30
