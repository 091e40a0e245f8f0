"""Follows a run until it ends or waits, for a caller who awaits it or streams its events."""

from collections.abc import AsyncGenerator, Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from sennit.core.clock import Clock
from sennit.core.deltas import LiveItem
from sennit.errors import StoreError
from sennit.journal import kinds
from sennit.journal.masks import Reader
from sennit.journal.records import Record
from sennit.journal.run_ids import public_id
from sennit.journal.store import RunRow, Store
from sennit.runtime import access
from sennit.runtime.families import awaits_children, is_busy
from sennit.runtime.notifications import Listener, LiveDelta, RunNotifier
from sennit.runtime.queries import RECORDS_AT_ONCE, RunQueries
from sennit.runtime.views import Clearance, Event


class RunFollower(NamedTuple):
    """A follower watches runs by their keys in the store. It checks no Caller."""

    store: Store
    notifier: RunNotifier
    clock: Clock
    poke: Callable[[], None]
    """This makes this process's worker look at the store."""

    async def settled(self, run_id: str, known: RunRow | None = None) -> RunRow:
        """Return the run's row once it has ended, or waits for a person or a timer that is not yet due.

        `known` is a row that the caller has just got. The notifier's poll finds any change since then.
        """
        try:
            with self.notifier.listen(run_id) as listener:
                row = known or await access.row_at(self.store, run_id)
                while not await self._is_settled(row, listener):
                    await listener.wait(_poll_interval(listener))
                    row = await access.row_at(self.store, run_id)
        except StoreError as error:
            # Whoever called `rt.run` has no other way to learn the id, or that the run was accepted.
            fix = (
                f"Only the wait has failed: wait for run {public_id(run_id)} again, and do not start it anew."
            )
            raise StoreError(f"{error} {fix}") from error
        return row

    async def is_at_work(self, row: RunRow) -> bool:
        """Tell whether a run, or a child that it waits for, will go on with nobody's help."""
        if row.status != "waiting":
            return row.status in ("queued", "running")
        if not awaits_children(row):
            return not self._is_at_rest(row)
        with self.notifier.listen(row.id) as listener:
            return not await self._is_settled(row, listener)

    async def stream(
        self, run_id: str, after: int, queries: RunQueries, so_far: Iterable[LiveDelta], through_waits: bool
    ) -> AsyncGenerator[Event | LiveItem, None]:
        """Yield the events after `after` and the deltas between them, as `queries` shows them."""
        with self.notifier.listen(run_id, streaming=True) as listener:
            deltas = listener.deltas
            deltas += so_far
            start, posted, is_live = after, 0, False
            while True:
                if listener.must_read:
                    listener.must_read = False
                    row = await access.row_at(self.store, run_id)
                    view = _DeltaView(row, queries.clearance)
                    is_over = await self._is_settled(row, listener) and not (
                        through_waits and row.status == "waiting"
                    )
                    records = await self._records(row, after)
                    # After the records, so that no delta comes later than the record of its reply.
                    if (is_live := is_live or not is_over) and self.notifier.relay:
                        for number, texts in await self.notifier.relay.posts(run_id, posted):
                            posted, relayed = number, map(LiveDelta.decode, texts)
                            deltas += (live for live in relayed if live.after >= start)
                    if len(records) == RECORDS_AT_ONCE:
                        is_over = False
                        listener.notify()
                else:
                    records = listener.take_records(after)
                for record in (*records, None):
                    while deltas and deltas[0].after <= after:
                        if item := view.show(deltas.popleft()):
                            yield item
                    if record:
                        yield queries.event(row, record)
                        after = record.seq
                if is_over:
                    return
                await listener.wait(_poll_interval(listener))

    async def _records(self, row: RunRow, after: int) -> list[Record]:
        """Return the next page of a run's records. The row itself holds the last one."""
        if row.last.seq > after + 1:
            return await self.store.records(row.id, after, RECORDS_AT_ONCE)
        return [row.last] if row.last.seq > after else []

    async def _is_settled(self, row: RunRow, listener: Listener) -> bool:
        """Tell whether neither a run nor the children that it waits for will go on with nobody's help."""
        listener.descendants = ()
        if not self._is_at_rest(row):
            return False
        if not awaits_children(row):
            return True
        family = await self.store.descendants(row.tenant, public_id(row.id))
        listener.descendants = [run.id for run in family]
        if any(is_busy(run, self.clock.now()) for run in family):
            self.poke()
            return False
        for run in family if self.clock.is_real else ():
            if (
                run.wake_at is not None
                and (timed := await self.store.run(run.id))
                and not self._is_at_rest(timed)
            ):
                return False
        # A child that has ended since the row was read has woken the run.
        if (await self.store.heads([row.id])).get(row.id) != (row.status, row.last.seq):
            listener.notify()
            return False
        return True

    def _is_at_rest(self, row: RunRow) -> bool:
        is_due = row.wake_at is not None and row.wake_at <= self.clock.now()
        if is_due or row.status == "queued":
            self.poke()
        return not is_due and row.status not in ("queued", "running") and not self._awaits_turn(row)

    def _awaits_turn(self, row: RunRow) -> bool:
        """Tell whether the run only queues under a rate, and so will go on with nobody's help."""
        is_waiting = self.clock.is_real and row.status == "waiting" and row.last.kind == kinds.WAITING
        return is_waiting and "awaits_turn" in row.last.value


class _DeltaView:
    """A delta view shows a run's deltas to one reader."""

    def __init__(self, row: RunRow, clearance: Clearance) -> None:
        self._reader = Reader(row, clearance)
        self._roles = None if clearance is None else frozenset(clearance)
        self._path = self._masked = ""
        """The latest path is kept with its mask, since all the tokens of a reply have the same."""

    def show(self, live: LiveDelta) -> LiveItem | None:
        """Return the delta with its path masked, or None if the reader lacks one of its labels."""
        delta, labels, _ = live
        if self._roles is None:
            return delta
        if not labels <= self._roles:
            return None
        if delta.path != self._path:
            self._path, self._masked = delta.path, self._reader.path(delta.path)
        return delta if self._masked == delta.path else replace(delta, path=self._masked)


def _poll_interval(listener: Listener) -> float | None:
    """Return when to look at a run's descendants again, since a listener hears only of the run itself."""
    return 0.02 + len(listener.descendants) / 2000 if listener.descendants else None
