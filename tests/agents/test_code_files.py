"""The scripts of an agent with a workspace read and write its files, with no disk and no bubblewrap."""

import pytest

from sennit import Agent, Runtime, effect
from sennit.agents import MontySandbox, Tool, Workspace, code_tool
from sennit.models import ToolCall
from sennit.testing import Script
from tests.kit import answer, run

IMPORTS = "import os, json, csv\nfrom pathlib import Path\n"


def script(code):
    return ToolCall.of("run_code", code=IMPORTS + code)


def results(model):
    return [message.content.strip() for message in model.requests[-1].messages if message.role == "tool"]


async def printed(*codes, folder=None, tool=None, **options):
    model = Script([*map(script, codes), "Done."])
    await Agent("a", model=model, tools=[tool or code_tool()], workspace=Workspace(folder, **options))("Go.")
    return results(model)


async def test_scripts_and_file_tools_see_the_same_files_without_bubblewrap(store, monkeypatch):
    monkeypatch.setenv("PATH", "")
    double = script("Path('out/b').write_text(open('/work/a').read() * 2)")
    calls = [ToolCall.of("write_file", path="a", content="é"), double, ToolCall.of("read_file", path="out/b")]
    model = Script([calls, "Done."])
    await run(store, Agent("a", model=model, tools=[code_tool()], workspace=Workspace()), "Go.")
    assert results(model)[-1] == "1\téé"
    assert "The current folder is the workspace" in model.requests[0].tools[0].description


@pytest.mark.parametrize(
    ("code", "check", "expected"),
    [
        ("f = open('a', 'w')\nfor n in range(3000): f.write('x')", "Path('a').stat().st_size", "3000"),
        ("open('a', 'a').write('1'); open('a', 'a').write('2')", "open('a').read()", "12"),
        ("Path('a').write_text('long'); open('a', 'w')", "repr(open('a').read())", "''"),
        ("Path('a').write_bytes(b'\\xff')", "open('a', 'rb').read()", "b'\\xff'"),
        ("os.makedirs('d/e'); os.rmdir('d/e')", "os.listdir('d'), Path('d').is_dir()", "[] True"),
        (
            "Path('d/a').write_text('1'); os.rename('d', 'e')",
            "os.listdir(), open('e/../e/a').read()",
            "['e'] 1",
        ),
        ("Path('a').write_text('1'); os.remove('a')", "Path('a').exists()", "False"),
        ("Path('d/a.csv').write_text('1')", "[str(p) for p in Path('.').glob('**/*.csv')]", "['d/a.csv']"),
    ],
)
async def test_a_later_script_sees_a_change(code, check, expected):
    assert (await printed(code, f"print({check})"))[1] == expected


async def test_a_script_can_catch_the_usual_errors():
    code = "try: open('missing')\nexcept FileNotFoundError: print('caught')"
    assert await printed(code) == ["caught"]


@pytest.mark.parametrize("path", ["{outside}/secret", "../secret", "link", "up/secret"])
async def test_nothing_outside_the_workspace_is_read_or_written(tmp_path, path):
    (tmp_path / "secret").write_text("hunter2")
    (folder := tmp_path / "repo").mkdir()
    (folder / "link").symlink_to("../secret")
    (folder / "up").symlink_to("..")
    path = path.format(outside=tmp_path)
    said = await printed(f"print(open({path!r}).read())", f"open({path!r}, 'w').write('x')", folder=folder)
    assert all("PermissionError" in text for text in said)
    assert (tmp_path / "secret").read_text() == "hunter2"


@pytest.mark.parametrize(
    "ending", ["1 / 0", "while True: pass", "while True: open('a', 'a').write('x' * 9_000_000)"]
)
async def test_a_script_that_fails_changes_nothing(ending):
    tool = code_tool(MontySandbox(timeout=0.5))
    failed, listed = await printed(f"open('a', 'w').write('x')\n{ending}", "print(os.listdir())", tool=tool)
    assert failed.endswith("None of the script's changes to files were kept.")
    assert listed == "[]"


async def test_a_script_cannot_pass_the_workspaces_size():
    failed, listed = await printed("open('a', 'w').write('x' * 2000)", "print(os.listdir())", max_bytes=1000)
    assert "WorkspaceError" in failed
    assert listed == "[]"


async def test_a_script_sees_only_what_its_agent_is_cleared_for(store):
    code = "Path('d/fraud').write_text('1'); os.rename('d/fraud', 'moved'); os.mkdir('made')"
    auditor = Agent(
        "auditor", model=Script([script(code), "Done."]), tools=[code_tool()], clearance=["staff"]
    )
    model = Script([ToolCall.of("auditor", input="Go."), script("print(os.listdir())"), "Done."])
    lead = Agent("lead", model=model, tools=[code_tool()], subagents=[auditor], workspace=Workspace())
    await run(store, lead, "Go.")
    assert "printed nothing" in results(auditor.model)[0]
    assert results(model)[-1] == "[]"


async def test_a_script_is_not_run_again_after_a_restart_or_in_a_replay(db):
    append, pay = script("open('a', 'a').write('x')"), effect(name="pay", approve=True)(lambda: "paid")
    model = Script([append, ToolCall("pay"), script("print(open('a').read())"), "Done."])
    agent = Agent("a", model=model, tools=[code_tool(), pay], workspace=Workspace())
    waiting = await run(db, agent, "Go.")
    await answer(db, agent, waiting.questions[0], True)
    assert results(model)[-1] == "x"
    async with Runtime(db, [agent]) as rt:
        assert (await rt.wait((await rt.replay(waiting.id, offline=True)).id)).output == "Done."


async def test_the_tool_keeps_its_rules():
    said = await printed("print(1)", "print(2)", tool=Tool(code_tool(), max_calls=1))
    assert "used up its max_calls=1" in said[1]
