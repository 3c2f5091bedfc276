"""One real server and one browser, shared by the tests of a session."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import require_program
from tests.web.harness import PASSWORD, Server

PLUGINS = [
    "tests.web.builder.plugin",
    "tests.web.server.plugin",
]
TIMEOUT_MS = 60_000


@pytest.fixture(autouse=True, scope="session")
def _allow_async_unsafe():
    """Allow ORM calls in this thread, where Playwright's synchronous API runs an event loop."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        yield


@pytest.fixture(scope="session")
def django_db_modify_db_settings(_allow_async_unsafe):
    """Keep `_allow_async_unsafe` active while the test database is created and destroyed."""


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("home"), GYMDECK_PLUGINS=",".join(PLUGINS)) as server:
        yield server


@pytest.fixture(scope="session")
def browser():
    path = require_program("chromium-headless-shell")  # uses half the CPU time of full Chromium
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@pytest.fixture(scope="session")
def owner_cookies(server, browser):
    """The session cookies of the owner, whose account is created through the printed link."""
    with browser.new_context() as context:
        server.create_owner(context.new_page())
        return context.storage_state()


@pytest.fixture
def page(server, browser, owner_cookies):
    """A signed-in page that accepts relative URLs. Any entry left in `page.errors` fails the test."""
    with browser.new_context(base_url=server.url, storage_state=owner_cookies) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.errors = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page
        assert page.errors == []


@pytest.fixture
def member(django_user_model):
    """An account in the in-process test database."""
    return django_user_model.objects.create_user("grace", password=PASSWORD)
