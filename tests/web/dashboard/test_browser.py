"""The dashboard's JavaScript, on synthetic reports."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.web.dashboard.charts import get_top_trace, wait_for_plot
from tests.web.harness import wait_for

MARKUP = "<b>x</b> &amp; %{y}"
PRELUDE = f"""
import io
from PIL import Image
from tests.web.dashboard.support import *
from tests.web.factories import make_run
from webapp.accounts.services import get_or_create_owner

MARKUP = {MARKUP!r}
"""
CREATE_RUNS = """
def create_seeds(name, top):
    first = make_run(get_or_create_owner(), name=name, status="finished")
    second = make_run(get_or_create_owner(), name=name, status="finished", experiment=first.experiment, seed=1)
    for run in (first, second):
        add_returns(run, [0, 1, top + run.seed])
    return first.experiment_id

long = make_run(get_or_create_owner(), name="long", status="finished")
returns = [50 if index == 3000 else index % 2 for index in range(6000)]
add_reports(long, [{"episode/return": value, "episode/length": 1} for value in returns])
png = io.BytesIO()
Image.new("RGB", (40, 16)).save(png, "png")
long.reconstructions.create(module="default", step=1, png=png.getvalue())
growing = add_returns(make_run(get_or_create_owner(), status="stopped"), [0] * 500)
for name in ("tick one", "tick two", "tick three"):
    make_run(get_or_create_owner(), name=name, status="finished")
pair = add_reports(make_run(get_or_create_owner(), status="finished", spec=TWO_MODULES), [dict.fromkeys(NAMES, 1)] * 2)
print(long.pk, growing.pk, pair.pk, create_seeds(MARKUP, 10), create_seeds("other", 20))
"""


@pytest.fixture(scope="module")
def ids(server):
    return dict(
        zip(
            ("long", "growing", "pair", "marked", "other"),
            server.run_shell(PRELUDE + CREATE_RUNS).split(),
            strict=True,
        )
    )


def get_plot_point(plot, fraction):
    box = plot.bounding_box()
    return box["x"] + fraction * box["width"], box["y"] + box["height"] / 2


def test_charts_share_hover_line_and_zoom_loads_detail(page, ids):
    page.goto(f"/runs/{ids['long']}/")
    returns, lengths = wait_for_plot(page, "episode/return"), wait_for_plot(page, "episode/length")
    assert returns.evaluate("(plot) => plot.layout.yaxis.range[1]") > 50 > max(get_top_trace(returns)["y"])

    page.mouse.move(*get_plot_point(returns, 0.5))
    expect(lengths).to_have_attribute("style", re.compile("--hover"))
    page.mouse.down()
    page.mouse.move(*get_plot_point(returns, 0.65), steps=4)
    page.mouse.up()
    page.wait_for_url(re.compile(r"start=\d+&end=\d+"))
    wait_for(lambda: get_top_trace(lengths)["x"][0] > 20_000)

    page.get_by_label("Zoom from").fill("29500")
    page.get_by_label("Zoom to").fill("30500")
    page.get_by_label("Log scale").check()
    page.reload()
    expect(page.get_by_label("Log scale")).to_be_checked()
    returns = wait_for_plot(page, "episode/return")
    assert wait_for_plot(page, "episode/length").evaluate("(plot) => plot.layout.yaxis.type") == "log"
    page.get_by_label("Log scale").uncheck()
    wait_for(lambda: max(get_top_trace(returns)["y"]) == 50)
    assert len(get_top_trace(returns)["x"]) == 103

    page.get_by_role("button", name="Reset zoom").click()
    page.get_by_label("Time", exact=True).check()
    wait_for(lambda: 590 < get_top_trace(returns)["x"][-1] <= 600)
    wait_for(lambda: page.locator("#images img").evaluate("(image) => image.naturalWidth") == 40)


def test_open_page_bounds_its_points_and_handles_dropped_reports(page, server, ids):
    def update_run(code):
        server.run_shell(f"{PRELUDE}\nrun = Run.objects.get(pk={ids['growing']})\n{code}")

    page.goto(f"/runs/{ids['growing']}/")
    plot = wait_for_plot(page, "episode/return")
    for value in (1, 2):
        update_run(f"add_returns(run, [{value}] * 150)")
        wait_for(lambda value=value: get_top_trace(plot)["y"][-1] == value)
        assert len(get_top_trace(plot)["x"]) <= 600

    update_run("drop_reports(run, 20); add_reports(run, [{'episode/return': 7, 'info/' + MARKUP: 1}])")
    wait_for(lambda: get_top_trace(plot)["y"] == [0, 0, 7])
    expect(page.get_by_role("heading", name=MARKUP, exact=True)).to_be_visible()


def test_modules_show_side_by_side_or_one_at_a_time(page, ids):
    page.goto(f"/runs/{ids['pair']}/")
    headings = page.locator(".modules h2")
    expect(headings).to_have_text(["Module a", "Module b"])
    assert headings.first.bounding_box()["y"] == headings.last.bounding_box()["y"]
    names = wait_for_plot(page, "module/a/kl").evaluate("(plot) => plot.data.map((trace) => trace.name)")
    assert names == ["KL divergence", "KL limit"]

    page.get_by_role("radio", name="b", exact=True).check()
    expect(headings).to_have_text(["Module b"])
    assert get_top_trace(wait_for_plot(page, "module/b/from_plugin"))["y"] == [1, 1]
    page.get_by_role("radio", name="Side by side").check()
    assert get_top_trace(wait_for_plot(page, "module/a/kl"))["x"] == [10, 20]


def test_compare_supports_keyboard_and_escapes_names_in_exports(page, ids):
    page.goto(f"/compare/?experiment={ids['marked']}")
    page.get_by_label("Add a run or an experiment").fill("other")
    expect(page.locator("#candidates button")).to_have_count(3)
    for key in ("Tab", "Enter", "Escape"):
        page.keyboard.press(key)
    expect(page.locator(".legend li")).to_have_text([f"{MARKUP} (2 runs)", "other (2 runs)"])
    expect(page.locator("#contests tbody td")).to_have_text(["other", MARKUP, "100%", "100% to 100%"])
    assert page.url.endswith(f"?experiment={ids['marked']}&experiment={ids['other']}")

    plot = page.locator(".plot:visible")
    page.mouse.move(*get_plot_point(plot, 0.98))
    expect(plot.locator(".hoverlayer")).to_contain_text(f"10.5 {MARKUP}, n = 2")
    page.get_by_label("Smoothing").fill("0.5")
    wait_for(lambda: get_top_trace(plot)["y"] == pytest.approx([0, 2 / 3, 12]))

    def download_file(name):
        with page.expect_download() as download:
            page.get_by_text(name, exact=True).click()
        return download.value

    svg = download_file("SVG")
    assert svg.suggested_filename == "episode-return.svg"
    assert f"{MARKUP} (2 runs)" in ElementTree.parse(svg.path()).getroot().itertext()
    with Image.open(download_file("PNG").path()) as image:
        assert image.size == (2400, 1440)
    assert len(Path(download_file("CSV of this metric").path()).read_text().splitlines()) == 13

    page.get_by_role("button", name="Remove other").click()
    expect(page.locator(".legend li")).to_have_count(1)


def test_list_filters_while_typing_and_deletes_selected_runs(page, ids):
    page.goto("/")
    names = page.locator("tbody .title")
    page.get_by_label("Search").fill("tick")
    expect(names).to_have_text(["tick three", "tick two", "tick one"])
    page.get_by_label("Select every run").check()
    page.locator("tr", has_text="tick two").get_by_role("checkbox").uncheck()
    with page.expect_response(re.compile("q=tick")):  # a refresh keeps the selection
        expect(page.get_by_text("2 runs selected")).to_be_visible()

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("Deleted 2 runs.")).to_be_visible()
    expect(names).to_have_text(["tick two"])


def test_selection_survives_a_search_and_columns_persist_in_the_url(page, server):
    server.run_shell(
        PRELUDE
        + "for name in ('north', 'south'): make_run(get_or_create_owner(), name=name, status='finished')"
    )
    page.goto("/")
    page.get_by_label("Add a column").fill("gamma")
    page.keyboard.press("Enter")
    expect(page.get_by_role("columnheader", name="gamma")).to_be_visible()
    for name in ("north", "south"):
        page.get_by_role("searchbox").fill(f"{name} gamma > 0.5")
        expect(page.locator("tbody tr")).to_have_text([re.compile(name)])
        page.locator("input[name=run]").check()
    expect(page.get_by_text("2 runs selected, 1 not shown")).to_be_visible()
    page.get_by_role("button", name="Label").click()
    page.locator("#label").get_by_label("Add tags").fill("poles, cold")
    page.once("dialog", lambda dialog: dialog.accept())
    page.keyboard.press("Enter")
    expect(page.get_by_text("Changed 2 runs.")).to_be_visible()
    expect(page.get_by_role("columnheader", name="gamma")).to_be_visible()
    assert server.get("runs/search?tag=cold")["count"] == 2
