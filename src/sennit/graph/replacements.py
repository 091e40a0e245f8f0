"""Reads and checks what a copy of a run is given: a node's replacement, and a fork's edit of the state."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from sennit.errors import InvalidValue
from sennit.extend import CallEntry, Record
from sennit.extend.checks import suggest
from sennit.extend.labels import labelled, marks_for_edit
from sennit.graph.changes import take_jumps, validated_change
from sennit.graph.nodes import NO_ITEM, Node, Send
from sennit.graph.outcome import NodeOutcome, OutcomeCodec
from sennit.graph.rebuilding import state_for_edit
from sennit.graph.records import NODE, GraphDetails, input_record
from sennit.graph.schema import Change, StateSchema
from sennit.graph.state import State

_EDITED = "the edited state"


class Replacement(NamedTuple):
    """A replacement stands for a node's work. A nested graph makes several changes."""

    changes: list[Change]
    goto: list[Any] | None
    """If it was given as a Command, these are its jumps as JSON data."""


def read_replacement(schema: StateSchema, node: Node, data: Any) -> Replacement:
    """Decode the JSON data that a replay's `replace=` has for a node, or raise InvalidValue."""
    place, goto = f"the replacement for {node.name!r}", None
    if isinstance(node.output, str):
        data = {node.output: data}
    elif isinstance(data, Mapping) and "goto" in data and "goto" not in schema.fields:
        if others := data.keys() - {"update", "goto"}:
            raise InvalidValue(
                f"The replacement for {node.name!r} has `goto`, so put {min(others)!r} in `update`."
            )
        goto = data["goto"] if isinstance(data["goto"], list) else [data["goto"]]
        for route in goto:
            _check_jump(node, route)
        data = data.get("update") or {}
    changes = data if isinstance(data, list) else [data]
    if not all(isinstance(change, Mapping) for change in changes):
        raise InvalidValue(
            f"The replacement for the node {node.name!r} is not a dict. Give its changes by field."
        )
    return Replacement([schema.decode(change, place) for change in changes], goto)


def _check_jump(node: Node, route: Any) -> None:
    is_send = isinstance(route, Mapping) and route.keys() == {"node", "item"}
    target = route["node"] if is_send else route
    if not isinstance(target, str) or target not in node.destinations:
        raise InvalidValue(
            f"The replacement for {node.name!r} jumps to {target!r:.80}, which is not among its "
            f"`destinations`. {suggest(str(target), map(str, node.destinations))}"
        )


def take_replacement(
    outcome: NodeOutcome, node: Node, data: Any, state: State, source: Record | None
) -> None:
    """Add a replacement to an outcome. Unless it has jumps of its own, it makes those of `source`."""
    changes, goto = read_replacement(state.schema, node, data)
    for change in changes:
        # It stands for a recorded change, which validators have shaped already. So they only judge it.
        if state.schema.has_validators:
            validated_change(change, state, f"the replacement for {node.name!r}")
        outcome.change(_as_private_as(source, change, state.schema), node.place)
    if goto is not None:
        take_jumps(outcome, node, [_as_jump(outcome, route) for route in goto])
    elif node.destinations and source and source.kind == NODE:
        take_jumps(outcome, node, _jumps_in(source, outcome, node))


def _as_private_as(source: Record | None, change: Change, schema: StateSchema) -> Change:
    """Give a change the labels of the recorded changes that it replaces."""
    if source is None or source.kind != NODE or not (marks := source.details().get("private")):
        return change
    edited = from_json(schema.encode(change, "the replacement").json)
    for index, recorded in enumerate(from_json(source.value)["changes"]):
        inside = [(path[2:], labels) for path, labels in marks if path[:2] == ["changes", index]]
        change = labelled(change, marks_for_edit(recorded, inside, edited))
    return change


def _as_jump(outcome: NodeOutcome, route: Any) -> str | Send:
    if isinstance(route, str):
        return route
    target = outcome.graph.nodes[route["node"]]
    codec = target.item_codec(outcome.graph.schema)
    return Send(target.name, codec.decode(to_json(route["item"]).decode(), target.item_place))


def _jumps_in(source: Record, outcome: NodeOutcome, node: Node) -> list[str | Send]:
    """Return the routes that a Command chose in the source. Edges and routers choose again."""
    details, exits = source.details(), outcome.graph.exits[node.name]
    recorded = OutcomeCodec(outcome.graph).decode(source.value, f"the source's {node.name!r}")
    routes = recorded.restore(details.get("private", ()), details.get("exact", {})).next
    if exits.branches:
        routes = routes[: source.details_as(GraphDetails).get("jumps", 0)]
    return [
        each.node.name if each.item is NO_ITEM else Send(each.node.name, each.item)
        for each in routes
        if each.node.name in node.destinations
    ]


def check_edit(schema: StateSchema, data: Mapping[str, Any], graph: CallEntry) -> None:
    """Raise InvalidValue if a fork's edit does not fit the fields' types, or the class refuses its result."""
    change = schema.replacing(schema.decode(data, _EDITED, whole=True))
    start = input_record(graph)
    # What the thread has kept is not in the run's journal, so then only the fork itself can judge.
    if not schema.has_validators or not start or start.details_as(GraphDetails).get("kept", {}).get("count"):
        return
    try:
        state = state_for_edit(schema, graph)
    except Exception:  # the types have changed since, which is no fault of the edit
        return
    try:
        validated_change(change, state, _EDITED)
    except InvalidValue:
        raise
    except Exception:  # a validator that needs the run, as for `sennit.deps`, gets it in the fork
        return
