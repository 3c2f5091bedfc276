"""The builder's draft survives reloads, sign-ins and network failures, in Chromium and in Firefox."""

import pytest

BLOCK_REQUESTS = "window.fetch = () => new Promise(() => {})"
DISCONNECT_NETWORK = "window.originalFetch = fetch; window.fetch = () => Promise.reject(new TypeError())"


@pytest.fixture
def tab(tab):
    tab.open_path("/new/")
    tab.find_element("#steps")
    return tab


def test_draft_survives_a_reload_and_back_during_a_check(tab):
    tab.driver.execute_script(BLOCK_REQUESTS)
    tab.find_element("#steps").send_keys("777")
    tab.driver.refresh()
    assert tab.get_value("#steps") == "777"
    tab.driver.execute_script(BLOCK_REQUESTS)
    tab.find_element("#name").send_keys("kept")
    tab.click_and_navigate("Runs")
    tab.go_back()
    assert (tab.get_value("#steps"), tab.get_value("#name")) == ("777", "kept")


def test_draft_survives_signing_in_again(tab):
    tab.clear_session()
    tab.find_element("#steps").send_keys("777")
    tab.driver.refresh()
    tab.sign_in()
    assert tab.get_value("#steps") == "777"


def test_a_new_visit_loads_the_default_spec_and_offers_the_draft(tab):
    tab.find_element("#steps").send_keys("777")
    tab.click_and_navigate("Runs")
    tab.open_path("/new/")
    assert tab.get_value("#steps") == ""
    tab.find_control("Restore it").click()
    tab.wait_until(lambda _: tab.get_value("#steps") == "777")


def test_the_page_recovers_automatically_after_a_network_failure(tab):
    tab.driver.execute_script(DISCONNECT_NETWORK)
    tab.find_element("#steps").send_keys("777")
    tab.find_element("#offline")
    tab.driver.execute_script("window.fetch = originalFetch")
    tab.wait_until(lambda _: tab.find_element("#status").text == "Ready")
    assert "The server does not" not in tab.text and tab.get_value("#steps") == "777"


def test_a_double_click_starts_one_run_and_back_finds_its_draft(tab, server):
    initial_count = server.get("runs")["count"]
    tab.find_element("#steps").send_keys("8")
    tab.double_click("Start")
    run_id = tab.driver.current_url.rstrip("/").rpartition("/")[2]
    assert server.get("runs")["count"] == initial_count + 1
    tab.go_back()
    assert tab.get_value("#steps") == "8"
    server.api.delete(f"runs/{run_id}")
