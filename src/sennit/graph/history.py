"""Tracks a running graph's state with the changes that made it, so that no value is stored twice.

The journal holds every change already. So a large field of the final state is stored as a recipe, which names
the records that add up to it.
"""

from typing import TYPE_CHECKING

from sennit.errors import GraphError
from sennit.extend import Encoded, RunContext
from sennit.extend.labels import Mark, MarkHolder, beneath, combined, marks_on
from sennit.extend.values import Fold, Recipe
from sennit.graph.nodes import CompiledGraph
from sennit.graph.outcome import NodeOutcome
from sennit.graph.records import REPLACE
from sennit.graph.schema import Change
from sennit.graph.state import State

if TYPE_CHECKING:
    from sennit.graph.kept import KeptFields

# A value that is shorter than this is simply stored again.
_MIN_RECIPE_CHARS = 256
# A collection with this many items is taken to be long enough, since measuring it would mean encoding it.
_MANY_ITEMS = 8


class StateHistory:
    """A state history is the present state of one call of a graph, and the changes merged into it so far."""

    def __init__(self, graph: CompiledGraph, context: RunContext, kept: "KeptFields | None") -> None:
        self.graph, self.context, self.kept = graph, context, kept
        self.state = State(graph.schema)
        self.defaults: Change = {}
        self.merged: dict[str, list[Change]] = {}
        """These are the changes in the order of merging, by the position of their record."""
        self._stored_whole: set[str] = set()

    def restore(self, values: Change) -> None:
        """Start from the values of a checkpoint."""
        schema = self.graph.schema
        self.state = self.state.merged([schema.replacing(values)])
        self.state.marks = MarkHolder.marks(values)
        self.state.folds = dict.fromkeys(schema.fields)  # the changes behind it have not been read

    def merge(self, position: str, outcome: NodeOutcome) -> None:
        """Merge the changes of a call that ran alone."""
        self.state = outcome.after or self.state.merged(outcome.changes)
        self.note(position, outcome.changes)

    def merge_together(self, outcomes: dict[str, NodeOutcome]) -> None:
        """Merge the changes of nodes that ran together, which are given in order and by position."""
        self._check_writers(outcomes)
        self.state = self.state.merged([change for each in outcomes.values() for change in each.changes])
        for position, outcome in outcomes.items():
            self.note(position, outcome.changes)

    def note(self, position: str, changes: list[Change]) -> None:
        """Remember changes that have been merged, for the final state and for the thread."""
        if changes:
            self.merged[position] = changes
            if self.kept:
                self.kept.append(position, changes)

    def store_whole(self, names: set[str]) -> None:
        """Keep these fields out of the recipe, because their records no longer add up to them."""
        self._stored_whole |= names

    def _check_writers(self, outcomes: dict[str, NodeOutcome]) -> None:
        """Raise GraphError if two nodes wrote one field, unless both only added to it."""
        reducers = self.graph.schema.reducers
        keys = {key for outcome in outcomes.values() for change in outcome.changes for key in change}
        if all(map(reducers.get, keys)):  # as in most fan-outs
            return
        first: dict[str, tuple[str, bool]] = {}
        for position, outcome in outcomes.items():
            for change in outcome.changes:
                for key in change:
                    name, adds = key.removeprefix(REPLACE), reducers.get(key) is not None
                    other, other_adds = first.setdefault(name, (position, adds))
                    if other != position and not (adds and other_adds):
                        raise GraphError(
                            f"In {self.graph.name!r}, {other!r} and {position!r} ran together and both "
                            f"set {name!r}. Give it a reducer, as in Annotated[list, operator.add], or one "
                            "writer."
                        )

    def encode_as_output(self) -> Encoded:
        """Encode the state as the run's output, and leave the fields that readers can add up to a recipe."""
        schema, state = self.graph.schema, self.state
        stored: Change = {}
        folds: dict[str, Fold] = {}
        marks: list[Mark] = []
        for name, value in state.values.items():
            is_whole = name in self._stored_whole or (self.kept and name in self.kept.dropped)
            fold = None if is_whole else state.folds.get(name, "replace")
            codec = schema.fields[name].codec
            if fold in (None, "replace") or len(value) < _MANY_ITEMS or codec.has_private:
                json, inner, _ = codec.encode(value, f"{name!r} in the final state of {schema.graph!r}")
                is_short = len(json) < _MIN_RECIPE_CHARS
            else:
                inner, is_short = marks_on(value), False
            marks += beneath(inner, name)
            if fold is None or is_short:
                stored[name] = value
            else:
                folds[name] = fold
        if folds:
            self.context.derive_output(self._recipe(folds))
        # The changes of a field in the recipe are folded onto its default.
        starts = {name: self.defaults[name] for name in folds if name in self.defaults}
        json = schema.encode(stored | starts, "the final state", whole=True).json
        return Encoded(json, combined(marks, state.marks), state.values)

    def _recipe(self, folds: dict[str, Fold]) -> Recipe:
        keys, calls = {*folds, *(REPLACE + name for name in folds)}, self.context.entry.children or {}
        sources = [calls[at].outcome for at, its in self.merged.items() if not all(map(keys.isdisjoint, its))]
        recipe: Recipe = {"folds": folds, "sources": [record.seq for record in sources if record], "kept": 0}
        if renamed := self.graph.schema.renamed:
            recipe["renamed"] = renamed
        if self.kept and (thread := self.context.thread.name) is not None:
            recipe.update({"thread": thread, "topic": self.kept.log.topic, "kept": self.kept.count})
        return recipe
