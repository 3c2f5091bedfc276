"""The run list's selection and its bulk actions, in a browser."""

import uuid

import pytest
from playwright.sync_api import expect

CREATE_RUNS = """
from django.utils import timezone
from tests.web.factories import make_run
from webapp.accounts.services import get_or_create_owner

first = make_run(get_or_create_owner(), name="{token} paired", status="finished")
second = make_run(get_or_create_owner(), name="{token} paired", status="finished", experiment=first.experiment, seed=1)
third = make_run(get_or_create_owner(), name="{token} single", status="finished")
deleted = make_run(get_or_create_owner(), name="{token} deleted", status="finished", deleted=timezone.now())
print(first.pk, second.pk, third.pk, deleted.pk)
"""


@pytest.fixture(scope="module")
def token():
    """A search term that matches only this module's runs."""
    return uuid.uuid4().hex[:8]


@pytest.fixture(scope="module")
def run_ids(server, token):
    return server.run_shell(CREATE_RUNS.format(token=token)).split()


def select_runs(page, *run_ids):
    for run_id in run_ids:
        page.locator(f"#run-{run_id} input").check()


def cancel_confirmation(page, button_name):
    """Click a button, dismiss its confirmation, and return the confirmation's lines."""
    messages = []
    page.once("dialog", lambda dialog: (messages.append(dialog.message), dialog.dismiss()))
    page.get_by_role("button", name=button_name, exact=True).click()
    assert messages, f"{button_name} asked for no confirmation"
    return messages[0].splitlines()


def test_every_action_names_the_hidden_runs_and_can_be_canceled(page, token, run_ids):
    paired_id, _, single_id, _ = run_ids
    page.goto(f"/?q={token}")
    select_runs(page, paired_id, single_id)
    page.get_by_role("searchbox").fill(f"{token} single")
    expect(page.locator("#bulk output")).to_have_text("2 runs selected, 1 not shown")
    methods = []
    page.on("request", lambda request: methods.append(request.method))
    expected = ["Not shown on this page:", f"#{paired_id} {token} paired, seed 0", ""]
    expected += ["Shown on this page:", f"#{single_id} {token} single, seed 0"]
    for button_name in ("Compare", "Stop", "Delete"):
        question, _, *lines = cancel_confirmation(page, button_name)
        assert question.startswith(f"{button_name} 2 runs?") and lines == expected
    page.get_by_role("button", name="Label").click()
    page.get_by_label("Add tags").fill("paper")
    assert cancel_confirmation(page, "Apply")[2:] == expected
    expect(page.locator("#bulk output")).to_have_text("2 runs selected, 1 not shown")
    assert "POST" not in methods


def test_compare_ends_the_selection(page, server, token, run_ids):
    first, second, third, _ = run_ids
    page.goto(f"/?q={token}")
    select_runs(page, first, second)
    page.get_by_role("button", name="Compare").click()
    page.wait_for_url("**/compare/**")
    page.go_back()
    select_runs(page, third)
    expect(page.locator("#bulk output")).to_have_text("1 run selected")
    page.get_by_role("button", name="Label").click()
    page.locator("#label").get_by_label("Name").fill(f"{token} single")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Changed 1 run.")).to_be_visible()
    expect(page.get_by_role("button", name="Compare")).to_be_disabled()
    assert server.get(f"runs/{first}")["name"] == f"{token} paired"


def test_renaming_several_visible_runs_asks_first(page, token, run_ids):
    page.goto(f"/?q={token}&fold=1")
    page.get_by_label("Select the seeds").check()
    page.get_by_role("button", name="Label").click()
    page.locator("#label").get_by_label("Name").fill("$& RUNS")
    assert cancel_confirmation(page, "Apply") == [
        'Rename 2 runs to "$& RUNS"? This cannot be undone.',
        "",
        *(f"#{run_ids[seed]} {token} paired, seed {seed}" for seed in (0, 1)),
    ]


def test_selected_seed_in_a_grouped_row_counts_as_hidden(page, token, run_ids):
    page.goto(f"/?q={token}")
    select_runs(page, run_ids[1])
    page.get_by_label("Group seeds").check()
    expect(page.get_by_label("Select the seeds")).to_be_checked(indeterminate=True)
    assert cancel_confirmation(page, "Stop")[2:] == [
        "Not shown on this page:",
        f"#{run_ids[1]} {token} paired, seed 1",
    ]


def test_restore_names_the_hidden_runs_and_the_selection_can_be_cleared(page, server, token, run_ids):
    deleted = run_ids[3]
    page.goto("/runs/deleted/")
    select_runs(page, deleted)
    server.api.post("runs/bulk", json={"action": "purge", "run": [deleted]}).raise_for_status()
    expect(page.locator("#bulk output")).to_have_text("1 run selected, 1 not shown")
    assert cancel_confirmation(page, "Restore")[-1] == f"#{deleted} {token} deleted, seed 0"
    page.get_by_role("button", name="Clear").click()
    expect(page.get_by_role("button", name="Restore")).to_be_disabled()
