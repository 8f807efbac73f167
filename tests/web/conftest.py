import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 12_000


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    """One profile serves all tests, since its cache of compiled scripts halves the cost of a page with charts."""
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("there is no chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch_persistent_context(
            tmp_path_factory.mktemp("profile"),
            executable_path=chromium,
            args=["--disable-gpu", "--disable-quic"],
            viewport={"width": 1366, "height": 768},
            ignore_https_errors=True,
        )


@pytest.fixture
def tolerated():
    """Parts of console errors that the test brings about. Chromium logs every failed request as one."""
    return []


@pytest.fixture
def page(browser, tolerated):
    """Fails the test on a console error, an uncaught exception, or a request to a second host."""
    errors, addresses, page = [], [], browser.new_page()
    page.set_default_timeout(PATIENCE_MS)
    page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("request", lambda request: addresses.append(urlsplit(request.url)))
    page.on("websocket", lambda socket: addresses.append(urlsplit(socket.url)))
    yield page
    first, *opened = browser.pages
    for each in opened:
        each.close()
    session = browser.new_cdp_session(first)
    for origin in {f"{each.scheme}://{each.netloc}" for each in addresses if each.scheme.startswith("http")}:
        session.send("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": "local_storage"})
    session.detach()
    assert [error for error in errors if not any(part in error for part in tolerated)] == []
    assert len({each.netloc for each in addresses} - {""}) == 1


@pytest.fixture
def visit(page, api):
    """Opens a view in a browser that is signed in, on the shared server unless told otherwise."""

    def visit(view, server=api):
        page.add_init_script(f"if (origin !== 'null') localStorage['dumpscope-token /'] = {server.token!r}")
        page.goto(f"{server.url}/#{view}")
        expect(page.locator("#connection")).to_have_text("Live")

    return visit
