"""A command's record says what ran."""

from typing import Annotated

from sennit import Agent, Private, Runtime, flow
from sennit.models import ToolCall
from sennit.testing import Script
from sennit.workspace import Workspace
from tests.workspace.plain_shell import PlainShell

LONG = f"echo {'a' * 500}"
files = Workspace(sandbox=PlainShell())


async def kept_inputs(runnable, input, answer=None):
    async with Runtime(":memory:", [runnable]) as rt:
        run = await rt.run(runnable, input)
        for question in run.questions:
            await rt.answer(question.id, answer)
        await rt.wait(run.id)
        events = [event async for event in rt.events(run.id)]
        return [
            event.details["input"] for event in events if event.name == "shell" and "files" in event.details
        ]


def coder(command, **options):
    return Agent("coder", model=Script([ToolCall.of("shell", command=command), "Done."]), **options)


@flow
async def run_it(command: str) -> None:
    await files.shell(command)


async def test_a_long_command_of_a_flow_or_a_model_is_kept_whole():
    assert await kept_inputs(run_it, LONG) == [{"command": LONG}]
    assert await kept_inputs(coder(LONG, workspace=files), "Go.") == [{"command": LONG}]


async def test_the_command_is_the_one_that_the_approver_edited():
    agent = coder("echo asked", workspace=Workspace(sandbox=PlainShell(), approve=True))
    edit = {"approved": True, "arguments": {"command": "echo edited"}}
    assert await kept_inputs(agent, "Go.", edit) == [{"command": "echo edited"}]


async def test_the_credentials_in_a_url_are_not_kept():
    assert await kept_inputs(run_it, "echo https://li:pw@example.com") == [
        {"command": "echo https://[secret]@example.com"}
    ]


async def test_a_private_command_is_not_kept():
    @flow
    async def run_privately(command: Annotated[str, Private("billing")]) -> None:
        await files.shell(command)

    assert await kept_inputs(run_privately, "echo 4111") == ["[private]"]
    assert await kept_inputs(coder("echo 4111", workspace=files, clearance=["billing"]), "Go.") == [
        "[private]"
    ]
