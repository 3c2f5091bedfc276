"""Back, a reload, a double click, a second tab and an expired sign-in, in Chromium and in Firefox."""

import uuid

import pytest
from selenium.webdriver.common.by import By

from tests.web.factories import SPEC

UNSCHEDULABLE_SPEC = SPEC | {"runtime": {"threads": 200}}  # no worker has the cores, so nothing trains


@pytest.fixture
def submit_run(server):
    run_ids = []

    def submit_run(name="idle"):
        run_ids.append(server.submit(UNSCHEDULABLE_SPEC | {"name": name}))
        return run_ids[-1]

    yield submit_run
    for run in run_ids:
        server.api.delete(f"runs/{run}?purge=true")


@pytest.fixture
def run_with_draft(tab, submit_run):
    """The id of a run whose Notes tab is open, with an unsaved note."""
    run = submit_run()
    tab.open_path(f"/runs/{run}/?tab=notes")
    tab.find_element("#note").send_keys("half a thought")
    return run


def test_a_draft_survives_navigation_back_and_a_reload(tab, run_with_draft):
    tab.click_and_navigate("Log")
    tab.click_and_navigate("Notes")
    assert tab.get_value("#note") == "half a thought"
    tab.click_and_navigate("Log")
    tab.go_back()
    assert tab.get_value("#note") == "half a thought"
    tab.driver.refresh()
    assert tab.get_value("#note") == "half a thought"


def test_saving_discards_the_draft(tab, run_with_draft, server):
    tab.click_and_navigate("Save")
    server.api.put(f"runs/{run_with_draft}/labels", json={"note": "a later thought"})
    tab.driver.refresh()
    assert tab.get_value("#note") == "a later thought"


def test_a_form_submitted_after_session_expiry_is_preserved_and_works_after_sign_in(tab, server):
    name = uuid.uuid4().hex
    tab.open_path("/accounts/tokens/")
    tab.find_element("[name=name]").send_keys(name)
    tab.clear_session()
    tab.find_control("Create token").click()
    link = tab.find_element("#signed-out a").get_dom_attribute("href")
    with tab.open_second_tab():
        tab.open_path(link)
        tab.sign_in()
        assert "You are signed in again" in tab.text
    tab.wait_until(lambda _: "You are signed out" not in tab.text)
    tab.click_and_navigate("Create token")
    assert tab.text.count(name) == 1


def test_a_polling_page_keeps_its_draft_while_signed_out_and_then_resumes(tab, run_with_draft, server):
    tab.clear_session()
    tab.driver.execute_script("document.dispatchEvent(new Event('visibilitychange'))")  # polls at once
    tab.find_element("#signed-out")
    server.api.post(f"runs/{run_with_draft}/stop")
    tab.restore_session()
    tab.find_control("Resume")
    assert tab.get_value("#note") == "half a thought"


def test_a_page_that_htmx_refreshes_keeps_its_content_while_signed_out(tab):
    tab.open_path("/workers/")
    tab.clear_session()
    tab.driver.execute_script("htmx.ajax('GET', '/workers/', { source: '#load' })")
    tab.find_element("#signed-out")
    assert tab.find_element("#load").text and "Password" not in tab.text


def test_the_second_click_of_a_double_click_does_nothing_on_the_next_page(tab, submit_run, server):
    run = submit_run()
    tab.open_path(f"/runs/{run}/?tab=log")
    tab.click_and_navigate("Stop")
    second_click = "arguments[0].dispatchEvent(new MouseEvent('click', { detail: 2, cancelable: true }))"
    assert not tab.driver.execute_script(f"return {second_click}", tab.find_control("Resume"))
    assert server.get(f"runs/{run}")["status"] == "stopped"


def test_a_form_is_not_resubmitted_while_its_request_is_pending(tab):
    tab.open_path("/accounts/tokens/")
    tab.find_element("[name=name]").send_keys("twice")
    click_twice = """
        const sent = [];
        addEventListener("submit", (event) => sent.push(!event.defaultPrevented));
        arguments[0].click();
        arguments[0].click();
        return sent;
    """
    with tab.expect_navigation():
        assert tab.driver.execute_script(click_twice, tab.find_control("Create token")) == [True, False]


def test_a_form_works_again_after_back(tab, submit_run, server):
    run = submit_run()
    tab.open_path(f"/runs/{run}/?tab=log#main")
    tab.click_and_navigate("Stop")
    tab.go_back()
    tab.click_and_navigate("Resume")
    assert server.get(f"runs/{run}")["status"] == "queued"


def select_runs(tab, *runs):
    for run in runs:
        tab.find_element(f"#run-{run} input").click()


def get_selected_runs(tab):
    return [
        int(checkbox.get_property("value"))
        for checkbox in tab.driver.find_elements(By.CSS_SELECTOR, "[name=run]:checked")
    ]


def test_back_after_deleting_selects_no_other_run(tab, submit_run):
    name = uuid.uuid4().hex
    first, second, third = (submit_run(name) for _ in range(3))
    tab.open_path(f"/?q={name}#main")
    select_runs(tab, third, second)
    with tab.expect_navigation():
        dialog = tab.open_confirmation("Delete")
        assert dialog.text.splitlines()[2:] == [f"#{third} {name}, seed 0", f"#{second} {name}, seed 0"]
        dialog.accept()
    tab.go_back()
    tab.find_element(f"#run-{first}")
    assert get_selected_runs(tab) == []


def test_the_selection_follows_its_runs_when_rows_have_moved_after_back(tab, submit_run):
    name = uuid.uuid4().hex
    selected = submit_run(name)
    tab.open_path(f"/?q={name}")
    select_runs(tab, selected)
    tab.click_and_navigate("Workers")
    newer = submit_run(name)
    tab.go_back()
    tab.find_element(f"#run-{newer}")
    assert get_selected_runs(tab) == [selected]


def test_a_draft_does_not_overwrite_a_note_that_was_saved_concurrently(tab, run_with_draft, server):
    server.api.put(f"runs/{run_with_draft}/labels", json={"note": "from another tab"})
    tab.driver.refresh()
    tab.click_and_navigate("Save")
    assert "from another tab" in tab.text
    assert tab.get_value("#note") == "half a thought"
    tab.click_and_navigate("Save")
    assert server.get(f"runs/{run_with_draft}/labels")["note"] == "half a thought"
