"""What a search of knowledge finds, and in which order."""

import sys

import pytest

from sennit.agents import Knowledge
from sennit.agents.retrieval import corpus, ranking
from sennit.errors import UsageError
from tests.agents.test_knowledge import cited
from tests.agents.test_memory import Topics

TEXTS = {
    "retire": "Retirement is at 65.",
    "policies": "Our POLICY",
    "devolucion": "La devolución se pide en treinta días.",
    "café": "The cafe",
    "Lodz": "Łódź",
    "strasse": "Straße",
    "handbook": "hand\u00adbook",
    "abc123": "ＡＢＣ１２３",
    "退款": "七天内可以退款。",
    "茶": "我们卖茶叶",
    "iphone": "新款iPhone手机",
    "返品": "返品は三十日以内に受け付けます。",
    "환불": "환불은 삼십 일 안에 신청해야 합니다.",
    "집을": "집은 멉니다",
    "คืนเงิน": "ลูกค้าสามารถขอคืนเงินได้ภายในสามสิบวัน",
    "منتج": "يمكن إرجاع المنتج خلال ثلاثين يوما",
    "بالبريد": "وَالْبَرِيد سريع",
    "חשבונית": "והחשבונית נשלחה",
    "वापसी": "वापसी तीस दिनों के भीतर संभव है।",
    "возврата": "Возврат товаров",
}


def folder_of(tmp_path, texts):
    (folder := tmp_path / "docs").mkdir(parents=True)
    for number, text in enumerate(texts):
        (folder / f"{number:02}.md").write_text(text, encoding="utf-8")
    return folder


async def test_words_are_found_through_endings_accents_and_particles(store, tmp_path):
    knowledge = Knowledge(folder_of(tmp_path, TEXTS.values()))
    found = {query: (await cited(store, knowledge, query))[:1] for query in TEXTS}
    assert found == {query: [f"[{number:02}.md:1]"] for number, query in enumerate(TEXTS)}


async def test_no_query_is_taken_for_the_databases_syntax(store, tmp_path):
    knowledge = Knowledge(folder_of(tmp_path, ["tea", "rum"]))
    assert await cited(store, knowledge, "\"tea* NOT (x:' & !\\ \0 \u0e31 ⁴") == ["[00.md:1]"]
    assert await cited(store, knowledge, "the ?") == []


async def test_a_language_has_its_own_stems(store, tmp_path):
    folder = folder_of(tmp_path, ["Die Kinder spielen."])
    assert await cited(store, Knowledge(folder), "Kind") == []
    assert await cited(store, Knowledge(folder, language="german"), "Kind") == ["[00.md:1]"]
    with pytest.raises(UsageError, match=r"`language` of 'docs' is 'germen'.*'german'"):
        Knowledge(folder, language="germen")


async def test_the_best_passages_are_among_the_few_that_the_index_picks(store, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "CANDIDATES", 20)
    monkeypatch.setattr(ranking, "MAX_MATCHES", 40)
    texts = [*["tea shop open"] * 30, *["rum shop open"] * 30, "tea tea shop", "tea oolong shop"]
    knowledge = Knowledge(folder_of(tmp_path, texts))
    assert (await cited(store, knowledge, "oolong tea shop"))[:3] == ["[61.md:1]", "[60.md:1]", "[00.md:1]"]


async def test_common_words_that_are_rare_together_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "CANDIDATES", 20)
    monkeypatch.setattr(ranking, "MAX_MATCHES", 10)
    knowledge = Knowledge(folder_of(tmp_path, [*["tea", "rum", "gin"] * 25, "tea rum"]))
    assert (await knowledge.search("tea rum"))[0].text == "tea rum"


@pytest.mark.parametrize("has_numpy", [True, False])
async def test_keywords_and_meaning_both_count(tmp_path, monkeypatch, has_numpy):
    if not has_numpy:
        monkeypatch.setitem(sys.modules, "numpy", None)
    folder = folder_of(tmp_path, ["Code XK7", "A parcel", "Some tea", "XK7 is a parcel"])
    found = await Knowledge(folder, embedder=Topics()).search("post XK7")
    assert [passage.file for passage in found] == ["03.md", "00.md", "01.md"]


async def test_an_embedder_whose_size_has_changed_is_refused(tmp_path):
    knowledge = Knowledge(folder_of(tmp_path, ["tea"]), embedder=(embedder := Topics()))
    await knowledge.search("tea")
    embedder.topics = embedder.topics[:1]
    with pytest.raises(UsageError, match="differ in size"):
        await knowledge.search("tea")
