"""`sennit demo --serve`, as a process."""

import pytest

from sennit.demo.sample import ORDERS
from tests.demo.desk_kit import settled
from tests.server.site import Site, start

# Keywords read Chinese, so nothing is downloaded.
TICKET = {"customer_id": "900008", "message": "我要退款"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "tickets.csv").write_text("ticket_id,customer_id,message\nT1,900005,我要退款\n", "utf-8")
    with Site(folder, "demo", "--serve", "--tickets", "tickets.csv", "--orders", ORDERS) as site:
        yield site


def test_the_tickets_are_run_before_it_serves(site):
    runs = site.client("operator", tenant="default").get("/v1/runs/ticket-T1").json()
    assert runs["status"] == "waiting"


@pytest.mark.parametrize("field", [{"shop": "other.db"}, {"sure": True}, {"reply": "Refunded."}])
def test_a_caller_gives_only_the_fields_of_a_ticket(site, field):
    refused = site.client("user").post("/v1/runs", json={"runnable": "desk", "input": TICKET | field})
    assert refused.status_code == 422 and "inputs" in refused.json()["error"]["message"]


def test_a_caller_is_refunded_and_never_shown_where_the_shop_is(site):
    user = site.client("user")
    run = start(user, "desk", {"customer_id": "900001", "message": "我要退款"})
    user.post(f"/v1/questions/{run['questions'][0]['id']}/answer", json={"value": True})
    done = user.get(f"/v1/runs/{run['id']}", params={"wait": 20})
    assert done.json()["status"] == "done" and "shop.db" not in done.text
    assert settled(site.store.with_name("store-shop.db")) == [("700101", "refund", "44.90")]


def test_a_typed_yes_confirms(site):
    user = site.client("user")
    start(user, "desk", TICKET, thread="typed")
    assert "已退款" in start(user, "desk", TICKET | {"message": "是"}, thread="typed")["output"]["reply"]
