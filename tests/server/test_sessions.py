"""The sign-in by the printed link: what it outlasts, and what it does not open."""

import os
import shutil
import time

import pytest

from sennit.server.sessions import LIFETIME, LocalTokens
from tests.server.site import Site, start


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "sennit" / "sessions"


def sign_in(site):
    site.port = int(site.address.rpartition(":")[2])
    link = site.link.partition("#token=")[2]
    return site.holding(None).post("/v1/session", json={"token": link}).json()["token"]


def refusal(site, token):
    return site.holding(token).get("/v1/me").json().get("error", {}).get("type")


@pytest.mark.slow
def test_a_session_outlasts_a_restart_is_kept_nowhere_in_clear_and_ends_on_a_sign_out(tmp_path):
    with (site := Site(tmp_path)):
        session, unused = sign_in(site), site.link
    assert [
        file for file in tmp_path.rglob("*") if file.is_file() and session.encode() in file.read_bytes()
    ] == []
    with site:
        assert refusal(site, session) is None and site.link != unused
        assert site.holding(session).delete("/v1/session").status_code == 204
        assert refusal(site, session) == "SessionEnded"


@pytest.mark.slow
def test_a_session_opens_no_copy_of_its_store_no_other_replica_and_no_store_in_its_place(tmp_path):
    with (site := Site(tmp_path)):
        session = sign_in(site)
        with Site(tmp_path) as replica:
            assert refusal(replica, session) == "SessionEnded"
    original = site.store
    site.store = shutil.copy(original, tmp_path / "copy.db")
    with site:
        assert refusal(site, session) == "SessionEnded"
    original.unlink()
    site.store = original
    with site:
        assert refusal(site, session) == "SessionEnded"


def test_a_token_expires_and_its_file_is_cleared_away(state):
    tokens = LocalTokens(["a store"])
    old = tokens.new()
    [file] = state.iterdir()
    assert (
        old in LocalTokens(["a store"]) and old not in LocalTokens(["another"]) and old not in LocalTokens()
    )
    os.utime(file, (0, time.time() - LIFETIME))
    assert old not in tokens
    tokens.new()
    assert not file.exists()


def test_with_no_folder_to_write_in_a_token_holds_for_the_process(state):
    state.parent.write_text("not a folder")
    tokens = LocalTokens(["a store"])
    token = tokens.new()
    assert token in tokens
    tokens.remove(token)
    assert token not in tokens


def test_a_sign_out_leaves_a_key_working(site):
    client = site.client("user")
    assert client.delete("/v1/session").status_code == 204
    assert client.get("/v1/me").is_success


def test_if_new_refuses_an_id_that_has_a_run(site):
    client, body = site.client("user"), {"runnable": "slow", "input": 0, "id": "only-once"}
    assert [client.post("/v1/runs?if_new=true", json=body).status_code for _ in range(2)] == [200, 409]
    assert start(client, "slow", 0, id="only-once")["id"] == "only-once"
