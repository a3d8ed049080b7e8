import shutil

import pytest

_FLAGS = ["--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")  # a process can run one Playwright at a time
def chromium():
    """A headless browser, from PATH."""
    executable = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if executable is None:
        pytest.skip("chromium is not installed")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable, args=_FLAGS)
        yield browser
        browser.close()
