"""Describes what a graph writes in a run's journal, for code that reads runs without the graph's code.

A graph's call holds one `input` record at the position START, one `node` record for each visit to a node,
and one `edit` record for each pause and for a fork's `state=`. The value of each is a `StoredOutcome`.
"""

from typing import Any, Literal, NotRequired, TypedDict

from sennit.extend import CallEntry, CallPath, Record, RecordKind
from sennit.graph.shape import START

REPLACE = "="
"""A change's key starts with this if its value replaces the field, as a `Recipe` expects."""

__all__ = [
    "EDIT",
    "GRAPH",
    "GUARDED",
    "INPUT",
    "NODE",
    "REPLACE",
    "GraphDetails",
    "KeptChanges",
    "Reducer",
    "StoredOutcome",
    "StoredSend",
    "StoredShape",
    "input_record",
    "is_fork_edit",
    "is_pause",
    "is_pause_question",
    "merge_order",
]

GRAPH = RecordKind("graph", replacement="result")
INPUT = RecordKind("input", is_bookkeeping=True, measured_as="graph_start")
NODE = RecordKind("node", counts_as_step=True, does_work=True, replacement="by_style", measured_as="node")
EDIT = RecordKind("edit", position_prefixes=("before:", "after:"))

GUARDED = "x-guarded"
"""The schema of a pause's answer lists, under this key, the fields that an end user may not edit."""

Reducer = Literal["add", "or", "max", "min", "own"]
"""A reducer is recorded by its operator, or as "own" if it is a function of the user's."""


class StoredSend(TypedDict):
    """A stored Send is a route that brings its node an item."""

    node: str
    item: Any


class StoredOutcome(TypedDict):
    """This is the value of an `input`, `node` or `edit` record."""

    changes: list[dict[str, Any]]
    """In each change, a value under `field` goes to its reducer, and one under `=field` replaces it."""
    next: list[str | StoredSend]
    """These are the routes that were chosen, each of which is a node's name, END or a Send."""
    defaults: NotRequired[dict[str, Any]]
    """Only the input has the values that the fields started from."""
    pauses: NotRequired[bool]
    """The graph pauses after this node, so its routes are in the record of that pause."""


class StoredShape(TypedDict):
    """A stored shape holds the arguments of `Shape`."""

    nodes: dict[str, str]
    edges: list[Any]


class KeptChanges(TypedDict):
    """The run started from the first `count` entries of this topic in its thread's log."""

    topic: str
    count: int


class GraphDetails(TypedDict, total=False):
    """These are the details that a graph's records have. Read them with `record.details_as`."""

    # The input has these.
    shape: StoredShape
    fields: dict[str, Reducer | None]
    labels: dict[str, list[str]]
    """These are the labels of each private field."""
    text_fields: list[str]
    """These fields have a reducer and are declared as `str`. A Decimal or a time is text only in JSON."""
    outputs: dict[str, str]
    """For each node whose `output=` names a field, this has that field."""
    kept: KeptChanges

    # A node that ran together with others has these, and so has a fork's edit in the middle of their round.
    round: str
    """This is the position of the round's first node."""
    index: int
    """This is the node's place in the order in which the round's changes are merged. An edit's is -1."""
    size: int
    """The first node has the number of nodes in the round."""

    derived_fields: list[str]
    """By this call or before it, the class's validators gave these fields a value that no record holds."""
    jumps: int
    """A node that has a router too says how many of the first nodes in its `next` its Command chose."""


def input_record(call: CallEntry) -> Record | None:
    """Return the `input` record of a call that is a graph, or None for any other call."""
    start = call.find(START)
    return start.outcome if start and start.outcome and start.outcome.kind == INPUT else None


def merge_order(graph: CallEntry) -> list[CallEntry]:
    """Return the finished calls inside a call, in the order in which a graph merges their changes.

    That is the order in which they ended, except that nodes which ran together go by their `index`.
    """
    finished = [(call.outcome, call) for call in (graph.children or {}).values() if call.outcome]
    rounds: dict[str, int] = {}
    places = {}
    for record, call in sorted(finished, key=lambda pair: pair[0].seq):
        details = record.details_as(GraphDetails)
        first = rounds.setdefault(details["round"], record.seq) if "round" in details else record.seq
        places[call] = first, details.get("index", 0)
    return sorted(places, key=places.__getitem__)


def is_fork_edit(position: str) -> bool:
    """Tell whether the position of an `edit` is that of a fork's `state=`."""
    return position.startswith("fork#")


def is_pause(position: str) -> bool:
    """Tell whether a position inside a graph is that of a pause before or after a node."""
    return position.startswith(EDIT.position_prefixes)


def is_pause_question(path: str) -> bool:
    """Tell whether a record's path is that of the question which a pause asks."""
    keys = CallPath.parse(path).keys
    return len(keys) > 1 and keys[-1] == "ask" and is_pause(keys[-2])
