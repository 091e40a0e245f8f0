"""Remembers which events of a name a run has had. Its successors go on from the same cursor."""

import json
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Self

from sennit.core.execution import Execution
from sennit.journal.records import dumps
from sennit.journal.store import Tags

EVENT_LIFETIME = 7 * 86_400
"""An event is kept for this many seconds."""
CURSORS = "event cursors"
"""This space of shared values has a cursor for each series of runs and each name."""


@dataclass
class Cursor:
    """A run has had the events up to the number `last`, except those that cancelled waits have put back."""

    last: int = 0
    put_back: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, numbers: list[int]) -> Self:
        return cls(numbers[0], set(numbers[1:]))

    def numbers(self) -> list[int]:
        return [self.last, *sorted(self.put_back)]

    def has_had(self, number: int) -> bool:
        return number <= self.last and number not in self.put_back

    def take(self, number: int) -> None:
        self.last = max(self.last, number)
        self.put_back.discard(number)


class Cursors(dict[str, Cursor]):
    """These are the cursors that an execution has read, by name, with changes that may not be committed."""


async def read_cursor(execution: Execution, name: str) -> Cursor:
    assert execution.durable is not None
    cursors = execution.locals.of(Cursors)
    if name not in cursors:
        stored = await execution.stored(execution.durable.store.get(CURSORS, _key(execution, name)))
        cursors.setdefault(name, Cursor.of(json.loads(stored)) if stored else Cursor())
    return cursors[name]


def save_cursor(execution: Execution, name: str) -> None:
    """Add a cursor to the next commit. It is kept for long enough to outlast the events that it covers."""
    assert execution.durable is not None
    tags = Tags(execution.durable.row.tenant, expires_at=execution.clock.now() + 2 * EVENT_LIFETIME)
    value = dumps(execution.locals.of(Cursors)[name].numbers())
    execution.journal.writer.batch.shared += ((CURSORS, _key(execution, name), value, tags),)


def _key(execution: Execution, name: str) -> str:
    assert execution.durable is not None
    run = execution.durable.row
    return sha256(dumps([run.tenant, run.series, name]).encode()).hexdigest()[:32]
