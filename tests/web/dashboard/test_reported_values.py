"""Ties, rounding errors and per-seed labels in Compare, its tables and the grouped run list."""

import csv
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from tests.web.dashboard.experiments import create_experiments
from webapp.dashboard.tables import Table, as_latex
from webapp.dashboard.templatetags.dashboard import number
from webapp.metrics.statistics import Estimate, compute_estimate, compute_stratified_iqm
from webapp.runs.models import Experiment


@pytest.mark.parametrize("tied_scores", [(-200, -200), (0, 0), (0.3, 0.1 + 0.2)])
def test_a_tied_environment_does_not_count_toward_normalized_scores(client, member, tied_scores):
    scores = {("ppo", "A-v0"): [8, 10], ("dqn", "A-v0"): [0, 0]}
    scores |= {("ppo", "B-v0"): [tied_scores[0]] * 2, ("dqn", "B-v0"): [tied_scores[1]] * 2}
    query = create_experiments(member, scores)
    result = client.get("/api/v1/compare/environments", query).json()
    ppo, dqn = result["standings"]
    assert ppo["iqm"]["value"] == pytest.approx(0.9)
    assert dqn["iqm"] == {"value": 0, "low": 0, "high": 0}
    assert (ppo["profile"]["value"][-1], dqn["profile"]["value"][-1]) == (0.5, 0)
    assert (result["environments"], result["tied"]) == (["A-v0", "B-v0"], ["B-v0"])
    assert "All runs tie on B-v0" in client.get("/compare/", query).text


def test_methods_are_not_ranked_if_every_environment_is_tied(client, member):
    scores = {(learner, env_id): [1] for learner in ("ppo", "dqn") for env_id in ("A-v0", "B-v0")}
    query = create_experiments(member, scores)
    assert client.get("/api/v1/compare/environments", query).json()["standings"] == []
    assert "All runs tie on A-v0, B-v0" in client.get("/compare/", query).text


def test_exported_tables_contain_no_rounding_error(client, member):
    scores = {("ppo", "A-v0"): [500] * 3, ("ppo", "B-v0"): [1, 2, 4]}
    scores |= {("dqn", "A-v0"): [0.1, 0.2, -0.3], ("dqn", "B-v0"): [-7] * 3}
    query = create_experiments(member, scores)
    latex = client.get("/api/v1/compare/table.tex", query).text
    assert "PPO & 6 & $500$ &" in latex and r"DQN & 6 & $0\;[-0.3, 0.2]$ & $-7$ &" in latex
    ppo, dqn = csv.DictReader(client.get("/api/v1/compare/table.csv", query).text.splitlines())
    assert (ppo["A-v0"], ppo["A-v0 low"], dqn["A-v0"], dqn["A-v0 high"]) == ("500", "500", "0", "0.2")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (-0.0, "0"),
        (0.00012344, "0.0001234"),
        (123456.7, "123457"),
        (-1.665e-16, r"-1.665 \times 10^{-16}"),
        (1.8e21, r"1.8 \times 10^{21}"),
        (1e-5, r"1 \times 10^{-5}"),
    ],
)
def test_latex_formats_a_number_of_any_magnitude(value, expected):
    table = Table("score", ["score"], [("ppo", 1, [Estimate(value, value, value)])])
    assert f"ppo & 1 & ${expected}$" in as_latex(table)


def test_negative_zero_is_formatted_as_zero():
    assert number(-0.0) == "0"


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.floats(1e-30, 1e30), min_size=1, max_size=6), st.sampled_from(["mean", "iqm"]))
def test_symmetric_scores_give_zero_and_equal_scores_give_their_value(values, statistic):
    assert compute_estimate([*values, *(-value for value in values)], statistic).value == 0
    assert compute_estimate([values[0]] * len(values), statistic) == (values[0],) * 3


def test_a_small_score_beside_a_trimmed_outlier_is_not_rounded_to_zero():
    assert compute_estimate([0, 1e-20, 1e-20, 1e20], "iqm").value == 1e-20


@pytest.mark.parametrize("run_count", range(4, 13))
def test_a_trimmed_score_has_no_weight_in_the_stratified_iqm(run_count):
    scores = np.zeros((3, run_count))
    scores[:, : run_count // 4] = 1
    assert compute_stratified_iqm(list(scores)).value == 0


def test_grouping_by_tag_reads_the_tags_of_every_seed(client, member):
    query = create_experiments(member, {("ppo", "A-v0"): [1, 2], ("ppo", "B-v0"): [1, 2]})
    for experiment in Experiment.objects.all():
        experiment.runs.latest("pk").tags.create(name="paper")
    result = client.get("/api/v1/compare/environments", query | {"method": "tag"}).json()
    assert [standing["label"] for standing in result["standings"]] == ["paper"]


CREATE_SEEDS = """
from tests.web.factories import make_run
from tests.web.metrics.support import finish_run
from webapp.accounts.services import get_or_create_owner

experiment = None
for name, steps, score, tags in [
    ("original", 10, 0.1, ["base"]),
    ("original", 10, 0.2, ["base", "<b>&video"]),
    ("extended", 40, -0.3, ["base"]),
]:
    run = make_run(get_or_create_owner(), name=name, experiment=experiment, steps=steps)
    run = finish_run(run, [score], every=steps)
    experiment = run.experiment
    for tag in tags:
        run.tags.create(name=tag)
print(experiment.pk)
"""


def test_grouped_row_describes_every_seed(page, server):
    page.goto(f"/?fold=1&experiment={server.run_shell(CREATE_SEEDS).strip()}")
    row = page.locator("tbody tr")
    expect(row.locator(".name .badge")).to_have_text(["base", "<b>&video (1 of 3)"])
    expect(row.locator(".title")).to_have_text("original, extended")
    expect(row).to_contain_text("20 / 20")
    expect(row.locator("td").nth(-2).locator(".figure")).to_have_text("0")
    page.get_by_role("link", name="video").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("original")])
