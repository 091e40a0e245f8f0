"""What a `user` key can and cannot reach, on each protocol."""

import json
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Annotated, TypedDict
from uuid import uuid4

import httpx2
import mcp
import pytest
from pydantic import BaseModel

from sennit import END, START, Agent, Caller, Graph, Keep, Private, Runtime, ask, effect, flow, ops
from sennit.agents import Memory
from sennit.client import Client
from sennit.errors import GraphError, UsageError
from sennit.graph import user_fields
from sennit.interop.mcp.offer import Offer
from sennit.models import Rules, ToolCall
from sennit.server import create_app


class Account(BaseModel):
    limit: Annotated[int, Private("staff")] = 0


class Order(BaseModel):
    request: str
    approved: bool = False
    credit: Annotated[int, Private("staff"), Keep] = 0


def graph_of(state, name, **options):
    graph = Graph(state, name, **options).add_node("serve", lambda _: {})
    return graph.add_edge(START, "serve").add_edge("serve", END)


def remember_or_repeat(messages):
    if messages[-1].role == "user" and messages[-1].content.startswith("Remember"):
        return ToolCall.of("save_memory", text=messages[-1].content)
    return " | ".join(message.content for message in messages)


@flow
async def confirm(text: str) -> str:
    return f"{text}: {await ask('Sure?')}"


@effect(approve=True)
async def refund(text: str) -> str:
    raise ConnectionError("reset after sending")


shop = graph_of(Order, "shop")
paused = graph_of(Order, "paused").pause_before("serve")
clerk = Agent("clerk", model=Rules(remember_or_repeat), memory=Memory())


class Server:
    def __init__(self, rt, stack):
        self.rt, self._app, self._stack = rt, create_app(rt), stack

    async def client(self, role="user", **key):
        return await self._holding((await ops.create_key(self.rt, roles=[role], **key))[0])

    async def local_link(self):
        authenticator = self._app.state.service.authenticator
        return await self._holding(authenticator.redeem(authenticator.new_link()))

    async def _holding(self, token):
        headers = {"Authorization": f"Bearer {token}", "A2A-Version": "1.0"}
        transport = httpx2.ASGITransport(self._app)
        client = httpx2.AsyncClient(transport=transport, base_url="http://localhost/v1", headers=headers)
        return await self._stack.enter_async_context(client)


@pytest.fixture
async def server(store):
    async with Runtime(store, [shop, paused, clerk, confirm, refund]) as rt, AsyncExitStack() as stack:
        yield Server(rt, stack)


def as_text(input):
    return input if isinstance(input, str) else json.dumps(input)


def by_runs(http, name, input, thread=None, **more):
    return http.post("runs?wait=20", json={"runnable": name, "input": input, "thread": thread, **more})


def by_chat(http, name, input, thread=None, headers=None, **more):
    body = {"model": name, "messages": [{"role": "user", "content": as_text(input)}], **more}
    return http.post("chat/completions", json=body | {"metadata": {"thread": thread or ""}}, headers=headers)


def by_agui(http, name, input, thread=None):
    messages = [{"id": "m1", "role": "user", "content": as_text(input)}]
    body = {"threadId": thread or uuid4().hex, "runId": "1", "messages": messages}
    return http.post(f"agui/{name}", json=body)


def by_a2a(http, name, input, thread=None):
    part = {"text": input} if isinstance(input, str) else {"data": input}
    message = {"messageId": "m1", "role": "ROLE_USER", "parts": [part], "contextId": thread or ""}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    return http.post(f"a2a/{name}", json=body)


on_each_protocol = pytest.mark.parametrize("send", [by_runs, by_chat, by_agui, by_a2a])


@on_each_protocol
async def test_a_user_cannot_reach_a_thread_that_trusted_code_began(server, send):
    await server.rt.run(clerk, "passport E1234567", thread="c17")
    response = await send(await server.client(), "clerk", "what did I say?", "c17")
    assert (response.status_code, len(await server.rt.runs())) == (403, 1)


@on_each_protocol
async def test_two_tenants_can_send_the_very_same_request(server, send):
    for tenant in ("acme", "globex"):
        response = await send(await server.client(tenant=tenant, user="li"), "confirm", "hi", "c17")
        assert "Sure?" in response.text
        assert "u001f" not in response.text
    assert [run.tenant for run in await server.rt.runs()] == ["globex", "acme"]


async def test_each_tenant_reads_and_steers_its_own_run_of_an_id(server):
    clients = {name: await server.client("operator", tenant=name) for name in ("acme", "globex")}
    for name, http in clients.items():
        assert (await by_runs(http, "confirm", name, id="order-1")).json()["id"] == "order-1"
    [question] = (await clients["acme"].get("questions")).json()["items"]
    await clients["acme"].post(f"questions/{question['id']}/answer", json={"value": "yes"})
    assert (await clients["globex"].post("runs/order-1/cancel")).json()["status"] == "cancelled"
    assert (await clients["acme"].get("runs/order-1?wait=20")).json()["output"] == "acme: yes"
    assert (await clients["acme"].get("runs/order-1?tenant=globex")).status_code == 403


async def test_the_local_link_names_the_tenant_of_an_id_that_several_have(server):
    for tenant in ("acme", "globex"):
        await server.rt.run(shop, {"request": tenant}, id="order-1", caller=Caller("li", tenant))
    http = await server.local_link()
    assert "Several tenants" in (await http.get("runs/order-1")).json()["error"]["message"]
    for route in ("", "/records", "/events", "/state", "/writes"):
        text = (await http.get(f"runs/order-1{route}", params={"tenant": "globex", "field": "request"})).text
        assert ("globex" in text, "acme" in text) == (True, False), route
    first = (await http.get("runs", params={"limit": 1})).json()
    second = (await http.get("runs", params={"limit": 1, "after": first["next"]})).json()
    assert [page["items"][0]["tenant"] for page in (first, second)] == ["globex", "acme"]


@on_each_protocol
async def test_a_user_sets_no_field_of_a_graph_that_has_a_default(server, send):
    http = await server.client()
    for forged in ({"credit": 10**6}, {"approved": True}, {"=credit": 1}):
        assert "not among its `inputs`" in (await send(http, "shop", {"request": "hi"} | forged)).text
    assert await server.rt.runs() == []
    await send(http, "shop", {"request": "hi"})
    assert [run.status for run in await server.rt.runs()] == ["done"]


async def test_an_operator_sets_any_field_and_each_caller_is_shown_what_it_may_set(server):
    user, operator = await server.client(), await server.client("operator")
    assert (await by_runs(operator, "shop", {"request": "hi", "approved": True})).json()["output"]["approved"]
    schemas = [(await http.get("runnables")).json()[0]["input_schema"] for http in (user, operator)]
    assert [list(schema["properties"]) for schema in schemas] == [["request"], list(Order.model_fields)]
    assert "credit" not in (await user.get("a2a/shop/.well-known/agent-card.json")).text


async def test_an_mcp_client_sets_only_what_a_user_may(server):
    async with mcp.Client(Offer(server.rt, None, str).server(lambda _: Caller("mcp"))) as client:
        assert list((await client.list_tools()).tools[0].input_schema["properties"]) == ["request"]
        assert (await client.call_tool("shop", {"request": "hi", "credit": 5})).is_error
        assert (await client.call_tool("shop", {"request": "hi"})).structured_content["status"] == "done"


def test_a_field_with_no_default_is_no_input_if_it_is_kept_or_holds_anything_private():
    @dataclass
    class State:
        text: str
        tier: Annotated[str, Keep]
        score: Annotated[int, Private("staff")]
        account: Account

    assert user_fields(graph_of(State, "plain")).names == ["text"]
    assert user_fields(graph_of(State, "declared", inputs=["text", "tier"])).names == ["text", "tier"]


def test_serving_a_graph_on_a_typed_dict_asks_for_its_inputs():
    class State(TypedDict):
        text: str

    rt = Runtime(":memory:", [graph_of(State, "loose"), graph_of(State, "declared", inputs=["text"])])
    for serve in (create_app, lambda rt: Offer(rt, None, str)):
        with pytest.raises(GraphError, match=r"'loose'.*Graph\(State, inputs=\[...\]\)"):
            serve(rt)
    assert list(create_app(rt, expose=["declared"]).state.service.exposed) == ["declared"]


async def test_at_a_pause_a_user_edits_no_private_or_kept_field(server):
    http = await server.client()
    [question] = (await by_runs(http, "paused", {"request": "hi"})).json()["questions"]
    answer = f"questions/{question['id']}/answer"
    assert (await http.post(answer, json={"value": {"credit": 10**6}})).status_code == 422
    assert (await http.post(answer, json={"value": {"request": "bye"}})).status_code == 200


@pytest.mark.parametrize("role", ["user", "operator"])
async def test_the_people_behind_one_key_have_their_own_memory_and_threads(server, role):
    http = await server.client(role)
    await by_chat(http, "clerk", "Remember: Li has diabetes", "c17", user="li")
    assert "diabetes" in (await by_chat(http, "clerk", "hello", user="li")).text
    assert "diabetes" not in (await by_chat(http, "clerk", "hello", user="wu")).text
    assert "diabetes" not in (await by_chat(http, "clerk", "hello")).text
    assert (await by_chat(http, "clerk", "hello", "c17", user="wu")).status_code == 403


async def test_the_user_field_passes_for_nobody_behind_another_key(server):
    await by_chat(await server.client(user="li"), "clerk", "Remember: Li has diabetes")
    await by_chat(await server.client(user="web"), "clerk", "Remember: Li has diabetes", user="li")
    other = await server.client(user="w")
    for name in ("li", "web#user=li", "eb#user=li", "li\n", "l" * 300):
        response = await by_chat(other, "clerk", "hello", user=name)
        assert (response.status_code, "diabetes" in response.text) == (200, False)
    with pytest.raises(UsageError, match="Give another name"):
        await ops.create_key(server.rt, user="web#user=li")


async def test_an_idempotency_key_is_each_persons_own(server):
    http, headers = await server.client(), {"Idempotency-Key": "1"}
    ids = [(await by_chat(http, "clerk", "hi", None, headers, user=who)).json()["id"] for who in "aab"]
    assert ids[0] == ids[1] != ids[2]


async def test_a_key_still_lists_and_answers_the_runs_of_the_people_behind_it(server):
    http, other = await server.client(user="web"), await server.client(user="we")
    run_id = (await by_chat(http, "confirm", "hi", user="li")).json()["id"]
    assert [run["id"] for run in (await http.get("runs")).json()["items"]] == [run_id]
    assert (await other.get("runs")).json()["items"] == (await other.get("questions")).json()["items"] == []
    [question] = (await http.get("questions")).json()["items"]
    await http.post(f"questions/{question['id']}/answer", json={"value": "yes"})
    assert (await http.get(f"runs/{run_id}?wait=20")).json()["output"] == "hi: yes"


@on_each_protocol
async def test_a_user_is_not_shown_the_doubt_over_their_own_refund(server, send):
    rt, http = server.rt, await server.client()
    await send(http, "refund", "640", "c17")
    [approval] = await rt.questions()
    await rt.answer(approval.id, True)
    await rt.wait(approval.run_id)
    await rt.resume(approval.run_id)
    [doubt] = (await rt.wait(approval.run_id)).questions
    assert doubt.kind == "in_doubt"
    refused = await http.post(f"questions/{doubt.id}/answer", json={"value": {"happened": False}})
    assert refused.status_code == 403
    shown = [await http.get("questions"), await http.get(f"runs/{doubt.run_id}")]
    shown += [await send(http, "refund", "640", "c17")] if send in (by_agui, by_a2a) else []
    assert not any(doubt.id in response.text for response in shown)


async def test_a_questions_outcome_names_who_answered_before_and_after_the_run_reads_it(store):
    @effect(approve=True)
    async def pay(amount: int) -> None: ...

    async with Runtime(store, [pay], worker="awaited") as rt, AsyncExitStack() as stack:
        http = await Server(rt, stack).client("operator", user="olga")
        [question] = (await rt.run(pay, 640)).questions
        path = f"questions/{question.id}"
        assert (await http.get(path)).json()["outcome"]["state"] == "open"
        await http.post(f"questions/{question.id}/answer", json={"value": {"approved": False, "reason": "x"}})
        before = (await http.get(path)).json()["outcome"]
        await rt.wait(question.run_id)
        expected = {"state": "answered", "by": "olga", "value": {"approved": False}}
        assert before == (await http.get(path)).json()["outcome"] == expected


async def test_an_operator_without_the_role_reads_a_question_only_once_it_is_closed(store):
    @flow
    async def review() -> str:
        return await ask("Sure?", to="finance")

    async with Runtime(store, [review]) as rt, AsyncExitStack() as stack:
        http = await Server(rt, stack).client("operator")
        [question] = (await rt.run(review)).questions
        assert (await http.get(f"questions/{question.id}")).status_code == 403
        await rt.answer(question.id, "a private reason", by="fay")
        outcome = (await http.get(f"questions/{question.id}")).json()["outcome"]
        assert outcome == {"state": "answered", "by": "fay", "value": None}


async def test_a_cancelled_run_names_its_effects_in_doubt_and_shows_operators_their_arguments(server):
    rt, user, operator = server.rt, await server.client(), await server.client("operator")
    run = (await by_runs(user, "refund", "640")).json()
    await rt.answer(run["questions"][0]["id"], True)
    await rt.wait(run["id"])
    [named] = (await user.post(f"runs/{run['id']}/cancel")).json()["in_doubt"]
    [whole] = (await operator.get(f"runs/{run['id']}")).json()["in_doubt"]
    assert (named["name"], named["value"], whole["value"]) == ("refund", None, {"text": "640"})


async def test_the_client_sends_only_the_fields_of_a_state_that_were_given(server):
    @dataclass
    class Plain:
        request: str
        approved: bool = False

    async with Client("http://localhost", "") as client:
        await client._server._http.aclose()
        client._server._http = await server.client()
        for state in (Order(request="hi"), Plain("hi")):
            assert (await client.run("shop", state)).input == {"request": "hi"}
