"""Gives a graph's nodes and edges as plain data, which a run records so it can be drawn without its code."""

import re
from collections.abc import Iterable
from typing import Any, Final, Literal, NamedTuple

START: Final = "__start__"
END: Final = "__end__"

_MERMAID_WORDS = re.compile(
    r"end|graph|subgraph|flowchart|direction|default|style|class|click|link|call|href|n\d"
)


class Edge(NamedTuple):
    """An edge is one way in which a node may lead to another. A route's label is its router's key."""

    source: str
    target: str
    kind: Literal["always", "route", "jump", "error"]
    label: str = ""


class Shape:
    """A shape is a graph's edges, and the kind of each of its nodes by name.

    A run's `input` event has both arguments in `details["shape"]`.
    """

    def __init__(self, nodes: dict[str, str], edges: Iterable[Iterable[Any]]) -> None:
        self.nodes = nodes
        self.edges = [Edge(*edge) for edge in edges]

    def mermaid(self) -> str:
        """Return the graph as a Mermaid flowchart."""
        ids = {START: START, END: END} | {name: _mermaid_id(name, i) for i, name in enumerate(self.nodes)}
        lines = ["flowchart TD", f"    {START}([START])"]
        for name, kind in self.nodes.items():
            box = {"graph": '[["{}"]]', "agent": '("{}")'}.get(kind, '["{}"]')
            lines.append(f"    {ids[name]}{box.format(_mermaid_text(name))}")
        lines.append(f"    {END}([END])")
        for source, target, kind, label in self.edges:
            text = "error" if kind == "error" else _mermaid_text(label)
            arrow = "-->" if kind == "always" else f'-.->|"{text}"|' if text else "-.->"
            lines.append(f"    {ids[source]} {arrow} {ids[target]}")
        return "\n".join(lines)


def _mermaid_id(name: str, index: int) -> str:
    return name if re.fullmatch(r"[a-z][a-z0-9_]*", name) and not _MERMAID_WORDS.match(name) else f"n{index}"


def _mermaid_text(text: str) -> str:
    return re.sub(r"[\"#<>&`%\\\x00-\x1f]", lambda found: f"#{ord(found[0])};", text)
