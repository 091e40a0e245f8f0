"""Measures agents as users run them, over a connection to a mock provider, on Sennit and on its peers.

The workloads are turn, job, first_token and chats. Name some to run only those. Each checks its own result.
A whole run redraws its part of docs/benchmarks.svg.
"""

import asyncio
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from chart import Ratio, redraw
from chats import most_chats
from provider import HOST, make_certificate, start_provider, start_proxy
from rounds import HERE, NAMES, medians, ratio_of, shown
from wire_workloads import TOKENS, TOOL_CALLS, TURNS

WORKLOADS = ("turn", "job", "first_token", "chats")
PEERS = ("langgraph", "pydantic_ai", "openai_agents", "maf")
CONTENDERS = {"sennit": "Sennit", **{peer: NAMES[peer] for peer in PEERS}, "floor": "A bare HTTP client"}
ROUNDS, ROUND_TRIP = 5, 0.05
GOALS = {
    "turn": ("A streamed turn", f"one tool call, {TOKENS} tokens", 3),
    "job": (f"A job of {TOOL_CALLS['job']} tool calls", "each result 2 KB", 1.5),
}
"""Each has a title, its details, and how many times less processor time Sennit should take than any peer."""


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")


async def results_of(workload: str, *options: str) -> dict[str, dict]:
    """Let the contenders take turns. They are waited for in a thread, since this loop serves the mock."""
    contenders = [f"wire {workload} on={name}" for name in CONTENDERS]
    return dict(
        zip(CONTENDERS, await asyncio.to_thread(medians, contenders, ROUNDS, lambda: options), strict=True)
    )


async def processor_times(workloads: list[str], url: str) -> list[Ratio]:
    header("Workload", *CONTENDERS.values(), "Against the best peer", "Goal")
    ratios, connections = [], []
    for workload in workloads:
        (title, details, goal), results = GOALS[workload], await results_of(workload, f"url={url}")
        faster = {peer: ratio_of(results[peer], results["sennit"]) for peer in PEERS}
        least = min(faster.values())
        verdict = f"{least:.1f}× faster", f"{goal:g}×" + ("" if least >= goal else ", missed")
        row(f"{title}: {details}", *map(shown, results.values()), *verdict)
        ratios += [(f"{title}, against {NAMES[peer]}", faster[peer], goal) for peer in PEERS]
        if workload == "turn":
            connections = [f"{result['connections']:.0f}" for result in results.values()]
    if connections:
        goal = "1" if connections[0] == "1" else "1, missed"
        row(
            f"Connections for {2 * TURNS} calls",
            *connections,
            "",
            goal,
        )
    print("\nThese are processor times. Sennit journals to SQLite, and the peers keep nothing.\n")
    return ratios


async def first_token() -> None:
    with TemporaryDirectory() as folder:
        tls = make_certificate(certificate := Path(folder, "certificate.pem"))
        port = await start_proxy(await start_provider(tls), ROUND_TRIP)
        results = await results_of("first_token", f"url=https://{HOST}:{port}", f"trust={certificate}")
    await asyncio.sleep(4 * ROUND_TRIP)  # the proxy's last connection is still closing
    header("Time to the first token", *CONTENDERS.values())
    for title, key in [
        ("Later calls", "value"),
        ("The first call", "first"),
        ("With imports and set-up", "cold"),
    ]:
        row(title, *(f"{result[key]:,.0f} ms" for result in results.values()))
    print(
        f"\nThis is over TLS 1.3, with a round trip of {ROUND_TRIP * 1e3:.0f} ms, half of it each way. "
        "A call takes one round trip, and a new connection two more.\n"
    )


async def main(wanted: list[str]) -> None:
    if unknown := set(wanted) - set(WORKLOADS):
        sys.exit(f"There is no workload {unknown.pop()!r}. Choose from {', '.join(WORKLOADS)}.")
    # Everyone starts from bytecode, as after an install. The round that has to write it is not the median.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(HERE.parent / ".cache/bytecode")}
    os.environ.update(bytecode, NO_PROXY=HOST, no_proxy=HOST)
    chosen, url = wanted or WORKLOADS, f"http://{HOST}:{await start_provider()}"
    if timed := [workload for workload in GOALS if workload in chosen]:
        ratios = await processor_times(timed, url)
        if not wanted:
            redraw("wire", ratios)
    if "first_token" in chosen:
        await first_token()
    if "chats" in chosen:
        await most_chats(url)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
