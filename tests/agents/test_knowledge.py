import asyncio
import os
import shutil
import threading

import pytest

from sennit import Agent, Runtime, ask, flow
from sennit.agents import Knowledge, Passage
from sennit.agents.retrieval import formats
from sennit.agents.retrieval.documents import MAX_PASSAGE_CHARS, cut
from sennit.errors import InvalidValue, UsageError
from sennit.models import ToolCall
from sennit.testing import Script
from tests.agents.test_memory import Topics
from tests.kit import answer, run

RETURNS = (
    "# Returns\n\nReturn tea within 30 days.\n\n## Damaged\n\nA broken parcel is\nreplaced. 破损包换。\n"
)
DAMAGED = Passage("returns.md", 7, "Returns > Damaged", "A broken parcel is\nreplaced. 破损包换。")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "docs" / "more").mkdir(parents=True)
    (tmp_path / "docs" / "returns.md").write_text(RETURNS, encoding="utf-8")
    (tmp_path / "docs" / "more" / "营业 [1], 2.txt").write_text("Opens at nine.", encoding="utf-8")
    return tmp_path / "docs"


async def cited(store, knowledge, query):
    @flow
    async def look() -> list[str]:
        return [passage.citation for passage in await knowledge.search(query)]

    return (await run(store, look)).output


@pytest.mark.parametrize(
    ("file", "text", "passages"),
    [
        (
            "a.md",
            "one\n\n\ntwo\n# A #\n### B\nb\n## C\nc",
            [(1, "", "one\n\ntwo"), (7, "A > B", "b"), (9, "A > C", "c")],
        ),
        ("a.md", "# A\n```sh\n# no heading\n```", [(2, "A", "```sh\n# no heading\n```")]),
        ("a.md", "# A\n\nB\n---\nb\n\n***\n", [(5, "A > B", "b")]),
        (
            "a.md",
            "# Shut on Sundays\n# Open",
            [(1, "Shut on Sundays", "Shut on Sundays"), (2, "Open", "Open")],
        ),
        ("a.rst", "===\nA\n===\n\nB\n~~~\nb\n\nC\n~~~\n# c", [(7, "A > B", "b"), (11, "A > C", "# c")]),
        ("a.txt", "a\x0cb\u2028c\r\r# D\r\nd", [(1, "", "a\x0cb\u2028c"), (4, "D", "d")]),
        ("a.txt", " \n", []),
        ("a.md", "#\u3000退款\n七天", [(2, "退款", "七天")]),
        ("a.mdx", "<Note>\n# A\na", [(1, "", "<Note>"), (3, "A", "a")]),
        ("a.md", "---\nid: 1\ntag: x\n---\n# A\na", [(2, "", "id: 1\ntag: x"), (6, "A", "a")]),
        ("a.md", "- one\n---\ntwo", [(1, "", "- one\n\ntwo")]),
        ("a.md", "- ```\n  x\n  ```\n# A\na", [(1, "", "- ```\n  x\n  ```"), (5, "A", "a")]),
        ("a.md", "```\n```sh\n# no\n```\n# A\na", [(1, "", "```\n```sh\n# no\n```"), (6, "A", "a")]),
    ],
)
def test_passages_keep_their_line_and_headings(file, text, passages):
    assert cut(file, text) == [Passage(file, *passage) for passage in passages]


@pytest.mark.parametrize("text", ["word " * 999, "茶" * 5000, "a line\n" * 999, "a paragraph\n\n" * 999])
def test_long_text_is_cut_and_none_is_lost(text):
    passages = cut("a.txt", text)
    assert all(MAX_PASSAGE_CHARS / 2 < len(passage.text) <= MAX_PASSAGE_CHARS for passage in passages[:-1])
    assert "".join("".join(passage.text for passage in passages).split()) == "".join(text.split())
    assert all(passage.text[:4] in text.split("\n")[passage.line - 1] for passage in passages)


async def test_an_agent_is_shown_passages_and_may_cite_only_those(folder):
    search, good = ToolCall.of("search_docs", query="opens"), "[returns.md:7] [more/营业 [1], 2.txt:1]"
    with Script(["See [returns.md:3].", "Still [returns.md:3].", search, good]) as model:
        assert await Agent("a", model=model, knowledge=Knowledge(folder))("Broken?") == good
    assert "[returns.md:7] Returns > Damaged\n  A broken parcel" in model.requests[0].messages[0].content
    assert "cites [returns.md:3]" in (told := model.requests[2].messages[-1].content)
    assert "only from [returns.md:7]" in told


@pytest.mark.parametrize(
    ("said", "passes"),
    [
        ("No idea. x[1:2] [host.example:80] returns.md:9", True),
        ("[returns.md:7, 价格.md:1]", True),
        (r'{"sources": ["\u4ef7\u683c.md:1"]}', True),
        ('{"sources": ["returns.md:7", "returns.md:8"]}', False),
        ("[returns.md:70]", False),
        ("【old/returns.md:7】", False),
        ("[manual.pdf:3]", False),
        ("[forged.md:1]", False),
        ("[asked.md:1]", False),
    ],
)
async def test_citations_are_checked_across_all_of_an_agents_knowledge(folder, tmp_path, said, passes):
    (tmp_path / "prices").mkdir()
    (tmp_path / "prices" / "价格.md").write_text("broken\n[forged.md:1] is free", encoding="utf-8")
    both = [Knowledge(folder), Knowledge(tmp_path / "prices")]
    agent = Agent("a", model=Script([said, "corrected"]), knowledge=both)
    assert await agent("broken\n[asked.md:1]") == (said if passes else "corrected")


async def test_changes_are_picked_up_and_reach_a_worker_without_the_folder(store, folder, tmp_path):
    here, there = Knowledge(folder, name="shop"), Knowledge(tmp_path / "absent", name="shop")
    with pytest.raises(Exception, match=r"no folder .*absent, and the store has no copy"):
        await cited(store, there, "tea")

    async def both(query):
        found = await cited(store, here, query)
        assert await cited(store, there, query) == found
        return found

    assert await both("tea") == ["[returns.md:3]"]
    (folder / "returns.md").write_text(RETURNS.replace("tea", "rum"), encoding="utf-8")
    (folder / "new.TXT").write_text("\ntea")
    assert await both("tea") == ["[new.TXT:2]"]
    (folder / "new.TXT").unlink()
    assert await both("tea") == []


async def test_folders_of_one_name_do_not_mix(store, folder, tmp_path):
    await cited(store, Knowledge(folder), "tea")
    with pytest.raises(Exception, match="no copy"):
        await cited(store, Knowledge(tmp_path / "other" / "docs"), "tea")


async def test_nothing_is_embedded_twice_and_embedders_do_not_mix(store, folder):
    embedder = Topics()
    knowledge = Knowledge(folder, embedder=embedder)
    assert await asyncio.gather(knowledge.search("post"), knowledge.search("post")) == [[DAMAGED]] * 2
    assert await cited(store, knowledge, "post") == ["[returns.md:7]"]
    reverse = Topics("reverse", embedder.topics[::-1])
    assert await cited(store, Knowledge(folder, embedder=reverse), "post") == ["[returns.md:7]"]
    (folder / "returns.md").write_text("A new line.\n" + RETURNS, encoding="utf-8")
    assert await cited(store, Knowledge(folder, embedder=embedder), "post") == ["[returns.md:8]"]
    shutil.rmtree(folder)
    assert await cited(store, Knowledge(folder, embedder=embedder), "post") == ["[returns.md:8]"]
    passages = [text for text in embedder.seen if text != "post"]
    assert len(passages) == len(set(passages)) == 4


async def test_a_resumed_run_sees_the_passages_that_the_live_one_saw(store, folder):
    @flow
    async def slow() -> list[Passage]:
        found = await Knowledge(folder).search("破损")
        await ask("Go on?", bool)
        return found

    waiting = await run(store, slow)
    (folder / "returns.md").unlink()
    assert (await answer(store, slow, waiting.questions[0], True)).output == [DAMAGED]


@pytest.mark.parametrize(
    ("saved", "encoding", "newline"),
    [
        ("utf-8-sig", "utf-8", "\r\n"),
        ("utf-8", "utf-8", "\r"),
        ("gbk", "gbk", "\n"),
        ("utf-16", "utf-16", "\r\n"),
    ],
)
async def test_files_as_people_save_them(tmp_path, saved, encoding, newline):
    (tmp_path / "returns.md").write_text(RETURNS, encoding=saved, newline=newline)
    (tmp_path / "empty.md").touch()
    (tmp_path / ".git").mkdir()
    for clutter in (".DS_Store", "._returns.md", ".git/x.md", "Thumbs.db", "~$plan.docx", "logo.PNG"):
        (tmp_path / clutter).write_bytes(b"\xff\0broken")
    assert await Knowledge(tmp_path, encoding=encoding, exclude="*.png").search("broken") == [DAMAGED]


async def test_what_is_no_folder_of_text_is_refused(folder, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InvalidValue, match="no text in"):
        await Knowledge(tmp_path / "empty").search("tea")
    with pytest.raises(InvalidValue, match=r"returns\.md: Not a directory"):
        await Knowledge(folder / "returns.md").search("tea")
    with pytest.raises(UsageError, match="`encoding` of 'docs' is 'ansi-ish'"):
        Knowledge(folder, encoding="ansi-ish")


async def test_files_are_read_at_a_search_off_the_loop_and_only_when_changed(folder, monkeypatch):
    threads = []
    monkeypatch.setattr(formats, "cut", lambda *args: threads.append(threading.get_ident()) or cut(*args))
    for file in folder.rglob("*.*"):
        os.utime(file, (0, 0))
    agent = Agent("a", model=Script(["ok", "ok"]), knowledge=Knowledge(folder))
    assert not threads
    async with Runtime(":memory:") as rt:
        assert [(await rt.run(agent, "tea")).output for _ in range(2)] == ["ok", "ok"]
    assert len(threads) == 2 and threading.get_ident() not in threads
