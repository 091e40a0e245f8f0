"""Pruning, erasing, backing up and exporting cover a workspace's files."""

import base64
import itertools
import json
import sqlite3
from contextlib import closing, suppress
from hashlib import sha256

import pytest

from sennit import Agent, Caller, Runtime, ask, audit, flow, spawn
from sennit.journal import trees
from sennit.journal.file_history import trees_of, version_at
from sennit.journal.tree_changes import walk
from sennit.models import ToolCall
from sennit.stores import MemoryStore
from sennit.testing import Script, replay_file
from sennit.workspace import Workspace
from tests.workspace.plain_shell import PlainShell

files = Workspace(sandbox=PlainShell())


@pytest.fixture(autouse=True)
def no_folder_cache(monkeypatch):
    """A folder that the store has lost must not be found in memory."""
    monkeypatch.setattr(trees, "_folders", trees._FolderCache())
    monkeypatch.setattr(trees, "_CACHED_ENTRIES", 0)


@flow
async def put(changes: list[str]) -> dict[str, str]:
    for change in changes:
        await (ask("Go on?", bool) if change == "?" else files.write(*change.split("=")))
    return {path: await files.read(path) for path in await files.glob("**/*")}


async def contents(rt, run, at=None):
    row = await rt.store.run(run.id)
    reader = trees_of(rt.store, row.tenant)
    entries = walk(reader, await version_at(rt.store, row, reader, at))
    return {path: reader.read(entry).decode() for path, entry in entries if entry.kind == "file"}


def stored(rt, *texts, tenant="default"):
    chunks = rt.store.blobs.read(tenant, [(sha256(text.encode()).hexdigest(), 0) for text in texts])
    return [bytes(chunk).decode() for chunk in chunks if chunk]


async def prune_up_to(rt, run, **options):
    """Prune as if it were the moment at which this run ended."""
    moment = (await rt.store.run(run.id)).last.at / 1e6 + 1e-5
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rt.clock, "now", lambda: moment)
        return await audit.prune(rt, 0, **options)


async def test_a_thread_keeps_its_current_files_and_loses_the_superseded_ones(store):
    async with Runtime(store, [put]) as rt:
        await rt.run(put, ["d/kept=kept"], "t")
        for n in range(3):
            await rt.run(put, [f"d/log=v{n}"], "t")
            assert (await audit.prune(rt, 0)).runs
        assert stored(rt, "v0", "v1", "v2") == ["v2"]
        assert len(await rt.store.scan("workspace keepers")) == 1
        await rt.store.blobs.collect(rt.clock.now() + 10**6)
        assert (await rt.run(put, [], "t")).output == {"d/kept": "kept", "d/log": "v2"}


async def test_a_surviving_run_keeps_all_its_versions_and_can_be_edited(store):
    async with Runtime(store, [put]) as rt:
        old = await rt.run(put, ["a=gone", "a=old"], "t")
        run = await rt.run(put, ["a=new"], "t")
        assert (await prune_up_to(rt, old)).runs == [old.id]
        assert (await contents(rt, run, 1), stored(rt, "gone")) == ({"a": "old"}, [])
        assert (await rt.run(put, [], "t", replacing=run.id)).output == {"a": "old"}


async def test_a_run_that_never_opened_the_workspace_can_be_edited_after_a_prune(store):
    @flow
    async def chat() -> None:
        pass

    async with Runtime(store, [put, chat]) as rt:
        old = await rt.run(put, ["a=old"], "t")
        run = await rt.run(chat, None, "t")
        await rt.run(put, ["a=new"], "t")
        await prune_up_to(rt, old)
        assert (await rt.run(put, [], "t", replacing=run.id)).output == {"a": "old"}


@pytest.mark.parametrize("thread", ["t", None])
async def test_a_copy_keeps_its_files_when_its_source_is_pruned_and_then_lets_go(store, thread):
    async with Runtime(store, [put]) as rt:
        await rt.run(put, ["b=base"], thread)
        last = run = await rt.run(put, ["a=one"], thread)
        if thread:
            last = await rt.run(put, ["a=two", "b=other"], thread)
        copies = [await rt.replay(run.id), await rt.fork(run.id, 1)]
        assert run.id in (await prune_up_to(rt, last)).runs
        assert [await contents(rt, copy) for copy in copies] == [run.output] * 2
        await audit.prune(rt, 0)
        assert stored(rt, "base", "one") == []


async def test_changes_that_an_edit_laid_on_an_earlier_version_survive(store):
    async with Runtime(store, [put]) as rt:
        first = await rt.run(put, ["d/a=1", "?", "d/c=3"], "t")
        second = await rt.run(put, ["d/b=left"], "t")
        await rt.answer(first.questions[0].id, True)
        await rt.wait(first)
        await rt.run(put, ["d/e=5"], "t", replacing=second.id)
        await audit.prune(rt, 0)
        assert stored(rt, "left") == []
        assert (await rt.run(put, [], "t")).output == {"d/a": "1", "d/c": "3", "d/e": "5"}


async def test_files_that_an_edit_took_over_from_a_child_survive(store):
    online = Workspace(sandbox=(shell := PlainShell(has_network=True)))

    @flow
    async def fetch() -> None:
        await online.shell("echo page > page")

    @flow
    async def job(how: str) -> str:
        if how == "child":
            return await (await spawn(fetch)).result() or ""
        if how == "itself":
            await fetch()
        return (await online.shell("cat page")).output if how == "look" else ""

    async with Runtime(store, [job, fetch]) as rt:
        run = await rt.run(job, "child", "t")
        await rt.run(job, "itself", "t", replacing=run.id)
        assert (len(shell.commands), len((await audit.prune(rt, 0)).runs)) == (1, 3)
        assert (await rt.run(job, "look", "t")).output == "page\n"


class Interrupted(MemoryStore):
    """This store calls `hook` before one of its writes."""

    countdown, hook = -1, None

    def __init__(self):
        super().__init__()
        for owner, name in [(self, "swap"), (self, "delete"), (self.blobs, "hold"), (self.blobs, "collect")]:
            setattr(owner, name, self._hooked(getattr(owner, name)))

    def _hooked(self, write):
        async def hooked(*args, **options):
            self.countdown -= 1
            if self.countdown == 0:
                await self.hook()
            return await write(*args, **options)

        return hooked


@pytest.mark.parametrize("event", ["crash", "run", "prune", "erase"])
async def test_a_prune_is_safe_whatever_happens_at_any_of_its_writes(event):
    expected = {"a": "kept", "b": "three"}

    async def happen():
        if event == "crash":
            raise InterruptedError
        if event == "erase":
            await audit.erase(rt, "t")
            return
        assert (await rt.run(put, [], "t")).output == expected
        if event == "prune":
            await audit.prune(rt, 0)

    for write in itertools.count(1):
        async with Runtime(store := Interrupted(), [put]) as rt:
            await rt.run(put, ["a=kept", "b=one"], "t")
            await audit.prune(rt, 0)
            await rt.run(put, ["b=two", "b=three"], "t")
            store.countdown, store.hook = write, happen
            with suppress(InterruptedError):
                await audit.prune(rt, 0)
            if store.countdown > 0:
                break
            await store.blobs.collect(rt.clock.now())
            if event == "erase":
                assert stored(rt, "kept", "one", "two", "three") == []
                continue
            await audit.prune(rt, 0)
            assert stored(rt, "one", "two") == []
            assert (await rt.run(put, [], "t")).output == expected
    assert write > 5


@pytest.mark.parametrize("whom", ["thread", "user"])
async def test_erasing_leaves_none_of_the_bytes_but_those_that_others_have_too(store, whom):
    async with Runtime(store, [put]) as rt:
        await rt.run(put, ["a=pruned", "c=common"], "t", caller=Caller("ann"))
        await audit.prune(rt, 0)
        await rt.fork((await rt.run(put, ["b=recent"], "t", caller=Caller("ann"))).id, 1)
        await rt.run(put, ["c=common"], "other", caller=Caller("bob"))
        await (audit.erase(rt, "t") if whom == "thread" else audit.erase_user(rt, "ann"))
        assert stored(rt, "pruned", "recent", "common") == ["common"]
        assert await rt.store.scan("workspace keepers") == {}


async def test_erasing_an_operator_leaves_the_workspace_of_a_thread_that_they_visited_whole(store):
    async with Runtime(store, [put]) as rt:
        await rt.run(put, ["a=1"], "t", caller=Caller("ann"))
        await rt.run(put, ["b=2"], "t", caller=Caller("olga", roles=["operator"]))
        assert await audit.erase_user(rt, "olga")
        assert (await rt.run(put, [], "t")).output == {"a": "1", "b": "2"}


async def test_a_file_with_the_bytes_of_a_folder_does_not_hide_that_folder_from_a_prune(store):
    listing = json.dumps({"x": ["file", 0o644, sha256(b"inner").hexdigest(), 5, 1]}, separators=(",", ":"))
    async with Runtime(store, [put]) as rt:
        run = await rt.run(put, [f"a={listing}", "d/x=inner"], "t")
        await audit.prune(rt, 0)
        assert (await rt.run(put, [], "t")).output == run.output


async def test_a_backup_has_the_workspace(db, tmp_path):
    async with Runtime(db, [put]) as rt:
        await rt.run(put, ["a=1"], "t")
        await audit.prune(rt, 0)
        await audit.backup(rt, tmp_path / "copy.db")
    async with Runtime(tmp_path / "copy.db", [put]) as rt:
        assert (await rt.run(put, [], "t")).output == {"a": "1"}


async def test_verify_finds_an_altered_file_that_an_earlier_run_wrote(db):
    async with Runtime(db, [put]) as rt:
        await rt.run(put, ["a=true"], "t")
        run = await rt.run(put, [], "t")
        assert [each.problem for each in await audit.verify(rt)] == [None, None]
        with closing(sqlite3.connect(db)) as connection, connection:
            connection.execute("UPDATE blob_chunks SET data = ? WHERE data = ?", (b"fake", b"true"))
        assert "missing or altered" in (await audit.verify(rt, run.id))[0].problem


@pytest.mark.parametrize("form", ["export", "archive"])
async def test_an_export_has_its_runs_versions_verifies_and_replays_offline(store, tmp_path, form):
    async with Runtime(store, [put]) as rt:
        await rt.run(put, ["d/a=old", "b=base"], "t")
        await audit.prune(rt, 0)
        run = await rt.run(put, ["d/a=new"], "t")
        if form == "export":
            (path := tmp_path / "run.json").write_text(json.dumps(await audit.export(rt, run.id)))
        else:
            [path] = (await audit.prune(rt, 0, archive=tmp_path)).files
    assert (await replay_file(path, put)).output == run.output
    async with Runtime(await audit.load(path), [put]) as rt:
        assert await contents(rt, run, 1) == {"d/a": "old", "b": "base"}
        assert (await rt.fork(run.id, 1)).output == run.output


async def test_a_redacted_export_has_no_private_file_or_name(store, tmp_path):
    model = Script([ToolCall.of("write_file", path="risky", content="fraud"), "done"])
    cleared = Agent("cleared", model=model, tools=files.tools(["staff"]), clearance=["staff"])

    @flow
    async def public() -> None:
        await files.write("open", "hello")

    async with Runtime(store, [cleared, public]) as rt:
        await rt.run(cleared, "Go.", "t")
        run = await rt.run(public, None, "t")
        data = await audit.export(rt, run.id, Caller("olga", roles=["operator"]))
        whole = await audit.export(rt, run.id, Caller("olga", roles=["operator", "staff"]))
    assert (data["redacted"], list(data["workspace"]), whole["redacted"]) == (True, ["open"], False)
    assert [base64.b64decode(text) for text in data["file_data"].values()] == [b"hello"]
    assert [blob for blob in whole["files"] if blob in json.dumps(data)] == data["files"]
    (path := tmp_path / "run.json").write_text(json.dumps(data))
    assert (await audit.verify(path))[0].problem is None
