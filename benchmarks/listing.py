"""Times lists, statistics and the charts on a store of many runs.

    python benchmarks/listing.py [--postgres] [--runs 100000]

One run of a five-node graph with an agent is really made. The others are copies of its journal and tallies,
written through the store's own methods and spread over a day.
"""

import argparse
import asyncio
import json
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypedDict, get_args

import rounds  # noqa: F401  (it puts `scripts` on the path)

from scripts.cluster import Postgres
from sennit import END, START, Agent, Graph, Price, Runtime, ops
from sennit.models import Rules
from sennit.ops.statistics import series
from sennit.runtime.measures import Measures
from sennit.stores import Batch, Filter, Grouping, Lease, Release

DAY = 86_400
COMPLAINT = "The box was open and two of the cups were broken, so I would like my money back for them."


class State(TypedDict, total=False):
    text: str


def desk():
    writer = Agent("writer", model=Rules(lambda _: "draft", name="small", price=Price(1, 1)))

    async def write(state):
        return {"text": str(await writer("hello"))}

    async def check(state):
        return {}

    graph = Graph(State, name="desk")
    for name in "abcde":
        graph.add_node(name, write if name == "a" else check)
    for source, target in pairwise([START, *"abcde", END]):
        graph.add_edge(source, target)
    return graph


async def fill(rt, graph, count):
    row = await rt.store.run((await rt.run(graph, {})).id)
    records = await rt.store.records(row.id)
    (measures := Measures()).add(records)
    tallies = measures.tallies(row.name, row.status)

    async def copy(number):
        earlier = (count - number) * (DAY - 3600) * 10**6 // count
        first, *rest = [record._replace(at=record.at - earlier) for record in records]
        first = first._replace(value=json.dumps({"text": f"Order {number} came late. {COMPLAINT}"}))
        await rt.store.submit(row._replace(id=f"run {number}", name="copy"), records=[first])
        batch = Batch(rest, usage=row.usage, release=Release("done"), tallies=tallies)
        await rt.store.commit(Lease(f"run {number}", 0), batch)

    for start in range(1, count, 500):
        await asyncio.gather(*map(copy, range(start, min(start + 500, count))))


async def main(location, count):
    async with Runtime(location, [graph := desk()]) as rt:
        await fill(rt, graph, count)
        assert [row.count for row in await ops.stats(rt, since=DAY, tenant="default")] == [count]
        queries = {
            **{
                f"stats by {by}": lambda by=by: ops.stats(rt, by, since=DAY, tenant="default")
                for by in get_args(Grouping)
            },
            "charts": lambda: series(rt, "default", span=DAY, buckets=24),
            "newest 50 runs": lambda: rt.store.runs(Filter("default", limit=50)),
            "a status that no run has": lambda: rt.store.runs(Filter("default", status="failed", limit=50)),
            "a text that no run has": lambda: rt.store.runs(Filter("default", text="tea", limit=50)),
            "three words of an old run": lambda: rt.store.runs(
                Filter("default", text="cups order 1000", limit=50)
            ),
        }
        for name, query in queries.items():
            times = []
            for _ in range(3):
                began = time.perf_counter()
                await query()
                times.append(time.perf_counter() - began)
            print(f"{name:26} {sorted(times)[1]:.3f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--runs", type=int, default=100_000)
    options = parser.parse_args()
    with ExitStack() as stack:
        if options.postgres:
            location = stack.enter_context(Postgres()).new_database()
        else:
            location = Path(stack.enter_context(TemporaryDirectory())) / "store.db"
        asyncio.run(main(location, options.runs))
