"""A page object for the new-experiment page."""

import re

from playwright.sync_api import expect

from training.spec import read_document


class Builder:
    def __init__(self, page, url="/new/"):
        self.page = page
        self.diagram = page.locator("#diagram")
        self.status = page.locator("#status")
        if url:
            page.goto(url)
        page.wait_for_selector("#builder:not([aria-busy])")

    def get_field(self, key):
        return self.page.locator(f'[id="{key}"]')

    def get_problem(self, key):
        return self.page.locator(f'.problem[data-key="{key}"]')

    def click_button(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def fill_fields(self, prefix="", **values):
        for name, value in values.items():
            self.get_field(prefix + name).fill(value)

    def select_environment(self, query, observation):
        self.get_field("env.id").fill(query)
        self.get_field("env.id").press("Enter")
        expect(self.page.locator("#spaces")).to_contain_text(observation)

    def read_yaml(self):
        """Return the content of the YAML view, and switch back to the form."""
        self.click_button("YAML")
        expect(self.get_field("yaml")).to_be_visible()
        text = self.get_field("yaml").input_value()
        self.show_form()
        return text

    def read_document(self):
        return read_document(self.read_yaml())

    def show_form(self):
        self.click_button("Form")
        expect(self.get_field("form")).to_be_visible()

    def paste_yaml(self, text):
        self.click_button("YAML")
        self.get_field("yaml").fill(text)

    def open_text(self, text):
        """Paste `text` into the YAML view, and switch to the form."""
        self.paste_yaml(text)
        self.show_form()

    def handle_next_dialog(self, accept):
        """Accept or dismiss the next dialog. Return a list to which the dialog's message is appended."""
        messages = []

        def handle_dialog(dialog):
            messages.append(dialog.message)
            dialog.accept() if accept else dialog.dismiss()

        self.page.once("dialog", handle_dialog)
        return messages

    def start_experiment(self):
        """Click Start and return the run's id, or the experiment's id if there are several seeds."""
        self.click_button("Start")
        self.page.wait_for_url(re.compile(r"/(runs|experiments)/\d+/"))
        return int(re.search(r"/(\d+)/", self.page.url)[1])
