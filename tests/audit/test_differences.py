import pytest
from pydantic import BaseModel

from sennit import END, START, Graph, Runtime, audit, flow, step
from sennit.audit import Change, Difference
from sennit.audit.differences import differences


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
