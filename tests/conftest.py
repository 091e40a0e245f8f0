import os

import pytest

from sennit.workspace import pool

# Set before any test imports these libraries, which read them once.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")

# These need a large model, so they run only when they are named, as `make test-model` does.
collect_ignore = ["model"]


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


@pytest.fixture(params=["memory", "sqlite"])
def store(request, db):
    """A store that can be opened again, as after a restart."""
    from sennit.stores import MemoryStore

    if request.config.getoption("--postgres"):
        return request.getfixturevalue("url")
    return MemoryStore() if request.param == "memory" else db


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
