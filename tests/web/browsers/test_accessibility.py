"""Checks every page against axe-core's rules, with and without data.

If the variable SCREENSHOTS names a directory, a screenshot of each page is saved there.
"""

import os
from pathlib import Path

from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from tests.conftest import require_dependency
from tests.web.factories import SPEC
from tests.web.harness import Server

DISPLAY_MODES = [("light", 1440), ("dark", 390)]
LIST_URLS = ["/", "/projects/", "/compare/", "/sweeps/", "/runs/deleted/"]
FORM_URLS = [
    "/new/",
    "/sweeps/new/",
    "/upload/",
    "/workers/",
    "/accounts/tokens/",
    "/accounts/members/",
    "/accounts/password/",
]
DETAIL_URLS = [
    *("/?column=lr&column=kl&fold=1", "/runs/1/", "/runs/1/checkpoints/512/", "/fork/1/"),
    *("/experiments/1/", "/sweeps/1/", "/compare/?experiment=3&experiment=4&experiment=5&experiment=6"),
]
CREATE_EXPERIMENTS_SCRIPT = """
from itertools import product
from tests.web.factories import make_run
from tests.web.metrics.support import finish_run
from webapp.accounts.services import get_or_create_owner

for env, learner in product(["CartPole-v1", "Acrobot-v1"], ["ppo", "trpo"]):
    spec = {"env": {"id": env}, "project": "baselines", "tags": ["paper"], "modules": {"default": {"learner": learner}}}
    experiment = None
    for seed in range(3):
        fields = {"experiment": experiment, "seed": seed, "spec": spec | {"seed": seed}}
        run = make_run(get_or_create_owner(), name=f"{env} {learner}", **fields)
        experiment = finish_run(run, [1, 4, 20 - len(learner) * (seed + 1)]).experiment
"""
FITS_WIDTH_SCRIPT = "(width) => document.documentElement.scrollWidth <= width"
RUN_AXE_SCRIPT = """async () => (await axe.run()).violations.flatMap(
  ({ id, nodes }) => nodes.slice(0, 3).map(({ target }) => `${id} at ${target}`)
)"""


def find_violations(page, urls, state):
    axe, violations = Path(require_dependency(os.environ.get("AXE_CORE"), "axe-core")).read_text(), []
    for url in urls:
        assert page.goto(url, wait_until="networkidle").ok, url
        expect(page.locator("h1")).to_be_visible()
        page.evaluate(axe)
        for scheme, width in DISPLAY_MODES:
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 900})
            violations += [f"{url} {scheme}: {violation}" for violation in page.evaluate(RUN_AXE_SCRIPT)]
            try:  # charts resize asynchronously
                page.wait_for_function(FITS_WIDTH_SCRIPT, arg=width, timeout=5000)
            except PlaywrightTimeout:
                violations.append(f"{url} is wider than {width} px")
            if directory := os.environ.get("SCREENSHOTS"):
                name = "".join(filter(str.isalnum, url))[:24]
                page.screenshot(path=f"{directory}/{state}-{name}-{scheme}-{width}.png")
    return violations


def test_the_check_detects_a_violation(browser):
    with browser.new_page() as page:
        page.route(
            "**/*", lambda route: route.fulfill(body="<h1>Title</h1><input>", content_type="text/html")
        )
        assert any(
            "label at input" in violation
            for violation in find_violations(page, ["http://127.0.0.1/"], "invalid")
        )


def test_no_page_violates_an_accessibility_rule(browser, tmp_path):
    with (
        Server(tmp_path) as server,
        browser.new_context(base_url=server.url, reduced_motion="reduce") as context,
    ):
        page = context.new_page()
        violations = find_violations(page, ["/accounts/sign-in/"], "empty")
        server.create_owner(page)
        spec = SPEC | {
            "steps": 512,
            "rollout": 32,
            "report_every": 128,
            "env": {"id": "CartPole-v1", "copies": 4},
        }
        violations += find_violations(page, LIST_URLS, "empty")
        server.api.post("experiments", params={"seeds": 2}, json=spec).raise_for_status()
        grid = {"method": "grid", "parameters": [{"key": "modules.default.learner.lr", "values": [1e-3]}]}
        server.api.post("sweeps", json={"spec": spec, "seeds": 1} | grid).raise_for_status()
        violations += find_violations(page, FORM_URLS, "empty")
        for run in (1, 2, 3):
            server.wait(run)
        server.run_shell(CREATE_EXPERIMENTS_SCRIPT)
        violations += find_violations(page, LIST_URLS + DETAIL_URLS, "full")
    assert violations == []
