"""Workloads on SQLite whose size is n=N, for seeing how time, disk and memory grow with it."""

import asyncio
import operator
import time
from collections.abc import Awaitable, Callable
from statistics import median
from typing import Annotated, Any, TypedDict

import harness as h
from sennit_bench import Counter, add_one, looping

from sennit import END, START, Agent, Chat, Graph, Keep, Limits, Run, Runtime, Send, ask, audit, flow
from sennit.chat import MaxTurns, Person
from sennit.models import Rules

N = h.number("n", 100)
UNLIMITED = Limits(steps=None, model_calls=None)


async def measured(work: Callable[[Runtime, int], Awaitable[None]], *runnables: Any) -> h.Result:
    """Memory is the rise in the process's peak, and disk leaves out an empty store's."""
    sizes = []
    for n in (1, N):  # the first pass warms up
        folder, before = h.fresh_dir(), h.peak_rss_mb()
        async with Runtime(folder / "state.db", runnables) as rt:
            with h.Timer() as timer:
                await work(rt, n)
        sizes.append(h.disk_bytes(folder))
    return timer.total(bytes=sizes[1] - sizes[0], more_mb=h.peak_rss_mb() - before)


async def answer_all(rt: Runtime, run: Run, value: Any) -> Run:
    while run.questions:
        await rt.answer(run.questions[0].id, value)
        run = await rt.wait(run.id)
    return run


async def steps() -> h.Result:
    async def work(rt: Runtime, n: int) -> None:
        assert (await rt.run(graph, {"count": N - n}, limits=UNLIMITED)).output["count"] == N

    return await measured(work, graph := looping(Counter, add_one, N))


async def fanout() -> h.Result:
    class Total(TypedDict):
        width: int
        total: Annotated[int, operator.add]

    async def one(item: int) -> dict[str, int]:
        return {"total": 1}

    async def work(rt: Runtime, n: int) -> None:
        assert (await rt.run(graph, {"width": n}, limits=UNLIMITED)).output["total"] == n

    graph = Graph(Total).add_node(one).add_edge("one", END)
    graph.add_conditional_edges(START, lambda s: [Send("one", i) for i in range(s["width"])], ["one"])
    return await measured(work, graph)


def speaker(name: str) -> Agent:
    return Agent(name, instructions="Take part.", model=Rules(lambda messages: f"Message {len(messages)}"))


def chats(*members: Any) -> list[Chat]:
    return [Chat(members, name=f"chat{n}", until=MaxTurns(n)) for n in {1, N}]


async def chat_length() -> h.Result:
    async def work(rt: Runtime, n: int) -> None:
        assert len((await rt.run(f"chat{n}", "Go.", limits=UNLIMITED)).output.messages) == n + 1

    return await measured(work, *chats(*map(speaker, "abc")))


async def turns(runnable: Any, input: Any, count: Callable[[Any], int]) -> h.Result:
    async def work(rt: Runtime, n: int) -> None:
        for _ in range(n):
            run = await rt.run(runnable, input, thread="t")
        assert count(run.output) == n

    return await measured(work, runnable)


def one_node(state: Any, node: Any) -> Graph:
    return Graph(state).add_node("node", node).add_edge(START, "node").add_edge("node", END)


async def turns_keeping_a_total() -> h.Result:
    class Total(TypedDict):
        total: Annotated[int, operator.add, Keep]

    async def node(state: Total) -> Total:
        await clerk("Hello.")
        return {"total": 1}

    clerk = speaker("clerk")
    return await turns(one_node(Total, node), {}, operator.itemgetter("total"))


async def turns_keeping_a_list() -> h.Result:
    class Notes(TypedDict):
        notes: Annotated[list[str], operator.add, Keep]

    async def node(state: Notes) -> Notes:
        return {"notes": [f"Note {len(state['notes'])}"]}

    return await turns(one_node(Notes, node), {}, lambda state: len(state["notes"]))


async def turns_of_an_agent() -> h.Result:
    return await turns(speaker("clerk"), "Hello.", lambda reply: int(reply.split()[1]) // 2)


async def archive() -> h.Result:
    """Prune one conversation. The bytes are those of its archives."""
    clerk, folder = speaker("clerk"), h.fresh_dir()
    async with Runtime(h.fresh_dir() / "state.db", [clerk]) as rt:
        for _ in range(N):
            await rt.run(clerk, "Hello.", thread="t")
        before = h.peak_rss_mb()
        with h.Timer() as timer:
            assert len((await audit.prune(rt, 0, archive=folder)).runs) == N
    return timer.total(bytes=h.disk_bytes(folder), more_mb=h.peak_rss_mb() - before)


async def questions_in_a_graph() -> h.Result:
    async def node(state: Counter) -> Counter:
        return {"count": state["count"] + await ask("How many?", int)}

    async def work(rt: Runtime, n: int) -> None:
        assert (await answer_all(rt, await rt.run(graph, {"count": N - n}), 1)).output["count"] == N

    return await measured(work, graph := looping(Counter, node, N))


async def questions_in_a_chat() -> h.Result:
    async def work(rt: Runtime, n: int) -> None:
        run = await answer_all(rt, await rt.run(f"chat{n}", "Go.", limits=UNLIMITED), "More.")
        assert len(run.output.messages) == 2 * n + 1

    return await measured(work, *chats(Person("customer"), speaker("a")))


@flow
async def asking(n: int) -> int:
    return sum([await ask("How many?", int) for _ in range(n)])


async def questions_in_a_flow() -> h.Result:
    async def work(rt: Runtime, n: int) -> None:
        assert (await answer_all(rt, await rt.run(asking, n), 1)).output == n

    return await measured(work, asking)


async def fill(rt: Runtime, n: int) -> None:
    async def client(first: int) -> None:
        for number in range(first, n, 100):
            assert (await rt.run(asking, 1, id=str(number))).status == "waiting"

    await asyncio.gather(*map(client, range(100)))


async def runs() -> h.Result:
    return await measured(fill, asking)


async def filled() -> h.Result:
    async with Runtime(h.text("store"), [asking]) as rt:
        with h.Timer() as timer:
            await fill(rt, N)
    return timer.total()


async def waiting() -> h.Result:
    """A worker that starts on a `filled` store: its memory, its idle CPU, and an answer's round trip."""
    async with Runtime(h.text("store"), [asking]) as rt:
        with h.Timer() as idle:
            await asyncio.sleep(3)
        times = []
        for _ in range(50):
            run = await rt.run(asking, 1)
            began = time.perf_counter()
            assert (await answer_all(rt, run, 1)).output == 1
            times.append(time.perf_counter() - began)
    return {
        "value": median(times) * 1e3,
        "unit": "ms",
        "idle": idle.cpu / idle.wall,
        "rss_mb": h.peak_rss_mb(),
    }


if __name__ == "__main__":
    h.main(
        *(steps, fanout, chat_length, turns_keeping_a_total, turns_keeping_a_list, turns_of_an_agent),
        *(questions_in_a_graph, questions_in_a_chat, questions_in_a_flow, archive, runs, filled, waiting),
    )
