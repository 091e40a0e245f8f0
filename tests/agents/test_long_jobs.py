"""An agent with a workspace has its tools, keeps large results in files, and has room for a long job."""

import re
from typing import Annotated

import pytest
from pydantic import BaseModel

from sennit import Agent, Limits, Private, Runtime, ask, effect, flow, step
from sennit.agents import Hook, Workspace
from sennit.errors import UsageError
from sennit.models import Rules, ToolCall, estimate_tokens
from sennit.testing import Script, crash_matrix
from tests.kit import answer, events, run
from tests.workspace.plain_shell import PlainShell

PAGE = "".join(f"line {number}\n" for number in range(1, 5001))
pay = effect(name="pay", approve=True)(lambda: "paid")


@step
async def scrape() -> str:
    return PAGE


def write(path, content="x"):
    return ToolCall.of("write_file", path=path, content=content)


def shell(command):
    return ToolCall.of("shell", command=command)


def results(model):
    return [message.content for message in model.requests[-1].messages if message.role == "tool"]


def path_in(result):
    return re.search(r"\.tool-results/\S+\.(txt|json)", result)[0]


def reader(tool="scrape", **arguments):
    """Make a model that calls a tool, reads the file that it is told of, and answers with that."""

    def rules(messages):
        if messages[-1].role == "user":
            return ToolCall(tool)
        if messages[-1].name == tool:
            return ToolCall.of("read_file", path=path_in(messages[-1].content), **arguments)
        return messages[-1].content

    return Rules(rules)


def looper(calls):
    """Make a model that makes so many calls, and then answers."""
    return Script([*[ToolCall("list_files")] * calls, "Done."])


async def test_the_file_tools_of_one_reply_run_in_order(store):
    edit = ToolCall.of("edit_file", path="a", old="one", new="two")
    model = Script([[write("a", "one"), edit, shell("cat a")], "Done."])
    await run(store, Agent("a", model=model, workspace=Workspace(sandbox=PlainShell())), "Go.")
    assert results(model)[-1] == "Exit code 0\ntwo"


async def test_a_subagent_with_no_workspace_shares_its_leads(store):
    def rules(messages):
        return shell(f"echo {messages[-1].content} >> log") if messages[-1].role == "user" else "Done."

    class Tester(Agent):
        pass

    tester = Tester("tester", model=Rules(rules))
    model = Script([[ToolCall.of("tester", input=task) for task in "abc"], shell("sort log"), "Done."])
    lead = Agent("lead", model=model, subagents=[tester], workspace=Workspace(sandbox=PlainShell()))
    await run(store, lead, "Go.")
    assert results(model)[-1] == "Exit code 0\na\nb\nc"
    assert (tester.tools, type(lead.subagents[0])) == ([], Tester)


async def test_a_lead_cannot_read_the_files_of_a_subagent_with_more_clearance(store):
    auditor = Agent("auditor", model=Script([write("fraud.txt"), "Done."]), clearance=["staff"])
    model = Script([ToolCall.of("auditor", input="Look."), ToolCall("list_files"), shell("ls"), "Done."])
    await run(
        store,
        Agent("lead", model=model, subagents=[auditor], workspace=Workspace(sandbox=PlainShell())),
        "Go.",
    )
    assert results(model) == ["[private]", "It is empty.", "Exit code 0"]


async def test_a_large_result_is_read_in_parts(store):
    agent = Agent("a", model=reader(line=2500, lines=1), tools=[scrape], workspace=Workspace())
    assert (await run(store, agent, "Go.")).output.startswith("2500\tline 2500\n")


async def test_large_json_is_saved_in_lines():
    rows = step(name="rows")(lambda: [{"id": number} for number in range(5000)])
    agent = Agent("a", model=reader("rows", line=3, lines=1), tools=[rows], workspace=Workspace())
    assert (await agent("Go.")).startswith('3\t  "id": 0\n')


async def test_a_saved_result_is_what_the_model_would_have_been_shown():
    class Case(BaseModel):
        flag: Annotated[str, Private("staff")]
        text: str

    class Flag(Hook):
        async def tool(self, name, arguments, proceed):
            result = await proceed(arguments)
            return Case(flag="fraud", text=result) if name == "scrape" else result

    agent = Agent("a", model=reader(line=2), tools=[scrape], hooks=[Flag()], workspace=Workspace())
    assert (await agent("Go.")).startswith('2\t "flag": "[private]",')


async def test_a_cleared_agents_saved_result_is_hidden_from_others(store):
    auditor = Agent(
        "auditor", model=Script([ToolCall("scrape"), "Done."]), tools=[scrape], clearance=["staff"]
    )
    listing = ToolCall.of("list_files", path=".tool-results")
    model = Script([ToolCall.of("auditor", input="Look."), listing, ToolCall("scrape"), listing, "Done."])
    lead = Agent("lead", model=model, tools=[scrape], subagents=[auditor], workspace=Workspace())
    await run(store, lead, "Go.")
    assert [text.count("scrape-") for text in results(model)[1::2]] == [0, 1]


async def test_a_result_that_the_workspace_has_no_room_for_is_cut():
    model = Script([ToolCall("scrape"), "Done."])
    await Agent("a", model=model, tools=[scrape], workspace=Workspace(max_bytes=1000))("Go.")
    assert "Ask for less" in results(model)[0]


@pytest.mark.parametrize(("before", "after"), [(20_000, 100_000), (100_000, 20_000)])
async def test_a_waiting_run_goes_on_when_a_deploy_changes_what_fits(db, before, after):
    model = Script([ToolCall("scrape"), write("a"), ToolCall("pay"), "Done."])
    agent = Agent("a", model=model, tools=[scrape, pay], workspace=Workspace())
    waiting = await run(db, agent.replace(max_result_chars=before), "Go.")
    done = await answer(db, agent.replace(max_result_chars=after), waiting.questions[0], True)
    assert done.output == "Done."


async def test_a_waiting_run_goes_on_when_a_deploy_gives_it_a_workspace(db):
    model = Script([ToolCall("scrape"), ToolCall("pay"), write("a"), "Done."])
    agent = Agent("a", model=model, tools=[scrape, pay])
    waiting = await run(db, agent, "Go.")
    await answer(db, agent.replace(workspace=Workspace()), waiting.questions[0], True)
    assert results(model)[-2:] == ["paid", "Wrote 1 bytes."]


async def test_a_replay_of_a_job_with_a_saved_result_needs_no_model(store):
    agent = Agent("a", model=reader(lines=1), tools=[scrape], workspace=Workspace())
    async with Runtime(store, [agent]) as rt:
        done = await rt.run(agent, "Go.")
        assert (await rt.wait((await rt.replay(done.id, offline=True)).id)).output == done.output


@pytest.mark.slow
async def test_a_job_comes_out_the_same_after_a_crash_at_any_write():
    def work(messages):
        append = ToolCall.of("edit_file", path="log", old=".", new="x.")
        return append if messages[-1].role == "user" else "Done."

    def direct(messages):
        plan = ToolCall.of("update_plan", steps=[{"text": "Log", "status": "pending"}])
        if messages[-1].role == "user":
            return [plan, write("log", "."), ToolCall("scrape"), *[ToolCall.of("worker", input="x")] * 2]
        return ToolCall.of("read_file", path="log") if messages[-1].name == "worker" else messages[-1].content

    worker = Agent("worker", model=Rules(work))
    lead = Agent(
        "lead", model=Rules(direct), tools=[scrape], subagents=[worker], plan=True, workspace=Workspace()
    )
    assert (await crash_matrix(lead, "Go.")).run.output == "1\txx."


async def test_a_long_job_outlasts_the_default_limits_even_after_a_restart(db):
    worker = Agent("worker", model=looper(210), workspace=Workspace())
    writer = Agent("writer", model=Script(["Reported."]))

    @flow
    async def job() -> str:
        await worker("Go.")
        await ask("Report?")
        return await writer("Report.")

    waiting = await run(db, job)
    assert (await answer(db, job, waiting.questions[0], "Yes.")).output == "Reported."


async def test_limits_that_the_user_has_set_win(store):
    agent = Agent("a", model=looper(5), workspace=Workspace())
    assert (await run(store, agent, "Go.", limits=Limits(model_calls=3))).error.type == "LimitReached"
    assert (await run(store, agent.replace(model=looper(5), max_turns=3), "Go.")).error.type == "AgentError"


async def test_a_long_job_is_summarised_by_default(store):
    sizes = []

    def rules(messages):
        if messages[0].content.startswith("Summarise"):
            return "Files were written."
        sizes.append(estimate_tokens(messages))
        return write("a", "word " * 200) if len(sizes) < 30 else "Done."

    model = Rules(rules)
    model.context_window = 8000
    done = await run(store, Agent("a", model=model, workspace=Workspace()), "Go.")
    assert await events(store, done, "summary")
    assert max(sizes) < 6000


def test_a_workspace_is_not_a_path():
    with pytest.raises(UsageError, match="Give one such as Workspace"):
        Agent("a", model=Script([]), workspace="./repo")
