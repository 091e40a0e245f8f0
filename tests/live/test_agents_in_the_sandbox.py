"""What skills and saved results need of the real sandbox and the real git."""

import pytest

from sennit import Agent
from sennit.agents import Workspace
from sennit.models import ToolCall
from sennit.testing import Script
from tests.agents.test_long_jobs import results, scrape, shell
from tests.agents.test_skills import write_forms
from tests.kit import run


@pytest.fixture
def forms(tmp_path):
    return write_forms(tmp_path)


async def test_a_skills_script_runs_in_the_sandbox_and_cannot_change_the_skill(forms):
    (forms.parent / "secret").write_text("hunter2")
    (forms / "link").symlink_to(forms.parent / "secret")
    (forms / "fill.sh").write_text(
        "cd $(dirname $0); cat references/tax.md > /work/out; rm SKILL.md; cat link"
    )
    calls = [
        ToolCall.of("read_skill", name="forms"),
        ToolCall.of("shell", command="bash /skills/forms/fill.sh"),
        ToolCall.of("read_file", path="out"),
    ]
    model = Script([calls, "Done."])
    await Agent("a", model=model, skills=forms, workspace=Workspace())("Go.")
    told, ran, made = (message.content for message in model.requests[1].messages[-3:])
    assert "in /skills/forms" in told
    assert "Read-only file system" in ran
    assert "hunter2" not in ran
    assert made == "1\tBox 7 is for tips."


async def test_a_skill_whose_folder_holds_the_store_is_not_shown_to_commands(forms):
    model = Script([ToolCall.of("shell", command="ls /skills/forms")])
    failed = await run(forms / "runs.db", Agent("a", model=model, skills=forms, workspace=Workspace()), "Go.")
    assert "they must not read" in failed.error.message


async def test_git_and_searches_do_not_see_saved_results(store):
    search = ToolCall.of("grep_files", pattern="line 77$")
    model = Script([shell("git init -q"), ToolCall("scrape"), shell("git status --short"), search, "Done."])
    await run(store, Agent("a", model=model, tools=[scrape], workspace=Workspace()), "Go.")
    assert results(model)[2:] == ["Exit code 0", "No line matches."]
