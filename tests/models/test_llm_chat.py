"""The chat completions format, as well-behaved and ill-behaved servers speak it."""

import json

import pytest

from sennit.errors import ModelError
from sennit.models.messages import File, Message, ToolCall
from tests.mock_provider import USAGE, MockProvider, Raw, calls, chunk, events
from tests.models.llm_kit import CITY, HELLO, LOOKUP, ask, llm, with_results

CHAT_MODELS = [
    "openai-chat:mock",
    "deepseek:deepseek-flash",
    "qwen:qwen-plus",
    "qwen-cn:qwen-plus",
    "kimi:kimi-k2.6",
    "glm:glm-4.6",
    "ollama:qwen3:8b",
    "vllm:Qwen/Qwen3-8B",
]


def piece(index=0, id=None, **function):
    return chunk(tool_calls=[{"index": index, "id": id, "type": "function", "function": function}])


@pytest.mark.parametrize("name", CHAT_MODELS)
async def test_text_streams_with_usage_under_the_requested_cap(name):
    usage = USAGE | {"prompt_tokens_details": {"cached_tokens": 4}}
    deltas = []
    with MockProvider({"content": "Tea is ready", "usage": usage}) as server:
        reply = await ask(llm(server, name, temperature=0.5), emit=deltas.append, max_tokens=77)
    assert deltas == ["Tea ", "is ", "ready"]
    assert reply.message == Message("assistant", "Tea is ready")
    assert (reply.model, reply.input_tokens, reply.cached_tokens, reply.output_tokens) == (name, 10, 4, 5)
    [sent] = server.requests
    assert (sent["model"], sent["max_tokens"]) == (name.partition(":")[2], 77)
    assert sent.get("temperature") == (None if name.startswith("kimi:") else 0.5)
    assert sent["stream_options"] == {"include_usage": True}


@pytest.mark.parametrize(
    ("name", "path"), [("azure:gpt-4o", "/openai/v1"), ("openai-chat:gpt-6.1-sol", "/v1")]
)
async def test_openai_s_own_models_get_the_newer_name_of_the_cap(name, path):
    with MockProvider("Hi") as server:
        await ask(llm(server, name), max_tokens=77)
    assert server.requests[0]["max_completion_tokens"] == 77
    assert server.paths == [f"{path}/chat/completions"]


async def test_missing_usage_is_left_at_zero():
    with MockProvider({"content": "Hi", "usage": None}) as server:
        reply = await ask(llm(server))
    assert (reply.input_tokens, reply.output_tokens) == (0, 0)


async def test_usage_repeated_in_every_chunk_is_counted_once():
    with MockProvider(
        events(chunk(content="Hi") | {"usage": USAGE}, chunk("stop") | {"usage": USAGE})
    ) as server:
        assert (await ask(llm(server))).input_tokens == 10


async def test_a_server_that_ignores_streaming_still_works():
    message = {"role": "assistant", "content": "你好", **calls(("lookup", {"id": 1}), ("lookup", {"id": 2}))}
    deltas = []
    with MockProvider(
        Raw(json.dumps({"choices": [{"message": message}], "usage": USAGE}, indent=2))
    ) as server:
        reply = await ask(llm(server), tools=(LOOKUP,), emit=deltas.append)
    assert (deltas, reply.input_tokens) == (["你好"], 10)
    assert [call.arguments for call in reply.message.calls] == ['{"id": 1}', '{"id": 2}']


async def test_crlf_streams_and_unicode_line_separators_are_read_whole():
    stream = events(chunk(content="a\u2028b"), chunk("stop"), "[DONE]")
    stream.body = ": keep-alive\r\n\r\n" + stream.body.replace("\n", "\r\n")
    with MockProvider(stream) as server:
        assert (await ask(llm(server))).message.content == "a\u2028b"


@pytest.mark.parametrize(
    ("reply", "finish"),
    [
        ({"content": "Once upon", "finish_reason": "length"}, "length"),
        (events(chunk(content="Once"), {"choices": [{"index": 0, "finish_reason": "length"}]}), "length"),
        ({"finish_reason": "content_filter"}, "refused"),
        ({"refusal": "No."}, "refused"),
        ({"content": "Hi", "finish_reason": "eos"}, "stop"),
    ],
)
async def test_the_finish_is_reported(reply, finish):
    with MockProvider(reply) as server:
        assert (await ask(llm(server))).finish == finish


@pytest.mark.parametrize(
    "name", ["openai-chat:mock", "deepseek:deepseek-flash", "kimi:kimi-k2.6", "glm:glm-4.6"]
)
async def test_reasoning_content_is_echoed_after_storage(name):
    def insist(request):
        return "Done" if request["messages"][1].get("reasoning_content") == "先查订单" else Raw({}, 400)

    deltas = []
    with MockProvider({"reasoning_content": "先查订单", **calls(("lookup", {"id": 7}))}, insist) as server:
        first = await ask(llm(server, name), tools=(LOOKUP,), emit=deltas.append)
        second = await ask(llm(server, name), *with_results(first.message), tools=(LOOKUP,))
    assert (first.message.reasoning, deltas, second.message.content) == ("先查订单", [], "Done")


async def test_an_opaque_field_on_a_call_goes_back_unchanged_and_nothing_is_stored_twice():
    reply = {"content": "Looking", "reasoning_content": "Pondering", **calls(("lookup", {"id": 987654}))}
    extra = reply["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "c2ln"}}
    with MockProvider(reply, "Done") as server:
        message = (await ask(llm(server), tools=(LOOKUP,))).message
        await ask(llm(server), *with_results(message), tools=(LOOKUP,))
    assert server.requests[1]["messages"][1]["tool_calls"][0]["extra_content"] == extra
    assert not any(text in message.opaque for text in ("Looking", "Pondering", "987654"))


@pytest.mark.parametrize("id", ["", None, "same"])
async def test_empty_and_duplicate_ids_become_unique_on_call_and_result(id):
    reply = calls(("lookup", {"id": 1}), ("lookup", {"id": 2}))
    for call in reply["tool_calls"]:
        call["id"] = id
    with MockProvider(reply, reply) as server:
        first = (await ask(llm(server), tools=(LOOKUP,))).message
        second = (await ask(llm(server), *with_results(first), tools=(LOOKUP,))).message
    ids = [call.id for call in first.calls + second.calls]
    assert all(ids) and len(set(ids)) == 4
    _, said, *results = server.requests[1]["messages"]
    assert [call["id"] for call in said["tool_calls"]] == [r["tool_call_id"] for r in results] == ids[:2]


@pytest.mark.parametrize("arguments", ["", '{"id": '])
async def test_empty_or_broken_arguments_are_kept_as_written_and_sent_back_as_valid_json(arguments):
    with MockProvider(calls(("lookup", arguments)), "Done") as server:
        message = (await ask(llm(server), tools=(LOOKUP,))).message
        await ask(llm(server), *with_results(message), tools=(LOOKUP,))
    assert message.calls[0].arguments == arguments
    sent = json.loads(server.requests[1]["messages"][1]["tool_calls"][0]["function"]["arguments"])
    assert list(sent.values()) == ([arguments] if arguments else [])


@pytest.mark.parametrize("event_end", ["\n\n", "\nid: 7\n\n", "\n\n: no data: yet\n"])
@pytest.mark.parametrize("index", [0, None])
async def test_calls_streamed_under_one_index_stay_separate(index, event_end):
    stream = events(
        piece(index, "a", name="lookup", arguments='{"id":'),
        piece(index, arguments="1}"),
        piece(index, "b", name="lookup", arguments='{"id":'),
        piece(index, "b", name="lookup", arguments="2}"),
        chunk("tool_calls"),
    )
    stream.body = stream.body.replace("\n\n", event_end)
    with MockProvider(stream) as server:
        reply = await ask(llm(server), tools=(LOOKUP,))
    assert reply.message.calls == (ToolCall("lookup", '{"id":1}', "a"), ToolCall("lookup", '{"id":2}', "b"))


async def test_interleaved_calls_keep_their_own_arguments():
    names = ["lookup", "refund", "notify"]
    stream = events(
        *(piece(index, name, name=name, arguments='{"for":') for index, name in enumerate(names)),
        *(piece(index, "", arguments=f'"{names[index]}"}}') for index in (2, 0, 1)),
        chunk("tool_calls"),
    )
    with MockProvider(stream) as server:
        reply = await ask(llm(server), tools=(LOOKUP,))
    assert reply.message.calls == tuple(ToolCall(name, f'{{"for":"{name}"}}', name) for name in names)


async def test_a_call_written_as_text_comes_back_as_text_for_the_agent_to_correct():
    text = '<tool_call>\n{"name": "lookup", "arguments": {"id": 7}}\n</tool_call>'
    with MockProvider(text) as server:
        assert (await ask(llm(server), tools=(LOOKUP,))).message == Message("assistant", text)


async def test_tool_options_are_left_out_when_there_are_no_tools():
    with MockProvider("Hi", "Hi") as server:
        model = llm(server, settings={"parallel_tool_calls": True})
        await ask(model)
        await ask(model, tools=(LOOKUP,))
    assert not {"tools", "tool_choice", "parallel_tool_calls"} & server.requests[0].keys()
    assert server.requests[1]["parallel_tool_calls"] is True


async def test_speakers_of_any_script_are_named_in_the_text():
    with MockProvider("Hi", "Hi") as server:
        await ask(
            llm(server),
            Message("user", "你好", name="产品 经理"),
            Message("assistant", "Hi", name="Me"),
            HELLO,
        )
        await ask(
            llm(server), Message("assistant", "A", name="甲"), Message("assistant", "B", name="乙"), HELLO
        )
    alone, group = (request["messages"] for request in server.requests)
    assert [message["content"] for message in alone] == ["产品 经理: 你好", "Hi", "Hello"]
    assert [message["content"] for message in group] == ["甲: A", "乙: B", "Hello"]
    assert not any("name" in message for message in alone + group)


async def test_the_model_sees_the_characters_of_a_chinese_tool_result():
    said = Message("assistant", calls=(ToolCall("lookup", "{}", "a"),))
    with MockProvider("Hi") as server:
        await ask(llm(server), HELLO, said, Message("tool", '{"状态": "已发货"}', call_id="a"))
    assert server.requests[0]["messages"][2]["content"] == '{"状态": "已发货"}'


async def test_images_and_documents_are_attached():
    with MockProvider("Hi") as server:
        address = f"{server.origin}/cat.png"
        files = (
            File("image/png", b"\x89PNG"),
            File("application/pdf", b"%PDF"),
            File("image/png", url=address),
        )
        await ask(llm(server), Message("user", "Look", files=files))
        with pytest.raises(ModelError, match="Pass its bytes"):
            await ask(llm(server), Message("user", files=(File("application/pdf", url=address),)))
    text, image, document, link = server.requests[0]["messages"][0]["content"]
    assert (text["text"], image["image_url"]["url"]) == ("Look", "data:image/png;base64,iVBORw==")
    assert document["file"]["file_data"] == "data:application/pdf;base64,JVBERg=="
    assert link["image_url"]["url"] == address


async def test_a_compatible_server_is_asked_for_the_schema_natively():
    with MockProvider('{"name": "Paris"}') as server:
        reply = await ask(llm(server), Message("system", "Be brief."), HELLO, output=CITY)
    [sent] = server.requests
    assert reply.message.content == '{"name": "Paris"}'
    assert sent["response_format"]["json_schema"]["schema"]["required"] == ["name"]
    assert [message["role"] for message in sent["messages"]] == ["system", "user"]


async def test_json_mode_is_used_where_there_is_no_schema_support():
    with MockProvider('Here:\n```json\n{"name": "Paris"}\n```') as server:
        reply = await ask(llm(server, "deepseek:deepseek-flash"), output=CITY)
    assert reply.message.content == '{"name": "Paris"}'
    assert server.requests[0]["response_format"] == {"type": "json_object"}
    assert '"required"' in server.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize("name", CHAT_MODELS)
async def test_an_output_tool_works_beside_ordinary_tools_and_comes_back_as_content(name):
    early = calls(("lookup", {"id": 7}), ("final_result", {"name": "a guess"}))
    final = {"content": "Here it is.", **calls(("final_result", {"name": "Paris"}))}
    deltas = []
    with MockProvider(early, final) as server:
        model = llm(server, name)
        first = await ask(model, tools=(LOOKUP,), output=CITY)
        last = await ask(
            model, *with_results(first.message), tools=(LOOKUP,), output=CITY, emit=deltas.append
        )
    assert [tool["function"]["name"] for tool in server.requests[0]["tools"]] == ["lookup", "final_result"]
    assert [call.name for call in first.message.calls] == ["lookup"]
    assert last.message == Message("assistant", '{"name": "Paris"}')
    assert deltas == [last.message.content]


@pytest.mark.parametrize(
    ("counts", "in_choice", "cache"),
    [
        ({"cached_tokens": 4}, True, (4, 0)),
        ({"cached_tokens": 4}, False, (4, 0)),
        ({"prompt_cache_hit_tokens": 4, "prompt_tokens_details": None}, False, (4, 0)),
        ({"cache_creation_input_tokens": 3, "prompt_tokens_details": {"cached_tokens": 4}}, False, (4, 3)),
    ],
)
async def test_counts_are_read_under_a_provider_s_own_names(counts, in_choice, cache):
    last = chunk("stop", content="Hi")
    (last["choices"][0] if in_choice else last)["usage"] = USAGE | counts
    with MockProvider(events(last)) as server:
        reply = await ask(llm(server))
    assert (reply.input_tokens, reply.cached_tokens, reply.cache_write_tokens) == (10, *cache)
