import pytest

from tests.web.browsers import drivers
from tests.web.browsers.tab import Tab


@pytest.fixture(
    scope="module",
    params=[drivers.start_chromium, pytest.param(drivers.start_firefox, marks=pytest.mark.extended)],
    ids=["chromium", "firefox"],
)
def driver(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SE_OFFLINE", "true")
        patch.setenv("SE_AVOID_STATS", "true")
        patch.setenv("MOZ_REMOTE_SETTINGS_DEVTOOLS", "1")  # or Firefox ignores services.settings.server
        with request.param() as driver:
            driver.set_window_size(1280, 900)
            yield driver


@pytest.fixture
def tab(driver, server, owner_cookies):
    """A signed-in tab with empty session storage."""
    tab = Tab(driver, server.url, owner_cookies["cookies"])
    tab.open_path("/static/img/logo.svg")
    driver.execute_script("sessionStorage.clear()")
    tab.restore_session()
    return tab
