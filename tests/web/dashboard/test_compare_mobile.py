"""Compare at 390 px."""

from playwright.sync_api import expect

CREATE_SEEDS = """
from tests.web.dashboard.support import add_returns
from tests.web.factories import make_run
from webapp.accounts.services import get_or_create_owner

for name in ("lr_0.001_" * 12, "a name of many words " * 5):
    first = add_returns(make_run(get_or_create_owner(), name=name, status="stopped"), [-1234.5])
    add_returns(make_run(get_or_create_owner(), name=name, status="finished", experiment=first.experiment), [-2345.6])
    print(f"experiment={first.experiment_id}")
"""


def test_long_names_leave_the_numbers_in_view(page, server):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"/compare/?{'&'.join(server.run_shell(CREATE_SEEDS).split())}")
    numbers = page.locator("#scores td.number, #contests td.number")
    expect(numbers).to_have_count(8)
    assert (
        max(numbers.evaluate_all("(cells) => cells.map((cell) => cell.getBoundingClientRect().right)")) <= 390
    )
