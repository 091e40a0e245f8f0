"""Checks how a store begins a branch of a thread, and reads a log without what some runs have written."""

from sennit.journal.store import Batch, Lease, LogEntry, NewBranch, Release, Store, ThreadMoved
from sennit.testing.contract.kit import Client, Contract, case, raises

_ENTRY = LogEntry("branches", '"茶"', "[]")


class BranchesContract(Contract):
    @case
    @staticmethod
    async def test_entries_are_counted_without_those_of_the_runs_left_out(store: Store, use: Client) -> None:
        entries = {id: LogEntry("k", f'"{id}"', "[]") for id in "abcd"}
        for id, entry in entries.items():
            await use.submit(id, "x")
            await store.commit(Lease(id, 0), Batch(kept=(entry,), release=Release("done")))
        assert await store.kept("t", "x", "k", None, 0, {"a", "c"}) == [entries["b"], entries["d"]]
        assert await store.kept("t", "x", "k", 1, 1, {"b"}) == [entries["c"]]

    @case
    @staticmethod
    async def test_a_branch_cancels_runs_ahead_of_the_new_one(store: Store, use: Client) -> None:
        await use.leave("a", "waiting", "x")
        await use.leave("b", "done", "x")
        await use.submit("c", "x", owner="ann", branch=NewBranch("b", _ENTRY, ["a", "b"]))
        assert [(signal.kind, signal.by) for signal in await store.inbox("a")] == [("cancel", "ann")]
        assert (await store.inbox("b"), await use.take(5)) == ([], ["a"])
        assert await store.kept("t", "x", "branches") == [_ENTRY]

    @case
    @staticmethod
    async def test_a_branch_that_is_sent_again_is_stored_once(store: Store, use: Client) -> None:
        await use.leave("a", "waiting", "x")
        for _ in range(2):
            await use.submit("b", "x", branch=NewBranch("a", _ENTRY, ["a"]))
        assert (len(await store.inbox("a")), await store.kept("t", "x", "branches")) == (1, [_ENTRY])

    @case
    @staticmethod
    async def test_a_branch_is_refused_whole_if_the_thread_has_a_later_run(store: Store, use: Client) -> None:
        await use.leave("a", "waiting", "x")
        await use.leave("b", "done", "x")
        async with raises(ThreadMoved):
            await use.submit("c", "x", branch=NewBranch("a", _ENTRY, ["a"]))
        assert (await use.status("a"), await use.status("c")) == ("waiting", None)
        assert await store.kept("t", "x", "branches") == []
