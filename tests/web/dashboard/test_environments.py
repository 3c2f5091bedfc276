"""Compare over several environments."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import trim_mean

from tests.web.dashboard.experiments import create_experiments
from webapp.metrics.statistics import compute_performance_profile, compute_stratified_iqm

SCORES = {
    ("ppo", "A-v0"): [60, 80, 100, 100],
    ("ppo", "B-v0"): [-10, -6, -4, -2],
    ("dqn", "A-v0"): [0, 10, 20, 30],
    ("dqn", "B-v0"): [-8, -8, -7, 0],
    ("dqn", "C-v0"): [5],
}


@pytest.fixture
def query(member):
    return create_experiments(member, SCORES, name_format="={}_50%")


def test_scores_are_normalized_within_each_environment(client, query):
    result = client.get("/api/v1/compare/environments", query).json()
    assert (result["environments"], result["left_out"]) == (["A-v0", "B-v0"], ["C-v0"])
    ppo, dqn = result["standings"]
    assert (ppo["label"], ppo["iqm"]["value"]) == ("PPO", pytest.approx(np.mean([0.6, 0.6, 0.8, 0.8])))
    assert (dqn["label"], dqn["iqm"]["value"]) == ("DQN", pytest.approx(np.mean([0.2, 0.2, 0.2, 0.3])))
    assert ppo["profile"]["value"][25] == 0.75
    assert "C-v0" in client.get("/compare/", query).text


def test_goal_minimize_reverses_the_ranking(client, query):
    result = client.get("/api/v1/compare/environments", query | {"goal": "minimize"}).json()
    assert [standing["label"] for standing in result["standings"]] == ["DQN", "PPO"]


def test_exported_tables_escape_names(client, query):
    query["method"] = "name"
    best, _ = csv.DictReader(client.get("/api/v1/compare/table.csv", query).text.splitlines())
    assert (best["name"], best["runs"], float(best["A-v0"])) == ("'=ppo_50%", "8", 85)
    assert r"=ppo\_50\% & 8 & $85\;[" in client.get("/api/v1/compare/table.tex", query).text


@given(st.integers(1, 5), st.integers(1, 9), st.integers(0, 2**32))
def test_the_interquartile_mean_and_profile_are_those_of_the_pooled_scores(environments, runs, seed):
    scores = np.random.default_rng(seed).random((environments, runs))
    assert compute_stratified_iqm(list(scores)).value == pytest.approx(trim_mean(scores.ravel(), 0.25))
    assert compute_performance_profile(list(scores), np.array([0.4]))[0, 0] == pytest.approx(
        (scores >= 0.4).mean()
    )


def test_runs_are_resampled_within_their_environment():
    assert compute_stratified_iqm([np.zeros(4), np.ones(4)]) == pytest.approx((0.5, 0.5, 0.5))
    random = np.random.default_rng(0)
    scores = random.random((3, 8))
    resamples = [
        trim_mean([random.choice(stratum, 8) for stratum in scores], 0.25, axis=None) for _ in range(2000)
    ]
    assert compute_stratified_iqm(list(scores))[1:] == pytest.approx(
        np.quantile(resamples, [0.025, 0.975]), abs=0.02
    )
