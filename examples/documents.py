"""A batch of documents as child runs on two worker processes. One worker is killed half way."""

import argparse
import asyncio
import multiprocessing
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from sennit import LLM, Agent, Limits, Price, Runtime, flow, spawn, step
from sennit.models import Rules

AT_ONCE = 100
"""So many documents are in progress at a time, on all the workers together."""


@dataclass
class Report:
    titles: dict[int, str]
    failures: dict[int, str]


@step
async def fetch(number: int) -> str:
    """Stand in for a document store, in which one file in a hundred is broken."""
    if number % 100 == 99:
        raise ValueError(f"Document {number} is not readable.")
    return f"Delivery note {number}. It lists {number % 7 + 1} parcels."


def first_sentence(messages):
    return messages[-1].content.partition(".")[0]


def pipeline(model_name=None):
    """Return the parent and its child. Each process makes its own."""
    model = LLM(model_name, max_tokens=50) if model_name else Rules(first_sentence, price=Price(1, 4))
    librarian = Agent("librarian", instructions="Reply with a title of a few words.", model=model)

    @flow
    async def give_title(number: int) -> str:
        return await librarian(await fetch(number))

    @flow
    async def catalogue(count: int) -> Report:
        children = await asyncio.gather(*(spawn(give_title, number) for number in range(count)))
        results = await asyncio.gather(*(child.result() for child in children), return_exceptions=True)
        report = Report({}, {})
        for number, result in enumerate(results):
            if isinstance(result, Exception):
                report.failures[number] = str(result)
            else:
                report.titles[number] = result
        return report

    return catalogue, give_title


def work(store, model_name, stop):
    with Runtime(store, pipeline(model_name), max_running=AT_ONCE, lease=3).blocking():
        stop.wait()


async def run_batch(store, count, budget, model_name=None):
    """Start the batch, kill a worker once half of it is done, and return the parent's run at its end."""
    processes = multiprocessing.get_context("spawn")
    stops = [processes.Event(), processes.Event()]
    workers = [processes.Process(target=work, args=(store, model_name, stop), daemon=True) for stop in stops]
    catalogue, _ = jobs = pipeline(model_name)
    async with Runtime(store, jobs, worker=False) as rt:
        for worker in workers:
            worker.start()
        try:
            run = await rt.start(catalogue, count, limits=Limits(cost=budget))
            while run.usage.model_calls < count // 2 and run.status not in ("done", "failed"):
                await asyncio.sleep(0.05 + count / 10_000)
                run = await rt.get(run.id)
            workers[0].kill()
            print(f"Killed a worker after {run.usage.model_calls:,} model calls.")
            return await rt.wait(run.id)
        finally:
            workers[0].kill()
            stops[1].set()
            workers[1].join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", metavar="N", type=int, default=5000, help="documents (5000)")
    parser.add_argument("--budget", metavar="DOLLARS", type=float, default=5.0, help="for them all (5)")
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="default: rules, which need no key")
    parser.add_argument("--store", metavar="FILE", help="default: a file that is removed at the end")
    options = parser.parse_args()
    print(
        f"Model: {options.model}" if options.model else "No --model is given, so rules answer in its place."
    )
    with TemporaryDirectory() as folder:
        store = options.store or Path(folder, "runs.db")
        run = asyncio.run(run_batch(store, options.count, options.budget, options.model))
    if run.status != "done":
        sys.exit(f"The batch failed: {run.error.message}")
    report = run.output
    print(
        f"{run.usage.children:,} children: {len(report.titles):,} titles, {len(report.failures):,} failures."
    )
    for failure in list(report.failures.values())[:3]:
        print(f"  {failure}")
    print(f"They cost ${run.usage.cost:.4f} of ${options.budget:g}.")


if __name__ == "__main__":
    main()
