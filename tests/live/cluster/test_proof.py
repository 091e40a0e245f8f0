"""What the other stores pass: the contract, the crash matrix and the random programs."""

import shutil

import psycopg
import pytest

from sennit import Agent, Price, flow, ops
from sennit.demo import build_desk
from sennit.demo.shop import Shop
from sennit.models import Rules
from sennit.stores import store_at
from sennit.testing import StoreContract, crash_matrix
from tests.demo.desk_kit import ORDERS, settled
from tests.proof.test_operations import BOOKED, UNDONE, trip
from tests.proof.test_properties import BATCH, SEEDS, try_seed
from tests.proof.test_random_families import try_family
from tests.proof.test_stories import try_story
from tests.proof.virtual import in_virtual_time


class TestContract(StoreContract):
    @pytest.fixture(autouse=True)
    def _database(self, url):
        self.url = url

    def make_store(self, folder):
        return store_at(self.url)


@pytest.fixture
def emptied(url):
    """Much quicker than a new database for each trial."""
    with psycopg.connect(url, autocommit=True) as db:

        def empty():
            query = "SELECT tablename FROM pg_tables WHERE schemaname = 'sennit' AND tablename <> 'store'"
            for (table,) in db.execute(query).fetchall():
                db.execute(f"DELETE FROM sennit.{table}")
            return url

        yield empty


def test_random_programs(emptied):
    for seed in SEEDS[:BATCH]:
        try_seed(seed, emptied())


def test_random_families(emptied):
    for seed in SEEDS[:10]:
        try_family(seed, emptied())


def test_random_stories(emptied):
    for seed in SEEDS[:15]:
        try_story(seed, emptied())


@in_virtual_time
async def test_the_desk_refunds_above_500_once(emptied, tmp_path, monkeypatch):
    monkeypatch.setattr("sennit.demo.triage.find_spec", lambda name: None)  # keywords, and no download
    Shop(stocked := tmp_path / "stocked.db").stock(ORDERS)
    matrix = await crash_matrix(
        build_desk(),
        {"customer_id": "1", "message": "refund 5003"},
        answer=lambda question: True,
        deps=lambda: Shop(shutil.copy(stocked, tmp_path / "shop.db")),
        observe=lambda shop: settled(shop.path),
        thread="1",
        store=emptied,
    )
    assert matrix.world == [("5003", "refund", "500.01")]


@in_virtual_time
async def test_a_cancelled_saga_frees_its_once_key(emptied):
    then = [lambda rt, run: rt.cancel(run.id), lambda rt, _: rt.start(trip)]
    matrix = await crash_matrix(trip, deps=list, observe=list, then=then, store=emptied)
    assert (matrix.run.status, matrix.world) == ("cancelled", [*UNDONE, *BOOKED[:2]])


@in_virtual_time
async def test_a_cap(emptied):
    clerk = Agent("clerk", model=Rules(lambda messages: "A short reply.", price=Price(1, 4)))

    @flow
    async def talk() -> None:
        for number in range(2):
            await clerk(f"Question {number}")

    matrix = await crash_matrix(
        talk, thread="t", setup=lambda rt: ops.set_cap(rt, "thread", cost=1.0), store=emptied
    )
    assert (matrix.run.status, matrix.run.usage.model_calls) == ("done", 2)
