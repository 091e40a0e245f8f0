"""Sennit posts chat completions itself, and must ask and fail just as OpenAI's SDK would."""

from contextlib import contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace

import openai
import pytest
from pydantic import BaseModel, SecretStr

from sennit.errors import ModelError
from sennit.models import chat_completions
from tests.mock_provider import MockProvider, Raw, chunk, events
from tests.models.llm_kit import CITY, LOOKUP, ask, llm
from tests.models.test_llm_chat import CHAT_MODELS


class Routing(BaseModel):
    order: list[str]
    only: list[str] | None = None


SETTINGS = {
    "stop_sequences": ["END"],
    "seed": 7,
    "logit_bias": {"50256": -100},
    "thinking": False,
    "timeout": 5,
    "extra_headers": {"X-Team": "desk", "user-agent": "mine", "ACCEPT": "text/event-stream"},
    "extra_body": {
        "top_k": 3,
        "seed": 8,
        "note": "茶",
        "nothing": None,
        "provider": Routing(order=["a"]),
        "until": datetime(2030, 1, 1, tzinfo=UTC),
        "logit_bias": openai.omit,
    },
}
SET_BY_THE_CONNECTION = ("content-length", "connection", "accept-encoding")
FAILURES = [
    Raw({"error": {"message": "Slow down.", "code": "rate_limit_exceeded"}}, 429, {"Retry-After": "7"}),
    Raw({"error": {"message": "No credit.", "code": "insufficient_quota"}}, 429),
    Raw({"error": {"message": "Too much.", "code": "context_length_exceeded"}}, 400),
    Raw({"error": "No such model."}, 404),
    Raw({"detail": "Not found."}, 404),
    Raw('[{"error": {"message": "In a list."}}]', 400),
    Raw("<html>Bad gateway</html>", 502),
    Raw("", 503),
    events(chunk(content="Te"), {"error": {"message": "Overloaded.", "code": 529}}),
    events(chunk(content="Te"), {"error": {"message": "Busy.", "type": "rate_limit_error"}}),
    events(chunk(content="Te"), "{broken"),
    events("[DONE]"),
]


@contextmanager
def through_the_sdk():
    def sdk_route(client):
        client.max_retries = 0
        return SimpleNamespace(create=client.chat.completions.create)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chat_completions, "ChatCompletions", sdk_route)
        yield


def meant_for_the_server(headers):
    return {
        name: value
        for name, value in headers.items()
        if name not in SET_BY_THE_CONNECTION and not name.startswith("x-stainless")
    }


@pytest.mark.parametrize("name", [*CHAT_MODELS, "azure:gpt-4.1"])
async def test_the_request_is_the_one_that_the_sdk_sends(name, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    with MockProvider(lambda _: '{"name": "Oslo"}') as server:
        await ask(llm(server, name, settings=SETTINGS), tools=(LOOKUP,), output=CITY)
        with through_the_sdk():
            await ask(llm(server, name, settings=SETTINGS), tools=(LOOKUP,), output=CITY)
    ours, theirs = zip(server.paths, map(meant_for_the_server, server.headers), server.requests, strict=True)
    assert ours == theirs
    assert ["x-stainless-retry-count" in headers for headers in server.headers] == [False, True]


@pytest.mark.parametrize("value", [SecretStr("token"), float("nan"), b"bytes", {"a set"}])
async def test_a_value_that_is_not_json_is_refused_and_not_sent_as_something_else(value):
    with MockProvider("Hi") as server, pytest.raises(ModelError, match=r"cannot take this request.*JSON"):
        await ask(llm(server, settings={"extra_body": {"mine": value}}))
    assert server.requests == []


@pytest.mark.parametrize("response", FAILURES)
async def test_a_failure_is_the_one_that_the_sdk_gives(response):
    async def failure():
        with pytest.raises(ModelError) as caught:
            await ask(llm(server))
        return type(caught.value), str(caught.value), vars(caught.value)

    with MockProvider(lambda _: response) as server:
        ours = await failure()
        with through_the_sdk():
            assert ours == await failure()


async def test_lines_may_end_in_a_carriage_return_alone():
    stream = events(chunk(content="Tea "), chunk(content="time"), chunk("stop"), "[DONE]")
    with MockProvider(Raw(stream.body.replace("\n", "\r"), headers=stream.headers)) as server:
        assert (await ask(llm(server))).text == "Tea time"


async def test_a_byte_order_mark_does_not_hide_the_first_token():
    stream = events(chunk(content="Tea "), chunk(content="time"), chunk("stop"), "[DONE]")
    with MockProvider(Raw("\ufeff" + stream.body, headers=stream.headers)) as server:
        assert (await ask(llm(server))).text == "Tea time"


async def test_an_error_that_is_only_text_keeps_its_words_in_a_stream():
    stream = events(chunk(content="Te"), {"error": "The GPU is out of memory."})
    with MockProvider(stream) as server, pytest.raises(ModelError, match="out of memory"):
        await ask(llm(server))
