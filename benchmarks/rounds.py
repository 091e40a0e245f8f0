"""Runs contenders in turns, each in a process of its own, so that a slow spell falls on all alike."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from scripts.peers.environments import WANTED, peer_python  # noqa: E402

ENVIRONMENTS = {name: name for name in WANTED} | {"pydantic_graph": "langgraph"}
NAMES = {
    "langgraph": "LangGraph",
    "pydantic_graph": "pydantic-graph",
    "pydantic_ai": "pydantic-ai",
    "openai_agents": "OpenAI Agents",
    "maf": "Agent Framework",
    "autogen": "AutoGen",
    "dbos": "DBOS",
}


def measure(contender: str, *more: str) -> dict:
    """A contender is a script's name, a workload and its options, as in "langgraph history delta".

    A script that serves several frameworks is told which by an option, as in "wire turn on=langgraph".
    """
    name, *arguments = contender.split()
    peer = next((option.removeprefix("on=") for option in arguments if option.startswith("on=")), name)
    python = peer_python(ENVIRONMENTS[peer]) if peer in ENVIRONMENTS else sys.executable
    printed = subprocess.check_output([python, HERE / f"{name}_bench.py", *arguments, *more], text=True)
    # Temporal's SDK prints its warnings there too.
    return json.loads(next(line for line in printed.splitlines() if line.startswith('{"workload"')))


def medians(contenders: Sequence[str], rounds: int, more: Callable[[], list] = list) -> list[dict]:
    """`more` gives further options for each process."""
    taken = [[measure(contender, *more()) for contender in contenders] for _ in range(rounds)]
    return [_summed_up(results) for results in zip(*taken, strict=True)]


def _summed_up(results: Sequence[dict]) -> dict:
    figures = [key for key, value in results[0].items() if not isinstance(value, str)]
    middle = {key: median(result[key] for result in results) for key in figures}
    return results[0] | middle | {"each": [result["value"] for result in results]}


def ratio_of(one: dict, other: dict) -> float:
    """The median of each round's ratio. A shared machine changes speed, and a round sees one speed."""
    return median(a / b for a, b in zip(one["each"], other["each"], strict=True))


def fastest(results: Sequence[dict]) -> dict:
    return min(results, key=lambda result: result["value"])


def shown(result: dict) -> str:
    value, unit = result["value"], result["unit"].partition("/")[0].replace("us", "µs")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
