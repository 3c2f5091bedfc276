"""Tests of the sweep pages with reloads, double clicks and confirmation dialogs."""

LR = "modules.default.learner.lr"


def test_the_sweep_form_survives_a_reload_submits_once_and_stop_needs_confirmation(tab, server):
    before = server.get("sweeps")["count"]
    tab.open_path("/sweeps/new/?preset=cartpole-ppo")
    tab.find_element("[name=key-0]").send_keys(LR)
    tab.find_element("[name=values-0]").send_keys("1e-4, 1e-3")
    tab.click_and_navigate("+ Add a setting")
    tab.find_element("[name=key-1]").send_keys("runtime.threads")
    tab.find_element("[name=values-1]").send_keys("1000")  # more than the worker has, so the runs stay queued
    with tab.expect_navigation():
        tab.driver.refresh()
    assert [tab.get_value(f"[name=values-{row}]") for row in (0, 1)] == ["1e-4, 1e-3", "1000"]
    tab.driver.execute_script("scrollTo(0, document.body.scrollHeight)")
    tab.double_click("Start sweep")
    sweeps = server.get("sweeps")
    sweep = sweeps["items"][0]
    try:
        assert sweeps["count"] == before + 1
        assert [parameter["key"] for parameter in sweep["plan"]["parameters"]] == [LR, "runtime.threads"]
        tab.open_confirmation("Stop").dismiss()
        assert server.get(f"sweeps/{sweep['id']}")["status"] == "running"
        tab.open_confirmation("Stop").accept()
        tab.find_control("Resume")
    finally:
        server.api.delete(f"sweeps/{sweep['id']}")
