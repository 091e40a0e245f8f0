"""Holds the rules for writing to a SQLite store. Each function is part of a transaction.

A function that refuses does so before it writes, because the other jobs of its transaction still commit.
"""

import time
from collections.abc import Sequence
from functools import cache
from sqlite3 import Connection, IntegrityError
from typing import NamedTuple

from sennit.journal.records import Record
from sennit.journal.run_ids import qualified_key
from sennit.journal.store import (
    Batch,
    EventRow,
    Grouping,
    Lease,
    NewBranch,
    Release,
    RunRow,
    Signal,
    Tags,
    Tally,
    thread_key_of,
)
from sennit.stores.rules import (
    id_used,
    lease_lost,
    source_key_of,
    thread_busy,
    thread_moved,
    thread_taken,
    tombstone,
)
from sennit.stores.sql import EVENT_COLUMNS, LATER_COLUMNS, owner_test, owner_values, tally_rows

_PENDING = "FROM runs INDEXED BY runs_in_line WHERE thread = ? AND tenant = ? AND turn IS NOT NULL"
_TAKEN = """SELECT 1 FROM threads WHERE thread = ?1 AND tenant = ?2 AND (is_hidden
    OR NOT EXISTS (SELECT 1 FROM thread_callers WHERE thread = ?1 AND tenant = ?2 AND caller = ?3))"""
_KEEP = "INSERT INTO kept VALUES (NULL,?,?,?,?,?,?)"


def check_admission(db: Connection, run: RunRow, *, if_idle: bool, if_own: bool) -> None:
    if db.execute("SELECT 1 FROM tombstones WHERE hash = ?", (tombstone(run.tenant, run.id),)).fetchone():
        raise id_used(run)
    if if_own and db.execute(_TAKEN, (run.thread, run.tenant, run.owner)).fetchone():
        raise thread_taken(run)
    if if_idle and (head := db.execute(f"SELECT id {_PENDING}", (run.thread, run.tenant)).fetchone()):
        raise thread_busy(run.thread, head[0])


def begin_branch(db: Connection, run: RunRow, branch: NewBranch) -> None:
    latest = "SELECT id FROM runs WHERE thread = ? AND tenant = ? ORDER BY number DESC LIMIT 1"
    if db.execute(latest, (run.thread, run.tenant)).fetchone() != (branch.latest,):
        raise thread_moved(run)
    for key in branch.cancels:
        signal(db, key, Signal("cancel", by=run.owner))
    db.execute(_KEEP, (run.tenant, run.thread, *branch.entry, run.id))


def insert_run(db: Connection, run: RunRow, journal: Sequence[Record], *, id_is_chosen: bool) -> RunRow:
    turn, due = _next_turn(db, run.thread, run.tenant) if run.wake_at is None else (None, None)
    if (events_after := run.events_after) is None:
        (events_after,) = db.execute("SELECT coalesce(max(number), 0) FROM events").fetchone()
    run = run.as_submitted(journal)._replace(due=due, events_after=events_after)
    values = (*run[:6], due, run.wake_at, turn, id_is_chosen, *run[12:])
    insert = f"""INSERT INTO runs (id, name, tenant, thread, owner, status, due, wake_at, turn, id_is_chosen,
        {LATER_COLUMNS}) VALUES (?{",?" * (len(values) - 1)})"""
    number = db.execute(insert, values).lastrowid
    assert number is not None
    _append(db, number, journal)
    db.execute("INSERT INTO run_words VALUES (?,?)", (number, run.words()))
    if run.thread is not None:
        thread = (run.thread, run.tenant, run.owner)
        upsert = """INSERT INTO threads (thread, tenant, owner, active_at) VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT (thread, tenant) DO UPDATE SET active_at = max(active_at, ?4)"""
        db.execute(upsert, (*thread, journal[-1].at / 1e6))
        if run.owner is not None:
            db.execute("INSERT OR IGNORE INTO thread_callers VALUES (?,?,?)", thread)
    return run


def commit(db: Connection, lease: Lease, batch: Batch) -> None:
    find = "SELECT number, thread, tenant, parent, continues FROM runs WHERE id = ? AND epoch = ?"
    if (run := db.execute(find, lease).fetchone()) is None:
        if batch.release and _is_repeat(db, lease, batch):
            return
        raise lease_lost(lease)
    number, thread, tenant, parent, continues = run
    if not batch.records and _is_repeat(db, lease, batch):
        return
    try:
        _append(db, number, batch.records)
    except IntegrityError:  # looking only now spares every other commit the query
        if _was_appended(db, number, batch.records):
            return
        raise
    for consumed in batch.consumed:
        db.execute("DELETE FROM inbox WHERE number = ?", (consumed,))
    if batch.questions:
        _set_questions(db, number, batch)
    thread_key = thread_key_of(lease.run_id, thread)
    for topic in batch.cleared:
        db.execute(
            "DELETE FROM kept WHERE tenant = ? AND thread = ? AND topic = ?", (tenant, thread_key, topic)
        )
    for kept in batch.kept:
        db.execute(_KEEP, (tenant, thread_key, *kept, lease.run_id))
    for shared in batch.shared:
        share(db, *shared)
    for new in batch.submitted:
        insert_run(db, new, [new.first], id_is_chosen=False)
    if batch.waits:
        _set_waits(db, number, tenant, batch.waits)
    if batch.usage:
        spend = "UPDATE runs SET usage = ?, cost = ?, tokens = ? WHERE number = ?"
        db.execute(spend, (batch.usage, *batch.cost_and_tokens(), number))
    if batch.tallies is not None:
        _set_tallies(db, number, batch.tallies)
        if not batch.release:
            db.execute("UPDATE runs SET tallied_as = nullif(status, 'running') WHERE number = ?", (number,))
    if batch.release or not batch.records:
        db.execute("INSERT OR REPLACE INTO batches VALUES (?,?,?)", (number, lease.epoch, batch.id))
    if batch.release:
        _release(db, batch.release, number, thread, tenant, is_tallied=batch.tallies is not None)
        if thread is not None and batch.records:
            touch = "UPDATE threads SET active_at = max(active_at, ?) WHERE thread = ? AND tenant = ?"
            db.execute(touch, (batch.records[-1].at / 1e6, thread, tenant))
        if parent is not None and batch.release.ends_run and not batch.release.successor:
            _tell_parent(db, tenant, parent, continues or lease.run_id)


def _tell_parent(db: Connection, tenant: str, parent: str, child: str) -> None:
    find = "SELECT id FROM runs WHERE id IN (?, ?) AND tenant = ?"
    for (key,) in db.execute(find, (parent, qualified_key(tenant, parent), tenant)).fetchall():
        signal(db, key, Signal("ended", value=child))


def _set_waits(db: Connection, number: int, tenant: str, waits: dict[str, str | None]) -> None:
    for name, schema in waits.items():
        if schema is None:
            db.execute("DELETE FROM waits WHERE run = ? AND name = ?", (number, name))
        else:
            db.execute("INSERT OR REPLACE INTO waits VALUES (?,?,?,?)", (number, tenant, name, schema))


def publish(db: Connection, event: EventRow) -> EventRow | None:
    find = f"SELECT {EVENT_COLUMNS} FROM events WHERE tenant = ? AND id = ? AND expires_at > ?"
    if earlier := db.execute(find, (event.tenant, event.id, event.at)).fetchone():
        return EventRow(*earlier)
    db.execute(f"INSERT OR REPLACE INTO events ({EVENT_COLUMNS}) VALUES (?,?,?,?,?,?,NULL)", event[:-1])
    waiting = (
        "SELECT r.id FROM waits w CROSS JOIN runs r ON r.number = w.run WHERE w.tenant = ? AND w.name = ?"
    )
    for (run_id,) in db.execute(waiting, (event.tenant, event.name)).fetchall():
        signal(db, run_id, Signal("published", value=event.name))
    return None


def forget_expired(db: Connection, now: float) -> None:
    for table in ("shared", "events"):
        db.execute(f"DELETE FROM {table} WHERE expires_at <= ?", (now,))


def _set_tallies(db: Connection, number: int, tallies: dict[Grouping, list[Tally]]) -> None:
    db.execute("DELETE FROM tallies WHERE run = ?", (number,))
    db.executemany(
        "INSERT INTO tallies VALUES (?,?,?,?,?,?,?,?,?,?)", [(number, *row) for row in tally_rows(tallies)]
    )


def _is_repeat(db: Connection, lease: Lease, batch: Batch) -> bool:
    find = "SELECT 1 FROM batches WHERE run = (SELECT number FROM runs WHERE id = ?) AND epoch = ? AND id = ?"
    return bool(db.execute(find, (*lease, batch.id)).fetchone())


def _was_appended(db: Connection, number: int, records: Sequence[Record]) -> bool:
    """Tell whether these records are stored already. The last one's hash covers all those before it."""
    find = "SELECT 1 FROM records WHERE id = ? AND hash = ?"
    return bool(db.execute(find, (number << 32 | records[-1].seq, records[-1].hash)).fetchone())


def _set_questions(db: Connection, number: int, batch: Batch) -> None:
    answered = "SELECT 1 FROM inbox WHERE run = ? AND question = ?"
    upsert = """INSERT INTO questions VALUES (NULL, ?1, ?2, ?3, ?4, ?5, 'open', 0, NULL, NULL)
        ON CONFLICT (id) DO UPDATE SET role = ?3, expires_at = ?4, asked = ?5, state = 'open',
            answered_at = 0, answered_by = NULL, answered_by_name = NULL"""
    for question_id, row in (batch.questions or {}).items():
        if row is None:
            _close(db, Signal("withdrawn", question_id))
        elif not db.execute(answered, (number, row.id)).fetchone():
            db.execute(upsert, (row.id, number, row.to, row.expires_at, row.asked))


def signal(db: Connection, run_id: str, signal: Signal) -> bool:
    found = db.execute("SELECT number, status, thread, tenant FROM runs WHERE id = ?", (run_id,)).fetchone()
    if found is None or found[1] in ("done", "cancelled"):
        return False
    number, status, thread, tenant = found
    if signal.question_id and not _close(db, signal):
        return False
    db.execute("INSERT INTO inbox VALUES (NULL,?,?,?,?,?)", (number, *signal[:4]))
    if signal.wakes(status):
        enqueue(db, number, thread, tenant)
    if signal.is_reply and (signal.wakes(status) or (status == "queued" and signal.question_id)):
        _mark_replied(db, number, thread, tenant)
    return True


def shared_value(db: Connection, space: str, key: str) -> str | None:
    row = db.execute("SELECT value FROM shared WHERE space = ? AND key = ?", (space, key)).fetchone()
    return row[0] if row else None


def share(db: Connection, space: str, key: str, value: str | None, tags: Tags | None = None) -> None:
    if value is None:
        db.execute("DELETE FROM shared WHERE space = ? AND key = ?", (space, key))
    elif tags:
        db.execute("INSERT OR REPLACE INTO shared VALUES (?,?,?,?,?,?,?)", (space, key, value, *tags))
    else:
        upsert = """INSERT INTO shared (space, key, value) VALUES (?1, ?2, ?3)
            ON CONFLICT (space, key) DO UPDATE SET value = ?3"""
        db.execute(upsert, (space, key, value))


class _Idle(NamedTuple):
    id: str
    number: int
    tenant: str
    thread: str | None
    source_thread_key: str | None
    id_is_chosen: bool
    is_continued: bool


def delete(db: Connection, runs: Sequence[Lease], *, if_unneeded: bool) -> list[str]:
    find = f"SELECT {', '.join(_Idle._fields)} FROM runs WHERE id = ? AND epoch = ? AND turn IS NULL"
    going = [_Idle(*row) for run in dict.fromkeys(runs) for row in db.execute(find, run)]
    if if_unneeded:
        going = _unneeded(db, going)
    for run in going:
        db.execute("DELETE FROM records WHERE id >= ?1 << 32 AND id < (?1 + 1) << 32", (run.number,))
        db.execute(
            "DELETE FROM kept WHERE thread = ? AND tenant = ?", (thread_key_of(run.id, None), run.tenant)
        )
        for table in ("questions", "inbox", "batches", "tallies", "waits", "run_words"):
            db.execute(f"DELETE FROM {table} WHERE run = ?", (run.number,))
        db.execute("DELETE FROM runs WHERE number = ?", (run.number,))
        if run.id_is_chosen:
            db.execute("INSERT OR IGNORE INTO tombstones VALUES (?)", (tombstone(run.tenant, run.id),))
    return [run.id for run in going]


def _unneeded(db: Connection, idle: list[_Idle]) -> list[_Idle]:
    numbers = {run.number for run in idle}

    @cache
    def has_unfinished(column: str, name: str | None, tenant: str) -> bool:
        query = f"""SELECT number FROM runs WHERE {column} = ? AND tenant = ?
            AND status NOT IN ('done', 'cancelled')"""
        return not numbers.issuperset(number for (number,) in db.execute(query, (name, tenant)).fetchall())

    return [
        run
        for run in idle
        if (run.is_continued or not has_unfinished("thread", run.thread, run.tenant))
        and not has_unfinished(
            "source_thread_key", source_key_of(run.id, run.thread, run.source_thread_key), run.tenant
        )
    ]


def forget(db: Connection, tenant: str, thread: str) -> bool:
    if db.execute("SELECT 1 FROM runs WHERE thread = ? AND tenant = ?", (thread, tenant)).fetchone():
        return False
    for table in ("kept", "shared", "threads", "thread_callers"):
        db.execute(f"DELETE FROM {table} WHERE thread = ? AND tenant = ?", (thread, tenant))
    return True


def forget_owner(db: Connection, tenant: str, owner: str) -> None:
    values = (tenant, *owner_values(owner))
    is_owner, is_caller = (f"tenant = ? AND {owner_test(column, '?')}" for column in ("owner", "caller"))
    theirs = f"(thread, tenant, owner) IN (SELECT * FROM thread_callers WHERE {is_caller})"
    db.execute(f"UPDATE threads SET owner = NULL WHERE {theirs}", values)
    db.execute(f"DELETE FROM thread_callers WHERE {is_caller}", values)
    db.execute(f"DELETE FROM shared WHERE {is_owner}", values)


def enqueue(db: Connection, number: int, thread: str | None, tenant: str) -> None:
    queue = """UPDATE runs SET status = 'queued', wake_at = NULL, ended_at = NULL, error_type = NULL,
        turn = ?, due = ? WHERE number = ?"""
    db.execute(queue, (*_next_turn(db, thread, tenant), number))


def _append(db: Connection, number: int, records: Sequence[Record]) -> None:
    rows = [(number << 32 | record.seq, *record[1:]) for record in records]
    db.executemany("INSERT INTO records VALUES (?,?,?,?,?,?,?,?,?,?)", rows)


def _release(
    db: Connection, release: Release, number: int, thread: str | None, tenant: str, *, is_tallied: bool
) -> None:
    tallied_as = release.status if is_tallied else None
    if release.status == "queued":
        requeue = (
            "UPDATE runs SET status = 'queued', epoch = epoch + 1, due = ?, tallied_as = ? WHERE number = ?"
        )
        db.execute(requeue, (time.time(), tallied_as, number))
        return
    leave = """UPDATE runs SET status = ?, wake_at = ?, epoch = epoch + 1, due = NULL, turn = NULL,
        replied = 0, tallied_as = ?, error_type = ?,
        ended_at = (SELECT at / 1e6 FROM records j WHERE ? AND j.id < (number + 1) << 32 ORDER BY j.id DESC)
        WHERE number = ?"""
    db.execute(
        leave, (release.status, release.wake_at, tallied_as, release.error_type, release.ends_run, number)
    )
    if thread is not None:
        promote = (
            f"UPDATE runs SET due = ? WHERE due IS NULL AND number = (SELECT number {_PENDING} ORDER BY turn)"
        )
        db.execute(promote, (time.time(), thread, tenant))
    if release.successor:
        db.execute("UPDATE runs SET is_continued = 1 WHERE number = ?", (number,))
        pass_on = """UPDATE inbox SET run = (SELECT number FROM runs WHERE id = ?)
            WHERE run = ? AND kind IN ('message', 'cancel', 'resume')"""
        db.execute(pass_on, (release.successor, number))
    if release.status in ("done", "cancelled"):
        db.execute("DELETE FROM inbox WHERE run = ? AND kind <> 'message'", (number,))
        db.execute("DELETE FROM waits WHERE run = ?", (number,))
        db.execute("UPDATE questions SET state = 'withdrawn' WHERE run = ? AND state = 'open'", (number,))
        return
    rows = db.execute("SELECT kind, number FROM inbox WHERE run = ? AND number > ?", (number, release.seen))
    unseen = list(filter(release.is_requeued_by, (Signal(kind, number=its) for kind, its in rows)))
    if unseen:
        enqueue(db, number, thread, tenant)
    if any(waiting.is_reply for waiting in unseen):
        _mark_replied(db, number, thread, tenant)


def _mark_replied(db: Connection, number: int, thread: str | None, tenant: str) -> None:
    """Move a queued run out of its tenant's backlog, with the runs that it must wait for on its thread."""
    mark = f"""UPDATE runs SET replied = 1 WHERE status = 'queued' AND number IN
        (SELECT number {_PENDING} AND turn < (SELECT turn FROM runs WHERE number = ?) UNION ALL SELECT ?)"""
    db.execute(mark, (thread, tenant, number, number))


def _next_turn(db: Connection, thread: str | None, tenant: str) -> tuple[int, float | None]:
    """Return a thread's next turn, and when that is due: now, or None if it must wait for another run."""
    (last,) = db.execute(f"SELECT max(turn) {_PENDING}", (thread, tenant)).fetchone()
    return (last or 0) + 1, None if last else time.time()


def _close(db: Connection, signal: Signal) -> bool:
    close = """UPDATE questions SET state = ?, answered_at = ?, answered_by = ?, answered_by_name = ?
        WHERE id = ? AND state = 'open'"""
    values = (signal.kind, signal.at, signal.by, signal.by_name, signal.question_id)
    return bool(db.execute(close, values).rowcount)
