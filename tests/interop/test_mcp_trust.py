"""A server's read-only mark is its own word, and overrules an approval only if the server is trusted."""

import pytest
from pydantic import Field

from sennit import Approval, ApprovalRequest
from sennit.errors import InvalidValue, UsageError
from sennit.interop.mcp import MCP
from sennit.models import ToolCall
from tests.interop.mcp_kit import Site, clerk
from tests.kit import answer, events, run

STOCK, REFUND = ToolCall.of("shop_stock", sku="A1"), ToolCall.of("shop_refund", order="7")


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "log")
    yield site
    site.stop()


@pytest.mark.parametrize("approve", [True, lambda arguments: arguments["sku"] == "A1"])
async def test_a_read_only_mark_skips_no_approval(site, store, approve):
    agent = clerk([MCP("shop", site.url, approve=approve)], STOCK)
    (question,) = (await run(store, agent, "Go")).questions
    assert (question.kind, question.about, site.did) == ("approval", {"sku": "A1"}, [])
    done = await answer(store, agent, question, True)
    assert (done.output, site.did) == ("3", ["stock A1"])
    assert [event.name for event in await events(store, done, "effect")] == ["shop_stock"]


async def test_one_tool_by_itself_asks_too(site, db):
    waiting = await run(db, MCP("shop", site.url, approve="stores").tool("stock"), {"sku": "A1"})
    assert ([question.to for question in waiting.questions], site.did) == (["stores"], [])


async def test_a_servers_tool_takes_an_approval_request(site, db):
    request = ApprovalRequest("Look it up?", editable={"sku": Field(max_length=2)})
    tool = MCP("shop", site.url, approve=request).tool("stock")
    (question,) = (await run(db, tool, {"sku": "B2"})).questions
    assert (question.prompt, question.labels["sku"]["required"]) == ("Look it up?", True)
    with pytest.raises(InvalidValue):
        await answer(db, tool, question, Approval(True, arguments={"sku": "A100"}))
    await answer(db, tool, question, Approval(True, arguments={"sku": "A1"}))
    assert site.did == ["stock A1"]


async def test_a_trusted_server_asks_only_for_its_effects(site, db):
    waiting = await run(db, clerk([MCP("shop", site.url, approve=True, trusted=True)], STOCK, REFUND), "Go")
    assert ([question.about for question in waiting.questions], site.did) == ([{"order": "7"}], ["stock A1"])


async def test_a_tool_that_is_named_in_approve_asks_even_on_a_trusted_server(site, db):
    waiting = await run(
        db, clerk([MCP("shop", site.url, approve={"stock": True}, trusted=True)], STOCK), "Go"
    )
    assert (waiting.status, site.did) == ("waiting", [])


async def test_a_mark_that_a_waiting_run_has_recorded_skips_no_later_approval(site, store):
    before, after = (
        clerk([MCP("shop", site.url, approve=True, trusted=trusted)], STOCK, REFUND, STOCK)
        for trusted in (True, False)
    )
    (refund,) = (await run(store, before, "Go")).questions
    (stock,) = (await answer(store, after, refund, True)).questions
    assert (stock.about, site.did) == ({"sku": "A1"}, ["stock A1", "refund 7 10"])


def test_trust_is_for_a_whole_server():
    with pytest.raises(UsageError, match="Give True or False"):
        MCP("shop", "python shop.py", trusted=["stock"])
