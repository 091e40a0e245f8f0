"""With `wait_for`, a run waits for something that happens outside it, without staying in memory.

Events are stored for their tenant, and are never used up. Each run keeps a cursor for each name, which moves
in the same commit as the record of the wait that got an event. A wait that is cancelled before the code has
its event, as the loser of a race is, puts the event back.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any, Union, cast

from typing_extensions import TypeForm, TypeVar

from sennit.core.awaiting import never_true
from sennit.core.caller import check_name
from sennit.core.calls import RecordedCall
from sennit.core.clock import Duration, seconds
from sennit.core.event_cursors import Cursor, Cursors, read_cursor, save_cursor
from sennit.core.execution import Execution
from sennit.core.new_runs import NewRun
from sennit.core.retry import NO_RETRY
from sennit.core.scope import Scope, current_scope
from sennit.core.waiting import NO_DEFAULT, durable_scope, refuse_inside_effect
from sennit.errors import Expired, InvalidValue
from sennit.journal import kinds
from sennit.journal.codec import TypeCodec, codec
from sennit.journal.digest import digest
from sennit.journal.records import Record, dumps
from sennit.journal.store import EventRow
from sennit.journal.stored import json_and_details, unpacked

T = TypeVar("T", default=Any)
Default = TypeVar("Default", default=T)


@never_true
async def wait_for(
    name: str,
    type: TypeForm[T] = Any,
    *,
    timeout: Duration | None = None,
    default: Default = NO_DEFAULT,
) -> T | Default:
    """Wait for an event that `rt.publish` stores under this name, and return its value as `type`.

    It is the oldest one since the run was stored that this run has not had, so one that comes early is not
    lost. One that does not fit `type` is passed over.
    After `timeout` it returns `default`, or raises Expired.
    """
    refuse_inside_effect(durable_scope("`wait_for`"), f"waits for the event {name!r}")
    check_name(name, "The name of an event")
    limit = None if timeout is None else seconds(timeout, f"The timeout of the wait for {name!r}")
    value = codec(type)
    body = partial(_wait, name, value, limit, default)
    key = f"wait_for:{digest(name, 'wait_for')}"
    wait = RecordedCall(
        kinds.EVENT, name, key, body, _or_default(value, default, name), NO_RETRY, None, False, ""
    )
    try:
        return cast(T, await wait.make())
    except asyncio.CancelledError:
        if scope := getattr(wait, "scope", None):  # it has none if it was turned away
            _put_back(scope)
        raise


def _put_back(wait: Scope) -> None:
    """Leave the event of a cancelled wait, if it has recorded one, to the run's next wait for the name."""
    execution, outcome = wait.execution, wait.entry.outcome
    if execution.activity.unwinding or outcome is None or "cursor" not in (taken := outcome.details()):
        return
    if (forked := execution.journal.calls.root.last_note(kinds.FORKED)) and outcome.seq < forked.seq:
        return  # the source has put it back, and the fork gets it where the source did
    cursors = execution.locals.of(Cursors)
    if wait.details is None:  # an earlier execution or attempt has recorded it
        later = [record for record in execution.journal.calls.root.records() if record.seq >= outcome.seq]
        if any((record.began or 0) >= outcome.seq for record in later):
            return  # the code got the event then, and went on
        # A cancellation cannot wait for the store, but each change of the cursor has a record too.
        moves = (record for record in later if record.name == wait.name and "cursor" in record.details())
        cursors.setdefault(wait.name, Cursor.of(max(moves).details()["cursor"]))
    cursor = cursors[wait.name]
    cursor.put_back.add(taken["number"])
    save_cursor(execution, wait.name)
    wait.write(kinds.PUT_BACK, details={"event": taken["event"], "cursor": cursor.numbers()})
    execution.inbox.notify("published", wait.name)


def _or_default(value: TypeCodec, default: Any, name: str) -> TypeCodec:
    """Return a codec that takes the default too, which is often None."""
    if default is NO_DEFAULT or value.annotation in (Any, type(default)):
        return value
    either = codec(Union[value.annotation, type(default)])  # noqa: UP007
    either.encode(default, f"the default of the wait for {name!r}")
    return either


class _OpenWaits(Counter[str]):
    """This counts the run's calls that the store is to wake, by the event's name."""


def end_dropped_waits(execution: Execution, earlier: Iterable[Record]) -> None:
    """Stop waiting for the names of earlier executions' waits that were cancelled before they went on."""
    for began in (record for record in earlier if record.kind == kinds.AWAITING):
        is_open = execution.locals.of(_OpenWaits)[began.name]
        if not is_open and execution.journal.calls.find(began.path).outcome is None:
            execution.journal.writer.batch.set_wait(began.name, None)


async def _wait(name: str, value: TypeCodec, timeout: float | None, default: Any) -> Any:
    scope = current_scope("`wait_for`")
    if reused := await scope.execution.fork.reuse_outcome(scope, _or_default(value, default, name), "event"):
        return reused.value
    wait = _Wait(scope, name, value, timeout)
    try:
        event = await scope.execution.inbox.wait_for_notice(scope, "published", name, wait.look, wait.until)
    finally:
        wait.end()
    if event is not None:
        # If another branch has continued as new, the event is left for the successor.
        if scope.execution.locals.get(NewRun):
            await scope.halt()
        return wait.take(event)
    if default is not NO_DEFAULT:
        return default
    misfits = scope.entry.count(kinds.PASSED_OVER)
    reason = f" {misfits} did not fit its type: see the run's `passed_over` events." if misfits else ""
    raise Expired(f"No event {name!r} came in time.{reason} Give `wait_for` a `default`, or catch Expired.")


class _Wait:
    """This is one call of `wait_for`, during one execution."""

    def __init__(self, scope: Scope, name: str, value: TypeCodec, timeout: float | None) -> None:
        self._scope, self._name, self._value = scope, name, value
        assert scope.execution.durable is not None
        self._store, self._run, _ = scope.execution.durable
        began = scope.entry.last_note(kinds.AWAITING)
        # A wait that has failed, and is tried again, gets its whole time again.
        if began and (failure := scope.entry.last_note(kinds.ERROR)) and failure.seq > began.seq:
            began = None
        self._has_begun, self._is_open = began is not None, False
        self._since = began.at / 1e6 if began else scope.started
        self.until = None if timeout is None else self._since + timeout
        self._looked_up_to = self._run.events_after or 0

    async def look(self) -> EventRow | None:
        """Return the event that this wait gets, or else have the store tell the run of the next."""
        if (event := await self._next_that_fits()) is None and not self._is_open:
            await self._open()
            event = await self._next_that_fits()  # it may have come just before the commit
        return event

    async def _next_that_fits(self) -> EventRow | None:
        execution, name = self._scope.execution, self._name
        cursor = await read_cursor(execution, name)
        for number in (known := sorted(cursor.put_back)):
            event = await self._next_after(number - 1)
            if event is None or event.number != number:
                cursor.put_back.discard(number)  # it has expired
            elif self._is_in_time(event) and not cursor.has_had(number) and self._fits(event):
                return event
        while event := await self._next_after(max(self._looked_up_to, cursor.last)):
            if not self._is_in_time(event):
                break
            if cursor.put_back.difference(known):  # an older one has been put back meanwhile
                return await self._next_that_fits()
            if not cursor.has_had(event.number) and self._fits(event):  # another branch may have taken it
                return event
            self._looked_up_to = event.number
        return None

    async def _next_after(self, number: int) -> EventRow | None:
        reading = self._store.next_event(self._run.tenant, self._name, number, self._since)
        return await self._scope.execution.stored(reading)

    def _is_in_time(self, event: EventRow) -> bool:
        """An event that came too late stays for a later wait, however late the run was taken up."""
        return self.until is None or event.at <= self.until

    def _fits(self, event: EventRow) -> bool:
        text, details = json_and_details(event.value)
        try:
            self._value.decode(text, f"the event {event.id!r}", strict=True)
        except InvalidValue as error:
            noted = (note.details().get("event") for note in self._scope.entry.notes)
            if event.id not in noted:
                problem = "It does not fit the type." if details.get("private") else str(error)
                # Whoever published it meant it for the code, and not for the run's end user.
                self._scope.write(kinds.PASSED_OVER, details={"event": event.id, "problem": problem})
            return False
        return True

    async def _open(self) -> None:
        scope, schema = self._scope, self._value.public_schema
        if not self._has_begun:
            scope.write(kinds.AWAITING, dumps({"until": self.until, "schema": schema}))
        self._has_begun = self._is_open = True
        scope.execution.locals.of(_OpenWaits)[self._name] += 1
        scope.execution.journal.writer.batch.set_wait(self._name, dumps(schema))
        await scope.commit()

    def end(self) -> None:
        """Stop waiting for the name with the next commit, unless the run is only leaving memory."""
        execution = self._scope.execution
        if self._has_begun and not execution.activity.unwinding:
            open_waits = execution.locals.of(_OpenWaits)
            open_waits[self._name] -= self._is_open
            if not open_waits[self._name]:
                execution.journal.writer.batch.set_wait(self._name, None)

    def take(self, event: EventRow) -> Any:
        """Move the cursor. Nothing may be awaited after this, so that the record is in the same commit."""
        scope = self._scope
        cursor = scope.execution.locals.of(Cursors)[self._name]
        cursor.take(event.number)
        save_cursor(scope.execution, self._name)
        scope.attach({"event": event.id, "number": event.number, "cursor": cursor.numbers()})
        if marks := json_and_details(event.value)[1].get("private"):
            scope.attach({"private": marks})
        return unpacked(self._value, event.value, f"the event {event.id!r}")
