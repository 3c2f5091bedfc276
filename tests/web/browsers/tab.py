"""A Selenium wrapper for one browser tab. Each action waits for its element."""

from contextlib import contextmanager

from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support import expected_conditions
from selenium.webdriver.support.wait import WebDriverWait

from tests.web.harness import PASSWORD, USERNAME

TIMEOUT_SECONDS = 60


class Tab:
    def __init__(self, driver, url, cookies):
        self.driver, self.url, self.cookies = driver, url, cookies
        self.wait_until = WebDriverWait(driver, TIMEOUT_SECONDS, 0.03, [StaleElementReferenceException]).until

    def open_path(self, path):
        self.driver.get(self.url + path)

    def find_element(self, selector):
        return self.wait_until(expected_conditions.visibility_of_element_located((By.CSS_SELECTOR, selector)))

    def find_control(self, label):
        path = f"//*[self::button or self::a][normalize-space()='{label}']"
        return self.wait_until(expected_conditions.element_to_be_clickable((By.XPATH, path)))

    def click_control(self, label):
        """Click a button or link. Retry if a polling page replaces it between the lookup and the click."""
        self.wait_until(lambda _: self.find_control(label).click() or True)

    @property
    def text(self):
        return self.driver.execute_script("return document.body.innerText")

    def get_value(self, selector):
        return self.find_element(selector).get_property("value")

    @contextmanager
    def expect_navigation(self):
        """Wait, at the end of the block, until a new page has loaded."""
        self.driver.execute_script("window.isPreviousPage = true")
        yield
        self.wait_until(
            lambda _: self.driver.execute_script(
                "return !window.isPreviousPage && document.readyState == 'complete'"
            )
        )

    def click_and_navigate(self, label):
        with self.expect_navigation():
            self.click_control(label)

    def go_back(self):
        """Go back. Firefox adds no history entry for a form that redirects to its own URL, unless it has a fragment."""
        with self.expect_navigation():
            self.driver.back()

    def double_click(self, label):
        with self.expect_navigation():
            ActionChains(self.driver, duration=0).double_click(self.find_control(label)).perform()

    def open_confirmation(self, label):
        self.click_control(label)
        return self.wait_until(expected_conditions.alert_is_present())

    @contextmanager
    def open_second_tab(self):
        first = self.driver.current_window_handle
        self.driver.switch_to.new_window("tab")
        try:
            yield
        finally:
            self.driver.close()
            self.driver.switch_to.window(first)

    def clear_session(self):
        self.driver.delete_all_cookies()

    def restore_session(self):
        for cookie in self.cookies:
            self.driver.add_cookie({"name": cookie["name"], "value": cookie["value"]})

    def sign_in(self):
        self.find_element("[name=username]").send_keys(USERNAME)
        self.find_element("[name=password]").send_keys(PASSWORD)
        self.click_and_navigate("Sign in")
