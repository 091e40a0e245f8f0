"""Overflows, throttles and signs of life, in the words that each provider uses."""

from dataclasses import dataclass
from typing import Annotated

import pytest

from sennit import LLM, Agent, Private, Runtime
from sennit.errors import ContextOverflow, ModelError
from sennit.journal.failure import Failure
from sennit.models import Fallback, File, Message, ReplyStream, Rules
from sennit.testing import FakeClock
from tests.mock_provider import MockProvider, Raw, calls, chunk, events
from tests.models.llm_kit import CITY, LOOKUP, ask, llm
from tests.models.test_llm_formats import CLAUDE, GEMINI, GPT, anthropic, saying

CHAT, QWEN = "openai-chat:mock", "qwen:qwen-plus"
LONG = "This model's maximum context length is 8192 tokens."
QUOTA = "You exceeded your current quota, please check your plan and billing details."


def refusal(message, status=400, /, **fields):
    return Raw({"error": {"message": message, **fields}}, status)


async def failure(name, reply, *messages):
    with MockProvider(reply) as server, pytest.raises(ModelError) as caught:
        await ask(llm(server, name), *messages)
    return caught.value


@pytest.mark.parametrize("name", [CHAT, GPT, CLAUDE, GEMINI])
async def test_a_refusal_keeps_its_reason_though_a_class_has_a_private_field_of_that_name(name):
    @dataclass
    class Complaint:
        complaint_id: int
        message: Annotated[str, Private("staff")]

    # A field that only this class begins with, so that other tests' errors are not taken for it.
    error = await failure(name, refusal("It's refused.", complaint_id=7, param=None))
    assert "answered 400: It's refused. (complaint_id: 7)" in Failure.of(error).message


@pytest.mark.parametrize(
    ("name", "message", "window", "tokens"),
    [
        (CHAT, f"{LONG} However, your messages resulted in 9000 tokens.", 8192, 9000),
        (GPT, "Your input exceeds the context window of this model.", None, None),
        (CHAT, "The input token count exceeds the maximum number of tokens allowed 8192.", 8192, None),
        ("glm-cn:glm-4.7", "Prompt 超长", None, None),
        (GPT, "Input tokens exceed the configured limit of 8192 tokens. Yours resulted in 9000.", 8192, 9000),
        (CLAUDE, "prompt is too long: 9000 tokens > 8192 maximum", 8192, 9000),
        (CLAUDE, "input length and `max_tokens` exceed context limit: 7000 + 4096 > 8192", 8192, 7000),
        (
            GEMINI,
            "The input token count (9000) exceeds the maximum number of tokens allowed (8192).",
            8192,
            9000,
        ),
        (
            "deepseek:deepseek-flash",
            f"{LONG} You requested 9100 (9000 in the messages, 100 more).",
            8192,
            9000,
        ),
        (
            QWEN,
            "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 8192]",
            8192,
            None,
        ),
        ("kimi:kimi-k2.6", "Invalid request: Your request exceeded model token limit: 8192", 8192, None),
        ("glm:glm-4.6", "Prompt exceeds max length", None, None),
        (
            "vllm:m",
            f"'max_tokens' is too large: 4096. {LONG} Your request has 7000 input tokens.",
            8192,
            7000,
        ),
        ("vllm:m", "The prompt (length 9000) is longer than the maximum model length of 8192.", 8192, None),
        (
            CHAT,
            "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it",
            8192,
            9000,
        ),
        ("ollama:m", "the input length exceeds the context length", None, None),
    ],
)
async def test_a_prompt_that_is_too_long_is_an_overflow_with_its_numbers(name, message, window, tokens):
    error = await failure(name, refusal(message, code=400, status="INVALID_ARGUMENT"))
    assert (type(error), error.window, error.prompt_tokens) == (ContextOverflow, window, tokens)


@pytest.mark.parametrize(
    "reply",
    [
        Raw("<html>Request Entity Too Large</html>", 413),
        refusal("Request too large for m on tokens per min (TPM): Limit 30000, Requested 40000.", 429),
        events({"error": {"message": "Context size has been exceeded.", "code": 500}}),
        events(chunk(content="Once"), chunk("model_context_window_exceeded")),
    ],
)
async def test_an_overflow_need_not_be_a_400(reply):
    assert type(await failure(CHAT, reply)) is ContextOverflow


@pytest.mark.parametrize(
    ("name", "reply", "throttled"),
    [
        (QWEN, refusal(QUOTA, 429, code="insufficient_quota"), True),
        (QWEN, refusal("Free allocated quota exceeded.", 429, code="insufficient_quota"), False),
        (GPT, refusal(QUOTA, 429, code="insufficient_quota"), False),
        (GEMINI, refusal("Slow down.", 429, code=429, status="RESOURCE_EXHAUSTED"), True),
        (CLAUDE, refusal("Overloaded", 529, type="overloaded_error"), True),
        (
            CLAUDE,
            events({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
            True,
        ),
        (
            CHAT,
            refusal("image input is not supported - hint: you may need to provide the mmproj", 500),
            False,
        ),
    ],
)
async def test_only_what_a_wait_can_mend_is_a_throttle(name, reply, throttled):
    error = await failure(name, reply)
    assert (error.throttled, error.retryable, error.billed) == (throttled, throttled, False)


@pytest.mark.parametrize("name", [CHAT, CLAUDE, "deepseek:deepseek-flash"])
async def test_a_file_that_cannot_be_sent_is_not_retryable(name):
    error = await failure(name, "unused", Message("user", "Look", files=(File("video/mp4", b"mp4"),)))
    assert "cannot take this request" in str(error) and not error.retryable


async def run_against(*replies, wrap=lambda model: model, **options):
    clock = FakeClock()
    with MockProvider(*replies) as server:
        async with Runtime(":memory:", clock=clock) as rt:
            run = await rt.run(Agent("a", model=wrap(llm(server, **options))), "Hi")
    assert run.usage.model_calls >= len(server.requests)
    return run, len(server.requests), sum(clock.backoffs)


async def test_a_throttle_is_waited_out_for_a_whole_minute():
    run, sent, seconds = await run_against(*[Raw("", 429)] * 6, "Hello")
    assert (run.output, sent) == ("Hello", 7) and 60 < seconds < 90


@pytest.mark.parametrize(("options", "tries"), [({}, 7), ({"attempts": 2}, 2)])
async def test_a_throttle_that_lasts_fails_the_call(options, tries):
    run, sent, _ = await run_against(lambda _: Raw("", 529), **options)
    assert (run.status, sent) == ("failed", tries)


async def test_a_fallback_does_not_wait_for_a_throttle():
    run, sent, seconds = await run_against(
        lambda _: Raw("", 429), wrap=lambda model: Fallback(model, Rules(lambda _: "Later"))
    )
    assert (run.output, sent) == ("Later", 3) and seconds < 5


class Heard(ReplyStream):
    def __init__(self):
        self.items, self.signs = [], 0
        super().__init__(self.items.append)

    def reasoning(self, text):
        self.items.append(("reasoning", text))

    def tool_call(self, name, id=""):
        self.items.append((name, id))

    def keep_alive(self):
        self.signs += 1


async def test_reasoning_and_the_start_of_each_call_are_reported_under_the_ids_that_the_reply_has():
    reply, heard = {"reasoning_content": "Hm", **calls(("lookup", {}), ("lookup", {}))}, Heard()
    reply["tool_calls"][1]["id"] = "call_0"
    with MockProvider(reply) as server:
        reply = await ask(llm(server), tools=(LOOKUP,), output=CITY, emit=heard)
    assert heard.items == [("reasoning", "Hm"), *(("lookup", call.id) for call in reply.calls)]


@pytest.mark.parametrize(
    ("name", "ping"), [(CHAT, Raw(": keep-alive\n\n")), (CLAUDE, events({"type": "ping"}))]
)
async def test_a_ping_that_the_sdk_drops_is_a_sign_of_life(name, ping):
    heard = Heard()
    with MockProvider(ping) as server, pytest.raises(ModelError):
        await ask(llm(server, name), emit=heard)
    assert heard.signs >= 2  # the headers, and then the ping


async def test_gemini_is_not_told_to_end_a_healthy_stream_at_the_timeout():
    with MockProvider(events(*saying(GEMINI, "Hi"))) as server:
        await ask(llm(server, GEMINI, timeout=5))
    assert "x-server-timeout" not in server.headers[0]


def test_a_model_that_reasons_may_be_silent_for_longer():
    assert (LLM(GPT).timeout, LLM("vllm:m").timeout, LLM(GPT, timeout=None).timeout) == (600, 120, None)


def strict_about_thinking(request):
    sent = [block["type"] for message in request["messages"] for block in message["content"]]
    if "thinking" in sent and "block_binding" not in request.get("thinking", {}):
        return refusal("Invalid `signature`. The block is bound to a different conversation.")
    return events(
        *anthropic({"type": "thinking", "thinking": "Hm", "signature": "s"}, {"type": "text", "text": "Hi"})
    )


async def test_claude_is_asked_at_once_to_skip_thinking_that_a_changed_prompt_has_made_stale():
    with MockProvider(strict_about_thinking) as server:
        model = llm(server, "anthropic:claude-sonnet-5-5")
        first = await ask(model)
        await ask(model, Message("user", "Changed"), first.message, Message("user", "More"))
    assert len(server.requests) == 2 and "thinking-binding" in server.headers[1]["anthropic-beta"]


async def test_a_library_cannot_send_a_second_request_by_itself():
    stale = refusal("The block is bound to a different conversation.")
    with MockProvider(lambda _: stale) as server, pytest.raises(ModelError, match="400"):
        await ask(llm(server, "anthropic:claude-sonnet-5-5"))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("max_tokens=4096 cannot be greater than max_model_len=max_total_tokens=2048.", 400),
        (
            "This model's maximum context length is 4096 tokens. That is the upper bound for 0 input tokens.",
            400,
        ),
        ("Your request exceeded model token limit: 4096", 400),
        ("Request too large for m on tokens per min (TPM): Limit 4000, Requested 4100.", 429),
    ],
)
async def test_a_short_prompt_whose_cap_fills_the_window_gets_a_smaller_cap(words, status):
    run, requests, _ = await run_against(lambda r: refusal(words, status) if r["max_tokens"] > 2048 else "Hi")
    assert (run.output, requests) == ("Hi", 2)
