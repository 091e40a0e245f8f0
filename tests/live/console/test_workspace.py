"""A run's workspace at any step, in Chromium. The commands run in bubblewrap."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.live.browser import sign_in
from tests.live.console.kit import press, served, visit
from tests.mock_provider import calls
from tests.server.site import start

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="There is no bwrap on the PATH.")

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
SCRIPT = "<script>document.title=1</script>"
LONG = f"echo two >> notes.md; echo failing; exit 3 # {'x' * 300} end"


def coder(request):
    turn = sum(message["role"] == "assistant" for message in request["messages"])
    write = calls(("write_file", {"path": "notes.md", "content": "one\n"}))
    return [write, calls(("shell", {"command": LONG})), "Written."][turn]


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    with served(tmp_path_factory.mktemp("workspace"), "family_app.py:app", replies=coder) as site:
        yield site


def show_commands(page, client, *lines, **more):
    visit(page, f"runs/{start(client, 'commands', lines, **more)['id']}?side=workspace")


def choose(page, name, index=0):
    page.get_by_role("treeitem").filter(has_text=name).nth(index).click()


def open_file(page, path):
    """Open a file or a folder in the tree, and give its row."""
    row = page.locator(f'.tree details:has(> summary[data-key="{path}"])')
    row.locator("> summary").click()
    return row


def saved(page, within, label="Download"):
    with page.expect_download() as download:
        press(within, label)
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def test_an_agents_command_has_its_code_output_and_diff_and_the_files_follow_the_step(site, page, token_for):
    sign_in(page, site.address, token := token_for("li", "operator"))
    visit(page, f"runs/{start(site.holding(token), 'coder', 'Write.')['id']}")
    press(page, "Workspace")
    choose(page, "shell")
    moves = page.locator(".moves")
    expect(moves.locator(".badge")).to_have_text("Exit code 3")
    expect(moves.locator("pre:not(.patch)")).to_have_text([LONG, "failing"])
    expect(moves.locator(".patch > *")).to_have_text(["@@ -1 +1,2 @@", " one", "+two"])
    assert saved(page, moves, "Download as a patch")[1].endswith(b" one\n+two\n")

    notes = open_file(page, "notes.md")
    expect(notes.locator("pre")).to_have_text("one\ntwo\n")
    choose(page, "write_file")
    expect(notes.locator("pre")).to_have_text("one\n")
    assert saved(page, notes) == ("notes.md", b"one\n")
    page.get_by_role("tree").press("ArrowUp")
    expect(page.locator(".tree")).to_contain_text("There are no files.")
    page.reload()
    expect(page.locator(".tree")).to_contain_text("There are no files.")


def test_commands_arrive_live_and_each_shows_only_its_own_changes(page, operator):
    show_commands(page, operator, "echo 1 > a; echo 2 > b", "wait", "rm a; chmod +x b", thread="t")
    rows = page.locator(".moves > .entries > details")
    expect(rows).to_have_count(1)
    start(operator, "commands", ["echo 3 > between"], thread="t")
    operator.post("/v1/events", json={"name": "go"})
    expect(rows).to_have_count(2)
    expect(page.locator(".tree .path")).to_have_text(["b", "between"])
    rows.last.locator("> summary").click()
    expect(rows.last.locator("details > summary")).to_have_text(["aremoved", "bchanged"])
    expect(rows.last.locator(".patch").last).to_contain_text("new mode 100755")
    press(page, "Go to this step")
    expect(rows).to_have_count(1)
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("shell")


def test_control_characters_and_markup_in_output_are_only_text(page, operator):
    show_commands(page, operator, rf"printf '\033[31mred\rover\0\xe2\x80\xaeback {SCRIPT}'")
    choose(page, "shell")
    expect(page.locator(".moves pre").last).to_have_text(rf"␛[31mred␍over␀\u202eback {SCRIPT}")


def test_each_kind_of_file_is_previewed_or_says_why_not_and_none_is_run(page, operator):
    show_commands(
        page,
        operator,
        f"echo {PIXEL} | base64 -d > dot.png; echo '{SCRIPT}' | tee page.html fake.png > art.svg;"
        "head -c 9 /dev/zero > data.bin; yes | head -c 3000000 > big.txt; ln -s page.html link; touch empty",
    )
    expect(open_file(page, "dot.png").get_by_role("img")).to_have_js_property("naturalWidth", 1)
    shown = {"page.html": SCRIPT, "art.svg": SCRIPT, "fake.png": "cannot be shown", "data.bin": "binary file"}
    shown |= {"big.txt": "At 3 MB, this file is too large", "empty": "is empty", "link": "symbolic link"}
    for name, text in shown.items():
        expect(open_file(page, name)).to_contain_text(text)
    assert page.locator(".workspace :is(script, svg, iframe)").count() == 0
    assert len(saved(page, page.locator(".tree details", has_text="big.txt"))[1]) == 3_000_000

    page.get_by_text("All changes since the run began").click()
    for name, text in {"big.txt": "too large to compare", "dot.png": "no lines to compare"}.items():
        page.locator(".workspace summary", has_text=f"{name}added").click()
        expect(page.locator(".workspace")).to_contain_text(text)


def test_a_name_is_shown_as_it_is_and_saved_without_its_tricks(page, operator):
    show_commands(page, operator, r"mkdir 'a #?&'; echo hi > 'a #?&'/$'.\xe2\x80\xaetxt.\nsh'")
    folder = open_file(page, "a #?&")
    expect(folder.locator("details .path")).to_have_text(r".\u202etxt.␊sh")
    folder.locator("details summary").click()
    assert saved(page, folder) == ("txt.sh", b"hi\n")


def test_thousands_of_files_are_read_on_demand_and_can_be_searched(page, operator):
    asked = []
    page.on("request", lambda request: "/workspace/folder" in request.url and asked.append(request.url))
    show_commands(page, operator, "mkdir many; cd many; touch f{0001..5000}; echo found > f4321")
    expect(page.locator(".tree .path")).to_have_text(["many/"])
    assert len(asked) == 1
    folder = open_file(page, "many")
    expect(folder.locator("details")).to_have_count(200)
    press(folder, "4,800 more")
    expect(folder.locator("details")).to_have_count(400)
    page.get_by_label("Find a file").fill("MANY 4321")
    expect(open_file(page, "many/f4321").locator("pre")).to_have_text("found\n")


def test_an_approved_command_is_shown_as_it_was_edited(page, operator):
    run = start(operator, "approved", "echo asked")
    edit = {"approved": True, "arguments": {"command": "echo edited"}}
    operator.post(f"/v1/questions/{run['questions'][0]['id']}/answer", json={"value": edit})
    visit(page, f"runs/{run['id']}?side=workspace")
    expect(page.locator(".moves summary")).to_have_text("$ echo editedExit code 0")


def test_private_files_and_output_are_left_out_and_the_page_does_not_deny_the_change(page, operator):
    visit(page, f"runs/{start(operator, 'copy_secret', 'four-one-one')['id']}?side=workspace")
    choose(page, "shell")
    expect(page.locator(".moves pre")).to_have_text("[private]")
    expect(page.locator(".moves")).to_contain_text("Private files that your roles do not open")
    expect(page.locator(".tree")).to_contain_text("There are no files.")
