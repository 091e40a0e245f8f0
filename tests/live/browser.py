"""Chromium, driven through Playwright."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("There is no chromium on the PATH.")
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program, args=QUIET) as browser:
        yield browser


@contextmanager
def tab(browser, **options):
    """A page that must end with no error, which includes a breach of the content security policy."""
    errors = []
    with browser.new_context(
        **{"viewport": {"width": 1280, "height": 800}, "locale": "en-GB"} | options
    ) as context:
        page = context.new_page()
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
        yield page
    # The browser logs each refusal and outage, and the tests that cause one look for it on the page.
    expected = re.compile("responded with a status of (4|50[234])|net::ERR_")
    assert [error for error in errors if not expected.search(error)] == [], errors


def sign_in(page, address, key, at=""):
    page.goto(f"{address}/console/#/{at}")
    page.locator("input[type=password]").fill(key)
    page.keyboard.press("Enter")
    page.locator("nav").wait_for()


def walk(page):
    """Choose each call of the open run in turn, by keyboard, and give the text that is shown for it."""
    tree, last = page.get_by_role("tree"), None
    tree.get_by_role("treeitem", selected=True).wait_for()
    while (row := tree.get_attribute("aria-activedescendant")) != last:
        page.locator(".detail .loading").first.wait_for(state="detached")
        yield page.locator(".detail").inner_text()
        if page.locator(f"#{row}").get_attribute("aria-expanded") == "false":
            tree.press("ArrowRight")
        tree.press("ArrowDown")
        last = row
