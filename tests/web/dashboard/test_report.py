from playwright.sync_api import expect

from tests.web.dashboard.support import add_returns
from tests.web.factories import SPEC, make_run
from tests.web.metrics.support import finish_run
from webapp.dashboard.models import Note
from webapp.runs.models import Run

MARKUP = "</script><img src=x onerror=alert(1)>"


def test_a_report_opens_offline_and_holds_no_secret_log_or_path(client, member, browser, tmp_path):
    runs = []
    for gravity in (3.7, 9.8):
        kwargs = {"gravity": gravity, "api_key": "hunter2", "maps": ["/home/grace/map.txt"]}
        spec = SPEC | {"name": MARKUP, "env": {"id": "/home/grace/sim.py:Arm", "kwargs": kwargs}}
        run = finish_run(add_returns(make_run(member, name=MARKUP, spec=spec), [1, 2, 3]), [gravity * 10])
        Note.objects.create(run=run, text=f"On {gravity}: {MARKUP}")
        runs.append(run.pk)
    Run.objects.update(error="Traceback in /home/grace")
    text = client.get("/api/v1/compare.html", {"run": runs}).text
    assert [secret for secret in ("hunter2", "/home/grace", "csrfmiddleware") if secret in text] == []

    (file := tmp_path / "report.html").write_text(text)
    with browser.new_context(offline=True) as context:
        page, errors, requests = context.new_page(), [], []
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        expect(page.locator(".plot:visible").first.locator(".scatterlayer .trace").first).to_be_attached()
        expect(page.get_by_text(f"On 3.7: {MARKUP}")).to_be_visible()
        expect(page.get_by_role("row", name="gravity").last).to_contain_text("9.8")
        assert page.locator("img").count() == 0
        assert (errors, requests) == ([], [file.as_uri()])
