"""Implements the Store protocol on SQLite.

Reads are here. The rules for writes are in `writes` and `claims`, and the tables in `format*.sql`.
"""

import asyncio
import json
import os
import time
from collections.abc import Awaitable, Collection, Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import Any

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
)
from sennit.stores import sql
from sennit.stores.sqlite import writes
from sennit.stores.sqlite.blobs import SqliteBlobs
from sennit.stores.sqlite.claims import Claim
from sennit.stores.sqlite.connection import SqliteFile
from sennit.stores.sqlite.search import SqliteSearch

_RUNS = f"""
SELECT r.id, r.name, tenant, thread, owner, status, epoch, due, wake_at, usage, f.*, l.*, {sql.LATER_COLUMNS}
FROM runs r
CROSS JOIN records f ON f.id = (SELECT min(id) FROM records WHERE id > r.number << 32)
CROSS JOIN records l ON l.id = (SELECT max(id) FROM records WHERE id < (r.number + 1) << 32)
"""
_NUMBER = "(SELECT number FROM runs WHERE id = ?)"


class SqliteStore(SqliteSearch):
    """This store keeps its data in one file, which any number of processes on one machine may share."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = SqliteFile(os.fspath(path))
        self.path = Path(path).expanduser().absolute()
        self.blobs = SqliteBlobs(self._file)

    async def open(self) -> None:
        await self._file.open()
        self.blobs.open()

    async def close(self) -> None:
        self.blobs.close()
        await self._file.close()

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
        def work(db: Connection) -> RunRow:
            if db.execute("SELECT 1 FROM runs WHERE id = ?", (run.id,)).fetchone():
                return _runs(db, "WHERE r.id = ?", run.id)[0]
            writes.check_admission(db, run, if_idle=if_idle, if_own=if_own)
            if branch:
                writes.begin_branch(db, run, branch)
            return writes.insert_run(db, run, records or [run.first], id_is_chosen=id_is_chosen)

        return await self._file.submit(work, writes=True)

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
        claim = Claim(
            names,
            now=now,
            limit=limit,
            only=only,
            most_running=most_running,
            most_per_tenant=most_per_tenant,
            skip=skip,
        )

        def work(db: Connection) -> list[RunRow] | None:
            if not claim.wake_timers(db):
                return None
            return [_runs(db, "WHERE r.number = ?", number)[0] for number in claim.take(db, lease)]

        # An idle worker only reads, so it never takes the file's write lock.
        while await self._file.look_up(claim.has_work):
            if (rows := await self._file.submit(work, writes=True)) is not None:
                return rows
        return []

    def renew(self, leases: Sequence[Lease], lease: float) -> list[Lease]:
        extend = "UPDATE runs SET due = ? WHERE id = ? AND epoch = ?"
        return self._file.write_and_wait(
            lambda db: [
                held for held in leases if not db.execute(extend, (time.time() + lease, *held)).rowcount
            ]
        )

    def commit(self, lease: Lease, batch: Batch) -> "asyncio.Future[None]":
        return self._file.commit(lambda db: writes.commit(db, lease, batch))

    async def signal(self, run_id: str, signal: Signal) -> bool:
        return await self._file.submit(lambda db: writes.signal(db, run_id, signal), writes=True)

    async def inbox(self, run_id: str, after: int = 0) -> list[Signal]:
        query = (
            f"SELECT kind, question, value, author, number FROM inbox WHERE run = {_NUMBER} AND number > ?"
        )
        return [Signal(*row) for row in await self._look_up(f"{query} ORDER BY number", run_id, after)]

    async def signalled(self) -> dict[str, int]:
        query = """SELECT id, max(i.number) FROM runs r INDEXED BY runs_running
            CROSS JOIN inbox i ON i.run = r.number
            WHERE status = 'running' AND EXISTS (SELECT 1 FROM inbox) GROUP BY id"""
        return dict(await self._look_up(query))

    async def run(self, run_id: str) -> RunRow | None:
        return next(iter(await self._file.look_up(lambda db: _runs(db, "WHERE r.id = ?", run_id))), None)

    async def runs(self, where: Filter) -> list[RunRow]:
        tests = sql.run_tests(where, "?") | sql.search_test(where, "?", "instr")
        if where.public_id is not None:  # the range of keys that `KEY_SEPARATOR` describes
            tests |= {"r.id >= ?": where.public_id, "r.id < ?": f"{where.public_id} "}
        clause, values = sql.where_clause(where, tests, "?")
        clause += f" {sql.run_order(where)} LIMIT ?"
        return await self._file.submit(lambda db: _runs(db, clause, *values, _limit(where.limit)))

    async def descendants(self, tenant: str, run_id: str) -> list[Descendant]:
        rows = await self._select(sql.descendants_query("?"), run_id, tenant, tenant)
        return [Descendant(*row) for row in rows]

    async def publish(self, event: EventRow) -> EventRow | None:
        return await self._file.submit(lambda db: writes.publish(db, event), writes=True)

    async def next_event(self, tenant: str, name: str, after: int, alive_at: float) -> EventRow | None:
        rows = await self._look_up(sql.next_event_query("?"), tenant, name, after, alive_at)
        return EventRow(*rows[0]) if rows else None

    async def awaited_schemas(self, tenant: str, name: str) -> set[str]:
        query = "SELECT DISTINCT schema FROM waits WHERE tenant = ? AND name = ?"
        return {schema for (schema,) in await self._select(query, tenant, name)}

    async def waiting_for(self, name: str) -> list[str]:
        return [key for (key,) in await self._select(sql.waiting_query("?"), name)]

    async def threads(self, where: Filter, after: ThreadRow | None = None) -> list[ThreadRow]:
        query, values = sql.threads_query(where, after, "?")
        return list(
            map(sql.read_thread, await self._select(f"{query} LIMIT ?", *values, _limit(where.limit)))
        )

    async def set_title(self, tenant: str, thread: str, title: str | None) -> bool:
        return await self._update_thread(tenant, thread, "title", title)

    async def hide(self, tenant: str, thread: str) -> bool:
        return await self._update_thread(tenant, thread, "is_hidden", True)

    async def _update_thread(self, tenant: str, thread: str, column: str, value: Any) -> bool:
        update = f"UPDATE threads SET {column} = ? WHERE thread = ? AND tenant = ?"
        return await self._file.submit(
            lambda db: bool(db.execute(update, (value, thread, tenant)).rowcount), writes=True
        )

    async def heads(self, run_ids: Collection[str]) -> dict[str, tuple[Status, int]]:
        query = """SELECT id, status,
            (SELECT max(j.id) FROM records j WHERE j.id < (number + 1) << 32) - (number << 32)
            FROM runs WHERE id IN (SELECT value FROM json_each(?))"""
        rows = await self._look_up(query, json.dumps(list(run_ids)))
        return {id: (status, seq) for id, status, seq in rows}

    async def backlog(self, tenant: str | None = None) -> Backlog:
        ours = "(?1 IS NULL OR tenant = ?1)"
        query = f"""SELECT total(status = 'queued'), total(status = 'running'),
            (SELECT count(*) FROM questions CROSS JOIN runs r ON r.number = run
                WHERE state = 'open' AND {ours})
            FROM runs INDEXED BY runs_in_line WHERE turn IS NOT NULL AND {ours}"""
        return Backlog(*map(int, (await self._select(query, tenant))[0]))

    async def records(self, run_id: str, after: int = 0, limit: int | None = None) -> list[Record]:
        query = """SELECT j.* FROM runs r CROSS JOIN records j WHERE r.id = ?
            AND j.id > (r.number << 32) + ? AND j.id < (r.number + 1) << 32 ORDER BY j.id LIMIT ?"""
        return [_record(row) for row in await self._look_up(query, run_id, after, _limit(limit))]

    async def question(self, question_id: str) -> QuestionRow | None:
        rows = await self._look_up(f"{sql.QUESTIONS} WHERE q.id = ?", question_id)
        return QuestionRow(*rows[0]) if rows else None

    async def questions(self, where: Filter) -> list[QuestionRow]:
        after = "q.number > (SELECT number FROM questions WHERE id = ?)"
        clause, values = sql.where_clause(
            where, {"r.id = ?": where.run_id, "role = ?": where.to, after: where.after}, "?"
        )
        query = f"{sql.QUESTIONS} {clause} {sql.question_order(where)} LIMIT ?"
        return [QuestionRow(*row) for row in await self._select(query, *values, _limit(where.limit))]

    async def kept(
        self,
        tenant: str,
        thread_key: str,
        topic: str,
        count: int | None = None,
        after: int = 0,
        without: Collection[str] = (),
    ) -> list[LogEntry]:
        others = "AND writer NOT IN (SELECT value FROM json_each(?))" if without else ""
        query = f"""SELECT topic, value, marks FROM kept WHERE thread = ? AND tenant = ? AND topic = ?
            {others} ORDER BY number LIMIT ? OFFSET ?"""
        writers = [json.dumps([*without])] if without else []
        rows = await self._look_up(query, thread_key, tenant, topic, *writers, _limit(count), after)
        return [LogEntry(*row) for row in rows]

    async def get(self, space: str, key: str) -> str | None:
        return await self._file.look_up(lambda db: writes.shared_value(db, space, key))

    async def scan(self, space: str) -> dict[str, str]:
        return dict(await self._select("SELECT key, value FROM shared WHERE space = ? ORDER BY key", space))

    async def swap(
        self, space: str, key: str, old: str | None, new: str | None, tags: Tags | None = None
    ) -> bool:
        def work(db: Connection) -> bool:
            if writes.shared_value(db, space, key) != old:
                return False
            writes.share(db, space, key, new, tags)
            return True

        return await self._file.submit(work, writes=True)

    async def delete(self, runs: Sequence[Lease], *, if_unneeded: bool = False) -> list[str]:
        return await self._file.submit(
            lambda db: writes.delete(db, runs, if_unneeded=if_unneeded), writes=True
        )

    async def forget(self, tenant: str, thread: str) -> bool:
        forgotten = await self._file.submit(lambda db: writes.forget(db, tenant, thread), writes=True)
        await self._file.empty_log()
        return forgotten

    async def forget_owner(self, tenant: str, owner: str) -> None:
        await self._file.submit(lambda db: writes.forget_owner(db, tenant, owner), writes=True)
        await self._file.empty_log()

    async def forget_expired(self, now: float) -> None:
        await self._file.submit(lambda db: writes.forget_expired(db, now), writes=True)

    async def tallies(
        self, by: Grouping, tenant: str | None, since: float | None
    ) -> tuple[list[Tally], list[str]]:
        query = sql.tallies_query(by, tenant, since, "?", "group_concat")
        return sql.read_tallies(await self._file.read_apart(*query))

    async def tallies_by_start(self, tenant: str | None, since: float, width: float) -> dict[int, Tally]:
        query = sql.by_start_query(tenant, since, width, "?", "group_concat", floor="")
        return sql.read_by_start(await self._file.read_apart(*query))

    async def back_up(self, path: str | os.PathLike[str]) -> None:
        """Write a consistent copy to a new file, while this store stays in use."""
        await asyncio.to_thread(self._file.copy_to, os.fspath(path))

    async def _select(self, query: str, *values: Any) -> list[Any]:
        return await self._file.submit(lambda db: db.execute(query, values).fetchall())

    def _look_up(self, query: str, *values: Any) -> Awaitable[list[Any]]:
        return self._file.look_up(lambda db: db.execute(query, values).fetchall())


def _runs(db: Connection, clause: str, *values: Any) -> list[RunRow]:
    rows = db.execute(f"{_RUNS} {clause}", values).fetchall()
    return [RunRow._make((*row[:10], _record(row[10:20]), _record(row[20:30]), *row[30:])) for row in rows]


def _record(row: Sequence[Any]) -> Record:
    return Record(row[0] & 0xFFFFFFFF, *row[1:])


def _limit(limit: int | None) -> int:
    return -1 if limit is None else limit
