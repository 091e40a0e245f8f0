"""A saved PostgreSQL store of each format passes what a SQLite one passes."""

import asyncio
import gzip

import psycopg
import pytest

from sennit import Runtime
from sennit.testing import FakeClock
from tests.proof import saved, test_saved_format2, test_saved_store, test_upgrade
from tests.proof.format1 import copied_to_postgres, unpacked


def restored(dump, url):
    with psycopg.connect(url) as db:
        db.execute(gzip.decompress((saved.FOLDER / dump).read_bytes()))
    return url


class TestFormat2(test_saved_format2.Format2):
    @pytest.fixture
    def location(self, url):
        return restored("format2.sql.gz", url)


class TestWaitingRuns:
    @pytest.fixture(params=["format 1", "format 2"])
    async def rt(self, request, db, url):
        if request.param == "format 1":
            copied_to_postgres(unpacked("format1.db.gz", db), url)
        else:
            restored("format2.sql.gz", url)
        async with Runtime(url, saved.RUNNABLES, saved.World(), clock=FakeClock()) as rt:
            yield rt


for name, case in vars(test_saved_store).items():
    if name.startswith("test_") and asyncio.iscoroutinefunction(case):
        setattr(TestWaitingRuns, name, staticmethod(case))


class TestPostgres(test_upgrade.Upgraded):
    @pytest.fixture
    def old(self, db, url):
        return copied_to_postgres(unpacked(test_upgrade.SAMPLE, db), url)

    @pytest.fixture
    def sql(self, old):
        """A connection that was open before the upgrade, as a process of format 1 has."""
        with psycopg.connect(old, autocommit=True, options="-c search_path=sennit") as db:
            yield (
                lambda statement: cursor.fetchall() if (cursor := db.execute(statement)).description else None
            )

    async def test_a_process_of_format_1_is_told_to_stop(self, old, sql):
        write = """SELECT write('[{"do": "swap", "space": "s", "key": "k", "new": "1"}]')"""
        assert sql(write) == [([True],)]
        async with Runtime(old, worker=False):
            with pytest.raises(psycopg.Error, match="stop this process and upgrade Sennit"):
                sql(write)
