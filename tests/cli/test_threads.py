"""`sennit threads` and `sennit transcript`."""


def test_a_transcript_is_printed_without_the_code(sennit):
    sennit("run", "shop.py:echo", "hi\nthere", "--thread", "t")
    assert [(line["role"], line["text"]) for line in sennit("transcript", "t", "--json").lines] == [
        ("user", "hi\nthere"),
        ("assistant", "hi\nthere"),
    ]
    assert sennit("transcript", "t", "--limit", "1").out.endswith("user: hi\n    there\n")


def test_a_thread_is_listed_named_and_deleted(sennit):
    for thread in "ab":
        sennit("run", "shop.py:echo", "hi", "--thread", thread)
    assert sennit("threads", "title", "a", "Tea").code == sennit("threads", "delete", "b").code == 0
    listed = [(line["id"], line["title"], line["deleted"]) for line in sennit("threads", "--json").lines]
    assert listed == [("b", None, True), ("a", "Tea", False)]
    assert "latest 1" in sennit("threads", "--limit", "1").err
    assert "No threads" in sennit("threads", "--user", "ann").err


def test_an_unknown_thread_is_a_mistake(sennit):
    sennit("run", "shop.py:echo", "hi")
    code, _, err = sennit("transcript", "t")
    assert code == 2 and "There is no thread 't'" in err


def test_a_run_replaces_another_in_the_transcript(sennit):
    sennit("run", "shop.py:echo", "old", "--thread", "t", "--id", "a")
    assert "Give --thread" in sennit("run", "shop.py:echo", "new", "--replacing", "a").err
    assert sennit("run", "shop.py:echo", "new", "--thread", "t", "--replacing", "a").code == 0
    assert [line["text"] for line in sennit("transcript", "t", "--json").lines] == ["new", "new"]
