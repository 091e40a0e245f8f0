"""The commands that list things, each of which reads the store a page at a time."""

import pytest

from sennit.cli import paging, report
from sennit.journal.usage import Usage


@pytest.mark.parametrize("command", [["runs"], ["threads"], ["questions"]])
def test_a_list_is_the_same_however_small_its_pages(sennit, monkeypatch, folder, command):
    (folder / "asker.py").write_text(
        "from sennit import ask, flow\n@flow\nasync def job(text: str) -> str:\n    return await ask(text)\n"
    )
    for thread in "abcde":
        sennit("run", "asker.py:job", "Why?", "--thread", thread)
    whole = sennit(*command, "--json").lines
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    assert len(whole) == 5
    assert sennit(*command, "--json").lines == whole
    assert sennit(*command, "--json", "--limit", "3").lines == whole[:3]


def test_keys_are_listed_by_tenant_without_their_secrets(sennit):
    secrets = [sennit("keys", "create", "--tenant", tenant).out.strip() for tenant in ("acme", "other")]
    listed = sennit("keys", "list", "--tenant", "acme", "--json")
    assert [key["tenant"] for key in listed.lines] == ["acme"]
    assert secrets[0] not in listed.out


@pytest.mark.parametrize(
    ("usage", "shown"),
    [
        (Usage(), []),
        (Usage(input_tokens=9, cost=2), ["9 tokens", "$2.00"]),
        (Usage(input_tokens=9, cost=2, reserved_tokens=5), ["9 tokens", "at least $2.00"]),
        (Usage(input_tokens=9, unpriced_calls=1), ["9 tokens", "no price"]),
        (Usage(reserved_tokens=5), ["cost not known"]),
    ],
)
def test_a_cost_says_what_it_leaves_out(usage, shown):
    assert report.spending(usage) == shown


CUT_OFF = """
from sennit import Agent, Price
from sennit.errors import ModelError
from sennit.models import Rules

def reply(messages):
    if messages[-1].content == "break":
        raise ModelError("The stream broke.", billed=True)
    return "ok"

agent = Agent("agent", model=Rules(reply, price=Price(1000, 1000)))
"""


def test_no_command_takes_a_request_with_no_bill_for_free(sennit, folder):
    (folder / "cut.py").write_text(CUT_OFF)
    sennit("run", "cut.py:agent", "break", "--id", "lost")
    assert sennit("stats").out.count("cost not known") == 2
    sennit("run", "cut.py:agent", "go", "--id", "paid")
    assert sennit("stats", "--by", "model").out.count("at least $") == 2
    for command in (["runs"], ["show", "lost"], ["diff", "paid", "lost"]):
        assert "cost not known" in sennit(*command).out
    assert "estimated" in sennit("show", "paid").out
