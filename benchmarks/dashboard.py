"""How fast the pages are on a large database, how far behind they follow, and whether an open one grows.

python -m benchmarks.dashboard [--home DIR]

The database takes over 4 GB and a few minutes to make. With --home it is kept, and used again.
"""

import json
import shutil
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import click
import httpx
from playwright.sync_api import BrowserContext, Page, sync_playwright

from tests.web.harness import Server

COOKIE = "gymdeck_session"
SESSION = """
from django.test import Client
from webapp.accounts.services import get_or_create_owner

client = Client()
client.force_login(get_or_create_owner(), "django.contrib.auth.backends.ModelBackend")
print(client.session.session_key)
"""
IN_VIEW_ARE_DRAWN = """() => {
  const cards = [...document.querySelectorAll(".chart:not([hidden])")];
  const inView = cards.filter((card) => card.getBoundingClientRect().top < innerHeight);
  return inView.length && inView.every((card) => card.querySelector(".trace")) && performance.now();
}"""
RECORD_DRAWS = """() => {
  const plot = document.querySelector(".plot");
  window.draws = [];
  plot.on("plotly_afterplot", () => draws.push([plot.data.at(-1).x.at(-1), Date.now() / 1000]));
}"""


def call_in_server(server: Server, function: str, *arguments: object) -> str:
    return server.run_shell(f"from benchmarks.dashboard_data import {function}; {function}(*{arguments!r})")


def format_selection(kind: str, count: int) -> str:
    """Return a query that selects the first runs or experiments."""
    return "&".join(f"{kind}={index + 1}" for index in range(count))


def time_request(client: httpx.Client, label: str, url: str, repeats: int = 15) -> None:
    times = [client.get(url).raise_for_status().elapsed.total_seconds() * 1000 for _ in range(repeats)]
    print(f"{label:<52} median {median(times):6.1f} ms, slowest {max(times):6.1f} ms")


def time_requests(client: httpx.Client, long: int, reports: int) -> None:
    time_request(client, "run list", "/")
    time_request(client, "run list, searched and sorted by return", "/?q=setting&sort=-return&page=20")
    columns = "&".join(f"column={name}" for name in ("lr", "gamma", "epochs", "minibatch", "rollout"))
    for label, view in (
        ("a setting", "sort=lr"),
        ("a metric", "sort=kl"),
        ("a setting, folded", "sort=lr&fold=1"),
    ):
        time_request(client, f"  five columns, filtered, by {label}", f"/?{columns}&q=lr<1e-3&{view}")
    report = f"/api/v1/compare.html?{format_selection('run', 50)}"
    time_request(client, f"report of 50 runs, {len(client.get(report).content) / 1e6:.1f} MB", report, 3)
    cursor = client.get("/runs/1/poll/").json()["cursor"]
    cursor["after"] -= 2
    time_request(client, "live poll of a long run", f"/runs/1/poll/?{httpx.QueryParams(cursor)}", 100)
    runs, experiments = format_selection("run", long), format_selection("experiment", long // 5)
    curves, spike = "/api/v1/compare/curves?metric=episode/return", reports // 3 + 1
    time_request(client, f"chart of {long} long runs", f"{curves}&{runs}")
    time_request(client, "  as experiments of five seeds, with bands", f"{curves}&{experiments}")
    time_request(client, "  zoomed to a tenth", f"{curves}&{runs}&start={reports * 0.5}&end={reports * 0.6}")
    (full_curve,) = client.get(f"{curves}&run=1").json()["curves"]
    (zoomed_curve,) = client.get(f"{curves}&run=1&start={spike - 100}&end={spike + 100}").json()["curves"]
    print(
        f"a spike of 100 among {len(full_curve['x'])} downsampled points reaches {max(full_curve['high']):g}"
    )
    print(
        f"zoomed to 201 reports: {len(zoomed_curve['x'])} points, whose line reaches {max(zoomed_curve['value']):g}"
    )


def open_page(browser: BrowserContext, url: str) -> tuple[Page, float]:
    """Return the page, and the milliseconds from its request until the charts in view were drawn."""
    page = browser.new_page()
    page.goto(url, wait_until="commit")
    return page, page.wait_for_function(IN_VIEW_ARE_DRAWN).json_value()


def time_first_draw(browser: BrowserContext, label: str, url: str) -> None:
    times = []
    for _ in range(6):
        page, drawn = open_page(browser, url)
        times.append(drawn)
        charts = page.locator(".js-plotly-plot").count()
        page.close()
    print(f"{label}, {charts} drawn: first {times[0]:.0f} ms, then median {median(times[1:]):.0f} ms")


def measure_live_lag(server: Server, browser: BrowserContext, run_ids: list[int]) -> None:
    """Print the delay from just before a report is stored until a page has drawn it."""
    call_in_server(server, "stream_reports", run_ids, 1, 1, 0)
    pages = {run_id: open_page(browser, f"/runs/{run_id}/")[0] for run_id in run_ids}
    for page in pages.values():
        page.evaluate(RECORD_DRAWS)
    written = json.loads(call_in_server(server, "stream_reports", run_ids, 60, 1, 0.3))
    time.sleep(5)
    draws = {run_id: page.evaluate("draws") for run_id, page in pages.items()}
    lags = [
        min(at for drawn, at in draws[run_id] if drawn >= step) - start_time
        for run_id, step, start_time in written
    ]
    print(f"{len(pages)} open pages follow behind by: median {median(lags):.2f} s, most {max(lags):.2f} s")
    for page in pages.values():
        page.close()


def measure_heap_growth(server: Server, browser: BrowserContext, run_id: int) -> None:
    call_in_server(server, "stream_reports", [run_id], 1, 1, 0)
    page, _ = open_page(browser, f"/runs/{run_id}/")
    tools = browser.new_cdp_session(page)
    for stage in range(1, 5):
        call_in_server(server, "stream_reports", [run_id], 100, 50, 0.2)
        tools.send("HeapProfiler.collectGarbage")
        heap = tools.send("Runtime.getHeapUsage")["usedSize"] / 2**20
        nodes = tools.send("Memory.getDOMCounters")["nodes"]
        print(f"an open page after {stage * 5000:>6,} reports: heap {heap:.1f} MB, {nodes} nodes")


@click.command(help=__doc__)
@click.option("--runs", default=10_000)
@click.option("--long", default=50, help="How many of the runs are long.")
@click.option("--reports", default=100_000, help="Per long run.")
@click.option("--home", type=click.Path(file_okay=False, path_type=Path))
def main(runs: int, long: int, reports: int, home: Path | None) -> None:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(Server(home or scratch / "home", "--no-worker"))
        call_in_server(server, "fill_database", runs, long, reports)
        session = server.run_shell(SESSION).strip()
        with httpx.Client(base_url=server.url, cookies={COOKIE: session}, timeout=60) as client:
            time_requests(client, long, reports)

        # With a profile on disk, as a user's browser has, Chromium keeps the scripts that it has compiled.
        browser = stack.enter_context(sync_playwright()).chromium.launch_persistent_context(
            scratch / "profile",
            executable_path=shutil.which("chromium"),
            base_url=server.url,
            viewport={"width": 1440, "height": 900},
        )
        browser.add_cookies([{"name": COOKIE, "value": session, "url": server.url}])
        time_first_draw(browser, "a long run's page", "/runs/1/")
        time_first_draw(browser, f"Compare of {long}", f"/compare/?{format_selection('run', long)}")
        measure_live_lag(server, browser, list(range(2, 12)))
        measure_heap_growth(server, browser, runs)


if __name__ == "__main__":
    main()
