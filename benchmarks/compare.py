"""Runs the same workloads in turn on Sennit and on its peers, and prints medians and ratios.

Each peer has an environment of its own under .cache, and is credited with the fastest of its modes. Each
workload checks its own result. Name workloads to run only those. A whole run redraws its part of
docs/benchmarks.svg.
"""

import sys
from typing import NamedTuple

from chart import redraw
from rounds import NAMES, fastest, medians, ratio_of, shown

ROUNDS, SLOW = 7, {"fanout n=10000": 3, "concurrent": 3}
BRIEF = ("loop_memory", "agent_turn", "group_chat")
BOTH = ("", "async")


class Peer(NamedTuple):
    script: str
    goal: float | None
    """How many times faster Sennit should be, if there is a goal."""
    modes: tuple[str, ...] = ("",)
    floor: str = ""


WORKLOADS = {
    "loop_memory": ("Step, in memory", [Peer("langgraph", 12, BOTH), Peer("pydantic_graph", 5)]),
    "loop_durable": (
        "Step, durable",
        [Peer("langgraph", 3, BOTH), Peer("dbos", None, BOTH), Peer("floor", 1 / 1.8, floor="A raw commit")],
    ),
    "history": ("1,000 messages of 1 KB", [Peer("langgraph", 3, ("delta", "delta async"))]),
    "fanout n=10000": ("Fan-out of 10,000", [Peer("langgraph", 25, BOTH)]),
    "concurrent": ("1,000 concurrent runs", [Peer("langgraph", 15), Peer("dbos", None)]),
    "agent_turn": ("Agent turn with a tool call", [Peer("maf", 3), Peer("langgraph", 15, BOTH)]),
    "group_chat": ("Group chat message", [Peer("autogen", 8)]),
    "cold": ("Start to a finished graph", [Peer("langgraph", 4), Peer("maf", 1)]),
    "cli_help": ("`sennit --help`", [Peer("floor", 1 / 1.5, floor="Importing typer and rich")]),
}


def with_size(result: dict) -> str:
    if "bytes" in result:
        return f"{shown(result)}, {result['bytes'] / 1e6:.2f} MB on disk"
    return f"{shown(result)}, {result['rss_mb']:.0f} MB" if "rss_mb" in result else shown(result)


def main(wanted: list[str]) -> None:
    print("| Workload | Sennit | Against | | Ratio | Goal |\n" + "|---" * 6 + "|")
    ratios = []
    for workload, (title, peers) in WORKLOADS.items():
        if wanted and workload.split()[0] not in wanted:
            continue
        others = [f"{peer.script} {workload} {mode}" for peer in peers for mode in peer.modes]
        more = ["repeat"] if workload in BRIEF else []
        ours, *results = medians([f"sennit {workload}", *others], SLOW.get(workload, ROUNDS), more.copy)
        for index, peer in enumerate(peers):
            theirs = fastest([results.pop(0) for _ in peer.modes])
            ratio, name = ratio_of(theirs, ours), peer.floor or NAMES[peer.script]
            if peer.floor:
                verdict = [f"takes {1 / ratio:.2f}× as long", f"{1 / peer.goal:.1f}×"]
            else:
                verdict = [f"{ratio:.1f}× faster", f"{peer.goal:g}×" if peer.goal else ""]
                ratios.append((f"{title}, against {name}", ratio, peer.goal))
            verdict[1] += "" if ratio >= (peer.goal or 0) else ", missed"
            first = ["", ""] if index else [title, with_size(ours)]
            print("|", " | ".join([*first, name, with_size(theirs), *verdict]), "|", flush=True)
    if not wanted:
        redraw("engine", ratios)


if __name__ == "__main__":
    main(sys.argv[1:])
