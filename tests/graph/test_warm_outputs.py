"""An output that is added up from a long thread's changes is the same whatever the Runtime has in memory."""

import operator
from typing import Annotated, TypedDict

from sennit import END, START, Graph, Keep, Runtime, audit
from sennit.stores import MemoryStore
from tests.kit import Counting

LONG = 36


class Notes(TypedDict):
    word: str
    notes: Annotated[list[str], operator.add, Keep]


async def note(state: Notes):
    return {"notes": [state["word"]]}


graph = Graph(Notes).add_node(note).add_edge(START, "note").add_edge("note", END)


async def write(rt, word, turns=LONG):
    return [await rt.run(graph, {"word": word}, "t") for _ in range(turns)]


async def test_an_output_reads_only_the_new_changes_and_earlier_outputs_stay_as_they_were(store):
    async with Runtime(counting := Counting(store), [graph]) as rt:
        runs = await write(rt, "a")
        counting.reads.clear()
        runs += await write(rt, "a", 2)
        assert max(counting.reads["kept"]) < 10
        for number in (37, 34, 36, 3):
            assert (await rt.get(runs[number].id)).output["notes"] == ["a"] * (number + 1)
        edit = await rt.run(graph, {"word": "b"}, "t", replacing=runs[35].id)
        assert edit.output["notes"] == ["a"] * 35 + ["b"]
        assert (await write(rt, "c", 3))[-1].output["notes"] == ["a"] * 35 + ["b", "c", "c", "c"]


async def test_a_thread_that_was_erased_elsewhere_and_has_grown_again_has_nothing_of_the_old(store, db):
    shared = db if isinstance(store, MemoryStore) else store
    async with (
        Runtime(shared, [graph], worker="awaited") as rt,
        Runtime(shared, [graph], worker="awaited") as other,
    ):
        await write(rt, "a")
        await audit.erase(other, "t")
        *_, last = await write(other, "b")
        assert (await rt.get(last.id)).output["notes"] == ["b"] * LONG
