"""Chooses the runs that a worker gets, at a cost that does not grow with the length of a queue."""

import json
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from sqlite3 import Connection, Cursor

from sennit.stores.rules import Queue, TenantPlaces, take_turns
from sennit.stores.sqlite.seal import refuse_if_sealed
from sennit.stores.sqlite.writes import enqueue

TIMERS_AT_ONCE = 1000
"""One transaction wakes at most this many timers, so that other writers get the file in between."""

_NAMED = "name IN (SELECT value FROM json_each(:names))"
_HELD = "id IN (SELECT value FROM json_each(:skip))"
_DUE = f"due <= :time AND {_NAMED} AND (status = 'queued' OR NOT {_HELD})"
_ONLY = """number IN (SELECT coalesce(other.number, mine.number) FROM runs mine LEFT JOIN runs other
    ON other.thread = mine.thread AND other.tenant = mine.tenant AND other.turn <= mine.turn
    WHERE mine.id IN (SELECT value FROM json_each(:only)))"""
_RUNNING = f"""SELECT tenant, count(*) FROM runs INDEXED BY runs_running
    WHERE status = 'running' AND (due > :time OR {_HELD}) GROUP BY tenant"""
_HAS_ROOM = "r.tenant NOT IN (SELECT value FROM json_each(:full))"
# This steps through the index from one tenant to the next, and reads only the head of each queue.
_HEADS = f"""
WITH RECURSIVE tenants (tenant) AS (
    SELECT min(tenant) FROM runs INDEXED BY runs_due WHERE due IS NOT NULL
    UNION ALL
    SELECT (SELECT min(tenant) FROM runs INDEXED BY runs_due WHERE due IS NOT NULL AND tenant > t.tenant)
    FROM tenants t WHERE t.tenant IS NOT NULL)
SELECT r.number, r.tenant, r.replied FROM tenants t CROSS JOIN (SELECT 0 AS replied UNION ALL SELECT 1) k
CROSS JOIN runs r ON r.number = (
    SELECT number FROM runs INDEXED BY runs_due WHERE tenant = t.tenant AND replied = k.replied AND {_DUE}
    ORDER BY priority DESC, due)
LEFT JOIN queues q ON q.tenant = r.tenant AND q.replied = r.replied WHERE {_HAS_ROOM}
"""
_CHOSEN = f"""SELECT number, tenant, replied FROM runs r LEFT JOIN queues q USING (tenant, replied)
    WHERE {_ONLY} AND {_DUE} AND {_HAS_ROOM}"""
_IN_TURN = "ORDER BY q.served NULLS FIRST, r.replied DESC, r.priority DESC, r.due"
_QUEUE = f"""SELECT number FROM runs INDEXED BY runs_due
    WHERE tenant = :tenant AND replied = :replied AND {_DUE} ORDER BY priority DESC, due"""


class Claim:
    """A claim carries out one call of `Store.claim`. Each method is part of a transaction."""

    def __init__(
        self,
        names: Collection[str],
        *,
        now: float,
        limit: int,
        only: Collection[str] | None,
        most_running: int | None,
        most_per_tenant: int | None,
        skip: Collection[str],
    ) -> None:
        self._limit, self._most_running, self._takes_all = limit, most_running, only is None
        self._most_per_tenant = most_per_tenant
        lists = {"names": names, "only": only or (), "skip": skip, "full": ()}
        self._given = {name: json.dumps(list(items)) for name, items in lists.items()} | {"now": now}

    def has_work(self, db: Connection) -> bool:
        refuse_if_sealed(db)
        if self._due_timers(db, 1):
            return True
        due = _HEADS if self._takes_all else _CHOSEN
        return self._room(db)[0] > 0 and bool(self._select(db, f"{due} LIMIT 1").fetchall())

    def wake_timers(self, db: Connection) -> bool:
        """Queue runs whose timer is due. Return False if more are left, since they may be next in turn."""
        timers = self._due_timers(db, TIMERS_AT_ONCE)
        for run in timers:
            enqueue(db, *run)
        return len(timers) < TIMERS_AT_ONCE

    def take(self, db: Connection, lease: float) -> list[int]:
        """Lease the runs that are next in turn, and return their numbers."""
        room, places = self._room(db)
        with ExitStack() as cursors:
            queues = self._all_queues(db, room, cursors) if self._takes_all else self._chosen_queues(db)
            taken = list(islice(take_turns(queues, places), room))
        hold = "UPDATE runs SET status = 'running', epoch = epoch + 1, due = ? WHERE number = ?"
        db.executemany(hold, [(time.time() + lease, number) for _, number in taken])
        latest_first = dict.fromkeys(queue for queue, _ in reversed(taken))
        db.executemany("INSERT OR REPLACE INTO queues (tenant, replied) VALUES (?,?)", reversed(latest_first))
        return [number for _, number in taken]

    def _all_queues(self, db: Connection, room: int, cursors: ExitStack) -> list[tuple[Queue, Iterable[int]]]:
        def runs_of(queue: Queue) -> Iterator[int]:
            for (number,) in cursors.enter_context(closing(self._select(db, _QUEUE, **queue._asdict()))):
                yield number

        heads = self._select(db, f"{_HEADS} {_IN_TURN} LIMIT :room", room=room).fetchall()
        queues = [Queue(tenant, replied) for _, tenant, replied in heads]
        return [(queue, runs_of(queue)) for queue in queues]

    def _chosen_queues(self, db: Connection) -> list[tuple[Queue, Iterable[int]]]:
        queues: dict[Queue, list[int]] = {}
        for number, tenant, replied in self._select(db, f"{_CHOSEN} {_IN_TURN}"):
            queues.setdefault(Queue(tenant, replied), []).append(number)
        return [*queues.items()]

    def _due_timers(self, db: Connection, most: int) -> list[tuple[int, str | None, str]]:
        wanted = _NAMED if self._takes_all else f"{_NAMED} AND {_ONLY}"
        query = f"SELECT number, thread, tenant FROM runs WHERE wake_at <= :now AND {wanted} ORDER BY wake_at"
        return self._select(db, f"{query} LIMIT :most", most=most).fetchall()

    def _room(self, db: Connection) -> tuple[int, TenantPlaces]:
        """Count the free places, in all and by tenant. The queries that follow leave out full tenants."""
        is_capped = self._most_running or self._most_per_tenant
        running: dict[str, int] = dict(self._select(db, _RUNNING).fetchall()) if is_capped else {}
        places = TenantPlaces(self._most_per_tenant, running)
        self._given["full"] = json.dumps(places.full_tenants())
        free = self._most_running - sum(running.values()) if self._most_running else self._limit
        return max(min(self._limit, free), 0), places

    def _select(self, db: Connection, query: str, **more: object) -> Cursor:
        return db.execute(query, {**self._given, "time": time.time(), **more})
