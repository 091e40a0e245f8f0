"""Calls share a connection, and one that the server has closed costs no attempt."""

import asyncio
import copy
import gc
import gzip
import pickle
import re
import warnings
import weakref
from contextlib import asynccontextmanager

import pytest

import sennit
from sennit import Runtime, flow
from sennit.core.scope import current_scope
from sennit.errors import ModelError
from sennit.models.llm import LLM
from sennit.models.messages import Message
from tests.mock_provider import MockProvider, chunk, events
from tests.models.llm_kit import HELLO, KEY, ask, llm
from tests.models.test_llm_formats import CLAUDE, GEMINI, GPT, saying

CHAT = "openai-chat:mock"
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
HEAD += b"set-cookie: who=ann\r\ntransfer-encoding: chunked\r\n\r\n"


class Server:
    """A server that keeps connections open, and sends a byte or a whole body at a time."""

    def __init__(self, name, text="Hi", *, drops=(), piece=10_000, ends=True, stalls=False):
        stream = [chunk(content=text), chunk("stop"), "[DONE]"] if name == CHAT else saying(name, text)
        self.body, self.drops, self.piece, self.ends = events(*stream).body.encode(), drops, piece, ends
        self.connections, self.requests, self.head = [], [], HEAD
        self.stalls, self.hung_up = stalls, asyncio.Event()

    async def talk(self, reader, writer):
        self.connections.append(writer)
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                self.requests.append(head.lower())
                if len(self.requests) in self.drops:
                    return
                writer.write(self.head)
                for start in range(0, len(self.body), self.piece):
                    part = self.body[start : start + self.piece]
                    writer.write(b"%x\r\n%s\r\n" % (len(part), part))
                    await asyncio.sleep(0)
                if self.stalls:
                    await reader.read()
                if self.stalls or not self.ends:
                    return
                # The end of the body comes after the client has seen [DONE].
                await asyncio.sleep(0.002)
                writer.write(b"0\r\n\r\n")
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            self.hung_up.set()
            writer.close()

    @asynccontextmanager
    async def running(self):
        listener = await asyncio.start_server(self.talk, "127.0.0.1", 0)
        self.origin = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        self.url = f"{self.origin}/v1"
        try:
            yield self
        finally:
            listener.close()
            for writer in self.connections:
                writer.close()


@pytest.mark.parametrize("name", [CHAT, GPT, CLAUDE, GEMINI])
async def test_calls_of_several_models_share_one_connection_and_no_cookie(name):
    async with Server(name).running() as server:
        for model in (llm(server, name), llm(server, name, api_key="another-key")):
            assert [(await ask(model)).text for _ in range(3)] == ["Hi"] * 3
    assert len(server.connections) == 1
    assert [b"another-key" in head for head in server.requests] == [False] * 3 + [True] * 3
    assert not any(b"cookie" in head for head in server.requests)


@pytest.mark.parametrize("name", [CHAT, GPT, CLAUDE, GEMINI])
async def test_characters_that_are_split_between_reads_arrive_whole(name):
    async with Server(name, "茶 🍵", piece=1).running() as server:
        assert (await ask(llm(server, name))).text == "茶 🍵"


async def test_an_idle_connection_that_the_server_has_closed_is_replaced():
    async with Server(CHAT).running() as server:
        await ask(model := llm(server))
        server.connections[0].close()
        assert (await ask(model)).text == "Hi"


async def test_a_request_that_meets_a_closing_connection_is_sent_once_more():
    async with Server(CHAT, drops=[2]).running() as server:
        assert [(await ask(llm(server))).text for _ in range(2)] == ["Hi", "Hi"]
    assert (len(server.connections), len(server.requests)) == (2, 3)


async def test_a_request_that_the_server_always_drops_is_not_sent_on_every_idle_connection():
    async with Server(CHAT, drops=range(6, 99)).running() as server:
        await ask(model := llm(server))
        await asyncio.gather(*(ask(model) for _ in range(4)))
        with pytest.raises(ModelError) as raised:
            await ask(model)
    assert (len(server.requests), raised.value.billed) == (7, True)


async def test_a_request_that_a_new_connection_drops_is_not_sent_again_and_may_be_billed():
    async with Server(CHAT, drops=[1]).running() as server:
        with pytest.raises(ModelError) as raised:
            await ask(llm(server))
    assert (len(server.requests), raised.value.retryable, raised.value.billed) == (1, True, True)


async def test_a_whole_reply_counts_even_if_its_connection_breaks_right_after_it():
    async with Server(CHAT, ends=False).running() as server:
        assert (await ask(llm(server))).text == "Hi"


async def test_a_whole_reply_is_returned_even_if_the_server_never_ends_its_response():
    async with Server(CHAT, stalls=True).running() as server:
        assert (await ask(llm(server))).text == "Hi"
        await server.hung_up.wait()


async def test_the_error_for_a_response_that_is_not_http_shows_no_secret_part_of_the_address():
    async with Server(CHAT).running() as server:
        server.head, server.url = b"Welcome\r\n\r\n", f"{server.origin}/account-7/v1"
        with pytest.raises(ModelError, match="is not HTTP") as caught:
            await ask(llm(server))
    assert "account-7" not in str(caught.value)


async def test_a_cancelled_reply_closes_its_connection_and_leaves_nothing_for_the_next_call():
    async with Server(CHAT, "x" * 20, piece=1).running() as server:
        model = llm(server)
        asking = asyncio.create_task(ask(model, emit=lambda _: asking.cancel()))
        await asyncio.wait([asking])
        assert asking.cancelled() and (await ask(model)).text == "x" * 20
    assert len(server.connections) == 2


@pytest.mark.parametrize("name", [CHAT, GPT, CLAUDE, GEMINI])
async def test_a_reply_that_fails_half_way_closes_its_connection(name):
    def listen(text):
        raise KeyError("mine")

    async with Server(name, stalls=True).running() as server:
        with pytest.raises(KeyError) as raised:  # its traceback keeps the library's frames alive
            await ask(llm(server, name), emit=listen)
        await asyncio.wait_for(server.hung_up.wait(), 5)
    assert raised.value.args == ("mine",)


@pytest.mark.parametrize("name", [CHAT, GPT, CLAUDE, GEMINI])
async def test_a_reply_that_is_cancelled_half_way_closes_its_connection(name):
    async with Server(name, stalls=True).running() as server:
        asking = asyncio.create_task(ask(llm(server, name), emit=lambda _: asking.cancel()))
        await asyncio.wait([asking])
        await asyncio.wait_for(server.hung_up.wait(), 5)


async def test_an_open_connection_does_not_keep_the_run_that_made_it_in_memory():
    executions = weakref.WeakSet()

    @flow
    async def job(_: None) -> str:
        executions.add(current_scope("The test").execution)
        return await sennit.ask((await model([HELLO])).text)

    async with Server(CHAT).running() as server, Runtime(":memory:", [job]) as rt:
        model = llm(server, timeout=None)
        assert (await rt.run(job, None)).status == "waiting"
        async with asyncio.timeout(5):
            while gc.collect() >= 0 and executions:
                await asyncio.sleep(0.01)
        assert not server.hung_up.is_set()


@pytest.mark.filterwarnings("error::ResourceWarning:aiohttp")
async def test_a_large_prompt_is_sent_whole_and_with_no_warning():
    text = "tea " * 500_000
    with MockProvider("Hi") as server:
        assert (await ask(llm(server), Message("user", text))).text == "Hi"
    assert server.requests[0]["messages"][0]["content"] == text


def test_one_model_serves_one_event_loop_after_another_and_leaves_nothing_open():
    with MockProvider("One", "Two") as server, warnings.catch_warnings(record=True) as warned:
        gc.collect()
        warned.clear()
        warnings.simplefilter("always", ResourceWarning)
        model = llm(server)
        assert [asyncio.run(ask(model)).text for _ in range(2)] == ["One", "Two"]
        gc.collect()
    assert [each.message for each in warned if each.category is ResourceWarning] == []


async def test_a_key_that_changes_in_the_environment_is_used_by_the_next_call(monkeypatch):
    with MockProvider("One", "Two") as server:
        model = LLM("deepseek:deepseek-flash", base_url=server.url)
        for key in (KEY, "sk-rotated"):
            monkeypatch.setenv("DEEPSEEK_API_KEY", key)
            await ask(model)
    assert [headers["authorization"] for headers in server.headers] == [f"Bearer {KEY}", "Bearer sk-rotated"]


async def test_a_model_that_has_been_used_can_be_copied_and_pickled():
    with MockProvider(lambda _: "Hi") as server:
        await ask(model := llm(server))
        for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert (await ask(other)).text == "Hi"


async def test_a_proxy_in_the_environment_is_used_for_a_server_elsewhere(monkeypatch):
    with MockProvider("Hi") as proxy:
        for variable in "no_proxy", "NO_PROXY", "HTTP_PROXY", "all_proxy", "ALL_PROXY":
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("http_proxy", proxy.origin)
        assert (await ask(LLM(CHAT, base_url="http://models.invalid/v1"))).text == "Hi"
    assert proxy.paths == ["http://models.invalid/v1/chat/completions"]


async def test_a_compressed_stream_is_read():
    async with Server(CHAT, "茶").running() as server:
        server.head = HEAD.replace(b"set-cookie: who=ann", b"content-encoding: gzip")
        server.body = gzip.compress(server.body)
        assert (await ask(llm(server))).text == "茶"
