"""Defines what a node leaves in the journal: its changes and its routes, in one record.

A resumed run reads the routes and calls no router again, so routers need not be deterministic.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

from pydantic_core import from_json, to_json

from sennit.errors import GraphError, InvalidValue
from sennit.extend import Encoded, TypeCodec
from sennit.extend.checks import suggest
from sennit.extend.labels import Mark, beneath, labelled, quotable
from sennit.extend.values import Exact, Reshaped
from sennit.graph.frozen import ATOMS
from sennit.graph.nodes import NO_ITEM, CompiledGraph, PendingNode, Send
from sennit.graph.records import StoredOutcome, StoredSend
from sennit.graph.schema import Change, capitalised
from sennit.graph.shape import END
from sennit.graph.state import State

MAX_SENDS = 100_000
_DEPTHS: dict[str | int, int] = {"defaults": 1, "changes": 2, "next": 3}
"""This tells how deep in an outcome's JSON each kind of value lies."""


Visit = tuple[str, PendingNode]
"""A visit is a pending node with its position: its name and the count of the visits to it so far."""


class NodeOutcome(Reshaped):
    """An outcome holds the changes and the routes of a node, an edit or the graph's input.

    Each is checked and encoded as it is added, so that an error names its source. The private slots hold
    that JSON, which `OutcomeCodec` joins into a `StoredOutcome`.
    """

    __slots__ = (
        "_changes",
        "_has_compound_values",
        "_is_decoded",
        "_items",
        "_marks",
        "_more",
        "_next",
        "after",
        "changes",
        "defaults",
        "graph",
        "has_failed",
        "next",
        "pauses",
    )

    def __init__(self, graph: CompiledGraph) -> None:
        self.graph = graph
        self.changes: list[Change] = []
        self.next: list[PendingNode] = []
        self.defaults: Change | None = None
        self.has_failed = False
        self.pauses = False
        """Its edges are followed only after a person has seen the state."""
        self.after: State | None = None
        """This is the state with these changes alone, if it has been worked out."""
        self._changes: list[str] = []
        self._next: list[str] = []
        self._marks: list[Mark] = []
        self._is_decoded = False
        self._more = ""
        self._has_compound_values = False
        """Only a value that is more than text, a number, a bool or None can have notes."""
        self._items: dict[int, PendingNode] = {}
        """The pending node of each Send is listed by its place among the stored routes."""

    def start_from(self, defaults: Change) -> None:
        """Record the values that the fields start from."""
        json, marks, self.defaults = self.graph.schema.encode(defaults, "the defaults", whole=True)
        self._marks += beneath(marks, "defaults")
        self._has_compound_values = True
        self._more = f',"defaults":{json}'

    def pause(self) -> None:
        """Leave the routes to the pause that follows the node."""
        self.pauses, self._more = True, ',"pauses":true'

    def change(self, change: Mapping[str, Any], place: str) -> None:
        """Check a change and add it."""
        json, marks, value = self.graph.schema.encode_parts(change, place, False)
        if marks:
            self._marks += beneath(marks, "changes", len(self.changes))
        for part in value.values():
            if type(part) not in ATOMS:
                self._has_compound_values = True
        self._changes.append(json)
        self.changes.append(value)

    def go(self, target: str) -> None:
        """Add a route to a node or to END."""
        self._next.append(self.graph.quoted[target])
        if target != END:
            self.next.append(self.graph.nodes[target].pending)

    def choose(self, chosen: Any, targets: Mapping[Hashable, str], chooser: str) -> None:
        """Follow what a router or a Command gave, which must be among its declared targets."""
        several = isinstance(chosen, list | tuple) and not (
            isinstance(chosen, tuple) and chosen in list(targets)
        )
        if several and len(chosen) > MAX_SENDS:
            raise GraphError(
                f"In {self.graph.name!r}, {chooser} gives {len(chosen):,} routes, and the limit is "
                f"{MAX_SENDS:,}. Put several items in each Send."
            )
        nodes = set(targets.values()) - {END}
        for route in chosen if several else (chosen,):
            if isinstance(route, Send) and route.node in nodes:
                self.send(route)
            elif not isinstance(route, Send) and isinstance(route, Hashable) and route in targets:
                self.go(targets[route])
            else:
                given, known = (route.node, nodes) if isinstance(route, Send) else (route, targets)
                given = quotable(given)
                hint = suggest(given, ("END" if name == END else str(name) for name in known))
                raise GraphError(
                    f"In {self.graph.name!r}, {chooser} gives {given!r:.80}, which is not among its declared "
                    f"targets. {hint}"
                )

    def send(self, send: Send) -> None:
        """Add a route that brings its node an item."""
        node = self.graph.nodes[send.node]
        json, marks, item = node.item_codec(self.graph.schema).encode(send.item, node.item_place)
        if type(item) not in ATOMS:
            self._has_compound_values = True
        if marks:
            self._marks += beneath(marks, "next", len(self._next), "item")
            item = labelled(item, marks)
        self._items[len(self._next)] = pending = PendingNode(node, item)
        self._next.append(f'{{"node":{self.graph.quoted[node.name]},"item":{json}}}')
        self.next.append(pending)

    def notes(self) -> dict[str, Any]:
        """Return the notes on its values, each under the path of that value in its JSON."""
        notes: dict[str, Any] = {}
        if not self._has_compound_values:
            return notes
        for index, change in enumerate(self.changes):
            if found := Exact.notes(change):
                notes[f"changes/{index}"] = found
        if self.defaults and (found := Exact.notes(self.defaults)):
            notes["defaults"] = found
        for index, pending in self._items.items():
            if found := Exact.notes(pending.item):
                notes[f"next/{index}/item"] = found
        return notes

    def restore(self, marks: Iterable[Mark], notes: dict[str, Any]) -> Self:
        """Give the values of a decoded outcome their labels and notes. A new one has them already."""
        if not self._is_decoded:
            return self
        inside: dict[str, list[Mark]] = {}
        for path, labels in marks:
            length = _DEPTHS[path[0]]
            inside.setdefault("/".join(map(str, path[:length])), []).append((path[length:], labels))

        def restored(change: Change, at: str) -> Change:
            return self.graph.schema.restored(change, inside.get(at, ()), notes.get(at))

        self.changes = [restored(change, f"changes/{index}") for index, change in enumerate(self.changes)]
        self.defaults = self.defaults and restored(self.defaults, "defaults")
        for index, pending in self._items.items():
            at = f"next/{index}/item"
            pending.item = labelled(Exact.with_notes(pending.item, notes.get(at)), inside.get(at, ()))
        return self


class OutcomeCodec:
    """This is the codec of the outcomes of one graph."""

    def __init__(self, graph: CompiledGraph) -> None:
        self._graph = graph

    def encode(self, value: NodeOutcome, place: str) -> Encoded:
        json = f'{{"changes":[{",".join(value._changes)}],"next":[{",".join(value._next)}]{value._more}}}'
        encoded = Encoded(json, value._marks, value)
        del value._changes, value._next, value._marks  # a fan-out keeps all its outcomes until the join
        return encoded if len(json) <= TypeCodec.MAX_CHARS else encoded.checked(place)

    def decode(self, json: str, place: str) -> NodeOutcome:
        graph = self._graph
        data: StoredOutcome = from_json(json)
        outcome = NodeOutcome(graph)
        outcome._is_decoded = True
        outcome.changes = [graph.schema.decode(change, place) for change in data["changes"]]
        routes = {
            index: self._pending_node(route, place)
            for index, route in enumerate(data["next"])
            if route != END
        }
        outcome.next = list(routes.values())
        outcome._items = {index: pending for index, pending in routes.items() if pending.item is not NO_ITEM}
        outcome.pauses = "pauses" in data
        if "defaults" in data:
            outcome.defaults = graph.schema.decode(data["defaults"], place, whole=True)
        return outcome

    def _pending_node(self, route: str | StoredSend, place: str) -> PendingNode:
        name = route if isinstance(route, str) else route["node"]
        nodes = self._graph.nodes
        node = nodes.get(name) or next((node for node in nodes.values() if node.was == name), None)
        if node is None:
            raise InvalidValue(
                f"{capitalised(place)} leads to {name!r}, which is no longer a node of "
                f"{self._graph.name!r}. {suggest(name, self._graph.nodes)}"
            )
        if isinstance(route, str):
            return node.pending
        return PendingNode(
            node, node.item_codec(self._graph.schema).decode(to_json(route["item"]).decode(), place)
        )
