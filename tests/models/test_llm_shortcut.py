"""Tokens that go straight to listeners give what they would give through the library, in every dialect."""

import json
import random

import pytest

from sennit.errors import ModelError
from sennit.models.base import ReplyStream
from sennit.models.reporter import Reporter
from sennit.models.shortcut import Shortcut
from tests.mock_provider import USAGE, MockProvider, Raw, chunk, events
from tests.models.llm_kit import CITY, LOOKUP, ask, llm
from tests.models.test_llm_formats import CLAUDE, GEMINI, GPT, anthropic, gemini, responses

WORDS = ["tea ", "茶", "🍵", "a", "\n", " ", "\n\n", '"', "\\", "data: x", "\u2028", "[", "]", "INST]"]
ODD = [
    "<think>",
    "</think>",
    "<",
    "think>",
    "</",
    "<|im_start|>",
    "\u200d",
    "|im_start|>",
    "\ud83c",
    "\udf75",
    "",
]
SEEDS = 25
CHATS = ["openai-chat:mock", "deepseek:deepseek-flash", "qwen:qwen3-max", "glm:glm-5", "vllm:Qwen/Qwen3-8B"]


class Heard(ReplyStream):
    def __init__(self):
        self.items = []

    def __call__(self, text):
        self.items.append(("text", text))

    def reasoning(self, text):
        self.items.append(("reasoning", text))

    def tool_call(self, name, id=""):
        self.items.append(("call", name, id))


def pieces(rng):
    return [rng.choice(ODD if rng.random() < 0.15 else WORDS) for _ in range(rng.randrange(1, 14))]


def arguments(rng):
    return json.dumps({"id": "".join(pieces(rng))})


def argument_pieces(rng, text=None):
    text = text or arguments(rng)
    cuts = sorted(rng.sample(range(1, len(text)), min(8, len(text) - 1)))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def chat_stream(rng):
    stream = [chunk(role="assistant", content="")]
    if rng.random() < 0.4:
        stream += [chunk(content=piece) for piece in ("<think>", *pieces(rng), "</think>")]
    for index in range(rng.randrange(1, 4)):
        if (field := rng.choice(["content", "content", "reasoning_content", "reasoning", "call"])) != "call":
            stream += [chunk(**{"content": None, field: piece}) for piece in pieces(rng)]
            continue
        stream.append(chunk(tool_calls=[{"index": index, "id": f"c{index}", "function": {"name": "lookup"}}]))
        stream += [
            chunk(tool_calls=[{"index": index, "function": {"arguments": a}}]) for a in argument_pieces(rng)
        ]
    stream.append(chunk("stop", content=rng.choice(["", "."])))
    if rng.random() < 0.5:  # a running total in every chunk
        stream = [each | {"usage": USAGE | {"completion_tokens": n}} for n, each in enumerate(stream, 1)]
    if rng.random() < 0.3:
        stream = [each | {"obfuscation": str(rng.random())} for each in stream]
    return [*stream, "[DONE]"]


def in_pieces(stream, rng):
    """Cut each delta of a Responses or Anthropic stream into many."""
    for event in stream:
        delta = event.get("delta")
        if isinstance(delta, str):
            parts = argument_pieces(rng, delta) if "arguments" in event["type"] else pieces(rng)
            yield from (event | {"delta": piece} for piece in parts)
        elif event["type"] == "content_block_delta" and "signature" not in delta:
            [key] = delta.keys() - {"type"}
            cut = argument_pieces if key == "partial_json" else pieces
            yield from (event | {"delta": delta | {key: piece}} for piece in cut(rng))
        else:
            yield event


def responses_stream(rng):
    text = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "x"}]}
    call = {"type": "function_call", "name": "lookup", "arguments": arguments(rng)}
    thought = {
        "type": "reasoning",
        "summary": [{"type": "summary_text", "text": ""}],
        "encrypted_content": "e",
    }
    items = [rng.choice([text, text, call, thought]) | {"id": f"i{n}", "call_id": f"c{n}"} for n in range(3)]
    stream = []
    for event in responses(*items):
        stream.append(event)
        if event["type"] == "response.reasoning_summary_part.added":
            stream.append(
                event | {"type": "response.reasoning_summary_text.delta", "delta": "", "part": None}
            )
    return [event | {"sequence_number": n} for n, event in enumerate(in_pieces(stream, rng))]


def anthropic_stream(rng):
    thought = {"type": "thinking", "thinking": "", "signature": "sig"}
    blocks = [
        rng.choice(
            [
                {"type": "text", "text": ""},
                thought,
                {"type": "tool_use", "id": f"c{n}", "name": "lookup", "input": {}},
            ]
        )
        for n in range(3)
    ]
    stream = list(in_pieces(anthropic(*blocks), rng))
    stream.insert(rng.randrange(1, len(stream)), {"type": "ping"})
    return stream


def gemini_stream(rng):
    parts = []
    for _ in range(3):
        more = rng.choice([{}, {}, {"thought": True}])
        parts += [{"text": piece} | more for piece in pieces(rng)]
        parts[-1] |= rng.choice([{}, {"thoughtSignature": "c2ln"}])
    counted = ({"usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": n}} for n in range(1000))
    has_counts = rng.random() < 0.5
    return [next(counted) | event if has_counts else event for event in gemini(*parts)]


def as_response(stream, rng):
    """Write a stream, which may be cut short or have an error in it, with either kind of line end."""
    if rng.random() < 0.2:
        error = {"type": "error", "error": {"code": 500, "type": "overloaded_error", "message": "Overloaded"}}
        stream = stream[: rng.randrange(1, len(stream))] + rng.choice([[], [error]])
    # Half an emoji can only be written as an escape.
    body = events(*stream).body.encode(errors="backslashreplace").decode()
    return Raw(body.replace("\n", rng.choice(["\n", "\r\n"])), headers={"Content-Type": "text/event-stream"})


async def outcome(model, **options):
    heard = Heard()
    try:
        reply = await ask(model, emit=heard, **options)
    except (ModelError, ValueError) as error:
        return heard.items, type(error), str(error), vars(error)
    return heard.items, reply


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CHATS, GPT, CLAUDE, GEMINI])
async def test_any_stream_gives_the_same_tokens_and_reply_as_through_the_library(name, monkeypatch):
    make = {GPT: responses_stream, CLAUDE: anthropic_stream, GEMINI: gemini_stream}.get(name, chat_stream)
    takes, taken, response = Shortcut.takes, [], None

    def counted(*given):
        taken.append(takes(*given))
        return taken[-1]

    with MockProvider(lambda _: response) as server:
        model = llm(server, name)
        for seed in range(SEEDS):
            rng = random.Random(seed)
            response = as_response(make(rng), rng)
            options = {"tools": (LOOKUP,), "output": CITY if rng.random() < 0.2 else None}
            monkeypatch.setattr(Shortcut, "takes", lambda *_: False)
            expected = await outcome(model, **options)
            monkeypatch.setattr(Shortcut, "takes", counted)
            assert await outcome(model, **options) == expected, (seed, response.body)
    assert sum(taken) > len(taken) / 10


async def test_the_library_reads_a_few_events_of_a_long_reply(monkeypatch):
    reported, report, heard = [], Reporter.report, []
    monkeypatch.setattr(Reporter, "report", lambda self, event: (reported.append(event), report(self, event)))
    with MockProvider("word " * 300) as server:
        reply = await ask(llm(server), emit=heard.append)
    assert (reply.text, heard) == ("word " * 300, ["word "] * 300)
    assert len(reported) < 10


async def test_a_listeners_error_in_the_shortcut_is_not_blamed_on_the_provider():
    def listen(text):
        if text == "three":
            raise KeyError("mine")

    with MockProvider("one two three") as server, pytest.raises(KeyError, match="mine"):
        await ask(llm(server), emit=listen)
