"""A client of a chat protocol knows one run. It gets its successors' output and its children's questions."""

import asyncio
import json

import pytest
from mcp import Client

from sennit import Caller, Runtime
from sennit.interop.mcp.offer import Offer
from sennit.server.a2a import handler
from sennit.server.conversation import WAITING
from tests.families.jobs import JOBS
from tests.server.in_process import served


@pytest.fixture
async def site():
    async with served(Runtime(":memory:", JOBS.values(), asyncio.Event())) as site:
        yield site


def frames(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]


@pytest.mark.parametrize(
    "model, said, reply",
    [
        ("parent", "writer", "The child said: Written."),
        ("parent", "naming", "Your name?"),
        ("parent", "checkout", WAITING),
        ("grow", "a", "a!!"),
        ("monitor", "go", WAITING),
    ],
)
async def test_chat_completions(site, model, said, reply):
    chat, request = (
        await site.openai("user"),
        {"model": model, "messages": [{"role": "user", "content": said}]},
    )
    assert (await chat.create(**request)).choices[0].message.content == reply
    chunks = await chat.create(**request, stream=True)
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in chunks]) == reply


async def agui(http, name, said, **more):
    body = {"threadId": "t", "runId": "1", "messages": [{"id": "1", "role": "user", "content": said}]}
    return frames(await http.post(f"/v1/agui/{name}", json=body | more))[-1]


async def test_agui_gives_the_last_successors_output(site):
    assert (await agui(await site.http("user"), "grow", "a"))["result"] == "a!!"


async def test_agui_interrupts_for_a_childs_question(site):
    http = await site.http("user")
    [asked] = (await agui(http, "parent", "naming"))["outcome"]["interrupts"]
    resume = [{"interruptId": asked["id"], "status": "resolved", "payload": "Ann"}]
    assert (await agui(http, "parent", "naming", resume=resume))["result"] == "The child said: hi, Ann"


async def a2a(http, name, method, **params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    response = await http.post(f"/v1/a2a/{name}", json=request, headers={"A2A-Version": "1.0"})
    return frames(response)[-1]["result"] if "Streaming" in method else response.json()["result"]


def message(text, **more):
    return {"messageId": text, "role": "ROLE_USER", "parts": [{"text": text}], **more}


async def test_a_series_is_one_a2a_task(site):
    http = await site.http("user")
    last = (await a2a(http, "grow", "SendStreamingMessage", message=message("a")))["statusUpdate"]
    task = await a2a(http, "grow", "GetTask", id=last["taskId"])
    assert (last["status"]["state"], task["id"]) == ("TASK_STATE_COMPLETED", last["taskId"])
    assert task["artifacts"][0]["parts"] == [{"text": "a!!"}]
    assert [each["id"] for each in (await a2a(http, "grow", "ListTasks"))["tasks"]] == [task["id"]]


async def test_a_monitor_is_a_working_task_until_it_is_cancelled(site):
    http = await site.http("user")
    task = (await a2a(http, "monitor", "SendMessage", message=message("go")))["task"]
    assert task["status"]["state"] == "TASK_STATE_WORKING"
    cancelled = await a2a(http, "monitor", "CancelTask", id=task["id"])
    assert cancelled["status"]["state"] == "TASK_STATE_CANCELED"


async def test_an_a2a_stream_ends_at_a_childs_question(site, monkeypatch):
    monkeypatch.setattr(handler, "_CHILDREN_POLL", 0.01)
    http = await site.http("user")
    last = (await a2a(http, "parent", "SendStreamingMessage", message=message("naming")))["statusUpdate"]
    assert last["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
    task = (await a2a(http, "parent", "SendMessage", message=message("Ann", taskId=last["taskId"])))["task"]
    assert task["artifacts"][0]["parts"] == [{"text": "The child said: hi, Ann"}]


async def test_mcp_follows_successors_and_passes_a_childs_question_on(site):
    async with Client(Offer(site.rt, None, str).server(lambda _: Caller("mcp"))) as client:

        async def report(tool, **arguments):
            return (await client.call_tool(tool, arguments)).structured_content

        assert (await report("grow", text="a"))["output"] == "a!!"
        assert (await report("monitor", text="go"))["status"] == "waiting"
        [asked] = (await report("parent", job="naming"))["questions"]
        answered = await report("sennit_answer", question_id=asked["id"], answer="Ann")
        assert answered["output"] == "The child said: hi, Ann"
