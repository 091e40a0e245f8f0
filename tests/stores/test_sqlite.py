import asyncio
import sqlite3
from contextlib import closing

import pytest

from sennit import Runtime, effect, flow, step
from sennit.errors import StoreError, UsageError
from sennit.stores import SqliteStore
from tests.kit import events, run


@flow
async def echo(text: str) -> str:
    return text


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


async def refused(path, message):
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        await run(path, echo, "a")
    assert path.read_bytes() == before


async def test_a_file_that_is_not_a_store_is_left_as_it_is(db, tmp_path):
    db.write_text("ticket_id,message\n" * 100)
    await refused(db, "not a Sennit store")
    sql(tmp_path / "other.db", "CREATE TABLE customers (name)")
    await refused(tmp_path / "other.db", "not a Sennit store")


async def test_a_store_from_a_newer_version_is_left_as_it_is(db):
    await run(db, echo, "a")
    assert sql(db, "PRAGMA user_version") == [(2,)]
    sql(db, "PRAGMA user_version=3")
    await refused(db, "format 3, from a newer version")


async def test_a_missing_folder_and_an_unknown_address_are_named(tmp_path):
    with pytest.raises(StoreError, match="folder exists"):
        await run(tmp_path / "no" / "store.db", echo, "a")
    with pytest.raises(UsageError, match="a mysql address"):
        Runtime("mysql://user:secret@host/db")


async def set_pragma(store, pragma):
    await store._file.submit(lambda db: db.execute(f"PRAGMA {pragma}"))


async def test_a_read_only_store_refuses_a_run_and_can_still_be_read(db):
    done, store = await run(db, echo, "a"), SqliteStore(db)
    async with Runtime(store, [echo]) as rt:
        await set_pragma(store, "query_only=ON")
        with pytest.raises(StoreError, match="write access"):
            await rt.start(echo, "b")
        assert [run.id for run in await rt.runs()] == [done.id]


async def test_a_full_store_is_an_error_that_code_cannot_swallow_and_loses_nothing(db):
    store, calls = SqliteStore(db), []
    pay = effect(name="pay")(lambda: calls.append("pay"))
    small = step(name="small")(lambda: calls.append("small"))
    large = step(name="large")(lambda: "x" * 1_000_000)

    @flow
    async def job():
        await small()
        try:
            await large()
        except Exception:
            calls.append("swallowed")
        await pay()

    async with Runtime(store, [job], lease=0.2) as rt:
        await set_pragma(store, "max_page_count=100")
        with pytest.raises(StoreError, match="Free some disk space"):
            await rt.run(job, id="r")
    assert calls == ["small"]
    done = await run(db, job, id="r")
    assert (done.status, calls) == ("done", ["small", "pay"])
    assert [event.name for event in await events(db, done, "step")] == ["small", "large"]


async def test_commits_are_synchronous(db):
    store = SqliteStore(db)
    async with Runtime(store):
        assert await store._file.submit(lambda db: db.execute("PRAGMA synchronous").fetchone()) == (2,)


async def test_code_that_polls_without_a_pause_lets_the_run_go_on(db):
    async with Runtime(db, [echo]) as rt:
        started = await rt.start(echo, "a")
        while (await rt.get(started.id)).status != "done":
            pass


async def test_a_look_up_needs_no_turn_of_the_event_loop(db):
    store = SqliteStore(db)
    await store.open()
    with pytest.raises(StopIteration):
        store.get("space", "key").send(None)
    await store.close()


async def test_a_task_that_commits_alone_waits_for_no_group_but_several_tasks_share_one(db, monkeypatch):
    monkeypatch.setattr("sennit.stores.sqlite.connection.QUICK_SECONDS", 60)
    store, statements = SqliteStore(db), []
    await store.open()

    async def commit():
        await store._file.commit(lambda db: db.set_trace_callback(statements.append))

    await commit()
    assert store._file.commit(lambda db: None).done()
    statements.clear()
    await asyncio.gather(*(commit() for _ in range(50)))
    assert statements.count("COMMIT") == 1
    await store.close()


async def test_a_store_that_is_opened_again_reads_files_on_one_connection(db, monkeypatch):
    store, connections, connect = SqliteStore(db), [], sqlite3.connect
    await store.open()
    await store.close()
    await store.open()
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connections.append(a) or connect(*a, **k))
    for _ in range(3):
        assert store.blobs.read("default", [("0" * 64, 0)]) == [None]
    await store.close()
    assert len(connections) == 1
