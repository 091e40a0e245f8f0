"""A request that a client sends again by itself starts no second run."""

import json

import httpx2
import openai
import pytest

from sennit import Runtime, ask, deps, effect, flow, ops
from sennit.client import Client, ServerError, connection
from sennit.server import create_app
from tests.server.site import listening


@effect
async def pay(text: str) -> str:
    deps(list).append(text)
    return "paid"


@flow
async def pay_and_ask(text: str) -> str:
    await pay(text)
    return await ask("Anything else?")


@flow
async def echo(text: str) -> str:
    return text


class LosesAReply(httpx2.ASGITransport):
    """The server carries out the first request, and its reply never arrives."""

    has_lost = False

    async def handle_async_request(self, request):
        response = await super().handle_async_request(request)
        if not self.has_lost:
            self.has_lost = True
            raise httpx2.ReadError("connection reset")
        return response


@pytest.fixture
async def rt(store):
    async with Runtime(store, [pay, pay_and_ask, echo], deps=[]) as rt:
        yield rt


@pytest.fixture
async def say(rt, monkeypatch):
    monkeypatch.setattr(openai.AsyncOpenAI, "_calculate_retry_timeout", lambda *_, **__: 0)
    key, _ = await ops.create_key(rt, roles=["user"])
    http = httpx2.AsyncClient(transport=LosesAReply(create_app(rt)))
    async with openai.AsyncOpenAI(base_url="http://localhost/v1", api_key=key, http_client=http) as client:

        async def say(model, text="order 7", **more):
            messages = [{"role": "user", "content": text}]
            reply = await client.chat.completions.create(model=model, messages=messages, **more)
            return reply.choices[0].message.content

        yield say


async def test_a_retry_by_openais_client_joins_the_unfinished_run(rt, say):
    assert await say("pay_and_ask") == "Anything else?"
    assert rt.deps == ["order 7"]


async def test_a_retry_is_refused_once_the_run_has_made_effects_and_ended(rt, say):
    with pytest.raises(openai.ConflictError, match="Idempotency-Key") as refused:
        await say("pay")
    [run] = await rt.runs()
    assert run.id in str(refused.value)
    assert rt.deps == ["order 7"]


async def test_a_retry_of_a_run_without_effects_is_answered(say):
    assert await say("echo") == "order 7"


async def test_other_requests_are_not_taken_for_retries(rt, say):
    retry = {"x-stainless-retry-count": "1"}
    await say("echo")
    await say("pay")
    await say("pay")
    await say("pay", "order 8", extra_headers=retry)
    await say("pay", user="li", extra_headers=retry)
    await say("pay", metadata={"thread": "c17"}, extra_headers=retry)
    assert len(rt.deps) == 5


async def test_the_client_asks_again_for_a_start_whose_reply_was_lost(rt, monkeypatch):
    monkeypatch.setattr(connection, "PAUSES", (0,))
    key, _ = await ops.create_key(rt, roles=["user"])
    transport = LosesAReply(create_app(rt))
    async with Client("http://localhost", key) as client:
        monkeypatch.setattr(client._server._http, "_transport_for_url", lambda _: transport)
        assert (await client.run("pay", "order 7")).output == "paid"
    assert rt.deps == ["order 7"]


async def test_a_start_that_is_given_up_names_its_id(monkeypatch):
    monkeypatch.setattr(connection, "PAUSES", (0, 0))
    ids = []
    with listening(lambda body: ids.append(json.loads(body)["id"]) or (502, b"")) as address:
        async with Client(address, "key") as client:
            with pytest.raises(ServerError) as error:
                await client.start("pay", "order 7")
    assert ids == [ids[0]] * 3
    assert f"id={ids[0]!r}" in str(error.value)
