"""An agent on each framework, calling the mock provider over HTTP: python wire_bench.py turn on=maf url=...

Sennit keeps its journal on SQLite, and the peers keep nothing. Each contender yields a function that streams
the text of one turn.
"""

import json
import os
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from statistics import median

import harness as h
from wire_workloads import RESULTS, TOKENS, TOOL_CALLS, TURNS, WORD

Turn = Callable[[], AsyncIterator[str]]
QUESTION, MOST_CALLS = "Any A1?", max(TOOL_CALLS.values()) + 1


@asynccontextmanager
async def sennit(url: str, tool: Callable) -> AsyncIterator[Turn]:
    from sennit import LLM, Agent, Price, Runtime, step

    model = LLM("openai-chat:mock", base_url=url, api_key="x", price=Price(1, 1))
    agent = Agent("clerk", model=model, tools=[step(tool)], max_turns=MOST_CALLS)

    async def turn() -> AsyncIterator[str]:
        run = await rt.start(agent, QUESTION)
        async for item in rt.stream(run.id):
            if item.kind == "delta":
                yield item.text

    async with Runtime(h.fresh_dir() / "state.db", [agent]) as rt:
        yield turn


@asynccontextmanager
async def langgraph(url: str, tool: Callable) -> AsyncIterator[Turn]:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model="mock", base_url=url, api_key="x"), tools=[tool])

    async def turn() -> AsyncIterator[str]:
        input, config = {"messages": [("user", QUESTION)]}, {"recursion_limit": 10 * MOST_CALLS}
        async for message, _ in agent.astream(input, config, stream_mode="messages"):
            if message.type != "tool":
                yield message.content

    yield turn


@asynccontextmanager
async def pydantic_ai(url: str, tool: Callable) -> AsyncIterator[Turn]:
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(OpenAIChatModel("mock", provider=OpenAIProvider(base_url=url, api_key="x")), tools=[tool])

    async def turn() -> AsyncIterator[str]:
        async with agent.run_stream(QUESTION, usage_limits=UsageLimits(request_limit=None)) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                yield text

    yield turn


@asynccontextmanager
async def openai_agents(url: str, tool: Callable) -> AsyncIterator[Turn]:
    import agents
    import openai

    agents.set_tracing_disabled(True)
    model = agents.OpenAIChatCompletionsModel("mock", openai.AsyncOpenAI(base_url=url, api_key="x"))
    agent = agents.Agent("clerk", model=model, tools=[agents.function_tool(tool)])

    async def turn() -> AsyncIterator[str]:
        async for event in agents.Runner.run_streamed(agent, QUESTION, max_turns=MOST_CALLS).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta

    yield turn


@asynccontextmanager
async def maf(url: str, tool: Callable) -> AsyncIterator[Turn]:
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatCompletionClient

    options = {"function_invocation_configuration": {"max_iterations": MOST_CALLS}}
    agent = Agent(
        OpenAIChatCompletionClient(model="mock", base_url=url, api_key="x", **options), tools=[tool]
    )

    async def turn() -> AsyncIterator[str]:
        async for update in agent.run(QUESTION, stream=True):
            yield update.text

    yield turn


@asynccontextmanager
async def floor(url: str, tool: Callable) -> AsyncIterator[Turn]:
    """No framework and no SDK: the HTTP client that the SDKs use, and a JSON parser."""
    import httpx2

    async def turn() -> AsyncIterator[str]:
        messages = [{"role": "user", "content": QUESTION}]
        while messages[-1]["role"] != "assistant":
            reply, request = {"role": "assistant"}, {"model": "mock", "messages": messages, "stream": True}
            async with client.stream("POST", f"{url}/chat/completions", json=request) as response:
                async for line in response.aiter_lines():
                    for choice in json.loads(line[6:])["choices"] if line.startswith("data: {") else ():
                        reply |= choice["delta"]
                        yield choice["delta"].get("content", "")
            messages.append(reply)
            for call in reply.get("tool_calls", ()):
                result = await tool(**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    async with httpx2.AsyncClient(trust_env=False, verify=ssl.create_default_context()) as client:
        yield turn


CONTENDERS = {each.__name__: each for each in (sennit, langgraph, pydantic_ai, openai_agents, maf, floor)}


def contender(workload: str) -> AbstractAsyncContextManager[Turn]:
    async def stock(sku: str) -> str:
        """Count the units in the warehouse."""
        return RESULTS[workload]

    return CONTENDERS[h.text("on")](f"{h.text('url')}/{workload}/v1", stock)


async def take(turn: Turn) -> float:
    """Take one turn, check its text, and return the time at which its first token came."""
    pieces, first_at = [], 0.0
    async for text in turn():
        if text:
            first_at = first_at or time.perf_counter()
            pieces.append(text)
    assert pieces == [WORD] * TOKENS, pieces
    return first_at


def connections() -> int:
    """Return how many connections have been used since the last time that this was asked."""
    with urllib.request.urlopen(f"{h.text('url')}/connections") as response:
        return json.load(response)


async def turn() -> h.Result:
    async with contender("turn") as one_turn:
        for turns in (3, h.number("n", TURNS)):  # the first pass warms up
            connections()
            with h.Timer() as timer:
                for _ in range(turns):
                    await take(one_turn)
    cpu, wall = (seconds / turns * 1e3 for seconds in (timer.cpu, timer.wall))
    return {"value": cpu, "unit": "ms", "wall": wall, "connections": connections()}


async def job() -> h.Result:
    async with contender("turn") as one_turn:
        await take(one_turn)  # warms up
    async with contender("job") as one_job:
        with h.Timer() as timer:
            await take(one_job)
    return {"value": timer.cpu, "unit": "s", "wall": timer.wall}


async def first_token() -> h.Result:
    os.environ["SSL_CERT_FILE"] = h.text("trust")
    started, waits = time.perf_counter(), []
    async with contender("first_token") as one_turn:
        set_up = time.perf_counter() - started
        for _ in range(8):
            began = time.perf_counter()
            waits.append((await take(one_turn) - began) * 1e3)
    return {"value": median(waits[1:]), "unit": "ms", "first": waits[0], "cold": set_up * 1e3 + waits[0]}


if __name__ == "__main__":
    h.main(turn, job, first_token)
