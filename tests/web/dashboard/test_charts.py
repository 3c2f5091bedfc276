"""Chart rendering and export, on synthetic reports."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from tests.web.dashboard.charts import get_top_trace, wait_for_plot

SERIES = {
    "info/small": [-0.0005, 0.0005, 0.0],
    "info/narrow": [0.002789, 0.0027895, 0.002791],
    "info/negative": [-10_000, -100, -1],
    "info/crossing": [-1000, 1, 1000],
    "info/close": [-160, -155, -150],
    "info/zero": [0, 0, 0],
}
CREATE_RUNS = f"""
from tests.web.dashboard.support import *
from tests.web.factories import make_run
from webapp.accounts.services import get_or_create_owner

reports = [dict.fromkeys(NAMES, 1) | {{name: values[index] for name, values in {SERIES}.items()}} for index in range(3)]
owner = get_or_create_owner()
run = make_run(owner, name="tug of war", status="finished", spec=TWO_MODULES, fork_step=10, resumed_at=[20])
add_reports(run, reports)
first = add_returns(make_run(owner, name="trio", status="finished"), [1, 2, 3])
for seed, returns in enumerate(([None, 2, 4], [0, 1, 5]), start=1):
    add_returns(make_run(owner, name="trio", status="finished", experiment=first.experiment, seed=seed), returns)
print(run.pk, first.experiment_id)
"""
LIGHT_SERIES_1, DARK_SERIES_1 = "rgb(229, 112, 28)", "rgb(247, 149, 82)"


@pytest.fixture(scope="module")
def ids(server):
    return dict(zip(("run", "experiment"), server.run_shell(CREATE_RUNS).split(), strict=True))


def get_y_ticks(plot):
    """Return the y axis's tick values, from bottom to top."""
    expect(plot.locator(".ytick text").first).to_be_attached()
    return [
        float(text.replace("\N{MINUS SIGN}", "-")) for text in plot.locator(".ytick text").all_text_contents()
    ]


def download_svg(page, card):
    card.hover()
    with page.expect_download() as download:
        card.get_by_text("SVG", exact=True).click()
    source = Path(download.value.path()).read_text()
    return download.value.suggested_filename, source, list(ElementTree.fromstring(source).itertext())


def test_axis_labels_are_not_clipped(page, ids):
    page.goto(f"/runs/{ids['run']}/")
    labels_fit = """(plot) => [...plot.querySelectorAll(".ytick text")].every(
        (label) => label.getBoundingClientRect().left >= plot.getBoundingClientRect().left)"""
    for metric in ("info/small", "info/narrow"):
        plot = wait_for_plot(page, metric)
        expect(plot.locator(".ytick text").first).to_be_attached()
        page.wait_for_function(labels_fit, arg=plot.element_handle())


def test_log_scale_draws_values_that_are_not_positive(page, ids):
    page.goto(f"/runs/{ids['run']}/?log=1")
    negative = wait_for_plot(page, "info/negative")
    low, middle, high = get_top_trace(negative)["y"]
    assert middle - low == pytest.approx(high - middle, rel=1e-4) and low < high
    assert get_y_ticks(negative) == [-10_000, -1000, -100, -10, -1]
    crossing = get_y_ticks(wait_for_plot(page, "info/crossing"))
    assert 0 in crossing and crossing == sorted(crossing) == [-label for label in reversed(crossing)]
    close = get_y_ticks(wait_for_plot(page, "info/close"))
    assert len(set(close)) >= 4 and all(-161 <= label <= -149 for label in close)
    assert get_y_ticks(wait_for_plot(page, "info/zero")) == [0]
    assert wait_for_plot(page, "episode/return").evaluate("(plot) => plot.layout.yaxis.type") == "log"

    wait_for_plot(page, "info/negative").locator(".point").nth(1).hover(force=True)
    expect(negative.locator(".hoverlayer")).to_contain_text("\N{MINUS SIGN}100 ")


def test_the_view_survives_a_visit_to_another_tab(page, ids):
    page.goto(f"/runs/{ids['run']}/?module=b")
    page.get_by_label("Zoom from").fill("15")
    page.get_by_role("link", name="Spec", exact=True).click()
    page.wait_for_url(re.compile("tab=spec"))
    page.get_by_role("link", name="Charts", exact=True).click()
    assert wait_for_plot(page, "episode/return").evaluate("(plot) => plot.layout.xaxis.range[0]") == 15
    expect(page.locator(".modules h2")).to_have_text(["Module b"])


@pytest.mark.parametrize(("axis", "positions"), [("step", [10, 20]), ("seconds", [0.1, 0.2])])
def test_forks_and_resumes_are_marked(page, ids, axis, positions):
    page.goto(f"/runs/{ids['run']}/?axis={axis}")
    plot = wait_for_plot(page, "episode/return")
    expect(plot.locator(".shape-label-text")).to_have_text(["forked", "resumed"])
    assert plot.evaluate("(plot) => plot.layout.shapes.map((shape) => shape.x0)") == positions


def test_figure_saved_in_dark_mode_is_light_and_names_its_run_module_and_line(page, ids):
    page.emulate_media(color_scheme="dark")
    page.goto(f"/runs/{ids['run']}/")
    plot = wait_for_plot(page, "module/b/from_plugin")
    expect(plot.locator(".js-line")).to_have_css("stroke", DARK_SERIES_1)
    name, source, texts = download_svg(page, plot.locator(".."))
    assert name.endswith(f"tug-of-war-{ids['run']}-seed-0-module-b.svg")
    assert f"tug of war #{ids['run']}, seed 0, module b" in texts and 'class="legendtext"' in source
    assert LIGHT_SERIES_1 in source and DARK_SERIES_1 not in source


def test_legend_counts_a_seed_that_reports_later(page, ids):
    page.goto(f"/compare/?experiment={ids['experiment']}")
    expect(page.locator("ul.legend li")).to_have_text(["trio (3 runs)"])
    _, _, texts = download_svg(page, page.locator(".chart:visible"))
    assert {"trio (3 runs)", "episode/return, mean"} <= set(texts)


def test_cards_name_their_module_on_a_phone(page, ids):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"/runs/{ids['run']}/")
    expect(page.locator('[id="module/a/kl"] header').get_by_text("a", exact=True)).to_be_visible()
    expect(
        wait_for_plot(page, "evaluation/module/a/win_rate").locator("..").locator(".legend li")
    ).to_have_text(["a"])
