"""In every dialect, a request has the address, the headers and the schemas that were meant for it."""

import json

import pytest

from sennit import LLM
from sennit.errors import ContextOverflow, ModelError
from sennit.models import Message, ToolSpec
from tests.mock_provider import MockProvider, Raw
from tests.models.llm_kit import KEY, ask, llm
from tests.models.test_llm_formats import CLAUDE, GEMINI, GPT

CHAT = "openai-chat:mock"
REFUSAL = Raw({"error": {"message": "No."}}, 400)


async def failure(model, **options):
    with pytest.raises(ModelError) as caught:
        await ask(model, **options)
    return caught.value


@pytest.fixture
def openai_variables(monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer for-openai\nX-Team: for-openai")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-for-openai")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project-for-openai")


@pytest.mark.parametrize("name", [CHAT, "deepseek:deepseek-flash", "azure:gpt-4.1", "azure:gpt-5.4"])
async def test_openais_headers_in_the_environment_go_to_no_other_server(name, openai_variables):
    with MockProvider(REFUSAL) as server:
        await failure(llm(server, name))
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert "for-openai" not in str(server.headers)


@pytest.mark.parametrize("name", [CHAT, GPT])
async def test_openais_headers_in_the_environment_go_where_its_key_does(name, openai_variables, monkeypatch):
    with MockProvider(REFUSAL) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        await failure(LLM(name, api_key=KEY))
    assert server.headers[0]["x-team"] == "for-openai"
    assert server.headers[0]["openai-organization"] == "org-for-openai"


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        (CHAT, "/v1/", "/v1/chat/completions?"),
        ("vllm:mock", "", "/v1/chat/completions?"),
        ("azure:gpt-4.1", "/openai/v1", "/openai/v1/chat/completions?"),
        (GPT, "/v1", "/v1/responses?"),
        (CLAUDE, "/v1", "/v1/messages?"),
        (GEMINI, "", "/v1beta/models/gemini-3-flash-preview:streamGenerateContent?alt=sse&"),
    ],
)
async def test_a_query_in_the_address_stays_a_query(name, given, expected):
    with MockProvider(REFUSAL) as server:
        await failure(LLM(name, base_url=f"{server.origin}{given}?team=a%20b/", api_key=KEY))
    assert server.paths == [f"{expected}team=a%20b/"]


async def test_ollama_is_asked_for_its_window_with_the_query_of_the_address():
    with MockProvider() as server, pytest.raises(ContextOverflow):
        server.pages["/api/ps?team=desk"] = {"models": [{"name": "qwen3", "context_length": 4096}]}
        model = LLM("ollama:qwen3", base_url=f"{server.origin}?team=desk")
        await ask(model, *[Message("user", "word " * 4000)] * 2)


async def test_an_error_does_not_repeat_the_query_of_the_address():
    with MockProvider(lambda _: Raw(f"Cannot POST {server.paths[0]}", 404)) as server:
        error = await failure(LLM(CHAT, base_url=f"{server.url}?code=s3cret"))
    assert "Cannot POST /v1/chat/completions?[hidden]" in str(error)


@pytest.mark.parametrize("name", [CHAT, GPT, CLAUDE, GEMINI])
async def test_a_throttle_whose_body_breaks_off_is_still_a_throttle(name):
    with MockProvider(Raw('{"error":', 429, {"Content-Length": 99, "Retry-After": "7"})) as server:
        error = await failure(llm(server, name))
    assert (error.throttled, error.retry_after, error.billed) == (True, 7, False)


@pytest.mark.parametrize("is_tool", [True, False])
async def test_schemas_that_are_equal_only_to_python_are_each_sent_as_they_are(is_tool):
    text = {"type": "string"}
    each = [{"a": {"const": 1}, "b": text}, {"a": {"const": True}, "b": text}, {"b": text, "a": {"const": 1}}]
    with MockProvider(lambda _: "{}") as server:
        model = llm(server, "azure:gpt-4.1")
        for properties in each:
            schema = {"type": "object", "properties": properties}
            await ask(model, **{"tools": (ToolSpec("t", "", schema),)} if is_tool else {"output": schema})
            assert json.dumps(properties) in json.dumps(server.requests[-1])
