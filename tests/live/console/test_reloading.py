"""A run's page while `serve --reload` takes a saved file."""

import pytest
from playwright.sync_api import expect

from tests.live.browser import sign_in
from tests.live.console.kit import expect_status, press, served
from tests.server.site import start

APP = """
import os
from sennit import LLM, Agent, Runtime, ask, flow

writer = Agent("writer", model=LLM("openai-chat:mock", base_url=os.environ["MOCK_URL"]))

@flow
async def greet(name: str) -> str:
    await ask("Go on?", bool)
    return "Hello, " + await writer(name)

app = Runtime("unused.db", [greet])
"""


@pytest.fixture
def site(browser, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with served(tmp_path, tmp_path / "app.py:app", "--reload", replies="Ann.") as site:
        yield site


def save(file, text):
    """Save a file as an editor does, by renaming."""
    (draft := file.with_suffix(".tmp")).write_text(text)
    draft.replace(file)


def test_a_syntax_error_is_shown_above_the_run_which_goes_on_under_the_mended_code(
    site, page, tmp_path, token_for
):
    run = start(site.holding(token := token_for("li", "admin")), "greet", "Ann")
    sign_in(page, site.address, token, f"runs/{run['id']}")
    page.get_by_role("treeitem").filter(has_text="question").click()
    save(tmp_path / "app.py", APP.replace('"Hello, "', '"Howdy, '))
    error = page.locator(".load-error")
    expect(error).to_contain_text('app.py, line 10return "Howdy,  + await writer(name)SyntaxError')
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("question")

    # The page is drawn anew for the new code, and a click on the old one would be lost.
    old = page.locator(".inside").element_handle()
    save(tmp_path / "app.py", APP.replace("Hello", "Howdy"))
    page.wait_for_function("old => !old.isConnected", arg=old)
    expect(error).to_be_empty()
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("question")
    press(page, "Yes")
    expect_status(page, "Done")
    page.get_by_role("treeitem").first.click()
    expect(page.locator(".detail")).to_contain_text("Howdy, Ann.")
