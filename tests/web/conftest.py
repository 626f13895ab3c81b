"""A viewer on loopback, and a real browser that can reach nothing else. `VIEWER_BROWSER=firefox` picks the other."""

import json
import os
import shutil
import threading
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from sayso import load_settings
from sayso.session.records import Records
from sayso.web import Viewer

PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}
CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "dom.push.connection.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}

expect.set_options(timeout=20_000)


@pytest.fixture
def records(store):
    return Records(store.home)


@pytest.fixture
def viewer(records):
    viewer = Viewer(records, port=0, settings=load_settings(os.environ))
    thread = threading.Thread(target=viewer.run)
    thread.start()
    yield viewer
    viewer.stop()
    thread.join()


@pytest.fixture
def api(viewer):
    def get(path):
        try:
            response = build_opener(ProxyHandler({})).open(f"{viewer.url.replace('?token=', '')}/api/{path}")
        except HTTPError as error:
            response = error
        with response:
            return json.load(response)

    return get


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(request):
    """One for each module, which can name its `BROWSER`."""
    name = getattr(request.module, "BROWSER", os.environ.get("VIEWER_BROWSER", "chromium"))
    if not (path := next(filter(None, map(shutil.which, PROGRAMS[name])), None)):
        pytest.skip(f"{name} is not on PATH (on Debian: apt-get install {PROGRAMS[name][0]})")
    async with async_playwright() as playwright:
        if name == "chromium":
            launched = await playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        else:  # This channel drives an ordinary Firefox, through WebDriver BiDi.
            env = os.environ | {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
            options = {"executable_path": path, "firefox_user_prefs": FIREFOX_PREFERENCES, "env": env}
            launched = await playwright.firefox.launch(channel="moz-firefox", **options)
        yield launched
        await launched.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, viewer):
    """A page that must end without an error, a dialog, or a request to anyone but the viewer."""
    page, faults = await browser.new_page(), []
    origin = viewer.url.partition("?")[0]

    def logged(message):
        if message.type == "error" and "the server responded with a status of 4" not in message.text:
            faults.append(message.text)

    async def visit(view=""):
        await page.goto(f"{viewer.url}#/{view}")
        await page.settled()

    async def settled():
        await page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        await expect(page.locator("main[data-loading], main:empty, main > noscript, [aria-busy]")).to_have_count(0)

    async def press(*keys):
        for key in keys:
            await page.keyboard.press(key)
            await page.settled()

    page.visit, page.settled, page.keys = visit, settled, press
    for kind in ("pageerror", "dialog"):
        page.on(kind, lambda fault: faults.append(fault))
    page.on("console", logged)
    page.on("request", lambda request: request.url.startswith((origin, "data:")) or faults.append(request.url))
    yield page
    await page.close()
    assert faults == []
