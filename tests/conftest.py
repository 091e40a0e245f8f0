import asyncio
import gc
import os
import shutil
from functools import cache
from importlib.util import find_spec

import pytest

from sennit.workspace import pool

# Set before any test imports these libraries, which read them once.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")

# These need a large model, so they run only when they are named, as `make test-model` does.
collect_ignore = ["model"]

# A test process holds millions of objects, and by default spends a tenth of its time walking them.
gc.set_threshold(20_000)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def certificates_loaded_once():
    """Each new HTTP client would read the system's certificates, which takes longer than most tests do."""
    with pytest.MonkeyPatch.context() as patch:
        if find_spec("httpcore2"):  # some tests run in environments with no extras
            import httpcore2

            patch.setattr(httpcore2, "default_ssl_context", cache(httpcore2.default_ssl_context))
        yield


@pytest.fixture
def db(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture(scope="session")
def postgres():
    from scripts.cluster import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture
def url(postgres):
    """An empty database. A test may leave the server stopped."""
    postgres.start()
    return postgres.new_database()


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """A SQLite store to copy, since making its tables takes longer than most tests do."""
    from sennit.stores import SqliteStore

    async def make(store):
        await store.open()
        await store.close()

    path = tmp_path_factory.mktemp("empty") / "store.db"
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # leaves the current loop as it is
        runner.run(make(SqliteStore(path)))
    return path


@pytest.fixture(params=["memory", "sqlite"])
def store(request, db, empty_store):
    """A store that can be opened again, as after a restart."""
    from sennit.stores import MemoryStore

    if request.config.getoption("--postgres"):
        return request.getfixturevalue("url")
    return MemoryStore() if request.param == "memory" else shutil.copy(empty_store, db)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")
    parser.addoption("--postgres", action="store_true", help="run only the tests of a `store`, on PostgreSQL")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--postgres"):
        items[:] = [item for item in items if "store" in item.fixturenames and "sqlite" in item.name]


def fail_if_skipped(report, config):
    if not (config.getoption("--no-skips") and report.skipped) or hasattr(report, "wasxfail"):
        return report
    reason = report.longrepr[2]
    # A hub that refuses the model's download says nothing about this code.
    refusal = os.environ.get("SENNIT_TEST_MODEL_REFUSED")
    if not (refusal and (refusal in reason or "SENNIT_TEST_MODEL_REFUSED" in reason)):
        report.outcome = "failed"
        report.longrepr = f"{reason}\nWith --no-skips, a skip is a failure."
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector.config)


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """A pool of the test's own, for the folders in which a workspace's commands run."""
    monkeypatch.setenv(pool.POOL_VARIABLE, str(tmp_path / "pool"))
    yield tmp_path / "pool"
    pool.remove_idle_folders()
