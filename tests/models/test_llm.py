"""Naming a model, its keys and prices, its failures, and its use from many event loops."""

import asyncio
import subprocess
import sys
import threading
import traceback
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from sennit.errors import MissingExtra, ModelError, UsageError
from sennit.models.base import Price
from sennit.models.llm import LLM
from sennit.models.providers import PROVIDERS
from tests.mock_provider import MockProvider, Raw, chunk, events
from tests.models.llm_kit import KEY, ask, llm


@pytest.fixture(autouse=True)
def no_provider_variables(monkeypatch):
    for provider in PROVIDERS.values():
        for variable in filter(None, (provider.url_variable, *provider.key_variables)):
            monkeypatch.delenv(variable, raising=False)


@pytest.mark.parametrize(
    ("name", "options", "fix"),
    [
        ("deepsek:deepseek-flash", {}, "Did you mean 'deepseek'"),
        ("google:gemini-2.5-pro", {}, "Did you mean 'gemini'"),
        ("gpt-4o", {}, "needs a provider and a model"),
        ("ollama:qwen3", {"base_url": "localhost:11434"}, "base_url is not a web address"),
        (
            "azure:mine",
            {"base_url": "http://localhost/openai/deployments/mine"},
            "only the resource's address",
        ),
        ("ollama:qwen3", {"max_tokens": 0}, "max_tokens=0"),
        ("ollama:qwen3", {"timeout": -1}, "timeout=-1"),
        ("ollama:qwen3", {"price": 2.0}, "must be like Price"),
        ("ollama:qwen3", {"output_mode": "tools"}, "Did you mean 'tool'"),
        ("ollama:qwen3", {"settings": {"max_retries": 5}}, "Pass attempts="),
    ],
)
def test_a_mistake_is_named_with_its_fix(name, options, fix):
    with pytest.raises(UsageError, match=fix):
        LLM(name, **options)


async def test_a_missing_key_or_address_names_its_variable():
    with MockProvider() as server, pytest.raises(UsageError, match="Set DEEPSEEK_API_KEY"):
        await ask(llm(server, "deepseek:deepseek-flash", api_key=None))
    with pytest.raises(UsageError, match="Set AZURE_OPENAI_ENDPOINT"):
        await ask(LLM("azure:gpt-4o"))


async def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sennit.models.adapter", None)
    with MockProvider() as server, pytest.raises(MissingExtra, match="the 'llm' extra"):
        await ask(llm(server))


async def test_the_environment_s_key_goes_only_to_the_environment_s_server(monkeypatch):
    with MockProvider(lambda _: "Hi") as server:
        monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OLLAMA_BASE_URL", server.origin)
        for model in (
            LLM("openai-chat:mock"),
            LLM("openai-chat:mock", base_url=server.url),
            LLM("ollama:mock"),
        ):
            await ask(model)
    assert [KEY in headers["authorization"] for headers in server.headers] == [True, False, False]
    assert set(server.paths) == {"/v1/chat/completions"}


async def test_a_local_server_is_not_reached_through_a_proxy(monkeypatch):
    with MockProvider() as proxy, MockProvider("Hi") as server:
        for variable in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("http_proxy", proxy.origin)
        await ask(llm(server))
    assert not proxy.requests


async def test_the_key_shows_nowhere_even_when_the_server_echoes_it():
    with MockProvider(Raw({"error": {"message": f"Bad key {KEY}"}}, 401)) as server:
        model = llm(server)
        with pytest.raises(ModelError, match="Check the key") as caught:
            await ask(model)
    assert KEY not in f"{model!r} {vars(model)} {traceback.format_exception(caught.value)}"
    assert caught.value.__context__ is None


@pytest.mark.parametrize("status", [400, 401, 403, 404, 408, 409, 422, 429, 500, 503, 529])
async def test_only_passing_failures_are_retryable_and_none_is_retried_here(status):
    with (
        MockProvider(Raw("Nope", status)) as server,
        pytest.raises(ModelError, match=f"{status}: Nope") as caught,
    ):
        await ask(llm(server))
    assert caught.value.retryable == (status in (408, 409, 429, 500, 503, 529))
    assert not caught.value.billed and len(server.requests) == 1


async def test_a_redirect_is_neither_followed_nor_retryable():
    moved = Raw("", 307, {"Location": "/elsewhere"})
    with MockProvider(moved) as server, pytest.raises(ModelError, match="redirect") as caught:
        await ask(llm(server))
    assert not caught.value.retryable and len(server.requests) == 1


async def test_an_empty_account_is_not_retryable():
    empty = Raw(
        {"error": {"message": "No credit", "type": "insufficient_quota", "code": "insufficient_quota"}}, 429
    )
    with MockProvider(empty) as server, pytest.raises(ModelError, match="balance") as caught:
        await ask(llm(server))
    assert not caught.value.retryable


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After-Ms": "1500"}, 1.5),
        ({"Retry-After": "soon"}, None),
        ({"Retry-After": "inf"}, None),
    ],
)
async def test_retry_after_is_read_in_seconds(headers, seconds):
    with MockProvider(Raw("", 429, headers)) as server, pytest.raises(ModelError) as caught:
        await ask(llm(server))
    assert caught.value.retry_after == seconds


async def test_retry_after_is_read_as_a_date():
    date = format_datetime(datetime.now(UTC) + timedelta(days=10), usegmt=True)
    with MockProvider(Raw("", 503, {"Retry-After": date})) as server, pytest.raises(ModelError) as caught:
        await ask(llm(server))
    assert round(caught.value.retry_after / 86_400) == 10


@pytest.mark.parametrize(
    "reply",
    [
        events(chunk(content="Once")),
        Raw(events(chunk(content="Once")).body, headers={"Content-Length": 9999}),
        events(chunk(content="Once"), {"error": {"message": "Overloaded"}}),
        events(chunk(content="Once"), '{"choices": [{"del'),
        events(chunk(content="Once"), chunk("abort")),
        events(chunk(content="Once"), chunk("insufficient_system_resource")),
        events({"choices": "none"}),
        events("[1]"),
        Raw(""),
        Raw("<html>Sign in</html>"),
        Raw({"status": "ok"}),
    ],
)
async def test_a_cut_or_garbled_stream_is_a_billed_failure(reply):
    with MockProvider(reply) as server, pytest.raises(ModelError) as caught:
        await ask(llm(server))
    assert caught.value.retryable and caught.value.billed


async def test_a_server_that_is_down_is_named():
    with MockProvider() as server:
        model = llm(server)
    with pytest.raises(ModelError, match=r"at 127\.0\.0\.1:\d+ gave no answer") as caught:
        await ask(model)
    assert caught.value.retryable and not caught.value.billed


async def test_a_silent_server_times_out_and_may_have_charged():
    released = threading.Event()
    with MockProvider(lambda _: released.wait() and "Late") as server:
        with pytest.raises(ModelError, match="timed out") as caught:
            await ask(llm(server, timeout=0.2))
        released.set()
    assert caught.value.retryable and caught.value.billed


async def test_an_error_in_the_listener_is_not_blamed_on_the_provider():
    with MockProvider("Hi") as server, pytest.raises(ZeroDivisionError):
        await ask(llm(server), emit=lambda _: 1 / 0)


async def test_a_misspelt_setting_is_refused_before_any_request():
    with MockProvider() as server, pytest.raises(UsageError, match="Did you mean 'top_p'"):
        await ask(llm(server, settings={"topp": 0.5}))
    assert not server.requests


async def test_settings_are_not_shared():
    settings = {"extra_body": {"top_k": 5}}
    with MockProvider(lambda _: "Hi") as server:
        cold, warm = (
            llm(server, temperature=0, settings=settings),
            llm(server, temperature=1, settings=settings),
        )
        settings["extra_body"]["top_k"] = 99
        await asyncio.gather(ask(cold, max_tokens=1), ask(warm, max_tokens=2), ask(cold, max_tokens=3))
    sent = sorted((r["max_tokens"], r["temperature"], r["top_k"]) for r in server.requests)
    assert sent == [(1, 0, 5), (2, 1, 5), (3, 0, 5)]


def test_prices_count_cached_tokens():
    assert LLM("openai:gpt-4o", price=Price(1, 2, cached=0.5)).cost(1_000_000, 1_000_000, 500_000) == 2.75
    for name in "openai:gpt-4o", "openai-chat:gpt-4o", "anthropic:claude-sonnet-4-5", "gemini:gemini-2.5-pro":
        assert 0 < LLM(name).cost(1000, 100, 900) < LLM(name).cost(1000, 100)


@pytest.mark.parametrize(
    "option", [{"price": Price(1, 2)}, {"max_tokens": 9}, {"context_window": 9}, {"output_mode": "tool"}]
)
def test_only_a_plain_model_can_be_made_again_from_its_name(option):
    assert (LLM("openai:gpt-4o").spec, LLM("openai:gpt-4o", **option).spec) == ("openai:gpt-4o", None)


def test_an_unknown_price_is_none_and_ollama_is_free():
    assert LLM("openai:no-such-model").cost(10, 10) is None
    assert LLM("qwen:qwen-plus").cost(10, 10) is None
    assert LLM("openai-chat:gpt-4o", base_url="http://localhost:1/v1").cost(10, 10) is None
    assert LLM("ollama:qwen3").cost(10, 10) == 0


FRESH_PROCESS = """
import asyncio, gc, sys
from concurrent.futures import ThreadPoolExecutor
from sennit.models.llm import LLM
from sennit.models.messages import Message, Request

reached = set()
sys.addaudithook(lambda event, args: event == "socket.connect" and reached.add(args[1][:2]))
model = LLM("openai-chat:mock", base_url=sys.argv[1])
assert not {"pydantic_ai", "openai", "genai_prices"} & sys.modules.keys()

def once(_=None):
    return asyncio.run(model.complete(Request((Message("user", "Hi"),)), len)).message.content

with ThreadPoolExecutor(4) as pool:
    print(*pool.map(once, range(4)), once(), once())
model.cost(1, 1)
gc.collect()
print(*(f"http://{host}:{port}" for host, port in reached))
"""


@pytest.mark.slow
def test_one_llm_serves_many_loops_quietly_and_connects_only_where_it_was_told():
    with MockProvider(lambda _: "Hi") as server:
        command = [sys.executable, "-W", "error::ResourceWarning", "-c", FRESH_PROCESS, server.url]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stderr, done.stdout.splitlines()) == ("", ["Hi Hi Hi Hi Hi Hi", server.origin])
