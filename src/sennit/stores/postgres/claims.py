"""Finds the threads that a worker tries to claim, at a cost that does not grow with the length of a queue.

These are only reads. The function `claim` in `functions.sql` checks each thread again, under its lock.
The head of that file explains the columns `line`, which is a thread's hash, and `tell_at`.
"""

from collections.abc import Collection
from typing import NamedTuple

from sennit.stores.postgres.database import Database
from sennit.stores.rules import TenantPlaces

TIMERS_AT_ONCE = 1000

# This steps through the index from one tenant to the next, and gives both queues of each.
_QUEUES = """
tenants (tenant) AS (
    (SELECT tenant FROM runs WHERE due IS NOT NULL ORDER BY tenant LIMIT 1)
    UNION ALL
    SELECT (SELECT tenant FROM runs WHERE due IS NOT NULL AND tenant > t.tenant ORDER BY tenant LIMIT 1)
    FROM tenants t WHERE t.tenant IS NOT NULL),
all_queues AS (
    SELECT tenant, replied FROM tenants, (VALUES (false), (true)) k (replied) WHERE tenant IS NOT NULL)
"""
_GIVEN = """given AS (SELECT %s::text[] AS names, %s::text[] AS skip, %s::text[] AS wanted, %s::float8 AS now,
    %s::int AS room, %s::text[] AS full_tenants, moment() AS clock)"""
_IS_NAMED = "r.name = ANY ((SELECT names FROM given)::text[])"
_IS_DUE = f"""r.due <= (SELECT clock FROM given) AND {_IS_NAMED}
    AND (r.status = 'queued' OR r.id <> ALL ((SELECT skip FROM given)::text[]))"""
_HAS_ROOM = "tenant <> ALL ((SELECT full_tenants FROM given)::text[])"
_HAS_WOKEN = f"r.wake_at <= (SELECT now FROM given) AND {_IS_NAMED}"
_QUEUE = f"""SELECT line, id, status, priority, due FROM runs r
    WHERE r.tenant = k.tenant AND r.replied = k.replied AND {_IS_DUE} ORDER BY priority DESC, due"""
# Each queue that is chosen gets a place, so none can fill more than the places that the others leave.
_ALL = f"""
{_QUEUES},
chosen AS (
    SELECT k.* FROM all_queues k CROSS JOIN LATERAL ({_QUEUE} LIMIT 1) head
    LEFT JOIN queues USING (tenant, replied) WHERE {_HAS_ROOM}
    ORDER BY served NULLS FIRST, replied DESC, priority DESC, due LIMIT (SELECT room FROM given)),
candidates AS (
    SELECT * FROM chosen k,
    LATERAL ({_QUEUE} LIMIT (SELECT room FROM given) + 1 - (SELECT count(*) FROM chosen)) r),
timers AS (SELECT line FROM runs r WHERE {_HAS_WOKEN} ORDER BY wake_at LIMIT {TIMERS_AT_ONCE})
"""
_SOME = f"""
ahead AS (
    SELECT DISTINCT r.* FROM runs mine JOIN runs r USING (line)
    WHERE mine.id = ANY ((SELECT wanted FROM given)::text[]) AND (r.id = mine.id OR r.turn < mine.turn)
        AND r.tell_at IS NOT NULL),
candidates AS (SELECT * FROM ahead r WHERE {_IS_DUE} AND {_HAS_ROOM}),
timers AS (SELECT line FROM ahead r WHERE {_HAS_WOKEN})
"""
_IN_TURN = """
SELECT line, NULL, NULL FROM timers
UNION ALL (
    SELECT line, CASE WHEN status = 'running' THEN id END, tenant
    FROM candidates LEFT JOIN queues USING (tenant, replied)
    ORDER BY row_number() OVER (PARTITION BY tenant, replied ORDER BY priority DESC, due),
        served NULLS FIRST, replied DESC, priority DESC, due
    LIMIT (SELECT room FROM given))
"""
# The first few runs of each queue and the next timers come first, since the oldest notifications may all be
# one tenant's.
_UNNOTIFIED = f"""
WITH RECURSIVE {_QUEUES},
first AS (
    SELECT r.* FROM all_queues k, LATERAL (
        SELECT * FROM runs r WHERE r.tenant = k.tenant AND r.replied = k.replied AND due IS NOT NULL
        ORDER BY priority DESC, due LIMIT 5) r
    UNION ALL (SELECT * FROM runs WHERE wake_at IS NOT NULL ORDER BY wake_at LIMIT 20))
SELECT line, priority, left(encode(digest(tenant || chr(10) || replied), 'hex'), 16) FROM (
    (SELECT * FROM first WHERE tell_at <= (SELECT moment())
        ORDER BY row_number() OVER (PARTITION BY tenant, replied ORDER BY tell_at), tell_at LIMIT %s)
    UNION ALL (SELECT * FROM runs WHERE tell_at <= (SELECT moment()) ORDER BY tell_at LIMIT %s)) unnotified
"""


class Due(NamedTuple):
    """This is the work that one look at the queues has found."""

    timers: list[int]
    """These threads have a run whose timer is due."""
    thread_hashes: list[int]
    """These threads have a first run that can be taken, and are in the order of their turns."""
    orphans: list[str]
    """These are the ids of those first runs whose lease has run out."""


async def due_threads(
    database: Database,
    names: Collection[str],
    *,
    now: float,
    limit: int,
    only: Collection[str] | None,
    skip: Collection[str],
    places: TenantPlaces,
) -> Due:
    query = f"WITH RECURSIVE {_GIVEN}, {_ALL if only is None else _SOME} {_IN_TURN}"
    values = (list(names), list(skip), list(only or ()), now, limit, places.full_tenants())
    due = Due([], [], [])
    for thread_hash, orphan, tenant in await database.select(query, *values):
        if tenant is None:
            due.timers.append(thread_hash)
        elif not places.is_full(tenant):
            places.take(tenant)
            due.thread_hashes.append(thread_hash)
            due.orphans.extend([orphan] if orphan else ())
    return due


async def unnotified(database: Database, limit: int) -> dict[int, tuple[int, str]]:
    """Find threads that a scheduler must be notified of, each with its priority and its queue's hash."""
    return {
        thread_hash: (priority, key)
        for thread_hash, priority, key in await database.select(_UNNOTIFIED, limit, limit)
    }


async def count_running(database: Database, held: list[str]) -> dict[str, int]:
    """Count each tenant's runs that have a live lease, or are among those that this worker holds."""
    query = """SELECT tenant, count(*) FROM runs
        WHERE status = 'running' AND (due > moment() OR id = ANY (%s::text[])) GROUP BY tenant"""
    return dict(await database.select(query, held))


async def overdue(database: Database, held: Collection[str]) -> list[str]:
    """Return those of a worker's runs whose lease seems to have run out, as after a jump of the clock."""
    if not held:
        return []
    rows = await database.select("SELECT id FROM runs WHERE status = 'running' AND due <= moment()")
    return [run_id for (run_id,) in rows if run_id in held]
