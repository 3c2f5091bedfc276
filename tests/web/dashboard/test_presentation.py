"""Confidence bands, legends, axis titles, metric names and the layout at 375 px."""

import csv

import pytest
from playwright.sync_api import expect

from tests.web.dashboard.charts import wait_for_plot
from tests.web.dashboard.experiments import create_experiments
from tests.web.dashboard.support import add_reports
from tests.web.factories import SPEC, make_run

SCORES = {
    (learner, env_id): [offset + seed for seed in range(3)]
    for learner, offset in (("ppo", 100), ("dqn", 50))
    for env_id in ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3")
}
CREATE_RUNS = f"""
from tests.web.dashboard.experiments import create_experiments
from tests.web.dashboard.support import TWO_MODULES, add_reports
from tests.web.factories import make_run
from webapp.accounts.services import get_or_create_owner

reports = [
    {{"evaluation/return": mean, "evaluation/low/return": mean - 2, "evaluation/high/return": mean + 3}}
    for mean in (1, 20, 30)
]
spec = TWO_MODULES | {{"project": "presentation_" * 3}}
run = add_reports(make_run(get_or_create_owner(), name="PPO", status="finished", spec=spec), reports)
run.checkpoints.create(step=1_000_000, file="a.zip", size=10, best=True)
single = add_reports(make_run(get_or_create_owner(), status="finished"), reports[:1])
experiment_ids = create_experiments(get_or_create_owner(), {SCORES})["experiment"]
print(run.pk, single.pk, "&".join(f"experiment={{pk}}" for pk in experiment_ids))
"""


@pytest.fixture(scope="module")
def ids(server):
    return dict(zip(("run", "single", "query"), server.run_shell(CREATE_RUNS).split(), strict=True))


def open_report(page, query, tmp_path):
    path = tmp_path / "report.html"
    path.write_bytes(page.request.get(f"/api/v1/compare.html?{query}").body())
    page.goto(path.as_uri())


def get_first_report_plot(page):
    plot = page.locator("[data-chart='0']")
    plot.scroll_into_view_if_needed()
    expect(plot.locator(".scatterlayer .trace").first).to_be_attached()
    return plot


def get_traces(plot):
    return plot.evaluate(
        "(plot) => plot.data.map(({ y, fill, line }) => [y, fill ?? null, line.dash ?? null])"
    )


def get_legend(plot):
    return plot.locator("..").locator("ul.legend li")


@pytest.mark.parametrize("in_report", [False, True])
def test_evaluation_interval_is_a_band(page, ids, tmp_path, in_report):
    if in_report:
        open_report(page, f"run={ids['run']}", tmp_path)
        plot = get_first_report_plot(page)
    else:
        page.goto(f"/runs/{ids['run']}/")
        plot = wait_for_plot(page, "evaluation/return")
    expected = [[[-1, 18, 28], None, None], [[4, 23, 33], "tonexty", None], [[1, 20, 30], None, "solid"]]
    assert get_traces(plot) == expected
    expect(get_legend(plot).last).to_have_text("95% confidence interval")


def test_interval_of_a_single_evaluation_is_a_bar(page, ids):
    page.goto(f"/runs/{ids['single']}/")
    assert [y for y, _, _ in get_traces(wait_for_plot(page, "evaluation/return"))] == [[-1, 4], [1]]


def test_log_scale_keeps_a_negative_interval_bound(page, ids):
    page.goto(f"/runs/{ids['run']}/?log=1")
    plot = wait_for_plot(page, "evaluation/return")
    assert plot.evaluate("(plot) => plot.layout.yaxis.type") == "linear"
    assert get_traces(plot)[0][0][0] < 0


@pytest.mark.parametrize("in_report", [False, True])
def test_performance_profiles_have_a_legend_and_axis_titles(page, ids, tmp_path, in_report):
    if in_report:
        open_report(page, ids["query"], tmp_path)
    else:
        page.goto(f"/compare/?{ids['query']}")
    plot = page.locator("#profiles .plot")
    expect(get_legend(plot)).to_have_text(["PPO (12 runs)", "DQN (12 runs)"])
    expect(plot.locator(".xtitle")).to_have_text("Normalized score τ")
    expect(plot.locator(".ytitle")).to_have_text("Fraction of runs with score ≥ τ")


def test_report_charts_have_a_legend_and_axis_titles(page, ids, tmp_path):
    open_report(page, ids["query"], tmp_path)
    plot = get_first_report_plot(page)
    expect(get_legend(plot)).to_have_count(len(SCORES))
    expect(plot.locator(".xtitle")).to_have_text("Environment steps")
    expect(plot.locator(".ytitle")).to_have_text("Evaluation return")


def test_compare_tables_name_the_selected_metric(page, ids):
    page.goto(f"/compare/?{ids['query']}&metric=evaluation/length")
    for selector in ("#aggregate", "#profiles", "#scores", "#contests"):
        expect(page.locator(selector)).to_contain_text("evaluation/length")
    page.get_by_label("Metric", exact=True).select_option("evaluation/return")
    for selector in ("#aggregate", "#profiles", "#scores", "#contests"):
        expect(page.locator(selector)).to_contain_text("evaluation/return")


def test_exported_tables_name_the_metric(client, member):
    query = create_experiments(member, SCORES)
    rows = csv.DictReader(client.get("/api/v1/compare/table.csv", query).text.splitlines())
    assert [row["metric"] for row in rows] == ["evaluation/return"] * 2
    assert "evaluation/return & Runs &" in client.get("/api/v1/compare/table.tex", query).text


def test_run_list_and_checkpoint_table_name_the_score_metric(client, member):
    run = make_run(member, spec=SPEC | {"evaluation": {"metric": "info/is_success"}})
    add_reports(run, [{"evaluation/info/is_success": 0.5}])
    run.checkpoints.create(step=10, file="a.zip", size=10)
    assert '0.5<div class="muted small">info/is_success<' in client.get("/").text
    assert ">Evaluation info/is_success</th>" in client.get(f"/runs/{run.pk}/?tab=checkpoints").text


def test_experiment_filter_is_shown_and_can_be_cleared(page, ids):
    page.goto(f"/?{ids['query'].split('&')[0]}&sort=name")
    notice = page.locator("#experiment-filter")
    expect(notice).to_contain_text("Showing only the runs of experiment")
    expect(notice.locator("strong")).to_have_text("ppo")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_label("Search").fill("CartPole")
    clear_link = notice.get_by_role("link", name="Clear experiment filter")
    expect(clear_link).to_have_attribute("href", "?sort=name&q=CartPole")
    clear_link.click()
    expect(notice).to_have_count(0)
    assert page.locator("tbody tr").count() > 3


def test_short_names_do_not_break_at_375_px(page, ids):
    page.set_viewport_size({"width": 375, "height": 800})
    page.goto(f"/compare/?{ids['query']}")
    count_lines = """(labels) => labels.map((label) => {
        const range = new Range();
        range.setStart(label.firstChild, 0);
        range.setEnd(label.firstChild, "PPO".length);
        return range.getClientRects().length;
    })"""
    assert set(page.locator(".group-label").evaluate_all(count_lines)) == {1}


@pytest.mark.parametrize("path", ["/runs/{run}/?tab=checkpoints", "/projects/", "/compare/?{query}"])
def test_table_buttons_are_not_clipped_at_375_px(page, ids, path):
    page.set_viewport_size({"width": 375, "height": 800})
    page.route("**/videos*/", lambda route: route.fulfill(body=""))  # the checkpoint has no file to render
    page.goto(path.format(**ids))
    is_unclipped = """(buttons) => buttons.map((button) => {
        const box = button.getBoundingClientRect();
        const container = button.closest(".scroll, main").getBoundingClientRect();
        return container.left <= box.left && box.right <= Math.min(container.right, innerWidth);
    })"""
    assert set(page.locator(".table .button:visible, [data-export]").evaluate_all(is_unclipped)) == {True}
