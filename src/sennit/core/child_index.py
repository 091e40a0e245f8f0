"""Gathers what a run knows of its children from its journal once, so that no call has to search that."""

import asyncio
import json
from collections import defaultdict
from contextvars import Context
from typing import Self

from sennit.core.execution import Execution
from sennit.core.scope import Scope
from sennit.journal import kinds
from sennit.journal.details import GivenUpChild
from sennit.journal.store import RunRow, Status, Store


class ChildIndex:
    """This knows the ids of a run's children, and which of them it has seen fail or has cancelled.

    A retry loop spawns an equal child after such a one. The new child takes over the effects that the old one
    left in doubt, as an equal call in the same run would.
    """

    def __init__(self, store: Store) -> None:
        self.ids: set[str] = set()
        self._store = store
        self._given_up: defaultdict[tuple[str, str], dict[str, list[str]]] = defaultdict(dict)
        """No child has followed these yet. They are by job and input, with the runs whose doubts each has."""
        self._asked: list[str] = []
        self._reading: asyncio.Task[dict[str, tuple[Status, int]]] | None = None

    @classmethod
    def of(cls, execution: Execution) -> Self:
        if (index := execution.locals.get(cls)) is not None:
            return index
        assert execution.durable is not None
        index = execution.locals.add(cls(execution.durable.store))
        of_children = (kinds.SPAWN, kinds.CANCEL, kinds.ERROR)
        records = (record for record in execution.journal.calls.root.records() if record.kind in of_children)
        for record in sorted(records):
            details = record.details()
            if record.kind == kinds.SPAWN:
                index.ids.add(json.loads(record.value))
            if "child" in details:
                index._note(record.name, details["child"])
            if "follows" in details:
                index._given_up[record.name, details["follows"]["spawned_as"]].pop(
                    details["follows"]["id"], None
                )
        return index

    def give_up(self, call: Scope, child: RunRow) -> None:
        """Note, in the outcome of this call, that a child has failed or is cancelled."""
        first = child.first.details()
        given_up: GivenUpChild = {
            "id": child.id,
            "seq": child.last.seq,
            "spawned_as": first["family"]["spawned_as"],
            "doubts_from": first.get("doubts_from", []),
        }
        call.attach({"child": given_up})
        self._note(call.name, given_up)

    def follow(self, job: str, spawned_as: str, spawn: Scope) -> list[str]:
        """Let a new child follow an equal one that was given up, and return the runs whose doubts it gets."""
        if not (candidates := self._given_up.get((job, spawned_as))):
            return []
        earlier = next(iter(candidates))
        spawn.attach({"follows": {"id": earlier, "spawned_as": spawned_as}})
        return candidates.pop(earlier)

    def _note(self, job: str, child: GivenUpChild) -> None:
        self._given_up[job, child["spawned_as"]][child["id"]] = [*child["doubts_from"], child["id"]]

    async def is_known_to_be_unfinished(self, child_id: str) -> bool:
        """Look at a child's status, in one query with those that other calls ask about at the same time."""
        if child_id not in self.ids:
            return False
        self._asked.append(child_id)
        if self._reading is None:
            # In a context of its own, so that it is not taken for a task of the run's code.
            self._reading = asyncio.create_task(self._read_statuses(), context=Context())
        heads = await asyncio.shield(self._reading)
        return child_id in heads and heads[child_id][0] in ("queued", "running", "waiting")

    async def _read_statuses(self) -> dict[str, tuple[Status, int]]:
        asked, self._asked, self._reading = self._asked, [], None
        return await self._store.heads(asked)
