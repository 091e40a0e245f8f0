"""Gives the contract's tests an open store, and short ways to put runs in it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sennit.journal.records import dumps, following
from sennit.journal.run_ids import public_id
from sennit.journal.store import Batch, Lease, QuestionRow, Release, RunRow, Status, Store

FORKED_AT = 9_000_000


class Client:
    """A client uses a store as a runtime would, for runs that are named `job`."""

    def __init__(self, store: Store) -> None:
        self.store = store

    async def submit(
        self, id: str, thread: str | None = None, *, source: RunRow | None = None, **more: Any
    ) -> RunRow:
        """Submit a run, as a fork if it has a `source`. `more` holds options and the row's fields."""
        terms = {name: more.pop(name, False) for name in ("if_idle", "if_own", "id_is_chosen")}
        terms["branch"] = more.pop("branch", None)
        records = [first := following(None, "started", "job", "", more.pop("at", 1), value='"茶"')]
        if source:
            meta = dumps(
                {
                    "from": public_id(source.id),
                    "home": {"id": public_id(source.id), "thread": source.thread, "owner": source.owner},
                }
            )
            records.append(following(first, "forked", "job", "", FORKED_AT, meta=meta))
        row = RunRow(id, "job", "t", thread, None, "queued", 0, None, None, "{}", first, records[-1])
        return await self.store.submit(row._replace(**more), records=records if source else (), **terms)

    async def leave(self, id: str, status: Status, thread: str | None = None, **more: Any) -> Lease:
        """Make a run that nobody holds, and return what `delete` takes for it."""
        await self.submit(id, thread, **more)
        await self.store.commit(Lease(id, 0), Batch(release=Release(status)))
        return Lease(id, 1)

    async def take(self, limit: int = 1, now: float = 0, **terms: Any) -> list[str]:
        return [row.id for row in await self.store.claim(["job"], now=now, lease=60, limit=limit, **terms)]

    async def claim(self, now: float = 0, lease: float = 60) -> dict[str, Lease]:
        rows = await self.store.claim(["job"], now=now, lease=lease, limit=100)
        return {row.id: Lease(row.id, row.epoch) for row in rows}

    async def start(self, id: str, thread: str | None = None, lease: float = 60, **more: Any) -> Lease:
        await self.submit(id, thread, **more)
        return (await self.claim(lease=lease))[id]

    async def ask(self, lease: Lease, question_id: str, to: str | None = None, **more: Any) -> None:
        row = QuestionRow(question_id, lease.run_id, to, None, "{}")
        await self.store.commit(lease, Batch(questions={question_id: row}, **more))

    async def status(self, id: str) -> str | None:
        row = await self.store.run(id)
        return row and row.status


def case(test: Callable[[Store, Client], Awaitable[None]]) -> Callable[["Contract"], Awaitable[None]]:
    """Turn a function into a test method that opens a store for it and closes it afterwards."""

    @wraps(test, assigned=("__name__",))
    async def run(self: "Contract") -> None:
        with TemporaryDirectory() as folder:
            store = self.make_store(Path(folder))
            await store.open()
            try:
                await test(store, Client(store))
            finally:
                await store.close()

    del run.__wrapped__  # or pytest would take the test's parameters for fixtures
    return run


@asynccontextmanager
async def raises(kind: type[Exception]) -> AsyncIterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"{kind.__name__} was not raised.")


class Contract:
    """A contract is a group of tests, each of which gets a new store."""

    def make_store(self, folder: Path) -> Store:
        """Return an empty store, not yet open. `folder` is there for its files."""
        raise NotImplementedError
