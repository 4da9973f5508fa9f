import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.servers import find_executable
from tests.harness.service import ServiceProcess, StoreLocations

TIMEOUT_MS = 60_000
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    """One service on SQLite for all browser tests. Each test creates its own slots."""
    service = ServiceProcess(StoreLocations(tmp_path_factory.mktemp("data")))
    yield service
    service.close()
    assert "Traceback" not in service.final_log


# Not session-scoped: Playwright runs an event loop, which would conflict with async tests.
@pytest.fixture(scope="package")
def browser_context():
    with sync_playwright() as playwright:
        executable_path = find_executable("chromium", "chromium-browser", "google-chrome")
        context = playwright.chromium.launch(executable_path=executable_path).new_context()
        context.set_default_timeout(TIMEOUT_MS)
        yield context


@pytest.fixture
def page(browser_context):
    """A browser tab that fails the test on a script error or a CSP violation."""
    tab, errors = browser_context.new_page(), []
    tab.on("pageerror", lambda error: errors.append(error.message))
    tab.on("console", lambda entry: "Security Policy" in entry.text and errors.append(entry.text))
    yield tab
    tab.close()
    assert errors == []
