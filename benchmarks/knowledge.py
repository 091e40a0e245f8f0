"""Times searches of knowledge in many passages, by keyword and by keyword and meaning together.

    python benchmarks/knowledge.py [--postgres] [--passages 100000]

Each file has 100 passages of 100 made-up words, drawn by Zipf's law from 50,000, without the 30 commonest,
which stand for stop words. A query is five words of one passage. The embedder gives random vectors of 384
numbers at once, so a real model's time for the query comes on top.
"""

import argparse
import asyncio
import os
import random
import time
import zlib
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import numpy as np
import psycopg
import rounds  # noqa: F401  (it puts `scripts` on the path)

from scripts.cluster import Postgres
from sennit import Runtime, flow
from sennit.agents import Knowledge

QUERIES = 100


class RandomVectors:
    name = "random"

    async def embed(self, texts):
        return [np.random.default_rng(zlib.crc32(text.encode())).normal(size=384).tolist() for text in texts]


def write_documents(folder, passages):
    """Return queries, each with the text of the passage that it was taken from."""
    rng = random.Random(1)
    words = ["".join(rng.choices("abcdefghiklmnoprstuvw", k=rng.randint(4, 8))) for _ in range(50_000)]
    weights = list(accumulate(1 / rank for rank in range(31, len(words) + 31)))
    texts = [" ".join(rng.choices(words, cum_weights=weights, k=100)) for _ in range(passages)]
    for start in range(0, passages, 100):
        (file := folder / f"{start}.txt").write_text("\n\n".join(texts[start : start + 100]))
        os.utime(file, (0, 0))
    return [(" ".join(rng.sample(text.split(), 5)), text) for text in rng.sample(texts, QUERIES)]


def server_time(location):
    """Return the processor time, in seconds, of the processes that serve a PostgreSQL store on Linux."""
    if not isinstance(location, str):
        return 0
    query = (
        "SELECT pid FROM pg_stat_activity WHERE application_name = 'sennit' AND datname = current_database()"
    )
    with psycopg.connect(location) as db:
        files = [Path(f"/proc/{pid}/schedstat") for (pid,) in db.execute(query)]
    return sum(int(file.read_text().split()[0]) for file in files if file.exists()) / 1e9


async def measure(location, title, knowledge, queries):
    """Each time is that of a whole recorded search: the look at the folder, the queries and the commit."""
    times, processor, hits, server = [], [], [], []

    @flow
    async def search_all() -> None:
        for query, text in [("first", ""), *queries]:
            began, used = time.perf_counter(), time.process_time()
            found = await knowledge.search(query)
            times.append(1000 * (time.perf_counter() - began))
            processor.append(1000 * (time.process_time() - used))
            hits.append(text in [passage.text for passage in found])
            if len(times) in (1, 1 + len(queries)):
                server.append(server_time(location))

    async with Runtime(location, [search_all]) as rt:
        run = await rt.run(search_all)
    assert run.status == "done", run
    print(
        f"{title:28} first {times[0] / 1000:5.1f} s (CPU {processor[0] / 1000:5.1f} s), then median "
        f"{median(times[1:]):3.0f} ms (CPU {median(processor[1:]):3.0f} ms), 95% within "
        f"{quantiles(times[1:], n=20)[-1]:3.0f} ms, source found {sum(hits)}/{len(queries)}, "
        f"server CPU {1000 * (server[1] - server[0]) / len(queries):.0f} ms, load {os.getloadavg()[0]:.1f}",
        flush=True,
    )


async def main(location, folder, passages):
    queries = write_documents(folder, passages)
    for title, embedder in {
        "keyword": None,
        "both": RandomVectors(),
        "both, opened again": RandomVectors(),
    }.items():
        await measure(location, title, Knowledge(folder, embedder=embedder), queries)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--passages", type=int, default=100_000)
    options = parser.parse_args()
    with ExitStack() as stack:
        (folder := Path(stack.enter_context(TemporaryDirectory())) / "docs").mkdir()
        location = folder.with_name("store.db")
        if options.postgres:
            location = stack.enter_context(Postgres()).new_database()
        asyncio.run(main(location, folder, options.passages))
