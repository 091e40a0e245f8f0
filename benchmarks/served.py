"""What the server and the workers run when they are measured."""

from typing import TypedDict

from sennit import END, START, Graph, Runtime, ask, flow


class Counter(TypedDict):
    count: int
    until: int


async def add_one(state: Counter) -> dict[str, int]:
    return {"count": state["count"] + 1}


steps = Graph(Counter, "steps", inputs=["count", "until"]).add_node(add_one).add_edge(START, "add_one")
steps.add_conditional_edges("add_one", lambda s: s["count"] < s["until"], {True: "add_one", False: END})


@flow
async def approval() -> bool:
    return await ask("Go?", bool)


@flow
async def echo(text: str) -> str:
    return text


everything = Runtime("unused.db", [steps, approval, echo])
