"""The OpenAI Responses, Anthropic and Gemini formats, and histories that move between providers."""

import json
import re
from dataclasses import replace

import pytest

from sennit.errors import ModelError
from sennit.models.llm import LLM
from sennit.models.messages import File, Message, ToolCall, ToolSpec
from tests.mock_provider import MockProvider, Raw, events
from tests.models.llm_kit import CITY, HELLO, KEY, LOOKUP, ask, llm, with_results

GPT, CLAUDE, GEMINI = "openai:gpt-6.1-sol", "anthropic:claude-sonnet-4-6", "gemini:gemini-3-flash-preview"


def responses(*items):
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt", "output": []}
    stream = [{"type": "response.created", "response": response | {"status": "in_progress"}}]
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {"message": {"content": []}, "reasoning": {"summary": []}, "function_call": {"arguments": ""}}
        stream.append({"type": "response.output_item.added", "item": item | empty[item["type"]], **place})
        for part in item.get("content", ()):
            stream.append(
                {"type": "response.output_text.delta", "content_index": 0, "delta": part["text"], **place}
            )
        for number, part in enumerate(item.get("summary", ())):
            stream.append(
                {
                    "type": "response.reasoning_summary_part.added",
                    "summary_index": number,
                    "part": part,
                    **place,
                }
            )
        if "arguments" in item:
            stream.append(
                {"type": "response.function_call_arguments.delta", "delta": item["arguments"], **place}
            )
        stream.append({"type": "response.output_item.done", "item": item, **place})
    usage = {"input_tokens": 10, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 4}}
    done = response | {"status": "completed", "output": items, "usage": usage}
    stream.append({"type": "response.completed", "response": done})
    return [event | {"sequence_number": number} for number, event in enumerate(stream)]


def anthropic(*blocks):
    usage = {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-6"}
    stream = [{"type": "message_start", "message": message | {"content": [], "usage": usage}}]
    for index, block in enumerate(blocks):
        streamed = [key for key in ("text", "thinking", "signature") if key in block]
        start = block | dict.fromkeys(streamed, "")
        deltas = [{"type": f"{key}_delta", key: block[key]} for key in streamed]
        if "input" in block:
            start["input"] = {}
            deltas.append({"type": "input_json_delta", "partial_json": json.dumps(block["input"])})
        stream.append({"type": "content_block_start", "index": index, "content_block": start})
        stream += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        stream.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}}
    return [*stream, end, {"type": "message_stop"}]


def gemini(*parts):
    usage = {"promptTokenCount": 10, "cachedContentTokenCount": 4, "candidatesTokenCount": 5}
    stream = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    end = {"content": {"role": "model", "parts": [{"text": ""}]}, "finishReason": "STOP"}
    return [*stream, {"candidates": [end], "usageMetadata": usage}]


def saying(name, text):
    if name.startswith("openai:"):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return responses({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
    return anthropic({"type": "text", "text": text}) if name == CLAUDE else gemini({"text": text})


SIGNED_BLOCKS = [
    {"type": "thinking", "thinking": "First the order.", "signature": "sig-one"},
    {"type": "redacted_thinking", "data": "sealed"},
    {"type": "text", "text": "Looking."},
    {"type": "thinking", "thinking": "Then the rest.", "signature": "sig-two"},
    {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {"id": 7}},
]


@pytest.mark.parametrize(
    ("name", "cap"), [(GPT, "max_output_tokens"), (CLAUDE, "max_tokens"), (GEMINI, "maxOutputTokens")]
)
async def test_text_streams_with_usage_under_the_requested_cap(name, cap):
    deltas = []
    with MockProvider(events(*saying(name, "你好"))) as server:
        reply = await ask(
            llm(server, name), Message("system", "Be brief."), HELLO, emit=deltas.append, max_tokens=77
        )
    assert (deltas, reply.message.content, reply.finish) == (["你好"], "你好", "stop")
    assert (reply.input_tokens, reply.cached_tokens, reply.output_tokens) == (10, 4, 5)
    sent = json.dumps(server.requests[0])
    assert f'"{cap}": 77' in sent and "Be brief." in sent and '"tool' not in sent


@pytest.mark.parametrize(("name", "missing"), [(GPT, 1), (CLAUDE, 2), (GEMINI, 1)])
async def test_a_stream_that_ends_before_its_finish_is_an_error(name, missing):
    with (
        MockProvider(events(*saying(name, "Once")[:-missing])) as server,
        pytest.raises(ModelError) as caught,
    ):
        await ask(llm(server, name))
    assert caught.value.retryable and caught.value.billed


@pytest.mark.parametrize("name", [GPT, CLAUDE, GEMINI])
async def test_the_sdk_does_not_retry_and_retry_after_is_passed_on(name):
    busy = Raw({"error": {"code": 429, "message": "Slow down"}}, 429, {"Retry-After": "7"})
    with MockProvider(busy) as server, pytest.raises(ModelError, match="Slow down") as caught:
        await ask(llm(server, name))
    assert (caught.value.retryable, caught.value.retry_after, caught.value.billed) == (True, 7, False)
    assert len(server.requests) == 1


@pytest.mark.parametrize("name", [GPT, CLAUDE, GEMINI])
async def test_a_server_that_is_down_or_talks_nonsense_gives_a_model_error(name):
    with MockProvider(events("{nonsense"), Raw("<html>Sign in</html>")) as server:
        for _ in range(2):
            with pytest.raises(ModelError):
                await ask(llm(server, name))
    with pytest.raises(ModelError, match="gave no answer") as caught:
        await ask(llm(server, name))
    assert caught.value.retryable


@pytest.mark.parametrize(
    ("name", "option"), [(GPT, "json_schema"), (CLAUDE, "json_schema"), (GEMINI, "responseJsonSchema")]
)
async def test_typed_output_is_native_beside_tools(name, option):
    with MockProvider(events(*saying(name, '{"name": "Paris"}'))) as server:
        reply = await ask(llm(server, name), output=CITY, tools=(LOOKUP,))
    assert reply.message.content == '{"name": "Paris"}'
    sent = json.dumps(server.requests[0])
    assert option in sent and "lookup" in sent and "final_result" not in sent


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
async def test_older_gemini_models_answer_through_a_tool_when_they_have_others():
    call = {"functionCall": {"name": "final_result", "args": {"name": "北京"}}}
    with MockProvider(events(*gemini(call))) as server:
        reply = await ask(llm(server, "gemini:gemini-2.5-flash"), output=CITY, tools=(LOOKUP,))
    assert (reply.message.content, reply.message.calls) == ('{"name": "北京"}', ())


@pytest.mark.parametrize("name", [GPT, CLAUDE])
async def test_files_are_sent_and_addresses_are_left_for_the_provider_to_fetch(name):
    with MockProvider(events(*saying(name, "Hi"))) as server:
        image, document = f"{server.origin}/a.png", f"{server.origin}/a.pdf"
        files = File("image/png", b"PNG"), File("application/pdf", b"PDF")
        links = File("image/png", url=image), File("application/pdf", url=document)
        await ask(llm(server, name), Message("user", "Look", files=files + links))
    assert all(text in json.dumps(server.requests[0]) for text in ("UE5H", "UERG", image, document))


async def test_gemini_takes_bytes_and_no_address_is_fetched_on_its_behalf():
    with MockProvider(events(*saying(GEMINI, "Hi"))) as server:
        await ask(llm(server, GEMINI), Message("user", "Look", files=(File("image/png", b"PNG"),)))
        link = File("image/png", url=f"{server.origin}/a.png")
        with pytest.raises(ModelError, match="Pass its bytes"):
            await ask(llm(server, GEMINI), Message("user", "Look", files=(link,)))
    assert "UE5H" in json.dumps(server.requests[0])


async def test_anthropic_s_address_may_be_given_with_or_without_its_version():
    with MockProvider(lambda _: events(*saying(CLAUDE, "Hi"))) as server:
        for url in server.origin, server.url:
            await ask(LLM(CLAUDE, base_url=url, api_key=KEY))
    assert server.paths == ["/v1/messages"] * 2


async def test_anthropic_gets_signed_and_redacted_thinking_back_in_order():
    with MockProvider(events(*anthropic(*SIGNED_BLOCKS)), events(*saying(CLAUDE, "Done"))) as server:
        message = (await ask(llm(server, CLAUDE), tools=(LOOKUP,))).message
        await ask(llm(server, CLAUDE), *with_results(message), tools=(LOOKUP,))
    assert (message.content, message.reasoning) == ("Looking.", "First the order.Then the rest.")
    assert server.requests[1]["messages"][1]["content"] == SIGNED_BLOCKS


async def test_an_edited_message_is_sent_as_edited():
    with MockProvider(events(*anthropic(*SIGNED_BLOCKS)), events(*saying(CLAUDE, "Done"))) as server:
        message = (await ask(llm(server, CLAUDE), tools=(LOOKUP,))).message
        edited = replace(message, content="A longer text than before.", reasoning="")
        await ask(llm(server, CLAUDE), *with_results(edited), tools=(LOOKUP,))
    assert server.requests[1]["messages"][1]["content"] == [
        {"type": "text", "text": edited.content},
        SIGNED_BLOCKS[-1],
    ]


async def test_responses_gets_its_encrypted_reasoning_back():
    summary = [{"type": "summary_text", "text": "One."}, {"type": "summary_text", "text": "Two."}]
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sealed"}
    call = {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "call_1",
        "name": "lookup",
        "arguments": '{"id":7}',
    }
    with MockProvider(events(*responses(reasoning, call)), events(*saying(GPT, "Done"))) as server:
        message = (await ask(llm(server, GPT), tools=(LOOKUP,))).message
        await ask(llm(server, GPT), *with_results(message), tools=(LOOKUP,))
    result = {"type": "function_call_output", "call_id": "call_1", "output": "shipped"}
    assert server.requests[1]["input"][1:] == [reasoning, call, result]


async def test_gemini_gets_its_thought_signature_back_on_the_same_call():
    signed = {"functionCall": {"name": "lookup", "args": {"id": 1}}, "thoughtSignature": "c2lnbmVk"}
    plain = {"functionCall": {"name": "lookup", "args": {"id": 2}}}
    with MockProvider(events(*gemini(signed, plain)), events(*saying(GEMINI, "Done"))) as server:
        message = (await ask(llm(server, GEMINI), tools=(LOOKUP,))).message
        await ask(llm(server, GEMINI), *with_results(message), tools=(LOOKUP,))
    _, said, results = server.requests[1]["contents"]
    assert [part.get("thoughtSignature") for part in said["parts"]] == ["c2lnbmVk", None]
    assert len(results["parts"]) == 2


@pytest.mark.parametrize("name", [GPT, GEMINI, "deepseek:deepseek-flash"])
async def test_another_provider_gets_the_history_without_foreign_reasoning(name):
    reply = events(*saying(name, "Done")) if name in (GPT, GEMINI) else "Done"
    with MockProvider(events(*anthropic(*SIGNED_BLOCKS)), reply) as server:
        message = (await ask(llm(server, CLAUDE), tools=(LOOKUP,))).message
        await ask(llm(server, name), *with_results(message), tools=(LOOKUP,))
    sent = json.dumps(server.requests[1])
    assert all(text in sent for text in ("Looking.", "toolu_1", "shipped"))
    assert not any(text in sent for text in ("sig-one", "sealed", "First the order"))


async def test_foreign_call_ids_are_made_to_fit_anthropic_s_rule():
    message = Message("assistant", calls=(ToolCall("lookup", "", "functions.lookup:0"),), opaque="not ours")
    with MockProvider(events(*saying(CLAUDE, "Done"))) as server:
        await ask(llm(server, CLAUDE), *with_results(message), tools=(LOOKUP,))
    [call], [result] = (message["content"] for message in server.requests[0]["messages"][1:])
    assert re.fullmatch(r"[\w-]+", call["id"]) and result["tool_use_id"] == call["id"]


@pytest.mark.parametrize("name", [GPT, CLAUDE, GEMINI])
async def test_each_request_has_its_own_tools_when_sets_of_tools_take_turns(name):
    changed = ToolSpec(LOOKUP.name, LOOKUP.description, CITY)
    with MockProvider(lambda _: events(*saying(name, "Hi"))) as server:
        model = llm(server, name)
        for tool in LOOKUP, changed, LOOKUP, changed:
            await ask(model, tools=(tool,))
    first, second, *again = (request["tools"] for request in server.requests)
    assert first != second
    assert again == [first, second]
