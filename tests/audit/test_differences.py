import asyncio

import pytest
from pydantic import BaseModel

from sennit import END, START, Agent, Caller, Chat, Graph, Runtime, audit, flow, step
from sennit.audit import Change, Difference
from sennit.audit.differences import differences
from sennit.models import ToolCall
from sennit.testing import Script


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ({"x": {"y": [1, 2]}, "z": 1}, {"x": {"y": [1, 3]}, "z": 1}, [Difference(["x", "y", 1], 2, 3)]),
        ({"x": None}, {}, [Difference(["x"], None, None, "a")]),
        (["b", "c"], ["a", "b", "c"], [Difference([0], None, "a", "b")]),
        ([1], [True], [Difference([0], 1, True)]),
        ([float("nan"), 1], [float("nan"), 1.0], []),
    ],
)
def test_values_differ_at_their_innermost_places(a, b, expected):
    assert list(differences(a, b)) == expected


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        ("Some words, " * 3000 + "{} and more.", "five", "six"),
        ("订单已经处理。" * 20 + "退款{}元", "五", "六"),
    ],
    ids=["English", "Chinese"],
)
def test_long_texts_differ_by_their_words(text, old, new):
    [found] = differences(text.format(old), text.format(new))
    changed = [(kind, piece.strip()) for kind, piece in found.words if kind != "same"]
    assert changed == [("removed", old), ("added", new)]


@pytest.mark.parametrize("sentences", [5, 600, 3000])
def test_the_pieces_make_up_both_texts(sentences):
    a, b = (" ".join(f" No. {n % every} is_here,\t好" for n in range(sentences)) for every in (3, 4))
    [found] = differences(a, b)
    assert "".join(text for kind, text in found.words if kind != "added") == a
    assert "".join(text for kind, text in found.words if kind != "removed") == b


async def test_a_diff_has_the_output_of_a_copy_whose_source_failed_and_what_was_replaced():
    @step
    async def fetch() -> int:
        raise ConnectionError("down")

    @flow
    async def job() -> dict[str, int]:
        return {"total": await fetch()}

    async with Runtime(":memory:") as rt:
        run = await rt.run(job)
        found = await audit.diff(rt, run.id, (await rt.replay(run.id, {"fetch": 7})).id)
    assert (found.a.error, found.b.output) == ("ConnectionError: down", {"total": 7})
    [change] = found.b.changes
    assert (change.action, change.fields) == ("replaced", [Difference([], "ConnectionError: down", 7)])
    assert "replaced fetch at /fetch:" in str(found) and '+ {"total": 7}' in str(found)


class Cart(BaseModel):
    prices: dict[str, int] = {"tea": 1, "cup": 2}
    total: int = 0


async def test_a_diff_has_the_edit_of_a_fork():
    graph = Graph(Cart).add_node("add", lambda cart: {"total": sum(cart.prices.values())})
    async with Runtime(":memory:") as rt:
        run = await rt.run(graph.add_edge(START, "add").add_edge("add", END), {})
        fork = await rt.fork(run.id, 2, {"prices": {"tea": 5, "cup": 2}})
        found = await audit.diff(rt, run.id, fork.id)
    assert found.b.changes == [Change("edited", "Cart", "/fork#1.1", [Difference(["prices", "tea"], 1, 5)])]
    assert [each.place for each in found.fields] == ["prices.tea", "total"]


def ending_in_reverse():
    """Return two functions, of which the first ends only after the second."""
    ended = asyncio.Event()

    async def slow(text: str) -> str:
        await ended.wait()
        await asyncio.sleep(0.01)
        return "slow"

    async def fast(text: str) -> str:
        ended.set()
        return "fast"

    return slow, fast


async def route_of(runnable):
    async with Runtime(":memory:") as rt:
        run = await rt.run(runnable, "go")
        return (await audit.diff(rt, run.id, run.id)).a.route


async def test_a_route_has_parallel_tools_in_the_order_in_which_they_were_asked_for():
    model = Script([[ToolCall.of("slow", text="a"), ToolCall.of("fast", text="b")], "done"])
    clerk = Agent("clerk", model=model, tools=list(map(step, ending_in_reverse())))
    assert await route_of(clerk) == ["model clerk", "step slow", "step fast", "model clerk"]


async def test_a_route_has_parallel_speakers_by_name():
    slow, fast = ending_in_reverse()
    members = [step(slow, name="first"), step(fast, name="second")]
    chat = Chat(members, speaker=lambda messages: members if len(messages) == 1 else None)
    assert await route_of(chat) == ["step first", "step second"]


async def test_a_report_says_when_it_could_not_compare_a_part():
    spy = Agent("spy", model=Script(["one", "two"]), clearance=["staff"])
    async with Runtime(":memory:") as rt:
        ids = [(await rt.run(spy, "go")).id for _ in range(2)]
        assert "not compared" in str(await audit.diff(rt, *ids, Caller("op", roles=["operator"])))
        assert "not compared" not in str(await audit.diff(rt, *ids))
