"""Implements the Store protocol on PostgreSQL. Reads are here, and writes are in `functions.sql`."""

import asyncio
import json
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import count
from typing import Any, get_args
from uuid import uuid4

from pydantic_core import PydanticSerializationError

from sennit.errors import StoreError
from sennit.journal.records import Record
from sennit.journal.store import (
    Backlog,
    Batch,
    Descendant,
    EventRow,
    Filter,
    Grouping,
    Lease,
    LogEntry,
    NewBranch,
    QuestionRow,
    RunRow,
    Signal,
    Status,
    Tags,
    Tally,
    ThreadRow,
    thread_key_of,
)
from sennit.stores import sql
from sennit.stores.postgres import claims
from sennit.stores.postgres.blobs import PostgresBlobs
from sennit.stores.postgres.database import GROUP_SIZE, Database, RequestGroups
from sennit.stores.postgres.search import PostgresSearch
from sennit.stores.postgres.text import escaped_json
from sennit.stores.rules import (
    TenantPlaces,
    id_used,
    lease_lost,
    source_key_of,
    thread_busy,
    thread_moved,
    thread_taken,
    tombstone,
)

POST_INTERVAL = 0.05
DELIVERY_INTERVAL = 1.0
"""A worker looks this often, in seconds, for the signals that a publisher left when it died."""

_RECORD = "seq, kind, name, path, at, took, began, value, meta, hash"
_RUNS = f"""
SELECT r.id, r.name, tenant, thread, owner, status, epoch, due, wake_at, usage, f.*, l.*, {sql.LATER_COLUMNS}
FROM runs r,
LATERAL (SELECT {_RECORD} FROM records WHERE run = r.number ORDER BY seq LIMIT 1) f,
LATERAL (SELECT {_RECORD} FROM records WHERE run = r.number ORDER BY seq DESC LIMIT 1) l
"""
_SUBMITTED = (
    *("id", "name", "tenant", "thread", "owner", "priority", "started_at", "parent"),
    *("forked_from", "first_source", "source_thread_key", "source_owner"),
    *("status", "wake_at", "root_thread", "continues", "events_after"),
)
_NUMBER = "(SELECT number FROM runs WHERE id = %s)"
_PUBLIC_ID = "split_part(r.id, chr(31), 1)"


class PostgresStore(PostgresSearch):
    """This store keeps its data in the schema `sennit` of a database that many machines may share."""

    def __init__(self, url: str, *, creates: bool = True) -> None:
        """Name the database. Unless it `creates`, opening one that holds no store is an error."""
        self.database = Database(url)
        self.blobs = PostgresBlobs(self.database)
        self.id = ""
        """This is the same in every process that has this store open."""
        self._creates = creates
        self._origin = uuid4().hex
        self._group_numbers = count(1)
        self._writes = RequestGroups(self._write_once)
        self._rows = RequestGroups(partial(self.database.call, self._read_rows))
        self._inboxes = RequestGroups(partial(self.database.call, self._read_inboxes))
        self._unposted: dict[Lease, list[str]] = {}
        self._next_delivery = 0.0

    async def open(self) -> None:
        self._origin = uuid4().hex  # processes that were forked from one parent must not share it
        self.id = await self.database.open(creates=self._creates)

    async def close(self) -> None:
        self._unposted.clear()
        await self._writes.finish()
        await self.database.close()

    async def submit(
        self,
        run: RunRow,
        *,
        if_idle: bool = False,
        if_own: bool = False,
        id_is_chosen: bool = False,
        records: Sequence[Record] = (),
        branch: NewBranch | None = None,
    ) -> RunRow:
        records = records or [run.first]
        run = run.as_submitted(records)
        source, locks = run.source_thread_key, [f"{run.tenant}\n{run.thread_key}", run.id]
        op = _new_run(run, records) | {"do": "submit", "tombstone": tombstone(run.tenant, run.id)}
        op |= {"if_idle": if_idle, "if_own": if_own, "id_is_chosen": id_is_chosen}
        if branch:
            op |= branch._asdict() | {"cancel": _signal(Signal("cancel", by=run.owner))}
        op["locks"] = [*locks, _copies_lock(run.tenant, source)] if source else locks
        while True:
            reply = await self._write(op)
            if "due" in reply:
                return run._replace(**reply)
            if "used" in reply:
                raise id_used(run)
            if "moved" in reply:
                raise thread_moved(run)
            if "exists" not in reply:
                raise thread_busy(run.thread, reply["busy"]) if "busy" in reply else thread_taken(run)
            if row := await self.run(run.id):  # unless it was removed in between
                return row

    async def claim(
        self,
        names: Collection[str],
        *,
        now: float,
        lease: float,
        limit: int,
        only: Collection[str] | None = None,
        most_running: int | None = None,
        most_per_tenant: int | None = None,
        skip: Collection[str] = (),
    ) -> list[RunRow]:
        await self._deliver_leftovers()
        is_capped = most_running or most_per_tenant
        held = await claims.overdue(self.database, skip) if is_capped else []
        running = await claims.count_running(self.database, held) if is_capped else {}
        if most_running:
            limit = min(limit, most_running - sum(running.values()))
        if limit <= 0 or (only is not None and not only):
            return []
        while True:
            places = TenantPlaces(most_per_tenant, running)
            due = await claims.due_threads(
                self.database, names, now=now, limit=limit, only=only, skip=held, places=places
            )
            if due.timers:  # they are queued first, since one of them may be next in turn
                await asyncio.gather(
                    *(
                        self._write({"do": "wake", "thread_hash": thread_hash, "now": now})
                        for thread_hash in due.timers
                    )
                )
            elif any(run_id in skip and run_id not in held for run_id in due.orphans):
                held = list(skip)  # the long list is sent only after a jump of the clock or a stall
            else:
                return await self.claim_threads(
                    due.thread_hashes,
                    names,
                    now=now,
                    lease=lease,
                    most_running=most_running,
                    most_per_tenant=most_per_tenant,
                    skip=skip,
                )

    async def claim_threads(
        self,
        thread_hashes: Sequence[int],
        names: Collection[str],
        *,
        now: float,
        lease: float,
        most_running: int | None,
        most_per_tenant: int | None = None,
        skip: Collection[str] = (),
    ) -> list[RunRow]:
        """Do what `claim` does, for the first run of each of these threads."""
        op = {"do": "claim", "names": list(names), "now": now, "lease": lease, "most": most_running}
        if most_running or most_per_tenant:
            held = await claims.overdue(self.database, skip)
            op |= {"locks": ["most_running"], "held": held, "most_per_tenant": most_per_tenant}

        async def take(thread_hash: int) -> Any:
            reply = await self._write(op | {"thread_hash": thread_hash})
            if isinstance(reply, dict) and reply["orphan"] not in skip:
                reply = await self._write(op | {"thread_hash": thread_hash, **reply})
            return reply

        replies = await asyncio.gather(*map(take, thread_hashes))
        epochs = dict(reply for reply in replies if isinstance(reply, list))
        rows = await asyncio.gather(*map(self._rows.add, epochs))
        # A process that stalled in between may read the epoch of whoever took over from it.
        return [row for row in rows if row and row.epoch == epochs[row.id]]

    def renew(self, leases: Sequence[Lease], lease: float) -> list[Lease]:
        ops = [
            escaped_json({"do": "renew", "run": id, "epoch": epoch, "lease": lease}) for id, epoch in leases
        ]
        replies = [
            reply
            for at in range(0, len(ops), GROUP_SIZE)
            for reply in self._write_repeatable(ops[at : at + GROUP_SIZE])
        ]
        return [held for held, reply in zip(leases, replies, strict=True) if not reply]

    def commit(self, lease: Lease, batch: Batch) -> "asyncio.Future[None]":
        if lease in self._unposted:  # so that a reply's last tokens are there before its record
            self._post(lease)
        op: dict[str, Any] = {
            "do": "commit",
            "run": lease.run_id,
            "lease": lease.epoch,  # not as "epoch", since a batch that released the lease may come again
            "batch": batch.id,
            "records": batch.records,
        }
        for part in ("consumed", "cleared", "kept", "shared", "usage", "release"):
            if value := getattr(batch, part):
                op[part] = value
        if batch.usage:
            op["spent"] = batch.cost_and_tokens()
        if batch.tallies is not None:
            op["tallies"] = sql.tally_rows(batch.tallies)
        if batch.shared:
            op["locks"] = [f"{space}\t{key}" for space, key, *_ in batch.shared]
        if batch.submitted:
            op["submitted"] = [
                _new_run(run.as_submitted([run.first]), [run.first]) for run in batch.submitted
            ]
        if batch.waits:
            op["waits"] = list(batch.waits.items())
            op |= {"begins_wait": True} if any(batch.waits.values()) else {}
        if batch.questions:
            op["asked"] = [row for row in batch.questions.values() if row]
            op["withdrawn"] = [[id] for id, row in batch.questions.items() if not row]
        return self._write(op, lambda is_stored: None if is_stored else lease_lost(lease))

    async def signal(self, run_id: str, signal: Signal) -> bool:
        return bool(await self._write({"do": "signal", "run": run_id, **_signal(signal)}))

    async def inbox(self, run_id: str, after: int = 0) -> list[Signal]:
        return [signal for signal in await self._inboxes.add(run_id) if signal.number > after]

    async def signalled(self) -> dict[str, int]:
        query = """SELECT id, last FROM runs r,
            LATERAL (SELECT max(number) AS last FROM inbox WHERE run = r.number) i
            WHERE status = 'running' AND last IS NOT NULL AND EXISTS (SELECT FROM inbox)"""
        return dict(await self.database.select(query))

    async def run(self, run_id: str) -> RunRow | None:
        return await self._rows.add(run_id)  # type: ignore[no-any-return]

    async def runs(self, where: Filter) -> list[RunRow]:
        tests = sql.run_tests(where, "%s") | sql.search_test(where, "%s", "strpos")
        tests[f"{_PUBLIC_ID} = %s"] = where.public_id
        clause, values = sql.where_clause(where, tests, "%s")
        unfinished = "" if where.status in (None, "done") else "AND status <> 'done'"  # names the index
        query = f"{_RUNS} {clause} {unfinished} {sql.run_order(where)} LIMIT %s"
        return [_run(row) for row in await self.database.select(query, *values, where.limit)]

    async def descendants(self, tenant: str, run_id: str) -> list[Descendant]:
        rows = await self.database.select(sql.descendants_query("%s"), run_id, tenant, tenant)
        return [Descendant(*row) for row in rows]

    async def publish(self, event: EventRow) -> EventRow | None:
        op = event._asdict() | {"do": "publish", "locks": [f"events\r{event.tenant}"]}
        find = f"SELECT {sql.EVENT_COLUMNS} FROM events WHERE tenant = %s AND id = %s"
        earlier = None
        while earlier is None and not await self._write(op):  # again, if that one was removed in between
            earlier = next(iter(await self.database.select(find, event.tenant, event.id)), None)
        await self._deliver()
        return earlier and EventRow(*earlier)

    async def next_event(self, tenant: str, name: str, after: int, alive_at: float) -> EventRow | None:
        rows = await self.database.select(sql.next_event_query("%s"), tenant, name, after, alive_at)
        return EventRow(*rows[0]) if rows else None

    async def awaited_schemas(self, tenant: str, name: str) -> set[str]:
        query = "SELECT DISTINCT schema FROM waits WHERE tenant = %s AND name = %s"
        return {schema for (schema,) in await self.database.select(query, tenant, name)}

    async def waiting_for(self, name: str) -> list[str]:
        return [key for (key,) in await self.database.select(sql.waiting_query("%s"), name)]

    async def threads(self, where: Filter, after: ThreadRow | None = None) -> list[ThreadRow]:
        query, values = sql.threads_query(where, after, "%s")
        return list(
            map(sql.read_thread, await self.database.select(f"{query} LIMIT %s", *values, where.limit))
        )

    async def set_title(self, tenant: str, thread: str, title: str | None) -> bool:
        return await self._update_thread(tenant, thread, title=title)

    async def hide(self, tenant: str, thread: str) -> bool:
        return await self._update_thread(tenant, thread, is_hidden=True)

    async def _update_thread(self, tenant: str, thread: str, **columns: Any) -> bool:
        op = {"do": "update_thread", "tenant": tenant, "thread": thread, "locks": [f"{tenant}\n{thread}"]}
        return bool(await self._write(op | columns))

    async def heads(self, run_ids: Collection[str]) -> dict[str, tuple[Status, int]]:
        query = """SELECT id, status, (SELECT max(seq) FROM records WHERE run = r.number)
            FROM runs r WHERE id = ANY(%s)"""
        return {id: (status, seq) for id, status, seq in await self.database.select(query, list(run_ids))}

    async def backlog(self, tenant: str | None = None) -> Backlog:
        ours = "tenant = coalesce(%s, tenant)"
        query = f"""SELECT count(*) FILTER (WHERE status = 'queued'),
            count(*) FILTER (WHERE status = 'running'),
            (SELECT count(*) FROM questions q JOIN runs r ON r.number = q.run WHERE state = 'open' AND {ours})
            FROM runs WHERE turn IS NOT NULL AND {ours}"""
        return Backlog(*(await self.database.select(query, tenant, tenant))[0])

    async def records(self, run_id: str, after: int = 0, limit: int | None = None) -> list[Record]:
        query = f"SELECT {_RECORD} FROM records WHERE run = {_NUMBER} AND seq > %s ORDER BY seq LIMIT %s"
        return [Record(*row) for row in await self.database.select(query, run_id, after, limit)]

    async def question(self, question_id: str) -> QuestionRow | None:
        rows = await self.database.select(f"{sql.QUESTIONS} WHERE q.id = %s", question_id)
        return QuestionRow(*rows[0]) if rows else None

    async def questions(self, where: Filter) -> list[QuestionRow]:
        after = "q.number > (SELECT number FROM questions WHERE id = %s)"
        clause, values = sql.where_clause(
            where, {f"q.run = {_NUMBER}": where.run_id, "role = %s": where.to, after: where.after}, "%s"
        )
        query = f"{sql.QUESTIONS} {clause} {sql.question_order(where)} LIMIT %s"
        return [QuestionRow(*row) for row in await self.database.select(query, *values, where.limit)]

    async def kept(
        self,
        tenant: str,
        thread_key: str,
        topic: str,
        count: int | None = None,
        after: int = 0,
        without: Collection[str] = (),
    ) -> list[LogEntry]:
        others = "AND writer <> ALL (%s::text[])" if without else ""
        query = f"""SELECT topic, value, marks FROM kept WHERE thread = %s AND tenant = %s
            AND digest(topic) = digest(%s) {others} ORDER BY number LIMIT %s OFFSET %s"""
        writers = [[*without]] if without else []
        return [
            LogEntry(*row)
            for row in await self.database.select(query, thread_key, tenant, topic, *writers, count, after)
        ]

    async def get(self, space: str, key: str) -> str | None:
        query = "SELECT value FROM shared WHERE space_id = digest(%s) AND key_id = digest(%s)"
        return next((value for (value,) in await self.database.select(query, space, key)), None)

    async def scan(self, space: str) -> dict[str, str]:
        query = 'SELECT key, value FROM shared WHERE space_id = digest(%s) ORDER BY key COLLATE "C"'
        return dict(await self.database.select(query, space))

    async def swap(
        self, space: str, key: str, old: str | None, new: str | None, tags: Tags | None = None
    ) -> bool:
        op = {"do": "swap", "space": space, "key": key, "old": old, "new": new, "tags": tags}
        return bool(await self._write(op | {"locks": [f"{space}\t{key}"]}))

    async def delete(self, runs: Sequence[Lease], *, if_unneeded: bool = False) -> list[str]:
        epochs = dict(runs)
        query = "SELECT number, id, tenant, thread, source_thread_key FROM runs WHERE id = ANY(%s)"
        rows = await self.database.select(query, list(epochs))
        # Runs that may need each other are judged together, under the locks that a new such run would take.
        ops: dict[tuple[str, str], dict[str, Any]] = {}
        for number, id, tenant, thread, source_thread_key in rows:
            source = source_key_of(id, thread, source_thread_key)
            new = {"do": "delete", "tenant": tenant, "family": source, "if_unneeded": if_unneeded}
            op = ops.setdefault((tenant, source), new | {"runs": [], "locks": [_copies_lock(tenant, source)]})
            op["runs"].append([number, epochs[id], tombstone(tenant, id)])
            op["locks"].append(f"{tenant}\n{thread_key_of(id, thread)}")
        numbers = {
            number for reply in await asyncio.gather(*map(self._write, ops.values())) for number in reply
        }
        gone = {id for number, id, *_ in rows if number in numbers}
        return [id for id in epochs if id in gone]

    async def forget(self, tenant: str, thread: str) -> bool:
        op = {"do": "forget", "tenant": tenant, "thread": thread, "locks": [f"{tenant}\n{thread}"]}
        return bool(await self._write(op))

    async def forget_owner(self, tenant: str, owner: str) -> None:
        await self._write({"do": "forget_owner", "tenant": tenant, "names": sql.owner_values(owner)})

    async def forget_expired(self, now: float) -> None:
        await self._write({"do": "forget_expired", "now": now})

    async def tallies(
        self, by: Grouping, tenant: str | None, since: float | None
    ) -> tuple[list[Tally], list[str]]:
        query, values = sql.tallies_query(by, tenant, since, "%s", "string_agg")
        return sql.read_tallies(await self.database.select(query, *values))

    async def tallies_by_start(self, tenant: str | None, since: float, width: float) -> dict[int, Tally]:
        query, values = sql.by_start_query(tenant, since, width, "%s", "string_agg", floor="floor")
        return sql.read_by_start(await self.database.select(query, *values))

    def post(self, lease: Lease, text: str) -> None:
        if lease not in self._unposted:
            asyncio.get_running_loop().call_later(POST_INTERVAL, self._post, lease)
        self._unposted.setdefault(lease, []).append(text)

    async def posts(self, run_id: str, after: int) -> list[tuple[int, list[str]]]:
        query = (
            "SELECT number, texts FROM posts WHERE run = %s AND number > %s AND origin <> %s ORDER BY number"
        )
        return await self.database.select(query, run_id, after, self._origin)

    async def last_posts(self, run_ids: Collection[str]) -> dict[str, int | None]:
        query = "SELECT id, (SELECT max(number) FROM posts WHERE run = id) FROM unnest(%s::text[]) id"
        return dict(await self.database.select(query, list(run_ids)))

    async def has_late_run(self, names: Collection[str], seconds: float) -> bool:
        """Tell whether a run with one of these names has been due for this long, and nobody has taken it."""
        query = "SELECT 1 FROM runs WHERE due <= (SELECT moment()) - %s AND name = ANY (%s::text[]) LIMIT 1"
        return bool(await self.database.select(query, seconds, list(names)))

    async def reserve_notifications(self, limit: int) -> list[tuple[int, int, int, str]]:
        """Reserve up to twice `limit` threads that a scheduler must hear of, from all tenants in turn.

        Each comes as its hash, a stamp for `mark_notified`, its priority, and a key for its tenant's queue.
        """
        await self._deliver_leftovers()
        thread_hashes = await claims.unnotified(self.database, limit)
        stamps = await asyncio.gather(
            *(
                self._write({"do": "reserve_notification", "thread_hash": thread_hash})
                for thread_hash in thread_hashes
            )
        )
        return [
            (thread_hash, stamp, *thread_hashes[thread_hash])
            for thread_hash, stamp in zip(thread_hashes, stamps, strict=True)
            if stamp
        ]

    async def mark_notified(self, thread_hash: int, now: float, stamp: int | None = None) -> float | None:
        """Note that the scheduler has this notification, or all. Return the seconds until there is work."""
        wait: float | None = await self._write(
            {"do": "mark_notified", "thread_hash": thread_hash, "now": now, "stamp": stamp}
        )
        return wait

    async def _deliver(self) -> None:
        """Signal the runs that wait for the events that have been published."""
        runs = await self.database.select("SELECT DISTINCT run FROM unsent_notices")
        await asyncio.gather(*(self._write({"do": "deliver", "to": run_id}) for (run_id,) in runs))

    async def _deliver_leftovers(self) -> None:
        if time.monotonic() >= self._next_delivery:
            self._next_delivery = time.monotonic() + DELIVERY_INTERVAL
            await self._deliver()

    def _post(self, lease: Lease) -> None:
        if texts := self._unposted.pop(lease, None):
            op = {
                "do": "post",
                "run": lease.run_id,
                "epoch": lease.epoch,
                "origin": self._origin,
                "texts": texts,
            }
            self._write(op).add_done_callback(asyncio.Future.exception)  # best effort

    def _write(self, op: dict[str, Any], read: Callable[[Any], Any] = lambda x: x) -> "asyncio.Future[Any]":
        try:
            text = escaped_json(op)
        except PydanticSerializationError as error:
            failed = asyncio.get_running_loop().create_future()
            failed.set_exception(StoreError(f"The store {self.database.place} cannot hold a value: {error}"))
            return failed
        return self._writes.add(text, len(text), read)

    async def _write_once(self, ops: list[bytes]) -> list[Any]:
        """Make a group of writes at most once, however often it is sent. Calls must not overlap."""
        number = next(self._group_numbers)
        replies = await self.database.write_once(self._origin, number, b"[%b]" % b",".join(ops))
        return json.loads(replies)  # type: ignore[no-any-return]

    def _write_repeatable(self, ops: list[bytes]) -> list[Any]:
        """Make a group of writes that do no harm if they are made twice."""
        call = "SELECT write_group(convert_from(%s, 'UTF8')::jsonb)::text"
        [(replies,)] = self.database.write(call, b"[%b]" % b",".join(ops))
        return json.loads(replies)  # type: ignore[no-any-return]

    def _read_rows(self, run_ids: list[str]) -> list[RunRow | None]:
        found = {row[0]: _run(row) for row in self.database.read(f"{_RUNS} WHERE r.id = ANY(%s)", run_ids)}
        return [found.get(run_id) for run_id in run_ids]

    def _read_inboxes(self, run_ids: list[str]) -> list[list[Signal]]:
        query = """SELECT id, kind, question, value, author, i.number
            FROM runs r JOIN inbox i ON i.run = r.number WHERE id = ANY(%s) ORDER BY i.number"""
        found: dict[str, list[Signal]] = {run_id: [] for run_id in run_ids}
        for run_id, *signal in self.database.read(query, run_ids):
            found[run_id].append(Signal(*signal))
        return [found[run_id] for run_id in run_ids]


def _signal(signal: Signal) -> dict[str, Any]:
    fields = dict(zip(("kind", "question", "value", "by"), signal[:4], strict=True))
    wakes = [status for status in get_args(Status) if signal.wakes(status)]
    return {"wakes": wakes, "is_reply": signal.is_reply, "at": signal.at, "by_name": signal.by_name, **fields}


def _new_run(run: RunRow, records: Sequence[Record]) -> dict[str, Any]:
    """Return what the function `insert_run` takes."""
    given = {name: value for name in _SUBMITTED if (value := getattr(run, name)) is not None}
    return given | {"records": records, "words": run.words(), "id_is_chosen": False}


def _copies_lock(tenant: str, source_key: str) -> str:
    """Name the lock under which a fork or replay is stored, and the runs that it may read are removed."""
    return f"copies\r{tenant}\n{source_key}"


def _run(row: Sequence[Any]) -> RunRow:
    return RunRow._make((*row[:10], Record(*row[10:20]), Record(*row[20:30]), *row[30:]))
