"""Turns what a node, a nested graph or a person gives into the changes and routes of an outcome."""

from collections.abc import Mapping
from inspect import isawaitable
from typing import Any

from sennit.errors import GraphError
from sennit.extend import RunContext
from sennit.extend.checks import suggest
from sennit.extend.labels import MarkHolder, labelled, marks_on, quotable
from sennit.extend.values import Exact
from sennit.graph.derived import differs
from sennit.graph.inputs import refuse_lost_attributes
from sennit.graph.nodes import Command, Node
from sennit.graph.outcome import NodeOutcome
from sennit.graph.records import REPLACE, GraphDetails
from sennit.graph.schema import Change, StateSchema
from sennit.graph.state import State


def take_result(outcome: NodeOutcome, node: Node, result: Any, state: State) -> None:
    """Add the change and the jumps that a node's action has returned."""
    if isinstance(node.output, str):
        field = getattr(node.action, "main_field", None)
        result = {node.output: getattr(result, field) if field else result}
    elif node.output is not None:
        result = node.output(result)
    if type(result) is Command:
        if result.goto and not node.destinations:
            goto = quotable(result.goto)
            raise GraphError(
                f"{node.name!r} jumps to {goto!r:.80}. List that in its `destinations=`, or annotate the "
                "node with `-> Command[Literal[...]]`."
            )
        take_jumps(outcome, node, result.goto)
        result = result.update
    if type(result) is dict and node.writes is None and not state.schema.has_validators:
        outcome.change(result, node.place)  # the usual result, with nothing more to check
    elif result is not None:
        take_change(outcome, node, _as_change(node, result, state), state)


def take_jumps(outcome: NodeOutcome, node: Node, goto: Any) -> None:
    """Add the routes of a Command, before any other."""
    outcome.choose(goto, node.destinations, f"the Command of {node.name!r}")
    if outcome.next and outcome.graph.exits[node.name].branches:
        RunContext.current().attach(GraphDetails(jumps=len(outcome.next)))


def take_change(outcome: NodeOutcome, node: Node, change: Mapping[str, Any], state: State) -> None:
    """Add one change, if the state's validators and the node's `writes` allow it."""
    schema = state.schema
    change = schema.by_name(change, node.place)
    _add_checked(outcome, change, state, node.place)
    if node.writes is not None:
        for name in (key.removeprefix(REPLACE) for key in change):
            if name not in node.writes:
                raise GraphError(
                    f"In {schema.graph!r}, {node.name!r} changes {name!r}, which is not in its `writes`. "
                    f"{suggest(name, sorted(node.writes))}"
                )


def take_edit(outcome: NodeOutcome, values: Mapping[str, Any], state: State, place: str) -> None:
    """Add a person's edit, which replaces fields whatever their reducers."""
    _add_checked(outcome, state.schema.replacing(values), state, place)


def _add_checked(outcome: NodeOutcome, change: Mapping[str, Any], state: State, place: str) -> None:
    """Add a change, if the class accepts both it and the state that the reducers make of it."""
    if not state.schema.has_validators:
        outcome.change(change, place)
        return
    outcome.change(validated_change(change, state, place), place)
    if state.schema.validates_merges:
        settle(outcome, state, place)


def settle(outcome: NodeOutcome, state: State, place: str) -> None:
    """Have the class's validators judge the state after an outcome, and record what they make only once."""
    after = state.merged(outcome.changes)
    if after.refusal:
        state.schema.instance(after.values, place)  # to raise it about this place
    if after.varying:
        outcome.change(state.schema.replacing(after.varying), place)
        after = state.merged(outcome.changes)
    outcome.after = after
    note_derived(after)


def note_derived(state: State) -> None:
    """Tell readers without the code which fields the records no longer add up to."""
    if state.derived:
        RunContext.current().attach(GraphDetails(derived_fields=sorted(state.derived)))


def validated_change(change: Mapping[str, Any], state: State, place: str) -> Change:
    """Return a change as the state class's own validators leave it."""
    fields = state.schema.fields
    replaced = {
        key.removeprefix(REPLACE): key for key in change if key not in fields or not fields[key].reducer
    }
    valid = state.schema.validated(
        state.values | {name: change[key] for name, key in replaced.items()}, place
    )
    # A validator may have rebuilt a value, such as by stripping text, and that must not drop its labels.
    checked = {
        key: labelled(valid[name], marks_on(change[key])) for name, key in replaced.items() if name in fields
    }
    return MarkHolder.pass_on(change, {**change, **checked})


def _as_change(node: Node, result: Any, state: State) -> Mapping[str, Any]:
    """Return the change that a node means by a mapping or by a whole state."""
    if isinstance(result, Mapping):
        return {} if type(result) is state.schema.view_of else result
    if not state.schema.is_dict and isinstance(result, state.schema.cls):
        refuse_lost_attributes(result, node.place)
        differing = {k: v for k, v in (Exact.fields(result) or {}).items() if differs(v, state.values.get(k))}
        return state.schema.replacing(differing)
    raise GraphError(
        f"In {state.schema.graph!r}, {node.name!r} returned a {type(result).__name__}, but a node returns a "
        "dict of changes, a Command or None. To put a result in a field, give the node `output='field'`."
    )


async def follow_edges(outcome: NodeOutcome, source: str, state: State) -> None:
    """Add a node's routes. Routers see its changes, and not those of the nodes running beside it."""
    edges, branches = outcome.graph.exits[source]
    for target in edges:
        outcome.go(target)
    for router, targets, chooser in branches:
        outcome.after = outcome.after or state.merged(outcome.changes)
        chosen = router(outcome.after.view())
        if type(chosen) is str and chosen in targets:  # the usual answer
            outcome.go(targets[chosen])
        else:
            outcome.choose(await chosen if isawaitable(chosen) else chosen, targets, chooser)


def shared_input(state: Any, inner: StateSchema) -> dict[str, Any]:
    """Return the fields of the outer state that a nested graph takes."""
    values = state if isinstance(state, Mapping) else Exact.fields(state) or {}
    return {name: value for name, value in values.items() if name in (inner.inputs or inner.fields)}


def handed_back(
    changes: list[Change], final: State, outer: StateSchema, given: Mapping[str, Any]
) -> list[Change]:
    """Return what a nested graph changed in the fields that it shares with the outer one.

    That is each change to a field that both graphs reduce, then the final values of the others.
    `given` holds the outer graph's values that the inner one started from.
    """
    ours, theirs = outer.fields, final.schema.fields
    added: list[Change] = []
    others: dict[str, None] = {}
    for change in changes:
        shared = {key: name for key in change if (name := key.removeprefix(REPLACE)) in ours}
        reduced = {key for key, name in shared.items() if ours[name].reducer and theirs[name].reducer}
        added += [{key: change[key] for key in shared if key in reduced}] if reduced else []
        others |= {name: None for key, name in shared.items() if key not in reduced}
    others |= dict.fromkeys(sorted(final.derived & ours.keys()))
    # A value that started from ours replaces it. Any other is a contribution, for our reducer.
    keys = {name: REPLACE + name if ours[name].reducer and given.get(name) else name for name in others}
    return [*added, {key: final.plain(name) for name, key in keys.items()}] if others else added
