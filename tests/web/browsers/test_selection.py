"""The run list's selection when Back restores the page from the browser's cache."""

from selenium.webdriver.common.by import By

CREATE_RUN = """
from tests.web.factories import make_run
from webapp.accounts.services import get_or_create_owner

print(make_run(get_or_create_owner(), name="compared", status="finished").pk)
"""


def test_back_does_not_restore_a_used_selection(tab, server):
    run_id = server.run_shell(CREATE_RUN).strip()
    tab.open_path(f"/?q=%23{run_id}")
    tab.find_element(f"#run-{run_id} input").click()
    with tab.expect_navigation():
        tab.find_element("button[value=compare]").click()
    tab.driver.back()
    tab.find_element(f"#run-{run_id}")
    tab.wait_until(lambda driver: not driver.find_elements(By.CSS_SELECTOR, "[name=run]:checked"))
    assert not tab.find_element("button[value=compare]").is_enabled()
