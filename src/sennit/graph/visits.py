"""Works out from a graph's journal what each visit to a node was given.

No record repeats a node's input. Its state is the sum of the rounds before its own, and the item of a Send is
in the record of the router that sent it. This follows the runner's rules for both, without the graph's code.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from sennit.extend import CallEntry, CallPath, Record
from sennit.graph.records import (
    EDIT,
    INPUT,
    NODE,
    GraphDetails,
    input_record,
    is_fork_edit,
    is_pause,
    merge_order,
)
from sennit.graph.shape import START, Shape


class Route(NamedTuple):
    """A route is one reason for a node to run."""

    source: Record
    send: int | None = None
    """If it is a Send, this is its place in the source's `next`."""


class NodeVisit(NamedTuple):
    """A node visit is one call of a node, with its place among the rounds."""

    call: CallEntry
    round: list[CallEntry]
    """These calls ran together with it, itself included."""
    route: Route | None
    """It is None if the graph has changed since it began, so that the route cannot be told."""


def visits_in(graph: CallEntry) -> Iterator[NodeVisit]:
    """Yield each visit to a node of a graph, whether it has ended or not. Any other call has none."""
    if input_record(graph) is None:
        return
    shape = _shape_of(graph)
    routes = _PendingRoutes(shape)
    for calls in _rounds(graph, shape):
        if nodes := [call for call in calls if call.outcome is None or call.kind == NODE]:
            taken = routes.take({call.name for call in nodes})
            for call in nodes:
                number = CallPath.parse(call.path).last.numbers[0]
                yield NodeVisit(call, nodes, taken.get((call.name, number)))
        routes.add(calls)


def read_by(graph: CallEntry, call: CallEntry) -> list[CallEntry]:
    """Return the calls whose changes make up the state that a node or an edit was given, in their order."""
    merged: list[CallEntry] = []
    for calls in _rounds(graph, _shape_of(graph)):
        if call in calls:
            # A fork's edit in the middle of a round reaches the nodes that had not ended before it.
            edits = (each for each in calls if each.kind == EDIT)
            return merged + [edit for edit in edits if _ended(edit) < _ended(call)]
        merged += calls
    return merged


def in_finished_rounds(graph: CallEntry) -> list[CallEntry]:
    """Return the calls whose changes the graph has merged, which leaves out a round that is under way."""
    *earlier, last = _rounds(graph, _shape_of(graph))
    if not (all(call.outcome for call in last) and _is_complete(last)):
        last = [call for call in last if call.outcome and call.kind == EDIT]
    return [call for calls in (*earlier, last) for call in calls]


def _shape_of(graph: CallEntry) -> Shape:
    start = input_record(graph)
    assert start is not None
    return Shape(**start.details_as(GraphDetails)["shape"])


def _ended(call: CallEntry) -> float:
    return call.outcome.seq if call.outcome else float("inf")


def _rounds(graph: CallEntry, shape: Shape) -> list[list[CallEntry]]:
    """Group a graph's calls by round. The input is a round by itself, and so is an edit between two."""
    ended = (call for call in merge_order(graph) if call.kind in (INPUT, NODE, EDIT))
    rounds = [list(calls) for _, calls in groupby(ended, lambda call: _place(call).get("round", call))]
    unfinished = [call for call in (graph.children or {}).values() if _is_open_node(call, shape)]
    if unfinished and _is_complete(rounds[-1]):
        rounds.append([])
    rounds[-1] += unfinished
    return rounds


def _place(call: CallEntry) -> GraphDetails:
    return call.outcome.details_as(GraphDetails) if call.outcome else {}


def _is_open_node(call: CallEntry, shape: Shape) -> bool:
    if call.outcome or is_pause(call.path.rpartition("/")[2]):
        return False
    key = CallPath.parse(call.path).last
    return key.name in shape.nodes and len(key.numbers) == 1 and not key.digest


def _is_complete(calls: list[CallEntry]) -> bool:
    """Tell whether all the nodes of a round have ended, given those that have, in their order."""
    if "round" not in _place(calls[0]):
        return True
    places = [_place(call) for call in calls if call.kind == NODE]
    # Only a round's first node has its size. Without it, the last node that has ended gives the least size.
    return len(places) == places[0].get("size", places[-1]["index"] + 1) if places else False


class _PendingRoutes:
    """These are the routes that have been chosen and not yet followed, by the node that they lead to."""

    def __init__(self, shape: Shape) -> None:
        self._nodes = shape.nodes
        self._handlers = {edge.source: edge.target for edge in shape.edges if edge.kind == "error"}
        routed, jumping = ({e.source for e in shape.edges if e.kind == kind} for kind in ("route", "jump"))
        self._rerouted = routed - jumping
        """After a fork's edit, these nodes choose their routes again."""
        self._routes: defaultdict[str, list[Route]] = defaultdict(list)
        self._visits: Counter[str] = Counter()
        self._provisional: set[int] = set()
        """A fork's edit would void the routes of the records with these numbers."""

    def take(self, names: set[str]) -> dict[tuple[str, int], Route]:
        """Begin a round of these nodes, and return the route of each visit by its name and number."""
        self._provisional.clear()
        taken = {}
        for name in names & self._nodes.keys():
            routes = self._routes.pop(name, [])
            plain = next((route for route in routes if route.send is None), None)
            # However many edges lead to a node it runs once, but each Send runs.
            for route in (each for each in routes if each.send is not None or each is plain):
                self._visits[name] += 1
                taken[name, self._visits[name]] = route
        return taken

    def add(self, calls: list[CallEntry]) -> None:
        """Note the routes that the calls of a round have chosen."""
        for call in calls:
            if (record := call.outcome) is None:
                continue
            if record.kind not in (INPUT, NODE, EDIT):
                if handler := self._handlers.get(record.name):
                    self._routes[handler].append(Route(record))
                continue
            is_fork = record.kind == EDIT and is_fork_edit(call.path.rpartition("/")[2])
            if is_fork:
                for routes in self._routes.values():
                    routes[:] = [route for route in routes if route.source.seq not in self._provisional]
            source = START if record.kind == INPUT else record.name
            if is_fork or (record.kind != EDIT and source in self._rerouted):
                self._provisional.add(record.seq)
            for index, route in enumerate(json.loads(record.value)["next"]):
                is_send = isinstance(route, dict)
                self._routes[route["node"] if is_send else route].append(
                    Route(record, index if is_send else None)
                )
