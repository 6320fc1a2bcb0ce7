import shutil

import pytest
from playwright.sync_api import sync_playwright

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert chromium, "these tests need Chromium on the PATH"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=_QUIET) as one,
    ):
        yield one


@pytest.fixture
def page(browser):
    """Afterwards: no script failed or was injected, and nothing was asked of another host."""
    page = browser.new_page(viewport={"width": 1320, "height": 900})
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    assert page.evaluate("window.hacked") is None
    assert page.locator("img").count() == 0
    page.close()
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", "file://", "data:")) for url in requests), requests
