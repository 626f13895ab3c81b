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
    "layout.css.prefers-color-scheme.content-override": 0,  # Dark. Playwright cannot switch that in Firefox.
}
WINDOW = {"width": 1100, "height": 700}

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
async def tab(request):
    """A browser with one tab for each module, which can name its `BROWSER`."""
    name = getattr(request.module, "BROWSER", os.environ.get("VIEWER_BROWSER", "chromium"))
    if not (path := next(filter(None, map(shutil.which, PROGRAMS[name])), None)):
        pytest.skip(f"{name} is not on PATH (on Debian: apt-get install {PROGRAMS[name][0]})")
    async with async_playwright() as playwright:
        if name == "chromium":
            browser = await playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        else:  # This channel drives an ordinary Firefox, through WebDriver BiDi.
            env = os.environ | {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
            options = {"executable_path": path, "firefox_user_prefs": FIREFOX_PREFERENCES, "env": env}
            browser = await playwright.firefox.launch(channel="moz-firefox", **options)
        yield await browser.new_page(viewport=WINDOW)
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(tab, viewer):
    """The tab, which must end without an error, a dialog, or a request to anyone but the viewer."""
    origin, faults = viewer.url.partition("?")[0], []

    def logged(message):
        if message.type == "error" and "the server responded with a status of 4" not in message.text:
            faults.append(message.text)

    def requested(request):
        if not request.url.startswith((origin, "data:")):
            faults.append(request.url)

    def fault(what):
        faults.append(what)

    async def visit(view=""):
        await tab.goto(f"{viewer.url}#/{view}")
        await settled()

    async def settled():
        await tab.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        await expect(tab.locator("main[data-loading], main:empty, main > noscript, [aria-busy]")).to_have_count(0)

    async def press(*keys):
        for key in keys:
            await tab.keyboard.press(key)
            await settled()

    tab.visit, tab.settled, tab.keys = visit, settled, press
    listeners = {"pageerror": fault, "dialog": fault, "console": logged, "request": requested}
    for kind, listener in listeners.items():
        tab.on(kind, listener)
    yield tab
    for kind, listener in listeners.items():
        tab.remove_listener(kind, listener)
    await tab.goto("about:blank")
    await tab.unroute_all()
    await tab.set_viewport_size(WINDOW)
    assert faults == []
