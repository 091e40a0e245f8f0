"""The kinds of file that knowledge reads, and those that it names as unreadable."""

import os
import re
import sys

import pytest

from sennit import Agent
from sennit.agents import Knowledge, Passage
from sennit.agents.retrieval.formats import extract
from sennit.errors import InvalidValue
from sennit.models import ToolCall
from sennit.testing import Script
from tests.agents.documents import docx, pdf
from tests.agents.test_knowledge import cited

PAGE = """<html><head><title>Shop</title><style>p {}</style><script>var x</script></head><body>
<nav>Home</nav><h1>Returns</h1><p>Within <b>30</b> <a href="/x">days</a> &amp; unopened_tins.</p>
<footer>Call 555</footer></body></html>"""
ROWS = [(1, "", "Item; Price ($)"), (2, "", "Item: oolong; Price ($): 4")]


@pytest.mark.parametrize(
    ("name", "data", "passages"),
    [
        ("a.pdf", pdf("One\nTwo", "", "Three"), [(1, "", "One\nTwo", 1), (1, "", "Three", 3)]),
        ("a.PDF", pdf("early retire-\nment pay"), [(1, "", "early retirement pay", 1)]),
        ("a.txt", pdf("One"), [(1, "", "One", 1)]),
        ("a.docx", docx("# 退款", "七天", "Ask."), [(3, "退款", "七天\n\nAsk.")]),
        ("a.docx", docx([["a", "b"], ["1", "2"]]), [(1, "", "| a | b |\n| --- | --- |\n| 1 | 2 |")]),
        ("a.html", PAGE, [(1, "", "Shop"), (5, "Returns", "Within 30 days & unopened_tins.\n\nCall 555")]),
        ("a.htm", '<meta charset="gb2312"><p>退款</p>'.encode("gbk"), [(1, "", "退款")]),
        ("a.htm", '<meta charset="iso-8859-1"><p>5 €</p>'.encode("cp1252"), [(1, "", "5 €")]),
        ("a.csv", "Item,Price ($)\noolong,4\n", ROWS),
        ("a.CSV", '\ufeff"Item";Price ($)\r\noolong;4\r\n;\r\n', ROWS),
        ("a.tsv", "Item\tPrice ($)\roolong\t4".encode("utf-16"), ROWS),
        ("a.csv", 'a,b\n"x\ny",\n1,2,3\n', [(1, "", "a; b"), (2, "", "a: x y"), (4, "", "1; 2; 3")]),
        ("a.csv", 'a,b\n"open,1\n2,3\n', [(1, "", "a; b"), (2, "", '"open,1'), (3, "", "a: 2; b: 3")]),
        ("a.csv", "", []),
        (
            "a.json",
            r'{"shop": {"open": true}, "items": [{"name": "\u8336", "price": 4.10},'
            r'{"tags": ["a", "\ud800"]}]}',
            [
                (1, "", "shop.open: true"),
                (2, "items #1", "name: 茶\nprice: 4.10"),
                (4, "items #2", "tags: a\ntags: \ufffd"),
            ],
        ),
        ("a.jsonl", '{"a": 1}\n\n{"a": null}\n', [(1, "#1", "a: 1"), (2, "#2", "a: null")]),
        ("a.md", "茶".encode("utf-16"), [(1, "", "茶")]),
        ("a.md", "茶".encode("utf-32"), [(1, "", "茶")]),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("a.") else "",
)
def test_a_file_is_read_into_passages(name, data, passages):
    found = extract(name, data.encode() if isinstance(data, str) else data, "utf-8")
    assert found == ([Passage(name, *passage) for passage in passages], "")


def holding(data):
    return lambda path: path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "make", "told"),
    [
        ("a.pdf", holding(pdf(None, None)), "it has no text .* scan"),
        ("a.pdf", holding(pdf("tea", encrypted=True)), "it is encrypted"),
        ("a.pdf", holding(pdf("tea")[:60]), "it is damaged"),
        ("a.docx", holding(docx("tea")[:60]), "it is damaged"),
        ("a.docx", holding(b"\xd0\xcf\x11\xe0"), "it has a password"),
        ("a.html", holding(b"<script>draw()</script>"), "it has no text"),
        ("a.json", holding(b'{\n"a": }'), "line 2 is not valid JSON"),
        ("a.json", holding(b"[" * 100_000), "it is damaged"),
        ("a.csv", holding(docx("tea")), "it is an RTF, Office or ZIP file"),
        ("a.png", holding(b""), "this kind of file is not read"),
        ("a.md", holding("a\n破损".encode("gbk")), "line 2 is not utf-8.*encoding="),
        ("a.md", holding("tea".encode("utf-16-le")), "line 1 has a NUL"),
        ("a.md", lambda path: path.symlink_to("absent.md"), "it is no file"),
        ("loop", lambda path: path.symlink_to("."), "it is no file"),
        ("a.txt", lambda path: (path.touch(), os.truncate(path, 10**9)), "it is larger than 100 MB"),
    ],
)
async def test_what_cannot_be_read_is_named_and_the_rest_is_searched(tmp_path, caplog, name, make, told):
    make(tmp_path / name)
    with pytest.raises(InvalidValue, match=f"no text in .*\n{name}: {told}"):
        await Knowledge(tmp_path).search("tea")
    (tmp_path / "shop.md").write_text("tea")
    knowledge = Knowledge(tmp_path)
    assert await knowledge.search("tea") == [Passage("shop.md", 1, "", "tea")]
    [(named, problem)] = (await knowledge.problems()).items()
    assert named == name and re.match(told, problem)
    assert caplog.messages == [f"Searches do not cover all of {tmp_path / name}: {problem}"]
    assert await Knowledge(tmp_path, exclude=[name]).problems() == {}


async def test_an_agent_cites_pages_and_is_told_of_a_scanned_one(tmp_path):
    (tmp_path / "staff.pdf").write_bytes(pdf("Holidays", None, "Retirement is at 65."))
    knowledge = Knowledge(tmp_path, name="hr")
    search = ToolCall.of("search_hr", query="retire")
    with Script([search, "At 65 [staff.pdf:p.1].", "At 65 [staff.pdf:p.3]."]) as model:
        assert await Agent("a", model=model, knowledge=knowledge)("Hello") == "At 65 [staff.pdf:p.3]."
    found = model.requests[1].messages[-1].content
    assert "[staff.pdf:p.3]\n  Retirement" in found and found.endswith("could not be read: staff.pdf.")
    assert (await knowledge.problems())["staff.pdf"].startswith("page 2 has no text")


async def test_a_missing_extra_is_named_and_the_file_is_read_once_it_is_there(store, tmp_path, monkeypatch):
    (folder := tmp_path / "docs").mkdir()
    (folder / "a.pdf").write_bytes(pdf("tea"))
    (folder / "b.md").write_text("rum")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pypdfium2", None)
        assert "'documents' extra" in (await Knowledge(folder).problems())["a.pdf"]
        assert await cited(store, Knowledge(folder), "tea") == []
    assert await cited(store, Knowledge(folder), "tea") == ["[a.pdf:p.1]"]
