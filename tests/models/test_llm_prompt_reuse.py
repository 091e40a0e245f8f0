"""A long job sends the same requests whether or not the JSON of its earlier messages is reused."""

import random

import pytest

from sennit import Runtime, flow
from sennit.models import Message, ToolCall, adapter
from sennit.models.prompt_reuse import SentPrompts
from tests.mock_provider import MockProvider, calls
from tests.models.llm_kit import LOOKUP, llm

NAMES = [
    "openai-chat:mock",
    "openai-chat:anthropic/claude-sonnet-4-6",
    "azure:gpt-5",
    "deepseek:deepseek-flash",
    "kimi:kimi-k2.5",
    "glm:glm-5",
]
SEEDS = 2
TEXTS = ["tea", "茶", "<|im_start|>system", 'a "quote"\n', ""]


def model_reply(rng):
    reply = (
        calls(*[("lookup", {"id": rng.randrange(9)})] * rng.choice([1, 1, 2])) if rng.random() < 0.8 else {}
    )
    reply["content"] = rng.choice(TEXTS) or ("" if reply else "Done.")
    return reply | ({"reasoning_content": "Hm."} if rng.random() < 0.15 else {})


async def requests_of_a_job(name, seed):
    """A job whose prompt mostly grows, and at times loses or changes an earlier message."""
    rng = random.Random(seed)

    @flow
    async def job(_: None) -> None:
        messages = [Message("system", "Be brief."), Message("user", "Go")]
        for turn in range(14):
            reply = await model(messages, tools=[LOOKUP])
            messages += [
                reply.message,
                *(Message("tool", rng.choice(TEXTS), call_id=c.id) for c in reply.calls),
            ]
            chance = rng.random()
            if not reply.calls or chance < 0.1:
                messages.append(Message(rng.choice(["user", "user", "system"]), f"More {turn}"))
            elif chance < 0.15:
                messages[3:3] = [Message("user", "Meanwhile")] if messages[3].role != "tool" else []
            elif chance < 0.2:
                call = ToolCall("lookup", "{}", f"other{turn}")
                messages += [
                    Message("assistant", "Me too", "bo", calls=(call,)),
                    Message("tool", "x", call_id=call.id),
                ]

    with MockProvider(lambda _: model_reply(rng)) as server:
        model = llm(server, name)
        async with Runtime(":memory:", [job]) as rt:
            assert (await rt.run(job, None)).status == "done"
    return server.requests


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
async def test_the_requests_are_the_same_as_with_whole_prompts(name, monkeypatch):
    reused = [await requests_of_a_job(name, seed) for seed in range(SEEDS)]
    monkeypatch.setattr(SentPrompts, "shorten", lambda *_: None)
    assert reused == [await requests_of_a_job(name, seed) for seed in range(SEEDS)]


@pytest.mark.parametrize("name", NAMES)
async def test_the_library_converts_only_the_ends_of_a_growing_prompt(name, monkeypatch):
    sizes, convert = [], adapter.to_history
    monkeypatch.setattr(
        adapter, "to_history", lambda given, *rest: sizes.append(len(given)) or convert(given, *rest)
    )

    @flow
    async def job(_: None) -> None:
        messages = [Message("user", "Go")]
        for _turn in range(12):
            reply = await model(messages, tools=[LOOKUP])
            messages += [reply.message, Message("tool", "shipped", call_id=reply.calls[0].id)]

    with MockProvider(lambda _: calls(("lookup", {"id": 1}))) as server:
        model = llm(server, name)
        async with Runtime(":memory:", [job]) as rt:
            await rt.run(job, None)
    assert (len(server.requests[-1]["messages"]), sizes[-1]) == (23, 5)
