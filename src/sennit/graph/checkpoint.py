"""Stores a graph between two rounds, so that a long run can be resumed without reading its whole journal."""

from contextlib import suppress
from typing import Any, NamedTuple, Self

from pydantic_core import from_json

from sennit.errors import InvalidValue
from sennit.extend import TypeCodec
from sennit.extend.values import digest, dumps
from sennit.graph.nodes import NO_ITEM, CompiledGraph, PendingNode, Send
from sennit.graph.outcome import NodeOutcome, OutcomeCodec
from sennit.graph.schema import Change

_PLACE = "a snapshot"


class Checkpoint(NamedTuple):
    """A checkpoint is all that the next round needs. It is stored as an outcome that restarts the graph."""

    values: Change
    pending: list[PendingNode]
    visits: dict[str, int]
    """This counts the visits to each node so far."""

    def to_data(self, graph: CompiledGraph) -> dict[str, Any] | None:
        """Return the checkpoint as JSON data, or None if it would not come back as it is."""
        outcome = NodeOutcome(graph)
        try:
            outcome.start_from(self.values)
            for pending in self.pending:
                if pending.item is NO_ITEM:
                    outcome.go(pending.node.name)
                else:
                    outcome.send(Send(pending.node.name, pending.item))
            json, marks, _ = OutcomeCodec(graph).encode(outcome, _PLACE)
        except InvalidValue:
            return None
        # A state that comes from a checkpoint is stored whole at the end, so it needs room to grow.
        is_small = len(json) < TypeCodec.MAX_CHARS / 4
        if not is_small or outcome.defaults != self.values or any(each.error for each in self.pending):
            return None
        details = from_json(dumps({"private": marks, "exact": outcome.notes()}))
        return {"code": _fingerprint(graph), "outcome": json, "details": details, "visits": self.visits}

    @classmethod
    def from_data(cls, graph: CompiledGraph, data: dict[str, Any]) -> Self | None:
        """Read a checkpoint, or return None if the graph has changed and only the journal can tell how."""
        with suppress(InvalidValue):
            # A checkpoint of format 1 does not say which of its values were private.
            if data.get("code") == _fingerprint(graph) and (details := data.get("details")):
                outcome = OutcomeCodec(graph).decode(data["outcome"], _PLACE)
                outcome.restore(details["private"], details["exact"])
                checkpoint = cls(outcome.defaults or {}, outcome.next, data["visits"])
                # A type may have gained or lost a field, whose value only the journal has.
                if checkpoint.to_data(graph) == data:
                    return checkpoint
        return None


def _fingerprint(graph: CompiledGraph) -> str:
    return digest([graph.shape.nodes, list(graph.shape.edges), graph.schema.fingerprint], _PLACE)
