"""The store's copy of knowledge: tenants, other workers, crashes, copies of the store, and erasing."""

import asyncio
import json
import shutil
import struct
from base64 import b64encode
from hashlib import sha256
from itertools import count

import pytest

from sennit import Caller, Runtime, audit, flow, ops
from sennit.agents import Knowledge
from sennit.agents.retrieval import folder as folder_module
from sennit.agents.retrieval.stored import StoredCopy
from sennit.stores import MemoryStore, SqliteStore
from tests.agents.test_knowledge import cited
from tests.agents.test_memory import Topics
from tests.kit import Counting


@pytest.fixture
def docs(tmp_path):
    write(tmp_path / "docs", a="Green tea", b="A parcel")
    return tmp_path / "docs"


def write(folder, **texts):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / f"{name}.md").write_text(text)


def looking(knowledge):
    @flow
    async def look(query: str) -> list[str]:
        return [passage.text for passage in await knowledge.search(query)]

    return look


async def found(store, knowledge, query, tenant="default"):
    async with Runtime(store, [look := looking(knowledge)]) as rt:
        return (await rt.run(look, query, caller=Caller("ann", tenant))).output


async def test_a_tenant_finds_only_its_own_documents(store, tmp_path):
    write(tmp_path / "docs", top="tea for nobody")
    write(tmp_path / "docs" / "acme", a="acme tea")
    write(tmp_path / "docs" / "zeta", a="zeta tea")
    (tmp_path / "docs" / "acme" / "link.md").symlink_to("../zeta/a.md")
    own = Knowledge(tmp_path / "docs", name="docs", per_tenant=True, embedder=Topics())
    elsewhere = Knowledge(tmp_path / "absent", name="docs", per_tenant=True, embedder=Topics())
    expected = {"acme": ["acme tea"], "zeta": ["zeta tea"], "new": [], ".": [], "acme/../zeta": []}
    for knowledge in (own, elsewhere):
        assert {tenant: await found(store, knowledge, "tea", tenant) for tenant in expected} == expected


async def test_one_tenants_documents_do_not_change_anothers_ranking(store, tmp_path):
    write(tmp_path / "docs" / "acme", x="rum", y="rum", z="tea")
    write(tmp_path / "docs" / "zeta", **{f"f{n}": "tea" for n in range(20)})
    knowledge = Knowledge(tmp_path / "docs", per_tenant=True)
    await found(store, knowledge, "tea rum", "zeta")
    assert await found(store, knowledge, "tea rum", "acme") == ["tea", "rum", "rum"]


@pytest.mark.parametrize("how", ["clear", "delete the folder"])
async def test_nothing_of_a_tenants_documents_stays_in_the_file(db, tmp_path, how):
    write(tmp_path / "docs" / "acme", a="swordfish")
    write(tmp_path / "docs" / "zeta", a="tea")
    knowledge = Knowledge(tmp_path / "docs", per_tenant=True, embedder=Topics())

    @flow
    async def clear() -> None:
        await knowledge.clear()

    def stored():
        return b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))

    async with Runtime(db, [look := looking(knowledge), clear]) as rt:
        for tenant in ("acme", "zeta"):
            await rt.run(look, "rum", caller=Caller("ann", tenant))
        assert b"swordfish" in stored()
        if how == "clear":
            await rt.run(clear, caller=Caller("ann", "acme"))
        else:
            shutil.rmtree(tmp_path / "docs" / "acme")
            await rt.run(look, "rum", caller=Caller("ann", "acme"))
        assert b"swordfish" not in stored()
    shutil.rmtree(tmp_path / "docs")
    assert await found(db, knowledge, "tea", "zeta") == ["tea"]


async def test_a_new_process_reads_no_unchanged_file_and_builds_no_index(db, docs, monkeypatch):
    await cited(db, Knowledge(docs), "tea")
    monkeypatch.setattr(folder_module, "extract", None)
    monkeypatch.setattr("sennit.agents.retrieval.importing.entry_of", None)
    assert await cited(db, Knowledge(docs), "tea") == ["[a.md:1]"]


async def test_a_store_that_wraps_another_is_not_bypassed(db, docs):
    class Refusing(SqliteStore):
        add_to_index = best_entries = None

    assert await cited(Counting(Refusing(db)), Knowledge(docs), "tea") == ["[a.md:1]"]


async def test_workers_whose_folders_differ_each_search_their_own(store, tmp_path):
    looks = {}
    for name in ("old", "new"):
        write(tmp_path / name, a=f"{name} tea", b="A parcel")
        looks[name] = Knowledge(tmp_path / name, name="docs", embedder=Topics())

    @flow
    async def look(name: str) -> list[str]:
        return [passage.text for _ in range(4) for passage in await looks[name].search("tea")]

    async with Runtime(store, [look]) as rt:
        runs = await asyncio.gather(*(rt.run(look, name) for name in ["old", "new"] * 2))
    assert [run.output for run in runs] == [["old tea"] * 4, ["new tea"] * 4] * 2


async def test_an_update_that_stops_at_any_write_leaves_a_whole_version_and_no_litter(docs, tmp_path):
    class Stopping(MemoryStore):
        writes_left = -1

        async def swap(self, space, *args):
            if space.startswith("document"):
                if self.writes_left == 0:
                    await asyncio.sleep(0)
                    stopped.set()
                    await asyncio.Future()
                self.writes_left -= 1
            return await super().swap(space, *args)

    def fresh(folder=docs):
        return Knowledge(folder, name="docs", embedder=Topics())

    for writes in count():
        store, stopped = Stopping(), asyncio.Event()
        write(docs, a="old tea", b="old parcel")
        await found(store, fresh(), "tea")
        write(docs, a="new tea", b="new parcel")
        store.writes_left = writes
        async with Runtime(store) as rt:
            run = await rt.start(looking(fresh()), "tea")
            while not stopped.is_set() and (await store.run(run.id)).status != "done":
                await asyncio.sleep(0.001)
            if not stopped.is_set():
                break
            await rt.cancel(run.id)
            await rt.wait(run.id)
        store.writes_left = -1
        seen = await found(store, fresh(tmp_path / "absent"), "tea parcel")
        assert seen in (["old tea", "old parcel"], ["new tea", "new parcel"])
        write(docs, a="last tea", b="last parcel")
        assert await found(store, fresh(), "tea") == ["last tea"]
        left = "".join((await store.scan('documents:["docs"]')).values())
        assert "last tea" in left and "old " not in left and "new " not in left
    assert writes > 10


async def test_a_part_that_is_gone_is_stored_again(store, docs, tmp_path):
    async with Runtime(store, [look := looking(Knowledge(docs, name="docs"))]) as rt:
        await rt.run(look, "tea")
        await StoredCopy(lambda space: space.on(rt.store), ["docs"]).sweep(
            await rt.store.get('documents:["docs"]', "version"), ()
        )
        assert (await rt.run(look, "tea")).output == ["Green tea"]
    assert await found(store, Knowledge(tmp_path / "absent", name="docs"), "tea") == ["Green tea"]


async def test_a_fork_searches_the_folder_and_leaves_the_store_alone(store, docs, tmp_path):
    async with Runtime(store, [look := looking(Knowledge(docs, name="docs"))]) as rt:
        run = await rt.run(look, "tea")
        write(docs, a="Black tea")
        fork = await rt.fork(run.id, at=1)
        assert (await rt.wait(fork.id)).output == ["Black tea"]
    assert await found(store, Knowledge(tmp_path / "absent", name="docs"), "green") == ["Green tea"]


async def test_a_backup_and_a_migrated_store_have_the_documents_and_vectors(store, db, docs, tmp_path):
    await found(db, Knowledge(docs, name="docs", embedder=Topics()), "tea")
    async with Runtime(db) as rt:
        await audit.backup(rt, copy := tmp_path / "backup.db")
    if isinstance(store, str):
        await ops.migrate(db, copy := store)
    knowledge = Knowledge(tmp_path / "absent", name="docs", embedder=(embedder := Topics()))
    assert await found(copy, knowledge, "green post") == ["Green tea", "A parcel"]
    assert embedder.seen == ["green post"]


async def test_what_format_1_stored_is_found_and_not_embedded_again(store, tmp_path):
    rows = [["a.md", 1, "", "Green tea"], ["b.md", 3, "Post", "A parcel"]]
    async with Runtime(store) as rt:
        await rt.store.swap('knowledge:["docs"]', "passages", None, json.dumps(rows))
        for text, vector in {"Green tea": (1, 0), "Post\nA parcel": (0, 1)}.items():
            key, value = sha256(text.encode()).hexdigest()[:32], b64encode(struct.pack("<2f", *vector))
            await rt.store.swap('vectors:["docs","topics"]', key, None, value.decode())
    for _ in range(2):
        knowledge = Knowledge(tmp_path / "absent", name="docs", embedder=(embedder := Topics()))
        assert await cited(store, knowledge, "drink Parcels") == ["[b.md:3]", "[a.md:1]"]
        assert embedder.seen == ["drink Parcels"]
    async with Runtime(store) as rt:
        assert await rt.store.scan('knowledge:["docs"]') == {}
