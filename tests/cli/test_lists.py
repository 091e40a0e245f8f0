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


def test_a_cost_that_lacks_a_bill_is_shown_as_a_lower_bound():
    assert report.spending(Usage(input_tokens=9, cost=2)) == ["9 tokens", "$2.00"]
    assert report.spending(Usage(input_tokens=9, cost=2, reserved_cost=1)) == ["9 tokens", "at least $2.00"]
